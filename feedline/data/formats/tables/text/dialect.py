"""Works out how a table was saved: its delimiter, the lines above it, and its header."""

import io
import re
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from feedline.data.formats.tables.text.header import (
    column_names,
    is_header,
    is_units,
    without_preamble,
)
from feedline.data.formats.tables.text.pieces import BLANKS, TextFile
from feedline.data.formats.tables.text.records import Record, records, usual_cells
from feedline.errors import FeedlineError

Auto = Literal["auto"]
# Of those that split every row alike, the rarer character wins: 1,5;2,5 has two cells.
_CANDIDATES = ("\t", ";", "|", ",", BLANKS)
_NAMES = {"tab": "\t", "\\t": "\t", "space": BLANKS, " ": BLANKS, "comma": ",", "semicolon": ";"}
_LOOKED_AT = 300


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    #: Lines before the first row, the header's included.
    skip_lines: int
    has_header: bool
    #: Without a header, the positions.
    names: tuple[str, ...]
    #: Cells in a row, empty trailing columns included.
    cells: int

    def describe(self) -> str:
        delimiter = {"\t": "tabs", BLANKS: "blanks"}.get(self.delimiter, repr(self.delimiter))
        header = f"the header ends on line {self.skip_lines}" if self.has_header else "no header"
        return f"Separated by {delimiter} (dataset.delimiter); {header} (dataset.header)."


def sniff(
    file: TextFile,
    delimiter: str,
    header: Auto | bool,
    skip_rows: Auto | int,
    known_names: list[str],
) -> Dialect:
    """`known_names` are those that the user or a saved run gave: a row with one is the header."""
    lines = io.StringIO(file.head(), newline="").readlines()
    skipped = 0 if skip_rows == "auto" else skip_rows
    if hint := lines and re.fullmatch(r'"?sep=(.)"?[,;\t]*\s*', lines[0], re.IGNORECASE):
        skipped, delimiter = max(skipped, 1), hint[1] if delimiter == "auto" else delimiter
    text = "".join(lines[skipped:])

    def split(by: str) -> list[Record]:
        return list(islice(records(text, by, skipped + 1), _LOOKED_AT))

    if delimiter == "auto":
        fits = {one: _fit(one, split(one)) for one in _CANDIDATES}
        delimiter = max(fits, key=fits.__getitem__) if any(fits.values()) else ","
    delimiter = _NAMES.get(delimiter, delimiter)
    if len(delimiter.encode()) != 1 and delimiter != BLANKS:
        raise FeedlineError(f"dataset.delimiter={delimiter} must be one character, tab or blanks.")
    if not (found := split(delimiter)):
        raise FeedlineError(f"{file.path} holds no rows.")
    first, *below = without_preamble(found) if skip_rows == "auto" else found
    cells = usual_cells(below or [first])
    if not (is_header(first, below, known_names) if header == "auto" else header):
        width = max(record.width for record in [first, *below] if len(record.cells) == cells)
        return Dialect(delimiter, first.line - 1, False, tuple(map(str, range(width))), cells)
    names = column_names(first, below, cells)
    last = below[0] if below and is_units(below[0], below[1:]) else first
    return Dialect(delimiter, last.last_line, True, names, max(cells, len(names)))


def _fit(delimiter: str, found: list[Record]) -> float:
    """The share of rows that this splits alike, in tenths; 0 if it does not split them."""
    rows = [record for record in found if not record.cells[0].startswith("#")] or found
    if not rows or (usual := usual_cells(rows)) == 1:
        return 0
    alike = sum(len(record.cells) == usual for record in rows) / len(rows)
    # Text has blanks without being separated by them.
    return round(alike * (0.6 if delimiter == BLANKS else 1), 1)
