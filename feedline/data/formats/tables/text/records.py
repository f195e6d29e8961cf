"""Splits text into records of cells, with the line that each starts on."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from feedline.data.formats.tables.text.pieces import BLANKS

_QUOTED_OR_BARE = re.compile(r'"((?:[^"]|"")*)"|([^ \t]+)')

# The csv module's own limit is lifted, since dataset.max_record_bytes is checked instead.
csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True)
class Record:
    line: int
    #: Later than `line` where a quoted cell has a line break in it.
    last_line: int
    cells: list[str]
    #: Whether the last cell's quote is known never to close.
    is_unclosed: bool = False
    #: The later line on which a quote seems to close that opens here, and was taken as text.
    quoted_until: int | None = None

    @property
    def width(self) -> int:
        """The number of cells, without the empty ones at the end."""
        width = len(self.cells)
        while width and not self.cells[width - 1]:
            width -= 1
        return width

    def cell(self, column: int) -> str:
        """Empty where the record is too short."""
        return self.cells[column] if column < len(self.cells) else ""


def split_records(text: str, delimiter: str, first_line: int = 1) -> Iterator[Record]:
    """Each record that is not empty, with the blanks around its cells removed."""
    lines = io.StringIO(text, newline="")
    if delimiter == BLANKS:
        return _split_at_blanks(lines, first_line)
    return _split_at_delimiter(lines, delimiter, first_line)


def further_fields_note(width: int, line: int) -> str:
    return (
        f"Fields after the first {width} are ignored, as on line {line:,}. If such a line has a "
        "tab inside a text instead, the text is cut there: replace that tab with a blank."
    )


def usual_cell_count(records: Iterable[Record]) -> int:
    """The most common number of cells; of two as common, the larger."""
    frequency = Counter(len(record.cells) for record in records)
    return max(frequency, key=lambda count: (frequency[count], count))


def _split_at_blanks(lines: Iterable[str], first_line: int) -> Iterator[Record]:
    for number, line in enumerate(lines, first_line):
        matches = _QUOTED_OR_BARE.findall(line.rstrip("\r\n"))
        cells = [bare or quoted.replace('""', '"').strip() for quoted, bare in matches]
        if cells:
            yield Record(number, number, cells)


def _split_at_delimiter(lines: Iterable[str], delimiter: str, first_line: int) -> Iterator[Record]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = first_line
    for row in reader:
        next_line = first_line + reader.line_num
        cells = [cell.strip() for cell in row]
        if any(cells):
            yield Record(line, next_line - 1, cells)
        line = next_line
