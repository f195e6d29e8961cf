"""Works out how a table was saved: its delimiter, the lines above it, and its header."""

import io
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from feedline.config.schema import Auto
from feedline.data.formats.tables.cells import is_value
from feedline.data.formats.tables.columns.mixed.free_text import are_sentences
from feedline.data.formats.tables.text.delimiter import (
    first_records,
    guess_delimiter,
    named_delimiter,
    refuse_too_many_cells,
)
from feedline.data.formats.tables.text.header import (
    is_row_of_texts,
    is_table_header,
    names_from_header,
    rows_of_units,
    without_preamble,
    without_repeats,
)
from feedline.data.formats.tables.text.numbered_header import are_positions, is_numbered_header
from feedline.data.formats.tables.text.pieces import BLANKS, WHOLE_LINES, TextFile
from feedline.data.formats.tables.text.records import Record, usual_cell_count
from feedline.errors import FeedlineError

log = logging.getLogger(__name__)
# Excel takes the delimiter from a first line such as sep=;
_EXCEL_HINT = re.compile(r'"?sep=([^"\r\n])"?[,;\t ]*(\r|\n|$)', re.IGNORECASE)
#: A row of fewer whole numbers may equal the header by chance.
_FEWEST_TO_BE_NO_CHANCE = 5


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
    #: The cells of the header and of its units, which come again where files were joined.
    headings: tuple[tuple[str, ...], ...] = ()
    #: Whether a row may have further fields after its last text, as those of STS-B do.
    ignores_further_fields: bool = False

    def describe(self) -> str:
        delimiter = {"\t": "tabs", BLANKS: "blanks"}.get(self.delimiter, repr(self.delimiter))
        header = f"the header ends on line {self.skip_lines}" if self.has_header else "no header"
        if self.delimiter == WHOLE_LINES:
            return f"One column of texts (dataset.delimiter); {header} (dataset.header)."
        return f"Separated by {delimiter} (dataset.delimiter); {header} (dataset.header)."


def sniff(
    file: TextFile,
    delimiter: str,
    header: Auto | bool,
    skip_rows: Auto | int,
    known_names: Sequence[str],
) -> Dialect:
    """Fill in what is `auto`. A first row that has one of `known_names` is the header."""
    text = file.head()
    skipped = 0 if skip_rows == "auto" else max(skip_rows, 0)
    if excel_hint := _EXCEL_HINT.match(text):
        skipped = max(skipped, 1)
        if delimiter == "auto":
            delimiter = excel_hint[1]
    if skipped:
        text = "".join(io.StringIO(text, newline="").readlines()[skipped:])
    delimiter = guess_delimiter(text, file) if delimiter == "auto" else named_delimiter(delimiter)
    refuse_too_many_cells(text, delimiter, file)
    records = first_records(text, delimiter, file, skipped + 1)
    if not records:
        raise FeedlineError(f"{file.path} holds no rows.")
    # pandas writes a Series with one name, above its values and not above its index.
    is_series = len(records[0].cells) == usual_cell_count(records) == 2 and not records[0].cells[0]
    if skip_rows == "auto" and (file.reads_as_version_1 or not is_series):
        records = without_preamble(records)
    return dialect_of(records, delimiter, header, known_names, file)


def dialect_of(
    records: list[Record],
    delimiter: str,
    header: Auto | bool,
    known_names: Sequence[str],
    file: TextFile,
) -> Dialect:
    """From a table's first records, without the titles above them."""
    first, *below = records
    if header == "auto":
        header = _is_header(first, below, known_names, file)
    if header:
        return _with_header(delimiter, first, below, file)
    dialect = _without_header(delimiter, first, below)
    is_open_ended = file.has_stray_quotes(delimiter) and _end_in_texts(records, len(dialect.names))
    return replace(dialect, ignores_further_fields=is_open_ended)


def _end_in_texts(records: list[Record], width: int) -> bool:
    cells = [cell for record in records if (cell := record.cell(width - 1))]
    seldom_repeat = 4 * len(set(cells)) > len(cells)
    return width > 1 and seldom_repeat and bool(are_sentences(cells).mean() > 0.5)


def _is_header(
    first: Record, below: list[Record], known_names: Sequence[str], file: TextFile
) -> bool:
    if file.reads_as_version_1:
        return is_table_header(first, below, known_names)
    if file.allows_stray_quotes and is_row_of_texts(first, below, known_names):
        return False
    if is_table_header(first, without_repeats(first, below), known_names):
        return True
    are_known = len(first.cells) > 1 and set(first.cells) <= set(known_names)
    # Positions alone say nothing, since a table without a header has them as its names too.
    are_known_names = are_known and "0" not in known_names
    is_header = is_numbered_header(first, below, are_known=are_known) or are_known_names
    _warn_if_in_doubt(first, below, file, is_header=is_header)
    return is_header


def _warn_if_in_doubt(
    first: Record, below: list[Record], file: TextFile, *, is_header: bool
) -> None:
    """Whether a first row of 0, 1, 2 is a header cannot always be told."""
    if not (all(map(is_value, first.cells)) and are_positions(first)):
        return
    # A curve may well begin at 0, 0 or at 0, 1.
    may_be_a_curve = len(first.cells) == 2 and bool(below) and all(map(is_value, below[0].cells))
    if not is_header:
        read_as = "a sample, but may be the header that pandas writes"
    elif may_be_a_curve:
        read_as = "the header that pandas writes, but may be a sample"
    else:
        return
    log.warning(
        f"{file.path}: the first row is read as {read_as}. Say which: dataset.header=true or "
        "dataset.header=false"
    )


def _with_header(delimiter: str, header: Record, below: list[Record], file: TextFile) -> Dialect:
    cell_count = usual_cell_count(below or [header])
    names = names_from_header(header, below, cell_count)
    units = rows_of_units(below, as_version_1=file.reads_as_version_1)
    headings = tuple(tuple(row.cells[: row.width]) for row in [header, *units])
    is_like_a_row = all(map(str.isdecimal, header.cells)) and not is_numbered_header(header, below)
    if file.reads_as_version_1:
        headings = (names,)
    elif is_like_a_row and len(header.cells) < _FEWEST_TO_BE_NO_CHANCE:
        headings = ()
    skip_lines = [header, *units][-1].last_line
    return Dialect(delimiter, skip_lines, True, names, max(cell_count, len(names)), headings)


def _without_header(delimiter: str, first: Record, below: list[Record]) -> Dialect:
    cell_count = usual_cell_count(below or [first])
    width = max(record.width for record in [first, *below] if len(record.cells) == cell_count)
    names = tuple(str(position) for position in range(width))
    return Dialect(delimiter, first.line - 1, False, names, cell_count)
