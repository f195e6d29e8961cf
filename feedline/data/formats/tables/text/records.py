"""Splits text into records of cells, with the line that each starts on."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from feedline.data.formats.tables.text.pieces import BLANKS

_BLANK_SEPARATED = re.compile(r'"((?:[^"]|"")*)"|([^ \t]+)')

# dataset.max_record_bytes is the limit here.
csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True)
class Record:
    line: int
    last_line: int
    cells: list[str]

    @property
    def width(self) -> int:
        """Without empty cells at the end."""
        return next((at for at in range(len(self.cells), 0, -1) if self.cells[at - 1]), 0)


def records(text: str, delimiter: str, first_line: int = 1) -> Iterator[Record]:
    """Each record that is not empty, with the blanks around its cells removed."""
    lines = io.StringIO(text, newline="")
    if delimiter == BLANKS:
        for number, line in enumerate(lines, first_line):
            found = _BLANK_SEPARATED.findall(line.rstrip("\r\n"))
            if cells := [bare or quoted.replace('""', '"').strip() for quoted, bare in found]:
                yield Record(number, number, cells)
        return
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), first_line
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield Record(start, first_line + reader.line_num - 1, cells)
        start = first_line + reader.line_num


def usual_cells(found: Iterable[Record]) -> int:
    """The most common number of cells; of two as common, the larger."""
    counts = Counter(len(record.cells) for record in found)
    return max(counts, key=lambda cells: (counts[cells], cells))
