"""The ways to cut a map file's lines into cells."""

import re
from collections.abc import Iterator, Sequence

from feedline.data.fields.image.decoding import EXTENSIONS
from feedline.data.formats.tables.text.pieces import BLANKS
from feedline.data.formats.tables.text.records import Record, split_records

WHOLE_LINE = "whole line"
_LAST_WORD = "last word"
_AFTER_THE_EXTENSION = "after the extension"
_ANY_EXTENSION = "|".join(map(re.escape, EXTENSIONS))
# A path and a label may both hold blanks, so there are several ways to cut a line at a blank.
_PATTERNS = {
    _AFTER_THE_EXTENSION: re.compile(rf"(?i)(.+(?:{_ANY_EXTENSION}))\s+(\D.*)"),
    "first word": re.compile(r"(\S+)\s+(.+)"),
    WHOLE_LINE: re.compile(r"(.+)"),
}
#: The rarer character is first, since a path may hold the commoner ones.
DELIMITERS = ("\t", "|", ";", ",")
#: In the order to try them.
SEPARATORS = (*DELIMITERS, _LAST_WORD, *_PATTERNS, BLANKS)
#: These give a path and one label, whatever the number of words.
CUTS_AT_A_BLANK = (_LAST_WORD, *_PATTERNS)
# A line's label, for the line read backwards: words with commas between them, or a quoted text.
# From the front, a search would try every blank, and take hours on a long line.
_REVERSED_LABELS = (
    re.compile(r"\S++(?:\s++,\S*+(?=\s))*+(?=\s)"),
    re.compile(r'"[^"]*+"(?=\s)'),
)


def split_lines(text: str, separator: str, first_line: int = 1) -> Iterator[Record]:
    """Each line that is not empty, cut by one of `SEPARATORS`."""
    if separator in CUTS_AT_A_BLANK:
        return _split_by_pattern(text, separator, first_line)
    return split_records(text, separator, first_line)


def without_empty_cells(row: Record) -> Record:
    return Record(row.line, row.last_line, list(filter(None, row.cells)))


def _split_by_pattern(text: str, separator: str, first_line: int) -> Iterator[Record]:
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), first_line):
        cells = [piece.strip().strip('"') for piece in _cut(line.strip(), separator)]
        # A spreadsheet saves an empty row as its delimiters alone.
        if cells[0].strip(",;"):
            yield Record(number, number, cells)


def _cut(line: str, separator: str) -> Sequence[str]:
    if separator != _LAST_WORD:
        if match := _PATTERNS[separator].fullmatch(line):
            return match.groups()
        if separator != _AFTER_THE_EXTENSION:
            return [line]
    if "," not in line and '"' not in line:
        return line.rsplit(maxsplit=1) or [line]
    backwards = line[::-1]
    ends = [match.end() for pattern in _REVERSED_LABELS if (match := pattern.match(backwards))]
    return [line[: -max(ends)], line[-max(ends) :]] if ends else [line]
