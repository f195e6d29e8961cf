"""A Parquet file, read a row group at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from feedline.data.formats.tables.table_file import Cells, simplified
from feedline.errors import FeedlineError, listing
from feedline.files.local import local_path

_CELLS_IN_A_PIECE = 2**18
_FEWEST_ROWS_IN_A_PIECE = 256


class _Piece(NamedTuple):
    first_row: int
    batch: pa.RecordBatch


class ParquetTable:
    """A shard is the number of a row group."""

    unit = "row"
    has_names = True
    delimiter: str | None = None

    def __init__(self, path: Path) -> None:
        self.path = path
        with _open_parquet(path) as file:
            schema, metadata = file.schema_arrow, file.metadata
            groups = range(metadata.num_row_groups)
            self._group_sizes = [metadata.row_group(group).num_rows for group in groups]
        unusable = [column.name for column in schema if _is_nested_or_bytes(column.type)]
        pandas_index = [name for name in schema.names if name.startswith("__index_level_")]
        left_out = {*unusable, *pandas_index}
        self.names = [name for name in schema.names if name not in left_out]
        self.notes = [f"Left out: {listing(unusable)} (lists or bytes)."] if unusable else []
        if len(set(self.names)) < len(self.names) or not self.names:
            raise FeedlineError(
                f"{path} needs plain columns with distinct names: {listing(schema.names)}."
            )

    def shards(self) -> range:
        return range(len(self._group_sizes))

    def pieces(self, shard: int) -> Iterator[_Piece]:
        first_row = sum(self._group_sizes[:shard]) + 1
        batch_size = max(_CELLS_IN_A_PIECE // len(self.names), _FEWEST_ROWS_IN_A_PIECE)
        with _open_parquet(self.path) as file:
            for batch in file.iter_batches(batch_size, [shard], self.names, use_threads=False):
                yield _Piece(first_row, batch)
                first_row += len(batch)

    def cells(self, piece: _Piece, names: list[str], numbers: list[str] | None) -> Cells:
        first_row, batch = piece
        columns = {name: simplified(batch.column(name)) for name in names}
        return Cells(columns, len(batch), range(first_row, first_row + len(batch)))


@contextmanager
def _open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(
            local_path(path), buffer_size=2**16, page_checksum_verification=True
        ) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise FeedlineError(f"{path} is a damaged Parquet file: {error}") from None


def _is_nested_or_bytes(dtype: pa.DataType) -> bool:
    is_bytes = pa.types.is_binary(dtype) or pa.types.is_large_binary(dtype)
    return is_bytes or pa.types.is_nested(dtype)
