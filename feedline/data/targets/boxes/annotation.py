"""One image's boxes, as a format gives them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from feedline.data.fields.image.raw.base import UPRIGHT
from feedline.data.targets.boxes.frames import Size, upright_shares
from feedline.errors import DamagedSample, listing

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
    size: Size | None = None
    #: Whether the corners are shares of the image's width and height, and not pixels.
    in_shares: bool = False

    @classmethod
    def empty(cls) -> Self:
        """That of a background image."""
        return cls(np.empty((0, 4)), np.empty(0, np.int64), np.empty(0, bool))

    @classmethod
    def of(cls, value: Any) -> Self:
        """Also from a dict with `boxes`, `labels` and perhaps `iscrowd`, as torchvision has it."""
        if isinstance(value, cls):
            return value
        if not (isinstance(value, Mapping) and "boxes" in value and "labels" in value):
            raise DamagedSample("its target is no dict with boxes and labels.")
        try:
            corners = np.asarray(value["boxes"], np.float64).reshape(-1, 4)
            labels = np.asarray(value["labels"], np.float64).reshape(len(corners))
            if wrong := [label for label in labels.tolist() if not _is_whole(label)]:
                raise ValueError(f"one label is {wrong[0]}.")
            is_crowd = np.asarray(value.get("iscrowd", np.zeros(len(corners))), bool)
            return cls(corners, labels.astype(np.int64), is_crowd.reshape(len(corners)))
        except (TypeError, ValueError) as error:
            raise DamagedSample(
                f"each box needs four numbers and a whole number as its label: {error}"
            ) from None

    def check(self, names: Sequence[str]) -> None:
        """Refuses what no clipping or dropping can mend."""
        if not np.isfinite(self.corners).all():
            raise DamagedSample("a corner of one of its boxes is NaN or infinite.")
        labels = self.labels.tolist()
        if labels and min(labels) < 0:
            raise DamagedSample(f"a box has the label {min(labels)}, but labels count from 0.")
        if labels and names and max(labels) >= len(names):
            raise DamagedSample(
                f"a box has the label {max(labels)}, but the names are for 0 to {len(names) - 1}: "
                f"{listing(names, 5)}. If the labels count from 1, put a name before those."
            )

    def stored(self, size: Size, orientation: int = UPRIGHT) -> tuple[np.ndarray, "Contents"]:
        """The rows for an image of this upright size. Bad boxes are clipped or dropped."""
        shares = upright_shares(
            self.corners, self.size, size, orientation, in_shares=self.in_shares
        )
        rows = np.empty((len(shares), 6))
        rows[:, LABEL], rows[:, IS_CROWD] = self.labels, self.is_crowd
        rows[:, CORNERS] = clipped = np.minimum(np.maximum(shares, 0), 1)
        has_area = (clipped[:, 2] > clipped[:, 0]) & (clipped[:, 3] > clipped[:, 1])
        # Rounding puts many a box that touches the edge just beyond it.
        is_clipped = has_area & (np.abs(clipped - shares) > 1e-3).any(axis=1)
        labels = self.labels[has_area].tolist()
        by_label = dict(sorted(Counter(labels).items()))
        contents = Contents(by_label, int(np.count_nonzero(is_clipped)), len(rows) - len(labels))
        return rows[has_area], contents


def _is_whole(label: float) -> bool:
    return label.is_integer() and abs(label) < 2**53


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
        """The text is empty for an image that has no annotation."""
        clipped, dropped, *counts = (text or "0 0").split()
        pairs = (count.split(":") for count in counts)
        return cls({int(label): int(count) for label, count in pairs}, int(clipped), int(dropped))
