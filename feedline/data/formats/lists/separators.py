"""The ways to cut a map file's lines into cells."""

import re
from collections.abc import Iterator

from feedline.data.fields.image.decoding import EXTENSIONS
from feedline.data.formats.tables.text.records import Record, split_records

WHOLE_LINE = "whole line"
_LAST_WORD = "last word"
_AFTER_THE_EXTENSION = "after the extension"
_ANY_EXTENSION = "|".join(map(re.escape, EXTENSIONS))
# A path and a label may both hold blanks, so there are several ways to cut a line at a blank.
_PATTERNS = {
    _LAST_WORD: re.compile(r'(.+?)\s+("[^"]*"|\S+(?:(?<=,)\s+\S+)*)'),
    _AFTER_THE_EXTENSION: re.compile(rf"(?i)(.+(?:{_ANY_EXTENSION}))\s+(\D.*)"),
    "first word": re.compile(r"(\S+)\s+(.+)"),
    WHOLE_LINE: re.compile(r"(.+)"),
}
#: In the order to try them. The rarer character is first, since a path may hold the commoner ones.
SEPARATORS = ("\t", "|", ";", ",", *_PATTERNS)


def split_lines(text: str, separator: str, first_line: int = 1) -> Iterator[Record]:
    """Each line that is not empty, cut by one of `SEPARATORS`."""
    if separator in _PATTERNS:
        return _split_by_pattern(text, separator, first_line)
    return split_records(text, separator, first_line)


def without_empty_cells(row: Record) -> Record:
    return Record(row.line, row.last_line, list(filter(None, row.cells)))


def _split_by_pattern(text: str, separator: str, first_line: int) -> Iterator[Record]:
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), first_line):
        match = _PATTERNS[separator].fullmatch(line.strip())
        if not match and separator == _AFTER_THE_EXTENSION:
            match = _PATTERNS[_LAST_WORD].fullmatch(line.strip())
        pieces = match.groups() if match else (line,)
        cells = [piece.strip().strip('"') for piece in pieces]
        # A spreadsheet saves an empty row as its delimiters alone.
        if cells[0].strip(",;"):
            yield Record(number, number, cells)
