"""Splits text whose quotes may be part of the texts, as in most files with tabs.

Some programs quote such a file as a CSV, and others write each text as it is. So a quote counts
only if it encloses a whole cell, and if the lines make no whole rows without it.
"""

import re
from collections.abc import Iterator

from feedline.data.formats.tables.text.pieces import LINES_JUDGED, WHOLE_LINES, are_rows
from feedline.data.formats.tables.text.records import Record

_LINE = re.compile(r"([^\r\n]*+)(?:\r\n|\n|\r|\Z)")
_LINE_BREAK = re.compile(r"\r\n|\n|\r")
_OPENED = r' *+"((?:[^"]++|"")*+)'
_WHOLLY_QUOTED = re.compile(rf'{_OPENED}" *')
_NEVER_CLOSED = re.compile(rf"{_OPENED}\Z")
# A quote at the start of a cell, other than around one that has no tab and no line break.
_UNUSUAL_QUOTE = re.compile(rb'"(?<![^\t\r\n]")(?!(?:[^"\t\r\n]++|"")*+"(?![^\t\r\n]))')


def may_have_stray_quotes(content: bytes) -> bool:
    """For a table with tabs. False where any CSV parser gives what `split_loosely` does."""
    return _UNUSUAL_QUOTE.search(content) is not None


def split_loosely(
    text: str, delimiter: str, columns: int | None, first_line: int = 1
) -> Iterator[Record]:
    """As `split_records`. Without `columns`, any quotes around a whole cell count."""
    cell_pattern = re.compile(rf'{_OPENED}" *+(?![^{delimiter}\r\n])|([^{delimiter}\r\n]*+)')
    start, number = 0, first_line
    while start < len(text):
        line = _LINE.match(text, start)
        assert line
        cells = [_unquoted(cell) for cell in line[1].split(delimiter)]
        record, end = Record(number, number, cells), line.end()
        if '"' in line[1]:
            quoted, quoted_end = _quoted_record(text, start, number, cell_pattern, columns)
            # The line is split as it stands unless that gives no row, and the quotes give one.
            if not _is_row_as_it_stands(text, start, quoted, delimiter, columns):
                record, end = quoted, quoted_end
            elif quoted.last_line > number and not quoted.is_unclosed:
                record = Record(number, number, cells, quoted_until=quoted.last_line)
        # In one column, "" is how pandas writes an empty text.
        if any(record.cells) or (delimiter == WHOLE_LINES and line[1].strip()):
            yield record
        start, number = end, record.last_line + 1


def _quoted_record(
    text: str, start: int, number: int, cell_pattern: re.Pattern[str], columns: int | None
) -> tuple[Record, int]:
    """The record that begins here if its quotes count, and where the next one begins."""
    cells, position, is_unclosed = [], start, False
    while True:
        cell = cell_pattern.match(text, position)
        assert cell
        if columns and cell[1] is None and (rest := _NEVER_CLOSED.match(text, position)):
            cell, is_unclosed = rest, True
        cells.append((cell[2] if cell[1] is None else cell[1].replace('""', '"')).strip())
        position = cell.end()
        if text[position : position + 1] in ("", "\r", "\n"):
            break
        position += 1
    line_breaks = len(_LINE_BREAK.findall(text[start:position].rstrip("\r\n")))
    line_end = _LINE_BREAK.match(text, position)
    record = Record(number, number + line_breaks, cells, is_unclosed)
    return record, line_end.end() if line_end else position


def _is_row_as_it_stands(
    text: str, start: int, quoted: Record, delimiter: str, columns: int | None
) -> bool:
    if columns is None:
        return False
    lines = []
    for _ in range(min(quoted.last_line - quoted.line + 1, LINES_JUDGED)):
        line = _LINE.match(text, start)
        assert line
        lines.append(line[1])
        start = line.end()
    has_tab_in_quotes = columns <= len(quoted.cells) <= lines[0].count(delimiter)
    if has_tab_in_quotes and not quoted.is_unclosed:
        return False
    return are_rows(lines, delimiter, columns)


def _unquoted(cell: str) -> str:
    quoted = _WHOLLY_QUOTED.fullmatch(cell)
    return (quoted[1].replace('""', '"') if quoted else cell).strip()
