"""Finds the delimiter that gives the most regular, typed columns."""

import re
from itertools import islice

from feedline.data.formats.tables.cells import MISSING, is_value
from feedline.data.formats.tables.text.pieces import BLANKS, TextFile
from feedline.data.formats.tables.text.records import Record, split_records, usual_cell_count
from feedline.data.formats.tables.text.stray_quotes import split_loosely
from feedline.errors import FeedlineError

# Of those that split every row alike, the rarer character wins: 1,5;2,5 has two cells.
_CHARACTERS = ("\t", ";", "|", ",")
_NAMES = {"tab": "\t", "\\t": "\t", "space": BLANKS, " ": BLANKS, "comma": ",", "semicolon": ";"}
_RECORDS_LOOKED_AT = 300
_QUOTED = re.compile(r'"[^"]*+"')


def named_delimiter(setting: str) -> str:
    delimiter = _NAMES.get(setting, setting)
    if (len(delimiter.encode()) != 1 or delimiter in '"\r\n') and delimiter != BLANKS:
        raise FeedlineError(f"dataset.delimiter={delimiter} must be one character, tab or blanks.")
    return delimiter


def guess_delimiter(text: str, file: TextFile) -> str:
    # A long text may have more blanks or commas than a table may have columns.
    long_lines = _long_lines(text, file)
    candidates = [character for character in _CHARACTERS if character in text]
    too_wide = [candidate for candidate in candidates if _is_too_wide(long_lines, candidate, file)]
    if candidates and too_wide == candidates:
        raise _too_many_cells(file)
    candidates.append(BLANKS)
    if _is_too_wide(long_lines, BLANKS, file):
        too_wide.append(BLANKS)
    rows = {
        candidate: _rows(text, candidate, file)
        for candidate in candidates
        if candidate not in too_wide
    }
    # Text has blanks without being separated by them.
    scores = {
        candidate: round(_regularity(rows[candidate]) * (0.6 if candidate == BLANKS else 1), 1)
        for candidate in rows
    }
    best = max(scores, key=scores.__getitem__, default=",")
    if not scores.get(best):
        if too_wide:
            raise _too_many_cells(file)
        return ","
    if (
        best == "\t"
        and not file.reads_as_version_1
        and _are_lined_up(rows.get(BLANKS, []), rows[best])
    ):
        return BLANKS
    return best


def first_records(text: str, delimiter: str, file: TextFile, first_line: int = 1) -> list[Record]:
    if not file.has_stray_quotes(delimiter):
        return list(islice(split_records(text, delimiter, first_line), _RECORDS_LOOKED_AT))
    # A row's width tells a stray quote from a real one, so a first pass finds that.
    records = list(islice(split_loosely(text, delimiter, None, first_line), _RECORDS_LOOKED_AT))
    if not (split := [record for record in records if len(record.cells) > 1]):
        return records
    loosely = split_loosely(text, delimiter, usual_cell_count(split), first_line)
    return list(islice(loosely, _RECORDS_LOOKED_AT))


def refuse_too_many_cells(text: str, delimiter: str, file: TextFile) -> None:
    """Splitting such a line would take much memory."""
    if _is_too_wide(_long_lines(text, file), delimiter, file):
        raise _too_many_cells(file)


def _long_lines(text: str, file: TextFile) -> list[str]:
    """Without what is quoted. Shorter ones are split, and a table's names are then counted."""
    shortest = max(file.max_columns, 2**16)
    stretches = [stretch for stretch in text.split("\n") if len(stretch) >= shortest]
    lines = [line for stretch in stretches for line in stretch.split("\r") if len(line) >= shortest]
    # Past this many quoted cells, the line is too wide whatever the rest holds.
    return [_QUOTED.sub("x", line, count=file.max_columns + 1) for line in lines]


def _is_too_wide(lines: list[str], delimiter: str, file: TextFile) -> bool:
    if delimiter == BLANKS:
        return any(len(line.split(None, file.max_columns)) > file.max_columns for line in lines)
    return any(line.count(delimiter) >= file.max_columns for line in lines)


def _too_many_cells(file: TextFile) -> FeedlineError:
    return FeedlineError(
        f"{file.path} has a line with more cells than dataset.max_columns={file.max_columns}. "
        "Check its line ends and dataset.delimiter, or raise it."
    )


def _rows(text: str, delimiter: str, file: TextFile) -> list[Record]:
    records = first_records(text, delimiter, file)
    return [record for record in records if not record.cells[0].startswith("#")] or records


def _regularity(rows: list[Record]) -> float:
    """The share of rows that are split alike; 0 if they are not split."""
    cell_count = usual_cell_count(rows) if rows else 1
    if cell_count == 1:
        return 0
    return sum(len(row.cells) == cell_count for row in rows) / len(rows)


def _are_lined_up(at_blanks: list[Record], at_tabs: list[Record]) -> bool:
    """Whether tabs are only some of the blanks that line the columns up."""
    regularity = _regularity(at_blanks)
    if regularity < _regularity(at_tabs) or len(at_blanks[0].cells) != usual_cell_count(at_blanks):
        return False
    later_rows = at_tabs[1:] or at_tabs
    with_lumps = sum(any(map(_is_several_values, row.cells)) for row in later_rows)
    if with_lumps > len(later_rows) / 2:
        return True
    words = [sum(not is_value(cell) for cell in row.cells) for row in at_blanks[1:]]
    return regularity > _regularity(at_tabs) and max(words, default=0) <= 1


def _is_several_values(cell: str) -> bool:
    words = cell.split()
    are_values = all(word in MISSING or is_value(word) for word in words)
    return len(words) > 1 and are_values and not is_value(cell)
