"""Image files with a label or a mask each. No Python object is kept per sample."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from feedline.data.formats.images.packed_paths import PackedPaths
from feedline.data.formats.infer.labels import Labels, label_field
from feedline.data.source import Chunk, Field, IndexedSource


class ImageFiles(IndexedSource):
    """`labels` are class names, a NumPy array of numbers, or None to load without a target."""

    has_file_names = True

    def __init__(
        self,
        paths: Iterable[str | os.PathLike],
        labels: Labels | Sequence[str] | None,
        *,
        notes: Sequence[str] = (),
        listed_in: os.PathLike | None = None,
        target: Field | None = None,
        columns: Mapping[str, pa.Array | Sequence[object]] | None = None,
        part_column: str | None = None,
        lines: pa.ChunkedArray | None = None,
    ) -> None:
        """`target` describes the labels further. `columns` and `part_column` are for the split.

        `lines` has each image's line in `listed_in`, by which predicting finds its other cells.
        """
        self._paths = paths if isinstance(paths, PackedPaths) else PackedPaths(paths)
        self._labels = None if labels is None else _packed_labels(labels)
        self.listed_in = listed_in
        self.lines = lines
        self._columns = columns or {}
        self.part_column = part_column
        self.notes = notes
        targets = [] if labels is None else [target or label_field(labels)]
        self.fields = [Field("image", "image"), *targets]

    @property
    def files(self) -> Iterator[str | os.PathLike]:  # type: ignore[override]
        if self.listed_in:
            yield self.listed_in
        yield from self._paths

    def __len__(self) -> int:
        return len(self._paths)

    def read(self, positions: np.ndarray) -> Chunk:
        chunk = {"image": list(map(self.locate, positions.tolist()))}
        if self._labels is None:
            return chunk
        if isinstance(self._labels, np.ndarray):
            return {**chunk, self.fields[1].name: self._labels[positions]}
        return {**chunk, self.fields[1].name: self._labels.take(positions)}

    def column(self, name: str) -> list[pa.Array | Sequence[object]] | None:
        return [self._columns[name]] if name in self._columns else None

    def targets(self) -> Labels | None:
        return self._labels

    def locate(self, position: int) -> str:
        return self._paths[position]


class MaskedImages(ImageFiles):
    """An image without a mask has an empty path for it. `classes` name the values in masks."""

    def __init__(
        self,
        images: Iterable[str | os.PathLike],
        masks: Iterable[str | os.PathLike],
        *,
        classes: Sequence[str] = (),
        notes: Sequence[str] = (),
        columns: Mapping[str, pa.Array | Sequence[object]] | None = None,
        part_column: str | None = None,
    ) -> None:
        super().__init__(images, None, notes=notes, columns=columns, part_column=part_column)
        self._masks = PackedPaths(masks)
        self.fields = [*self.fields, Field("mask", "mask", "target", tuple(classes))]

    @property
    def files(self) -> Iterator[str | os.PathLike]:  # type: ignore[override]
        yield from super().files
        yield from self._masks

    def read(self, positions: np.ndarray) -> Chunk:
        masks = [self._masks[position] or None for position in positions.tolist()]
        return {**super().read(positions), "mask": masks}


def _packed_labels(labels: Labels | Sequence[str]) -> Labels:
    """Each class name is kept once, with an index for each sample."""
    if isinstance(labels, np.ndarray):
        return labels
    texts = labels if isinstance(labels, pa.Array) else pa.array(labels, pa.string())
    return texts.dictionary_encode()
