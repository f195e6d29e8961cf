"""Image files with a label each. No Python object is kept per sample."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.data.source import Chunk, Field, IndexedSource


class ImageFiles(IndexedSource):
    """`labels` are class names, a NumPy array of numbers, or None to load without a target."""

    has_file_names = True

    def __init__(
        self,
        paths: Sequence[str | os.PathLike],
        labels: Any,
        *,
        notes: Sequence[str] = (),
        listed_in: os.PathLike | None = None,
    ) -> None:
        # As bytes, since a file's name need not be valid text.
        self._paths = pa.array(map(os.fsencode, paths), pa.large_binary(), size=len(paths))
        self._labels, self._listed_in, self.notes = labels, listed_in, notes
        self.fields = [Field("image", "image")]
        if isinstance(labels, np.ndarray):
            self.fields = [*self.fields, Field("label", "numbers", "target")]
        elif labels is not None:
            self.fields = [*self.fields, Field("label", "categories", "target")]
            self._labels = pa.array(labels, pa.string()).dictionary_encode()

    @property
    def files(self) -> Iterator[Any]:  # type: ignore[override]
        if self._listed_in:
            yield self._listed_in
        for start in range(0, len(self), 4096):
            yield from self._paths[start : start + 4096].to_pylist()

    def __len__(self) -> int:
        return len(self._paths)

    def read(self, positions: np.ndarray) -> Chunk:
        chunk = {"image": list(map(os.fsdecode, self._paths.take(positions).to_pylist()))}
        return chunk if self._labels is None else chunk | {"label": self._labels.take(positions)}

    def targets(self) -> Any:
        return self._labels

    def locate(self, position: int) -> str:
        return os.fsdecode(self._paths[position].as_py())
