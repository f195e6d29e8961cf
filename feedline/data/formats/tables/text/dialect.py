"""Works out how a table was saved: its delimiter, the lines above it, and its header."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from feedline.config.schema import Auto
from feedline.data.formats.tables.text.header import (
    is_table_header,
    is_units_row,
    names_from_header,
    without_preamble,
)
from feedline.data.formats.tables.text.pieces import BLANKS, TextFile
from feedline.data.formats.tables.text.records import Record, split_records, usual_cell_count
from feedline.errors import FeedlineError

# Of those that split every row alike, the rarer character wins: 1,5;2,5 has two cells.
_CANDIDATES = ("\t", ";", "|", ",", BLANKS)
_DELIMITER_NAMES = {
    "tab": "\t",
    "\\t": "\t",
    "space": BLANKS,
    " ": BLANKS,
    "comma": ",",
    "semicolon": ";",
}
# Excel takes the delimiter from a first line such as sep=;
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_RECORDS_LOOKED_AT = 300


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    #: The lines before the first row, the header's included.
    skip_lines: int
    has_header: bool
    #: Without a header, the names are the columns' positions.
    names: tuple[str, ...]
    #: The cells in a row, empty trailing columns included.
    cell_count: int

    def describe(self) -> str:
        delimiter = {"\t": "tabs", BLANKS: "blanks"}.get(self.delimiter, repr(self.delimiter))
        header = f"the header ends on line {self.skip_lines}" if self.has_header else "no header"
        return f"Separated by {delimiter} (dataset.delimiter); {header} (dataset.header)."


def sniff(
    file: TextFile,
    delimiter: str,
    header: Auto | bool,
    skip_rows: Auto | int,
    known_names: Sequence[str],
) -> Dialect:
    """Fill in what is `auto`. A first row that has one of `known_names` is the header."""
    lines = io.StringIO(file.head(), newline="").readlines()
    skipped = 0 if skip_rows == "auto" else skip_rows
    excel_hint = _EXCEL_HINT.fullmatch(lines[0]) if lines else None
    if excel_hint:
        skipped = max(skipped, 1)
        if delimiter == "auto":
            delimiter = excel_hint[1]
    text = "".join(lines[skipped:])
    delimiter = _guess_delimiter(text) if delimiter == "auto" else _named_delimiter(delimiter)
    records = _first_records(text, delimiter, skipped + 1)
    if not records:
        raise FeedlineError(f"{file.path} holds no rows.")
    if skip_rows == "auto":
        records = without_preamble(records)
    first, *below = records
    has_header = is_table_header(first, below, known_names) if header == "auto" else header
    if has_header:
        return _with_header(delimiter, first, below)
    return _without_header(delimiter, first, below)


def _with_header(delimiter: str, header: Record, below: list[Record]) -> Dialect:
    cell_count = usual_cell_count(below or [header])
    names = names_from_header(header, below, cell_count)
    has_units = bool(below) and is_units_row(below[0], below[1:])
    skip_lines = below[0].last_line if has_units else header.last_line
    return Dialect(delimiter, skip_lines, True, names, max(cell_count, len(names)))


def _without_header(delimiter: str, first: Record, below: list[Record]) -> Dialect:
    cell_count = usual_cell_count(below or [first])
    width = max(record.width for record in [first, *below] if len(record.cells) == cell_count)
    names = tuple(str(position) for position in range(width))
    return Dialect(delimiter, first.line - 1, False, names, cell_count)


def _named_delimiter(setting: str) -> str:
    delimiter = _DELIMITER_NAMES.get(setting, setting)
    if len(delimiter.encode()) != 1 and delimiter != BLANKS:
        raise FeedlineError(f"dataset.delimiter={delimiter} must be one character, tab or blanks.")
    return delimiter


def _guess_delimiter(text: str) -> str:
    scores = {candidate: _score(text, candidate) for candidate in _CANDIDATES}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] else ","


def _score(text: str, delimiter: str) -> float:
    """The share of rows that this splits alike, in tenths; 0 if it does not split them."""
    records = _first_records(text, delimiter)
    rows = [record for record in records if not record.cells[0].startswith("#")] or records
    if not rows:
        return 0
    cell_count = usual_cell_count(rows)
    if cell_count == 1:
        return 0
    share = sum(len(row.cells) == cell_count for row in rows) / len(rows)
    if delimiter == BLANKS:
        share *= 0.6  # Text has blanks without being separated by them.
    return round(share, 1)


def _first_records(text: str, delimiter: str, first_line: int = 1) -> list[Record]:
    return list(islice(split_records(text, delimiter, first_line), _RECORDS_LOOKED_AT))
