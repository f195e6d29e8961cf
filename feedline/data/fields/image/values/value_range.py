"""The values that stand for black and white in images of more than 8 bits.

There is one range for all images, so that their brightness stays comparable.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from feedline.data.fields.image.values.format import WHITE, usual_white

#: Data that spans this share of its type's usual range keeps that range.
_LEAST_SHARE_USED = 0.25
#: A value is far outside if it is this share of the range beyond either end.
_MARGIN = 0.25


@dataclass(frozen=True)
class ValueRange:
    black: float
    white: float
    #: Only a range that the user has named cuts off the values outside it.
    clips: bool = False

    @classmethod
    def measured(cls, images: Iterable[np.ndarray], *, are_floats: bool) -> Self:
        extremes = np.array([extremes_of(image) for image in images] or [(np.nan, np.nan)])
        lowest, highest = extremes_of(extremes)
        usual = usual_white(are_floats)
        is_inside = lowest >= 0 and highest <= usual
        if np.isnan(lowest) or (is_inside and not 0 < highest - lowest < _LEAST_SHARE_USED * usual):
            return cls(0, usual)
        return cls(lowest, highest if highest > lowest else lowest + max(abs(lowest), 1))

    @classmethod
    def from_state(cls, state: dict[str, Any] | None) -> Self | None:
        return None if state is None else cls(**state)

    def scaled(self, values: np.ndarray) -> np.ndarray:
        """float32, with black at 0 and white at 255. A missing value is black."""
        shares = (values - self.black) / (self.white - self.black)
        pixels = shares.astype(np.float32, copy=False)
        pixels *= WHITE
        pixels[np.isnan(pixels)] = 0
        return pixels.clip(0, WHITE, out=pixels) if self.clips else pixels

    def is_far_from(self, values: np.ndarray) -> bool:
        lowest, highest = extremes_of(values)
        margin = _MARGIN * (self.white - self.black)
        return lowest < self.black - margin or highest > self.white + margin

    def describe(self) -> str:
        return f"{self.black:.10g} to {self.white:.10g}"


def extremes_of(values: np.ndarray) -> tuple[float, float]:
    """Without the missing values. NaN if all are missing."""
    return float(np.fmin.reduce(values, axis=None)), float(np.fmax.reduce(values, axis=None))
