"""A Parquet file, read a row group at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.typed.arrow_table import ArrowTable, Piece
from feedline.errors import FeedlineError
from feedline.files.system import path_or_file


class ParquetTable(ArrowTable):
    """A shard is the number of a row group."""

    def __init__(self, path: Path, config: DatasetConfig) -> None:
        with _open_parquet(path) as file:

            def first_rows(count: int) -> pa.RecordBatch | None:
                return next(file.iter_batches(count, use_threads=False), None)

            metadata = file.metadata
            groups = range(metadata.num_row_groups)
            self._group_sizes = [metadata.row_group(group).num_rows for group in groups]
            super().__init__(path, file.schema_arrow, first_rows, config)

    def shards(self) -> range:
        return range(len(self._group_sizes))

    def pieces(self, shard: int) -> Iterator[Piece]:
        first_row = sum(self._group_sizes[:shard]) + 1
        size = self._rows_in_a_piece
        with _open_parquet(self.path) as file:
            for batch in file.iter_batches(size, [shard], self._names_to_read, use_threads=False):
                yield Piece(first_row, batch)
                first_row += len(batch)


@contextmanager
def _open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(
            path_or_file(path), buffer_size=2**16, page_checksum_verification=True
        ) as file:
            yield file
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise FeedlineError(f"{path} is a damaged Parquet file: {error}") from None
