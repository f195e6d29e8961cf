"""A table as a streamed source, whatever kind of file its cells come from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.column_names import (
    dropped_columns,
    find_column,
    find_targets,
    named_column,
)
from feedline.data.formats.tables.columns import Column
from feedline.data.formats.tables.infer_types import Hints, NeedsAllRows, decide, refit
from feedline.data.formats.tables.profile import Profile
from feedline.data.source import Chunk, Field, Source, StreamedSource
from feedline.errors import DamagedSample, FeedlineError, FieldsInDoubt, listing


@dataclass
class Cells:
    """Some rows: for each column an Arrow array, or a NumPy array without infinities."""

    columns: dict[str, Any]
    count: int
    #: Each row's line or row number. None where they are only worked out for a careful read.
    numbers: Sequence[int] | None
    #: Rows that could not be split into cells, each after the index of the row that follows it.
    broken: list[tuple[int, str]] = field(default_factory=list)
    #: The columns that were parsed as numbers at once, side by side in the order asked for.
    matrix: np.ndarray | None = None


class TableFile(Protocol):
    path: Path
    names: list[str]
    has_names: bool
    delimiter: str | None
    notes: list[str]
    #: What `Cells.numbers` counts.
    unit: str

    def shards(self) -> Iterable[Any]: ...

    def pieces(self, shard: Any) -> Iterable[Any]: ...

    def cells(self, piece: Any, names: list[str], numbers: list[str] | None) -> Cells:
        """The named columns. `numbers` may be parsed at once; None asks for a careful read."""


def table_sources(
    files: dict[str, list[TableFile]], config: DatasetConfig, hints: Hints
) -> dict[str, Source]:
    schema = _Schema(files["train"], config, hints)
    # Kaggle's test.csv has no target, and is only for predicting.
    if config.test_path is None and "test" in files and schema.lacks_target(files["test"][0]):
        schema.file_notes.append(f"{files['test'][0].path} has no target, and is not scored.")
        del files["test"]
    schema.all_files = [file for part in files.values() for file in part]
    for file in schema.all_files:
        schema.names_in(file)
    return {part: _Part(found, schema) for part, found in files.items()}


class _Schema:
    """The columns that all parts share."""

    def __init__(self, files: list[TableFile], config: DatasetConfig, hints: Hints) -> None:
        first = files[0]
        self.all_files, self._first, self.file_notes = files, first, list(first.notes)
        self.notes: list[str] = []
        if len(first.names) > config.max_columns:
            raise FeedlineError(
                f"{first.path} has {len(first.names):,} columns, more than "
                f"dataset.max_columns={config.max_columns}. Check dataset.delimiter, or raise it."
            )
        self._all_names, self._has_windows = list(first.names), bool(config.window)
        self.is_final = config.inferred is not None
        if config.inferred is not None:
            self._adopt(config, hints)
            return
        dropped = dropped_columns(first.names, config, keeps_time=True)
        self._names = [name for name in first.names if name not in dropped]
        self._targets = find_targets(config.target, first.names, (self._names or first.names)[-1])
        for name in dropped.intersection(self._targets):
            raise FeedlineError(f"{name} is the target, and is in dataset.drop or split.group too.")
        # 1,5 is then two labels, and no number.
        lists = self._targets if config.task == "multilabel" and len(self._targets) == 1 else []
        self._hints = replace(
            hints,
            numeric=[find_column(name, first.names, "dataset.numeric") for name in hints.numeric],
            categorical=[
                find_column(one, first.names, "dataset.categorical")
                for one in (*hints.categorical, *lists)
            ],
        )
        try:
            self._decide(whole=False)
        except NeedsAllRows:
            self.revise()

    def _adopt(self, config: DatasetConfig, hints: Hints) -> None:
        """A saved run's columns, to be found by name in a new file."""
        self._all_names = config.inferred["names"]
        columns = [Column(**one) for one in config.inferred["columns"]]
        self._targets = [column.name for column in columns if column.is_target]
        columns = [column for column in columns if config.has_target or not column.is_target]
        profiles = self._profile([column.name for column in columns], hints, whole=False)
        self.columns = [refit(column, profiles, hints, self._first.delimiter) for column in columns]

    def inferred(self) -> dict[str, Any]:
        return {"names": list(self._all_names), "columns": list(map(asdict, self.columns))}

    def revise(self) -> None:
        self._decide(whole=True)
        self.is_final = True

    def _decide(self, *, whole: bool) -> None:
        profiles = self._profile(self._names, self._hints, whole=whole)
        if self._has_windows and (
            falling := [name for name, one in profiles.items() if one.is_newest_first]
        ):
            raise FeedlineError(
                f"{falling[0]} runs from new to old, so windows would forecast the past. "
                "Sort the rows with the oldest first."
            )
        self.columns, self.notes = decide(
            profiles, self._targets, self._hints, self._first.delimiter
        )

    def _profile(self, names: list[str], hints: Hints, *, whole: bool) -> dict[str, Profile]:
        profiles = {name: Profile(list(hints.missing)) for name in names}
        for file in self.all_files:
            own = self._match(file, names)
            for piece in (piece for shard in file.shards() for piece in file.pieces(shard)):
                cells = file.cells(piece, list(own.values()), [])
                for name, profile in profiles.items():
                    profile.add(cells.columns[own[name]])
                if cells.count and not whole:
                    return profiles
        return profiles

    def lacks_target(self, file: TableFile) -> bool:
        return bool(self._targets) and self._targets[0] not in file.names

    def names_in(self, file: TableFile) -> dict[str, str]:
        """What this file calls each column that is used."""
        return self._match(file, [column.name for column in self.columns])

    def _match(self, file: TableFile, wanted: list[str]) -> dict[str, str]:
        own = {name.casefold(): name for name in file.names} | {name: name for name in file.names}
        if not file.has_names:
            all_names = self._all_names
            if len(file.names) == len(all_names) - len(self._targets):
                all_names = [name for name in all_names if name not in self._targets]
            own = (
                dict(zip(all_names, file.names, strict=False))
                if len(file.names) == len(all_names)
                else own
            )
        if lacking := [name for name in wanted if name not in own and name.casefold() not in own]:
            raise FeedlineError(
                f"{file.path} has no column {listing(lacking)}. It has {listing(file.names, 30)}."
            )
        return {name: own.get(name) or own[name.casefold()] for name in wanted}


class _Part(StreamedSource):
    def __init__(self, tables: list[TableFile], schema: _Schema) -> None:
        self._tables, self._schema = tables, schema
        self.files = [table.path for table in tables]
        self._follow_schema()

    def _follow_schema(self) -> None:
        schema = self._schema
        self.notes, self.inferred = [*schema.file_notes, *schema.notes], schema.inferred()
        self.dates = [column.name for column in schema.columns if column.kind == "date"]

    @property
    def fields(self) -> list[Field]:  # type: ignore[override]
        return [one for column in self._schema.columns for one in column.fields()]

    def revise(self) -> None:
        self._schema.revise()
        self._follow_schema()

    def shards(self) -> Iterator[tuple[int, Any]]:
        return ((at, shard) for at, table in enumerate(self._tables) for shard in table.shards())

    def read(self, shard: tuple[int, Any]) -> Iterator[Chunk | DamagedSample]:
        table, columns = self._tables[shard[0]], self._schema.columns
        own = self._schema.names_in(table)
        plain = [one for one in columns if one.kind == "number" and one.form == "point"]
        inputs = tuple(one.name for one in plain if not one.is_target and not one.missing)
        numbers = list(dict.fromkeys(own[name] for name in (*inputs, *(one.name for one in plain))))
        for piece in table.pieces(shard[1]):
            cells = table.cells(piece, list(own.values()), numbers)
            chunk, unfit = _convert(cells, columns, own)
            if unfit and cells.numbers is None:
                cells = table.cells(piece, list(own.values()), None)
                chunk, unfit = _convert(cells, columns, own)
            if cells.matrix is not None and cells.matrix.shape[1] == len(plain):
                chunk[inputs] = cells.matrix[:, : len(inputs)]
            problems = [(index, 0, why) for index, why in cells.broken]
            for index, column in unfit.items():
                assert cells.numbers is not None
                cell = str(cells.columns[own[column.name]][index])
                place = f"{table.path}, {table.unit} {cells.numbers[index]:,}"
                problems.append(
                    (index, 1, f"{place}, column {column.name}: {self._unfit(cell, column)}")
                )
            yield from _around(chunk, cells.count, sorted(problems, key=lambda item: item[:2]))

    def column(self, name: str) -> Iterator[Any] | None:
        if named_column(name, self._tables[0].names) is None:
            return None
        return (cells for table in self._tables for cells in _column(table, name))

    def _unfit(self, cell: str, column: Column) -> str:
        if "inf" in cell.casefold()[:4]:
            return f"{cell} cannot be trained on. dataset.missing={cell} reads it as missing."
        if not self._schema.is_final:
            raise FieldsInDoubt
        return (
            f"{cell[:60]!r} is not a {column.kind} like the rest. dataset.missing can name it; "
            "dataset.categorical reads the column as text."
        )


def _column(table: TableFile, wanted: str) -> Iterator[Any]:
    name = find_column(wanted, table.names, f"In {table.path}, split.group or split.time")
    for piece in (piece for shard in table.shards() for piece in table.pieces(shard)):
        cells = table.cells(piece, [name], [])
        # A broken row has a position too.
        rows = np.insert(np.arange(cells.count), [index for index, _ in cells.broken], -1)
        yield cells.columns[name].take(pa.array(rows, mask=rows < 0))


def _convert(
    cells: Cells, columns: list[Column], own: dict[str, str]
) -> tuple[dict, dict[int, Column]]:
    chunk: dict[str, Any] = {}
    unfit: dict[int, Column] = {}
    for column in columns:
        values, wrong = column.read(cells.columns[own[column.name]])
        chunk |= values
        if wrong is not None and wrong.any():
            unfit = dict.fromkeys(np.flatnonzero(wrong).tolist(), column) | unfit
    return chunk, unfit


def _around(chunk: dict, count: int, problems: list[tuple[int, int, str]]) -> Iterator[Any]:
    """The chunk in stretches, with each problem in its place. One may take up a row."""
    start = 0
    for index, rows_taken, why in [*problems, (count, 0, "")]:
        if start < index:
            yield (
                chunk
                if index - start == count
                else {key: one[start:index] for key, one in chunk.items()}
            )
        if why:
            yield DamagedSample(why)
        start = max(start, index + rows_taken)
