"""What every kind of table gives: delimited text, Parquet or a DataFrame."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


@dataclass(frozen=True)
class Cells:
    """Some consecutive rows of a table, by column."""

    #: An Arrow array for each column, or a NumPy array without infinities if it is parsed already.
    columns: dict[str, pa.Array | np.ndarray]
    count: int
    #: Each row's line or row number. None where only a careful read works them out.
    row_numbers: Sequence[int] | None
    #: For each row that could not be split into cells, the index of the next row, and a message.
    broken: list[tuple[int, str]] = field(default_factory=list)
    #: The columns that were parsed as numbers, side by side in the order asked for.
    matrix: np.ndarray | None = None


class TableFile(Protocol):
    """A table is read in shards, which are independent, and a shard in pieces, which are small.

    Each kind of table has its own types for both, which callers only hand back to it.
    """

    path: Path
    names: list[str]
    #: False where the names are only the columns' positions.
    has_names: bool
    delimiter: str | None
    notes: list[str]
    #: What `Cells.row_numbers` counts: "line" or "row".
    unit: str

    def shards(self) -> Iterable[Any]: ...

    def pieces(self, shard: Any) -> Iterable[Any]: ...

    def cells(self, piece: Any, names: list[str], numbers: list[str] | None) -> Cells:
        """The named columns. `numbers` may be parsed at once; None asks for a careful read."""


def unparsed_cells(table: TableFile, names: list[str]) -> Iterator[Cells]:
    """These columns from the first row to the last, as Arrow arrays."""
    for shard in table.shards():
        for piece in table.pieces(shard):
            yield table.cells(piece, names, [])


def simplified(array: pa.Array) -> pa.Array:
    """A typed column as text, numbers or timestamps, which are all that the columns read."""
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    dtype = array.type
    if pa.types.is_integer(dtype) or pa.types.is_floating(dtype):
        return array
    if pa.types.is_timestamp(dtype) or pa.types.is_date(dtype):
        return array.cast(pa.timestamp("us"), safe=False)
    if pa.types.is_null(dtype):
        return array.cast(pa.float64())
    if pa.types.is_duration(dtype):
        return array.cast(pa.int64())
    if pa.types.is_boolean(dtype):
        return pc.if_else(array, "True", "False")  # This is how pandas writes them to a CSV.
    return pc.utf8_trim_whitespace(array.cast(pa.string()))
