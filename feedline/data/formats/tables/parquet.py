"""A Parquet file, read a row group at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from feedline.data.formats.tables.source import Cells
from feedline.errors import FeedlineError, listing

MAGIC = b"PAR1"
_CELLS_AT_ONCE = 2**18


class ParquetTable:
    unit = "row"
    has_names = True
    delimiter: str | None = None

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as file:
            schema, metadata = file.schema_arrow, file.metadata
            self._sizes = [metadata.row_group(at).num_rows for at in range(metadata.num_row_groups)]
        unusable = [one.name for one in schema if _is_nested_or_bytes(one.type)]
        index = [name for name in schema.names if name.startswith("__index_level_")]
        self.names = [name for name in schema.names if name not in [*unusable, *index]]
        self.notes = [f"Left out: {listing(unusable)} (lists or bytes)."] if unusable else []
        if len(set(self.names)) < len(self.names) or not self.names:
            raise FeedlineError(
                f"{path} needs plain columns with distinct names: {listing(schema.names)}."
            )

    def shards(self) -> range:
        return range(len(self._sizes))

    def pieces(self, shard: int) -> Iterator[tuple[int, Any]]:
        row = sum(self._sizes[:shard]) + 1
        size = max(_CELLS_AT_ONCE // len(self.names), 256)
        with self._opened() as file:
            for batch in file.iter_batches(size, [shard], self.names, use_threads=False):
                yield row, batch
                row += len(batch)

    def cells(self, piece: tuple[int, Any], names: list[str], numbers: list[str] | None) -> Cells:
        row, batch = piece
        columns = {name: simplified(batch.column(name)) for name in names}
        return Cells(columns, len(batch), range(row, row + len(batch)))

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            with pq.ParquetFile(
                self.path, buffer_size=2**16, page_checksum_verification=True
            ) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise FeedlineError(f"{self.path} is a damaged Parquet file: {error}") from None


def _is_nested_or_bytes(kind: Any) -> bool:
    return pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def simplified(array: Any) -> Any:
    """Text, a number or a timestamp."""
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    kind = array.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return array
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return array.cast(pa.timestamp("us"), safe=False)
    if pa.types.is_null(kind):
        return array.cast(pa.float64())
    if pa.types.is_duration(kind):
        return array.cast(pa.int64())
    if pa.types.is_boolean(kind):
        return pc.if_else(array, "True", "False")  # As pandas writes them to a CSV.
    return pc.utf8_trim_whitespace(array.cast(pa.string()))
