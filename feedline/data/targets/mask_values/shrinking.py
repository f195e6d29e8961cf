"""How much of each class is left when masks are shrunk to a model's size and enlarged again."""

import logging
import math
from collections.abc import Sequence

import cv2
import numpy as np

from feedline.data.targets.mask_values.runs import Runs, confusions
from feedline.errors import listing

log = logging.getLogger(__name__)
#: Each is the side of a square with the image's area. The first is the usual one.
SIDES = (128, 160, 192, 224, 256, 288, 320, 384, 448)
#: A line keeps about this intersection over union if it is three pixels wide after shrinking.
_NEARLY_ALL = 0.85
#: With less, a line is about a pixel wide, and begins to break up.
TOO_LITTLE = 0.6
#: A class with fewer pixels in all examples together may be a slip of the brush.
_FEWEST_PIXELS = 100
#: Shrinking to this share of a side blurs the image, and saves little time.
_NOT_WORTH_SHRINKING = 0.9


class RoundTrip:
    """Compares masks with what is left of them at one size."""

    def __init__(self, size: Sequence[int], classes: int) -> None:
        self._height, self._width = size
        self._shared, self._before, self._after = np.zeros((3, classes), np.int64)

    def add(self, mask: np.ndarray) -> None:
        """It holds class indices, and values below 0 where it is not scored."""
        shrunk = _resized(mask, self._height, self._width)
        again = _resized(shrunk, *mask.shape)
        # A model is free to predict the right class for a pixel that is not scored.
        true, kept, pixels = confusions(mask, np.where(again < 0, mask, again)).T
        np.add.at(self._before, true, pixels)
        np.add.at(self._after, kept, pixels)
        np.add.at(self._shared, true, pixels * (true == kept))

    def overlaps(self, fewest_pixels: int = 1) -> dict[int, float]:
        """The intersection over union of each class that has so many pixels."""
        labels = np.flatnonzero(self._before >= fewest_pixels)
        unions = self._before + self._after - self._shared
        shares = self._shared[labels] / unions[labels]
        return dict(zip(labels.tolist(), shares.tolist(), strict=True))


def least_side(masks: Sequence[Runs], names: Sequence[str]) -> int | None:
    """That which keeps nearly all of each class. None where the usual side does."""
    heights, widths = np.log([mask.size for mask in masks]).T
    own_side = math.ceil(math.exp(np.median(heights + widths) / 2))
    stretch = math.exp(np.mean(widths - heights) / 2)
    for side in SIDES:
        if side > SIDES[0] and side >= _NOT_WORTH_SHRINKING * own_side:
            return own_side
        size = max(round(side / stretch), 1), max(round(side * stretch), 1)
        trip = RoundTrip(size, len(names))
        for mask in masks:
            trip.add(mask.mask())
        overlaps = trip.overlaps(_FEWEST_PIXELS)
        if min(overlaps.values(), default=1) >= _NEARLY_ALL:
            return None if side == SIDES[0] else side
    if thin := [names[label] for label, overlap in overlaps.items() if overlap < TOO_LITTLE]:
        log.warning(
            f"Even at the largest default size, much is lost of what has the value "
            f"{listing(thin, 6)} in the masks. Raise dataset.image_size, or cut the images into "
            "tiles."
        )
    return SIDES[-1]


def _resized(mask: np.ndarray, height: int, width: int) -> np.ndarray:
    return cv2.resize(mask, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
