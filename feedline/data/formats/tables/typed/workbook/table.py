"""The table on one sheet. It gives the cells that the same table would have as a CSV file."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.cells import are_matching, are_numbers
from feedline.data.formats.tables.column_names import (
    find_optional_column,
    loosely,
    made_distinct,
)
from feedline.data.formats.tables.columns import saved
from feedline.data.formats.tables.table_file import Cells, TableFile
from feedline.data.formats.tables.typed.workbook.grid import Grid, Kind
from feedline.data.formats.tables.typed.workbook.markup.facts import cell_name
from feedline.data.formats.tables.typed.workbook.region import Region
from feedline.errors import FeedlineError, counted

#: About as many as a piece of a text file has.
_CELLS_IN_A_PIECE = 2**17
_FEWEST_ROWS_IN_A_PIECE = 256


class SheetTable(TableFile):
    """A shard is one piece: a range of rows. The whole table is in memory."""

    # It settles, as in a CSV file, that a text such as 1,234 has thousands.
    delimiter = ","

    def __init__(
        self, path: Path, sheet: str, region: Region, config: DatasetConfig, choice: str
    ) -> None:
        """`choice` is a sentence that says which sheet this is."""
        self.path, self.sheet = path, sheet
        self.unit = f"sheet {sheet}, row"
        self._place = f"{path}, sheet {sheet}"
        body = region.body
        self.has_names = region.names is not None
        self.names = names_of(region)
        self._refuse_larger_table(region)
        self._refuse_unsaved_names(region.header)
        self.notes = [f"{choice} {_describe(region)}", *_notes_on_errors(body)]

        is_used = np.isin(self.names, _used_columns(self.names, config))
        is_unsaved = (body.kinds[body.cells] == Kind.UNSAVED) & is_used
        is_broken = is_unsaved.any(axis=1)
        broken_rows = np.flatnonzero(is_broken)
        cells = [(row, int(is_unsaved[row].argmax())) for row in broken_rows.tolist()]
        if cells and 2 * len(cells) > len(is_broken):
            name = self.names[cells[0][1]]
            message = self._unsaved_message(body, *cells[0])
            raise FeedlineError(f"{message} Or leave the column out: dataset.drop={name}")
        #: For each row that has a formula without a value, the index of the next good row.
        self._broken = [
            (row - before, self._unsaved_message(body, row, column))
            for before, (row, column) in enumerate(cells)
        ]
        body = body.select(~is_broken, slice(None))
        self._row_numbers = body.rows + 1
        says_comma = config.options.get("decimal") == "comma"
        self._columns = {
            name: _column(body, position, says_comma=says_comma)
            for position, name in enumerate(self.names)
        }

    def shards(self) -> Iterator[range]:
        height = len(self._row_numbers)
        step = max(_CELLS_IN_A_PIECE // len(self.names), _FEWEST_ROWS_IN_A_PIECE)
        return (range(start, min(start + step, height)) for start in range(0, height or 1, step))

    def pieces(self, shard: range) -> list[range]:
        return [shard]

    def cells(self, piece: range, names: list[str], numbers: list[str] | None) -> Cells:
        rows = slice(piece.start, piece.stop)
        columns = {name: _narrowed(self._columns[name][rows]) for name in names}
        is_last = piece.stop == len(self._row_numbers)
        broken = [
            (row - piece.start, message)
            for row, message in self._broken
            if piece.start <= row < piece.stop + is_last
        ]
        return Cells(columns, len(piece), self._row_numbers[rows].tolist(), broken)

    def _refuse_larger_table(self, region: Region) -> None:
        if row := region.larger_table:
            raise FeedlineError(
                f"{self._place} holds a second, larger table from row {row:,} on. "
                f"dataset.skip_rows={row - 1} reads that one. Or give each a sheet of its own."
            )

    def _refuse_unsaved_names(self, header: Grid) -> None:
        for row, column in np.argwhere(header.kinds[header.cells] == Kind.UNSAVED).tolist():
            raise FeedlineError(self._unsaved_message(header, row, column))

    def _unsaved_message(self, grid: Grid, row: int, column: int) -> str:
        cell = cell_name(int(grid.rows[row]), int(grid.columns[column]))
        return (
            f"{self._place}, cell {cell}: the formula has no saved value, as when a program "
            "wrote the file. Recalculate it in Excel or LibreOffice, and save it."
        )


def names_of(region: Region) -> list[str]:
    if region.names is None:
        return [str(position) for position in range(len(region.body.columns))]
    return list(made_distinct(region.names))


def _used_columns(names: list[str], config: DatasetConfig) -> list[str]:
    """A formula without a value does no harm in another."""
    if saved.is_of_a_table(config.inferred):
        columns = saved.read_columns(config.inferred)
        wanted = {loosely(one.name) for one in columns if config.has_target or not one.is_target}
        return [name for name in names if loosely(name) in wanted] or names
    dropped = {find_optional_column(name, names) for name in config.drop}
    return [name for name in names if name not in dropped]


def _column(body: Grid, position: int, *, says_comma: bool) -> pa.Array:
    """As text, like a CSV file's. But a number has no decimal mark that could be mistaken."""
    cells = np.ascontiguousarray(body.cells[:, position])
    texts, kinds = body.texts.take(cells), body.kinds[cells]
    is_number = kinds == Kind.NUMBER
    is_fraction = is_number & are_matching(texts, r"\.")
    if not is_fraction.any():
        return texts
    if not np.isin(kinds, [Kind.TEXT, Kind.OTHER_VALUE]).any():
        return pc.if_else(is_number, texts, None).cast(pa.float64())
    words = texts.filter(~is_number)
    if says_comma or are_numbers(words, "comma").sum() > are_numbers(words, "point").sum():
        texts = pc.if_else(is_number, pc.replace_substring(texts, ".", ","), texts)
    if are_matching(texts, r"[.,]\d{3}$")[is_fraction].all():
        # With three digits after it, the mark could be one between thousands.
        texts = pc.if_else(is_fraction, pc.replace_substring_regex(texts, r"(\d)$", r"\10"), texts)
    return texts


def _narrowed(cells: pa.Array) -> pa.Array:
    """A whole column may have more text than Arrow's usual strings can hold."""
    if not pa.types.is_large_string(cells.type):
        return cells
    return pa.concat_arrays([cells]).cast(pa.string())


def _describe(region: Region) -> str:
    body, header = region.body, region.header
    rows = np.concatenate([header.rows, body.rows]).tolist()
    area = f"{cell_name(rows[0], body.columns[0])}:{cell_name(rows[-1], body.columns[-1])}"
    names = f"the header ends in row {header.rows[-1] + 1}" if region.names else "no header"
    return f"The table is {area}; {names} (dataset.header)."


def _notes_on_errors(body: Grid) -> list[str]:
    errors = np.argwhere(body.kinds[body.cells] == Kind.ERROR)
    if not len(errors):
        return []
    first = cell_name(body.rows[errors[0, 0]], body.columns[errors[0, 1]])
    return [f"Read as missing: {counted(len(errors), 'error')} such as #N/A. The first is {first}."]
