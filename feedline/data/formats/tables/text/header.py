"""Tells titles, a header and rows apart: in a table, in a map file, and in a file of labels.

Each has other evidence. A table has only its cells. In the other two, a row names a file, so the
only lines in doubt are those above the first whose file exists.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePath

from feedline.data.formats.tables.cells import MISSING, is_text, is_value
from feedline.data.formats.tables.column_names import made_distinct
from feedline.data.formats.tables.columns.mixed.free_text import are_sentences
from feedline.data.formats.tables.text.records import Record, usual_cell_count

_COMMENT_MARKS = ("#", "//", "%")
# A header is looked for this many records below one that may be a title.
_TITLE_LOOKAHEAD = 20
_MOST_COLUMNS_COMPARED = 200
_MOST_ROWS_COMPARED = 50
#: In a wider table, some word of a first row that is a sample comes again below it.
_MOST_COLUMNS_WITH_TEXTS = 4
_FILE_EXTENSION = re.compile(r"\.[A-Za-z]{3,4}$")
_MOST_ROWS_OF_UNITS = 2
_DESCRIPTION = re.compile(
    r"(?i)\(.*\)|\[.*\]|units?|string|str|text|char|varchar|object|int(eger)?\d*|float\d*|double|real"
    r"|number|numeric|bool(ean)?|date(time)?|category|categorical|nominal|ordinal|discrete"
    r"|continuous|factor"
)
_DIGIT = re.compile(r"\d")


def without_preamble(records: list[Record]) -> list[Record]:
    """A table's records, without the titles and comments at the top."""
    cell_count = usual_cell_count(records[len(records) // 2 :])
    width = max(record.width for record in records if len(record.cells) == cell_count)
    for index in range(len(records) - 1):
        if _starts_the_table(records[index:], cell_count, width):
            return records[index:]
    return records


def is_table_header(first: Record, below: list[Record], known_names: Sequence[str]) -> bool:
    """`known_names` are those that the user or a saved run gave: a row with one is the header."""
    if _has_name(first, known_names):
        return True
    is_short = len(first.cells) < usual_cell_count(below or [first])
    if is_short and _has_value(first):
        return False  # This is a short row of data, whose cells stand above the wrong columns.
    if _count_names_above_values(first, below):
        return True
    # Names may count up, as years or pandas' 0, 1, 2 do. If it were data, other rows would too.
    if _counts_up(first) and len(below) > 2:
        return not any(map(_counts_up, below))
    if _has_value(first):
        return False
    # In a table of words alone, a name does not come again in its own column.
    return not _recurs(first, below)


def is_row_of_texts(first: Record, below: list[Record], known_names: Sequence[str]) -> bool:
    """Whether it has a sentence above each column of sentences, and none above the others.

    Such a row is a sample even if its label does not come again soon.
    """
    if len(first.cells) > _MOST_COLUMNS_WITH_TEXTS or not below or _has_name(first, known_names):
        return False
    has_sentences = are_sentences(first.cells)
    if not has_sentences.any() or _count_names_above_values(first, below):
        return False
    rows = below[:_MOST_ROWS_COMPARED]
    for column, has_sentence in enumerate(has_sentences):
        cells = [row.cell(column) for row in rows]
        has_texts = 2 * len(set(cells)) > len(cells) and are_sentences(cells).mean() > 0.5
        if has_sentence != has_texts:
            return False
    return True


def without_repeats(first: Record, below: list[Record]) -> list[Record]:
    """The rows below, without the few that repeat a row of words, as in joined files."""
    others = [row for row in below if not is_heading(row, first.cells[: first.width])]
    are_few = len(others) >= 2 * (len(below) - len(others)) and others[:1] == below[:1]
    return others if are_few and not _has_value(first) else below


def is_heading(row: Record, heading: Sequence[str]) -> bool:
    """Each of two files that were joined may begin with a byte-order mark."""
    if row.width != len(heading) or row.cells[1 : row.width] != list(heading[1:]):
        return False
    return heading[0] in (row.cells[0], row.cells[0].removeprefix("\ufeff").strip('"'))


def rows_of_units(below: list[Record], *, as_version_1: bool) -> list[Record]:
    """The rows under a table's header that belong to it, as one with kg and m/s does."""
    units: list[Record] = []
    for index, row in enumerate(below[: 1 if as_version_1 else _MOST_ROWS_OF_UNITS]):
        later = below[index + 1 :] if as_version_1 else without_repeats(row, below[index + 1 :])
        if _has_value(row) or _recurs(row, later):
            break
        names_above_values = _count_names_above_values(row, later)
        if names_above_values < 2 and (
            as_version_1 or not _describes_columns(row, names_above_values)
        ):
            break
        units.append(row)
    return units


def map_file_heading(rows: list[Record], first_with_file: int, path_column: int) -> list[Record]:
    """A map file's titles and header, as against the first rows whose files are only missing."""
    has_extensions = bool(PurePath(rows[first_with_file].cells[path_column]).suffix)
    sign_of_a_file = _FILE_EXTENSION if has_extensions else _DIGIT
    labels = {_last_cell(row) for row in rows[first_with_file:]}
    for index in reversed(range(first_with_file)):
        path = rows[index].cell(path_column)
        is_sample = sign_of_a_file.search(path) or _last_cell(rows[index]) in labels
        if path.startswith("#") or not is_sample:
            return rows[: index + 1]
    return []


def is_label_header(first: tuple[str, str], below: Sequence[tuple[str, str]]) -> bool:
    """Whether the first pair of an ID and a label is a header, given that its ID has no file."""
    sample_id, label = first
    has_digit = any(character.isdigit() for character in sample_id)
    return not has_digit and all(label != other_label for _, other_label in below)


def names_from_header(header: Record, below: list[Record], cell_count: int) -> tuple[str, ...]:
    """A distinct name for each column of a table."""
    used = max((record.width for record in below if len(record.cells) == cell_count), default=0)
    names = header.cells[: max(header.width, used)]
    if names[0] == "#" and len(names) == cell_count + 1:
        names = names[1:]
    elif len(names) == cell_count - 1 == used - 1 and len(below) > 1:
        names = ["", *names]  # R writes no name above the row names.
    names[0] = names[0].removeprefix("# ")  # NumPy writes its header as a comment.
    return made_distinct(names)


def _describes_columns(row: Record, names_above_values: int) -> bool:
    """Whether each word is a unit above numbers, a remark in brackets, or the name of a type."""
    words = [cell for cell in row.cells if cell not in MISSING]
    others = sum(not _DESCRIPTION.fullmatch(word) for word in words)
    if names_above_values:
        return others <= names_above_values
    return others == 0 and (len(words) > 1 or any(word[0] in "([" for word in words))


def _starts_the_table(records: list[Record], cell_count: int, width: int) -> bool:
    """Whether the first of the records is the header or a row, and not a title or a comment."""
    record, *below = records
    count = len(record.cells)
    filled = sum(map(bool, record.cells))
    is_comment = record.cells[0].startswith(_COMMENT_MARKS)
    # R's header has a cell less than the rows, and a comment mark may be a cell more.
    most_cells = cell_count + 1 if is_comment else cell_count
    has_table_shape = cell_count - 1 <= count <= most_cells or record.width == width
    is_mostly_filled = filled > min(max(width / 2, 1), width - 1)
    if has_table_shape and is_mostly_filled:
        if not is_comment and count == cell_count and filled >= width - 1:
            return True
    elif is_comment or filled == 1 or not _may_be_ragged_row(record, below, cell_count):
        return False
    # The record is in doubt, so it is a title only if a header follows it.
    later = range(1, min(_TITLE_LOOKAHEAD, len(records) - 1))
    return not any(_count_names_above_values(records[row], records[row + 1 :]) for row in later)


def _may_be_ragged_row(record: Record, below: list[Record], cell_count: int) -> bool:
    """A row with holes, or with too many cells, is no title and must not vanish."""
    if is_value(record.cells[0]) or len(record.cells) > cell_count:
        return True
    return len(record.cells) == cell_count and _recurs(record, below)


def _count_names_above_values(first: Record, below: list[Record]) -> int:
    """In how many columns this row has text, and those below it have numbers or dates."""
    count = 0
    for column, name in enumerate(first.cells[:_MOST_COLUMNS_COMPARED]):
        if not is_text(name):
            continue
        cells = [row.cell(column) for row in below[:_MOST_ROWS_COMPARED]]
        present = [cell for cell in cells if cell not in MISSING]
        values = sum(map(is_value, present))
        if values > 4 * (len(present) - values):
            count += 1
    return count


def _counts_up(row: Record) -> bool:
    """Whether the row's values are at least three whole numbers that rise in equal steps."""
    numbers = [int(cell) for cell in row.cells if cell.isdecimal() and len(cell) < 10]
    if len(numbers) < max(3, sum(map(is_value, row.cells))):
        return False
    steps = {after - before for before, after in pairwise(numbers)}
    return len(steps) == 1 and min(steps) > 0


def _recurs(first: Record, below: list[Record]) -> bool:
    """Whether one of this row's words comes again in its own column."""
    for row in below:
        for word, cell in zip(first.cells, row.cells, strict=False):
            if word == cell and word not in MISSING:
                return True
    return False


def _has_name(row: Record, known_names: Sequence[str]) -> bool:
    known = {name.casefold() for name in known_names if not name.lstrip("-").isdecimal()}
    return not known.isdisjoint(cell.casefold() for cell in row.cells)


def _has_value(row: Record) -> bool:
    return any(map(is_value, row.cells))


def _last_cell(row: Record) -> str:
    return row.cells[row.width - 1]
