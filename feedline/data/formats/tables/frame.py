"""A pandas DataFrame as a table."""

from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from feedline.data.formats.tables.column_names import tidy_name
from feedline.data.formats.tables.table_file import Cells, simplified

if TYPE_CHECKING:
    import pandas as pd

_ROWS_IN_A_SHARD = 8192


class FrameTable:
    """A shard, and its only piece, is the position of its first row."""

    path = Path("the DataFrame")
    unit = "row"
    delimiter: str | None = None

    def __init__(self, frame: "pd.DataFrame") -> None:
        self._frame = frame
        self.notes: list[str] = []
        self.has_names = not all(isinstance(name, int) for name in frame.columns)
        self.names = [tidy_name(str(name)) for name in frame.columns]

    def shards(self) -> range:
        return range(0, len(self._frame), _ROWS_IN_A_SHARD)

    def pieces(self, shard: int) -> list[int]:
        return [shard]

    def cells(self, piece: int, names: list[str], numbers: list[str] | None) -> Cells:
        rows = self._frame.iloc[piece : piece + _ROWS_IN_A_SHARD]
        columns = {name: _to_arrow(rows.iloc[:, self.names.index(name)]) for name in names}
        return Cells(columns, len(rows), range(piece, piece + len(rows)))


def _to_arrow(series: "pd.Series") -> pa.Array:
    if series.dtype == object:
        series = series.astype("string")
    array = pa.array(series)
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    return simplified(array)
