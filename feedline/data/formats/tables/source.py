"""A table as a streamed source, whatever kind of file its cells come from."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.column_names import find_column, find_optional_column
from feedline.data.formats.tables.columns.kinds import Column
from feedline.data.formats.tables.infer_types import TableHints
from feedline.data.formats.tables.schema import Schema, table_schema
from feedline.data.formats.tables.table_file import Cells, TableFile, unparsed_cells
from feedline.data.source import Chunk, Field, StreamedSource
from feedline.errors import DamagedSample, FieldsInDoubt

#: A table's index in its part, and one of that table's shards.
_Shard = tuple[int, Any]
#: A chunk that is being filled. A tuple of names is the key of the matrix of number inputs.
_Values = dict[str | tuple[str, ...], pa.Array | np.ndarray]


def table_sources(
    files: Mapping[str, Sequence[TableFile]], config: DatasetConfig, hints: TableHints
) -> dict[str, StreamedSource]:
    """A source for each part. All have the columns that the training files give."""
    schema = table_schema(files["train"], config, hints)
    parts = dict(files)
    file_notes = list(files["train"][0].notes)
    # Kaggle's test.csv has no target, and is only for predicting.
    if config.test_path is None and "test" in parts and schema.lacks_target(parts["test"][0]):
        unlabelled = parts.pop("test")
        file_notes.append(f"{unlabelled[0].path} has no target, and is not scored.")
    all_tables = [table for tables in parts.values() for table in tables]
    for table in all_tables:
        schema.names_in(table)  # A missing column is reported now, before any row is read.
    return {
        part: TableSource(tables, schema, all_tables, file_notes) for part, tables in parts.items()
    }


class _Damage(NamedTuple):
    #: The row in the chunk at which, or before which, it lies.
    row: int
    #: 1 for a row with an unfit cell. 0 for a broken row, which the chunk does not hold.
    rows_taken: int
    message: str


class TableSource(StreamedSource):
    """One part's tables. `all_tables` are those of every part, which a revision reads."""

    def __init__(
        self,
        tables: Sequence[TableFile],
        schema: Schema,
        all_tables: Sequence[TableFile],
        file_notes: Sequence[str],
    ) -> None:
        self._tables = tables
        self._schema = schema
        self._all_tables = all_tables
        self._file_notes = file_notes
        self.files = [table.path for table in tables]
        self._describe_schema()

    def _describe_schema(self) -> None:
        self.notes = [*self._file_notes, *self._schema.notes]
        self.inferred = self._schema.inferred()
        self.dates = [column.name for column in self._schema.columns if column.holds_dates]

    @property
    def fields(self) -> list[Field]:  # type: ignore[override]
        return [field for column in self._schema.columns for field in column.fields()]

    def revise(self) -> None:
        self._schema.revise(self._all_tables)
        self._describe_schema()

    def shards(self) -> Iterator[_Shard]:
        for index, table in enumerate(self._tables):
            for shard in table.shards():
                yield index, shard

    def read(self, shard: _Shard) -> Iterator[Chunk | DamagedSample]:
        index, table_shard = shard
        table = self._tables[index]
        reader = _PieceReader(table, self._schema)
        for piece in table.pieces(table_shard):
            yield from reader.read(piece)

    def column(self, name: str) -> Iterator[pa.Array] | None:
        if find_optional_column(name, self._tables[0].names) is None:
            return None
        return (cells for table in self._tables for cells in _split_column(table, name))


class _PieceReader:
    """Turns the pieces of one table into chunks."""

    def __init__(self, table: TableFile, schema: Schema) -> None:
        self._table = table
        self._schema = schema
        self._columns = schema.columns
        self._name_in_table = schema.names_in(table)
        plain = [column for column in self._columns if column.is_plain_number]
        self._plain_count = len(plain)
        # These inputs need no more work once parsed. They are asked for first, so that a slice
        # of the parser's matrix holds them.
        self._matrix_inputs = tuple(
            column.name for column in plain if not column.is_target and not column.missing
        )
        in_matrix_order = [*self._matrix_inputs, *(column.name for column in plain)]
        self._numbers = list(dict.fromkeys(self._name_in_table[name] for name in in_matrix_order))

    def read(self, piece: object) -> Iterator[Chunk | DamagedSample]:
        names = list(self._name_in_table.values())
        cells = self._table.cells(piece, names, self._numbers)
        chunk, unfit = self._convert(cells)
        if unfit and cells.row_numbers is None:
            # The messages need line numbers, which only the careful read gives.
            cells = self._table.cells(piece, names, None)
            chunk, unfit = self._convert(cells)
        if cells.matrix is not None and cells.matrix.shape[1] == self._plain_count:
            chunk[self._matrix_inputs] = cells.matrix[:, : len(self._matrix_inputs)]
        damages = [_Damage(row, 0, message) for row, message in cells.broken]
        for row, column in unfit.items():
            damages.append(_Damage(row, 1, self._unfit_message(cells, row, column)))
        damages.sort(key=lambda damage: (damage.row, damage.rows_taken))
        return _around_damage(chunk, cells.count, damages)

    def _convert(self, cells: Cells) -> tuple[_Values, dict[int, Column]]:
        """The fields' values, and for each row with unfit cells the first column that has one."""
        chunk: _Values = {}
        unfit_rows: dict[int, Column] = {}
        for column in self._columns:
            values, unfit = column.read(cells.columns[self._name_in_table[column.name]])
            chunk.update(values.items())
            if unfit is not None and unfit.any():
                for row in np.flatnonzero(unfit).tolist():
                    unfit_rows.setdefault(row, column)
        return chunk, unfit_rows

    def _unfit_message(self, cells: Cells, row: int, column: Column) -> str:
        """While the columns rest on the first rows alone, the mistake may be theirs instead."""
        assert cells.row_numbers is not None
        cell = str(cells.columns[self._name_in_table[column.name]][row])
        table = self._table
        place = f"{table.path}, {table.unit} {cells.row_numbers[row]:,}, column {column.name}"
        is_infinite = "inf" in cell.casefold()[:4]
        if is_infinite:
            return (
                f"{place}: {cell} cannot be trained on. dataset.missing={cell} reads it as missing."
            )
        if not self._schema.is_final:
            raise FieldsInDoubt
        return (
            f"{place}: {cell[:60]!r} is not a {column.kind} like the rest. dataset.missing can "
            "name it; dataset.categorical reads the column as text."
        )


def _around_damage(
    chunk: _Values, count: int, damages: list[_Damage]
) -> Iterator[Chunk | DamagedSample]:
    """The chunk's good rows, with each damaged sample in its place between them."""

    def rows(start: int, stop: int) -> Chunk:
        if stop - start == count:
            return chunk
        return {key: values[start:stop] for key, values in chunk.items()}

    start = 0
    for damage in damages:
        if start < damage.row:
            yield rows(start, damage.row)
        yield DamagedSample(damage.message)
        start = max(start, damage.row + damage.rows_taken)
    if start < count:
        yield rows(start, count)


def _split_column(table: TableFile, wanted: str) -> Iterator[pa.Array]:
    name = find_column(wanted, table.names, f"In {table.path}, the column of the split")
    for cells in unparsed_cells(table, [name]):
        # A broken row has a position too, so it gets a null.
        rows = np.insert(np.arange(cells.count), [row for row, _ in cells.broken], -1)
        yield cells.columns[name].take(pa.array(rows, mask=rows < 0))
