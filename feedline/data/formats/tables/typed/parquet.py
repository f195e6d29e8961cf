"""A Parquet file, read a row group at a time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.column_names import made_distinct
from feedline.data.formats.tables.table_file import Declared
from feedline.data.formats.tables.typed.arrow_types import Holds, Leaf, leaves, needs_sample
from feedline.data.formats.tables.typed.table import TypedTable
from feedline.errors import FeedlineError
from feedline.files.json_text import parse_json
from feedline.files.system import path_or_file

_CELLS_IN_A_PIECE = 2**18
_FEWEST_ROWS_IN_A_PIECE = 256
#: Images are large, so a piece of them has no more rows than this. So has the first look.
_IMAGES_IN_A_PIECE = 64
_UNNAMED_INDEX = "__index_level_"
#: Metadata is free in its form, and says nothing if it does not have the expected one.
_ODD_METADATA = (KeyError, TypeError, AttributeError, ValueError, FeedlineError)


class _Piece(NamedTuple):
    first_row: int
    batch: pa.RecordBatch


@dataclass(frozen=True)
class _PandasFacts:
    index: frozenset[str] = frozenset()
    categorical: frozenset[str] = frozenset()
    #: The frequency of each column of periods, which the file holds as counts of them.
    periods: tuple[tuple[str, str], ...] = ()


class ParquetTable(TypedTable):
    """A shard is the number of a row group."""

    def __init__(self, path: Path, config: DatasetConfig) -> None:
        self.path = path
        with _open_parquet(path) as file:
            schema, metadata = file.schema_arrow, file.metadata
            groups = range(metadata.num_row_groups)
            self._group_sizes = [metadata.row_group(group).num_rows for group in groups]
            columns = _leaves_of(file, config)
        pandas, class_names = _PandasFacts(), {}
        if not config.reads_as_version_1:
            pandas, class_names = _pandas_facts(schema), _class_names(schema, path)
        self._periods = dict(pandas.periods)
        self._file_names = schema.names
        self._has_images = any(leaf.holds is Holds.IMAGES for leaf in columns)
        # A column of no use is not read at all, unless names repeat and so cannot choose columns.
        used = sorted({leaf.column for leaf in columns if leaf.holds is not Holds.NOTHING_USABLE})
        has_distinct_names = len(set(schema.names)) == len(schema.names)
        self._names_to_read = [schema.names[at] for at in used] if has_distinct_names else None
        declared = Declared(
            passed_over=pandas.index,
            categorical=pandas.categorical | set(class_names),
            class_names=class_names,
        )
        index = [leaf for leaf in columns if leaf.name.startswith(_UNNAMED_INDEX)]
        columns = [leaf for leaf in columns if not leaf.name.startswith(_UNNAMED_INDEX)]
        super().__init__(columns, index, declared, config)

    def shards(self) -> range:
        return range(len(self._group_sizes))

    def pieces(self, shard: int) -> Iterator[_Piece]:
        first_row = sum(self._group_sizes[:shard]) + 1
        size = max(_CELLS_IN_A_PIECE // len(self.names), _FEWEST_ROWS_IN_A_PIECE)
        if self._has_images:
            size = _IMAGES_IN_A_PIECE
        with _open_parquet(self.path) as file:
            for batch in file.iter_batches(size, [shard], self._names_to_read, use_threads=False):
                yield _Piece(first_row, batch)
                first_row += len(batch)

    def _row_numbers(self, piece: _Piece) -> range:
        return range(piece.first_row, piece.first_row + len(piece.batch))

    def _column(self, piece: _Piece, position: int) -> pa.Array:
        name = self._file_names[position]
        array = piece.batch.column(name if self._names_to_read else position)
        return _period_starts(array, self._periods[name]) if name in self._periods else array


@contextmanager
def _open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(
            path_or_file(path), buffer_size=2**16, page_checksum_verification=True
        ) as file:
            yield file
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise FeedlineError(f"{path} is a damaged Parquet file: {error}") from None


def _leaves_of(file: pq.ParquetFile, config: DatasetConfig) -> list[Leaf]:
    schema = file.schema_arrow
    first_rows = None
    if not config.reads_as_version_1 and any(map(needs_sample, schema.types)):
        first_rows = next(file.iter_batches(_IMAGES_IN_A_PIECE, use_threads=False), None)
    columns: list[Leaf] = []
    for position, name in enumerate(made_distinct(schema.names, tidy=False)):
        column, dtype = Leaf(name, position), schema.field(position).type
        if first_rows is not None:
            columns += leaves(column, first_rows.column(position))
        elif needs_sample(getattr(dtype, "storage_type", dtype)):
            columns.append(replace(column, holds=Holds.NOTHING_USABLE))
        else:
            columns.append(column)
    return columns


def _pandas_facts(schema: pa.Schema) -> _PandasFacts:
    with suppress(*_ODD_METADATA):
        facts = parse_json(schema.metadata[b"pandas"].decode(), "")
        columns = {column["field_name"]: column for column in facts["columns"]}
        return _PandasFacts(
            frozenset(name for name in facts["index_columns"] if isinstance(name, str)),
            frozenset(name for name in columns if columns[name]["pandas_type"] == "categorical"),
            tuple(
                (name, column["numpy_type"].removeprefix("period[").removesuffix("]"))
                for name, column in columns.items()
                if column["numpy_type"].startswith("period[")
            ),
        )
    return _PandasFacts()


def _class_names(schema: pa.Schema, path: Path) -> dict[str, list[str]]:
    """Hugging Face keeps the names of each column's classes beside the schema."""
    with suppress(*_ODD_METADATA):
        features = parse_json(schema.metadata[b"huggingface"].decode(), path)["info"]["features"]
        return {
            name: [str(label) for label in feature["names"]]
            for name, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    return {}


def _period_starts(periods: pa.Array, frequency: str) -> pa.Array:
    import pandas as pd  # It takes half a second, which other tables need not wait for.

    counts = getattr(periods, "storage", periods).fill_null(pd.NaT.value).to_numpy()
    return pa.array(pd.PeriodIndex.from_ordinals(counts, freq=frequency).to_timestamp())
