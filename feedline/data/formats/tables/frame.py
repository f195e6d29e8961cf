"""A pandas DataFrame as a table."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from feedline.data.formats.tables.parquet import simplified
from feedline.data.formats.tables.source import Cells
from feedline.data.formats.tables.text.header import tidy_name

_ROWS = 8192


class FrameTable:
    path = Path("the DataFrame")
    unit = "row"
    delimiter: str | None = None

    def __init__(self, frame: Any) -> None:
        self._frame, self.notes = frame, list[str]()
        self.has_names = not all(isinstance(name, int) for name in frame.columns)
        self.names = [tidy_name(str(name)) for name in frame.columns]

    def shards(self) -> range:
        return range(0, len(self._frame), _ROWS)

    def pieces(self, shard: int) -> list[int]:
        return [shard]

    def cells(self, piece: int, names: list[str], numbers: list[str] | None) -> Cells:
        rows = self._frame.iloc[piece : piece + _ROWS]
        columns = {}
        for name in names:
            values = rows.iloc[:, self.names.index(name)]
            array = pa.array(values.astype("string") if values.dtype == object else values)
            columns[name] = simplified(
                array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
            )
        return Cells(columns, len(rows), range(piece, piece + len(rows)))
