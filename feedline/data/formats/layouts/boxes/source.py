"""Image files with boxes. No Python object is kept for an image or a box."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import pyarrow as pa

from feedline.data.formats.images.packed_paths import PackedPaths
from feedline.data.formats.images.source import ImageFiles
from feedline.data.source import Chunk, Field
from feedline.data.targets.boxes.annotation import Annotation


class Annotations(Protocol):
    def take(self, images: list[int]) -> list[Annotation]:
        """It may raise `DamagedSample`."""


@dataclass(frozen=True)
class PackedAnnotations:
    """Those of many images, one after the other. The fields are an `Annotation`'s."""

    corners: np.ndarray
    labels: np.ndarray
    is_crowd: np.ndarray
    #: Where each image's boxes begin, and then where the last one's end.
    bounds: np.ndarray
    #: Images x 2. It is 0 where the files give no size.
    sizes: np.ndarray
    in_shares: bool = False

    @classmethod
    def of(cls, annotations: Sequence[Annotation]) -> Self:
        return cls(
            np.concatenate([np.empty((0, 4)), *(boxes.corners for boxes in annotations)]),
            np.concatenate([np.empty(0, int), *(boxes.labels for boxes in annotations)]),
            np.concatenate([np.empty(0, bool), *(boxes.is_crowd for boxes in annotations)]),
            np.cumsum([0, *(len(boxes.labels) for boxes in annotations)]),
            np.array([boxes.size or (0, 0) for boxes in annotations]).reshape(-1, 2),
            any(boxes.in_shares for boxes in annotations),
        )

    def take(self, images: list[int]) -> list[Annotation]:
        return list(map(self._of, images))

    def _of(self, image: int) -> Annotation:
        rows = slice(self.bounds[image], self.bounds[image + 1])
        height, width = self.sizes[image].tolist()
        size = (height, width) if height and width else None
        boxes = self.corners[rows], self.labels[rows], self.is_crowd[rows]
        return Annotation(*boxes, size, self.in_shares)


class BoxedImages(ImageFiles):
    """The labels are indices into `classes`. Those of different parts are matched by name."""

    def __init__(
        self,
        images: Iterable[str | os.PathLike],
        annotations: Annotations,
        *,
        classes: Sequence[str],
        class_ids: Sequence[int] = (),
        label_files: Iterable[str | os.PathLike] = (),
        notes: Sequence[str] = (),
        columns: Mapping[str, pa.Array | Sequence[object]] | None = None,
        part_column: str | None = None,
    ) -> None:
        """A column `image_id` names the images in COCO's results."""
        super().__init__(images, None, notes=notes, columns=columns, part_column=part_column)
        self._annotations, self._label_files = annotations, PackedPaths(label_files)
        target = Field("boxes", "boxes", "target", tuple(classes), tuple(class_ids))
        self.fields = [*self.fields, target]

    @property
    def files(self) -> Iterator[str | os.PathLike]:  # type: ignore[override]
        yield from self._label_files
        yield from super().files

    def read(self, positions: np.ndarray) -> Chunk:
        boxes = self._annotations.take(positions.tolist())
        return {**super().read(positions), "boxes": boxes}
