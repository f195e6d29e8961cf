"""The README's bar chart."""

from html import escape
from pathlib import Path

_WIDTH, _LABELS, _BARS, _LINE = 720, 170, 440, 22


def draw(rates: dict[str, dict[str, float]], path: Path) -> None:
    """Each work has its own scale."""
    marks, y = [], 0
    for title, by_name in rates.items():
        y += _LINE + 12
        marks.append(f'<text x="16" y="{y}" font-weight="bold">{escape(title)}, samples/s</text>')
        for name, rate in by_name.items():
            y += _LINE
            length = _BARS * rate / max(by_name.values())
            color = "#0b7285" if name.startswith("feedline") else "#adb5bd"
            bar = f'width="{length:.1f}" height="16" fill="{color}"'
            marks += [
                f'<text x="{_LABELS - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{_LABELS}" y="{y - 13}" {bar}/>',
                f'<text x="{_LABELS + length + 8:.1f}" y="{y}">{rate:,.0f}</text>',
            ]
    size = f'width="{_WIDTH}" height="{y + _LINE}"'
    frame = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14">'
    )
    path.write_text("\n".join([frame, f'<rect {size} fill="white"/>', *marks, "</svg>\n"]))
