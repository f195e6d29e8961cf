"""One image's boxes, as a format gives them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from feedline.errors import DamagedSample

#: A stored box is a row: its corners as shares of the upright image, its label and its crowd flag.
CORNERS, LABEL, IS_CROWD = slice(0, 4), 4, 5


@dataclass(frozen=True)
class Annotation:
    #: Boxes x 4: x_min, y_min, x_max and y_max, with 0 at the image's left and top edge.
    corners: np.ndarray
    #: Indices into the field's `names` or, if it has none, the classes' own numbers.
    labels: np.ndarray
    #: COCO's `iscrowd` and VOC's `difficult`: neither a miss nor a false find.
    is_crowd: np.ndarray
    #: The height and width of the image that was labelled. None is the image as it is.
    size: tuple[int, int] | None = None
    #: Whether the corners are shares of the image's width and height, and not pixels.
    in_shares: bool = False

    @classmethod
    def of(cls, value: Any) -> Self:
        """Also from a dict with `boxes`, `labels` and perhaps `iscrowd`, as torchvision has it."""
        if isinstance(value, cls):
            return value
        if not (isinstance(value, Mapping) and "boxes" in value and "labels" in value):
            raise DamagedSample("its target is no dict with boxes and labels.")
        try:
            corners = np.asarray(value["boxes"], np.float64).reshape(-1, 4)
            labels = np.asarray(value["labels"], np.int64).reshape(len(corners))
            is_crowd = np.asarray(value.get("iscrowd", np.zeros(len(corners))), bool)
            return cls(corners, labels, is_crowd.reshape(len(corners)))
        except (TypeError, ValueError) as error:
            raise DamagedSample(
                f"each box needs four numbers and a whole number as its label: {error}"
            ) from None

    def stored(self, size: tuple[int, int]) -> tuple[np.ndarray, "Contents"]:
        """The rows for an image of this height and width. Bad boxes are clipped or dropped."""
        shares = self.corners if self.in_shares else self.corners / (size[::-1] * 2)
        clipped = shares.clip(0, 1)
        has_area = (clipped[:, 2:] > clipped[:, :2]).all(axis=1)
        # Rounding puts many a box that touches the edge just beyond it.
        is_clipped = has_area & (np.abs(clipped - shares) > 1e-3).any(axis=1)
        rows = np.column_stack([clipped, self.labels, self.is_crowd])[has_area]
        labels, counts = np.unique(self.labels[has_area], return_counts=True)
        by_label = dict(zip(labels.tolist(), counts.tolist(), strict=True))
        return rows, Contents(by_label, int(is_clipped.sum()), int((~has_area).sum()))


@dataclass(frozen=True)
class Contents:
    """What an image's annotation holds. As text, it is the sample's `TARGET`."""

    #: How many boxes each label has.
    counts: dict[int, int]
    clipped: int
    dropped: int

    def text(self) -> str:
        counts = (f"{label}:{count}" for label, count in self.counts.items())
        return " ".join([str(self.clipped), str(self.dropped), *counts])

    @classmethod
    def parse(cls, text: str) -> Self:
        clipped, dropped, *counts = text.split()
        pairs = (count.split(":") for count in counts)
        return cls({int(label): int(count) for label, count in pairs}, int(clipped), int(dropped))
