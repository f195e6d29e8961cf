"""The README's bar chart."""

from html import escape
from pathlib import Path

_WIDTH = 720
_LABEL_WIDTH = 170
_LONGEST_BAR = 440
_LINE_HEIGHT = 22


def draw(rates: dict[str, dict[str, float]], path: Path) -> None:
    """Write an SVG with a group of bars for each workload. Each group has a separate scale."""
    elements, y = [], 0
    for title, by_name in rates.items():
        y += _LINE_HEIGHT + 12
        elements.append(
            f'<text x="16" y="{y}" font-weight="bold">{escape(title)}, samples/s</text>'
        )
        for name, rate in by_name.items():
            y += _LINE_HEIGHT
            length = _LONGEST_BAR * rate / max(by_name.values())
            color = "#0b7285" if name.startswith("feedline") else "#adb5bd"
            bar = f'width="{length:.1f}" height="16" fill="{color}"'
            elements += [
                f'<text x="{_LABEL_WIDTH - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{_LABEL_WIDTH}" y="{y - 13}" {bar}/>',
                f'<text x="{_LABEL_WIDTH + length + 8:.1f}" y="{y}">{rate:,.0f}</text>',
            ]
    size = f'width="{_WIDTH}" height="{y + _LINE_HEIGHT}"'
    frame = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14">'
    )
    path.write_text("\n".join([frame, f'<rect {size} fill="white"/>', *elements, "</svg>\n"]))
