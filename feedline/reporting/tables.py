"""The table by class, and any table as plain text."""

import math
import re
import textwrap
import unicodedata

from feedline.errors import printable
from feedline.tasks.review import ClassScores, Samples, Table, number_text

_MOST_LETTERS = 30
_LINE_WIDTH = 80
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def class_table(per_class: ClassScores) -> Table:
    """The weakest class comes first, and one without a score last."""
    titles = list(next(iter(per_class.values())))
    rows = [[scores.get(title) for title in titles] for scores in per_class.values()]
    if all(row[-1] is not None and row[-1] % 1 == 0 for row in rows):
        # Counts come back from result.json as floats.
        rows = [[*row[:-1], int(row[-1] or 0)] for row in rows]
    named = sorted(
        zip(per_class, rows, strict=True),
        key=lambda pair: math.inf if pair[1][0] is None else pair[1][0],
    )
    are_shares = all(0 <= (score or 0) <= 1 for row in rows for score in row[:-1])
    return Table(
        "By class",
        ["class", *titles],
        [[name, *row] for name, row in named],
        "The weakest class comes first.",
        shows_shares=are_shares and len(titles) > 1,
    )


def sample_table(exhibit: Samples) -> Table:
    """For samples that have no pictures. It needs at least one."""
    first = exhibit.samples[0]
    rows = [
        [sample.name, *sample.facts.values(), *sample.cells.values()] for sample in exhibit.samples
    ]
    return Table(exhibit.title, ["", *first.facts, *first.cells], rows, exhibit.note)


def sample_lines(exhibit: Samples) -> list[str]:
    """For samples with texts, which no table has room for: a paragraph for each."""
    lines = []
    for sample in exhibit.samples:
        facts = (f"{title}: {fact}" for title, fact in sample.facts.items())
        lines.append(without_controls("   ".join([sample.name, *facts])))
        paragraphs = [f"{name}: {text or '(empty)'}" for name, text in sample.texts.items()]
        paragraphs.append(", ".join(f"{name}: {cell}" for name, cell in sample.cells.items()))
        for paragraph in filter(None, map(without_controls, paragraphs)):
            letters = _LINE_WIDTH * len(paragraph) // max(_width(paragraph), 1)
            lines += textwrap.wrap(
                paragraph, letters, initial_indent="  ", subsequent_indent="    "
            )
        lines.append("")
    return lines


def without_controls(text: str) -> str:
    """A direction override in a name would turn the 0.361 after it into 163.0."""
    return _CONTROLS.sub(lambda match: printable(match[0]), text)


def cell_text(value: str | float | None, is_share: bool = False) -> str:
    if isinstance(value, str):
        return value
    if value is None or math.isnan(value):
        return "-"
    return f"{value:.3f}" if is_share and isinstance(value, float) else number_text(value)


def text_lines(table: Table, most_rows: int) -> list[str]:
    """The header and the first rows, with text to the left and numbers to the right."""
    rows = [table.header, *table.rows[:most_rows]]
    columns = []
    for values in zip(*rows, strict=True):
        texts = [middle_cut(printable(cell_text(value, table.shows_shares))) for value in values]
        width = max(map(_width, texts))
        gaps = [" " * (width - _width(text)) for text in texts]
        pairs = (texts, gaps) if isinstance(values[-1], str) else (gaps, texts)
        columns.append(map("".join, zip(*pairs, strict=True)))
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]


def middle_cut(text: str, letters: int = _MOST_LETTERS) -> str:
    """Long names often differ only at their ends."""
    half = letters // 2 - 1
    return text if len(text) <= letters else f"{text[:half]}..{text[-half:]}"


def _width(text: str) -> int:
    """In a terminal, a Chinese letter takes two places and a combining accent none."""
    wide = sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    return len(text) + wide - sum(unicodedata.combining(letter) > 0 for letter in text)
