"""Image files with a label each. No Python object is kept per sample."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.data.formats.images.packed_paths import PackedPaths
from feedline.data.source import Chunk, Field, IndexedSource


class ImageFiles(IndexedSource):
    """`labels` are class names, a NumPy array of numbers, or None to load without a target."""

    has_file_names = True

    def __init__(
        self,
        paths: Iterable[str | os.PathLike],
        labels: Any,
        *,
        notes: Sequence[str] = (),
        listed_in: os.PathLike | None = None,
        target: Field | None = None,
        columns: Mapping[str, Any] | None = None,
    ) -> None:
        """`target` describes the labels further. `columns` are for the split."""
        self._paths = paths if isinstance(paths, PackedPaths) else PackedPaths(paths)
        self._labels, self._listed_in, self.notes = labels, listed_in, notes
        self._columns = columns or {}
        self.fields = [Field("image", "image")]
        if labels is None:
            return
        are_numbers = isinstance(labels, np.ndarray)
        usual = Field("label", "numbers" if are_numbers else "categories", "target")
        self.fields = [*self.fields, target or usual]
        if not are_numbers:
            text = labels if isinstance(labels, pa.Array) else pa.array(labels, pa.string())
            self._labels = text.dictionary_encode()

    @property
    def files(self) -> Iterator[Any]:  # type: ignore[override]
        if self._listed_in:
            yield self._listed_in
        yield from self._paths

    def __len__(self) -> int:
        return len(self._paths)

    def read(self, positions: np.ndarray) -> Chunk:
        chunk = {"image": list(map(self.locate, positions.tolist()))}
        if self._labels is None:
            return chunk
        is_array = isinstance(self._labels, np.ndarray)
        labels = self._labels[positions] if is_array else self._labels.take(positions)
        return chunk | {self.fields[1].name: labels}

    def column(self, name: str) -> list[Any] | None:
        return [self._columns[name]] if name in self._columns else None

    def targets(self) -> Any:
        return self._labels

    def locate(self, position: int) -> str:
        return self._paths[position]
