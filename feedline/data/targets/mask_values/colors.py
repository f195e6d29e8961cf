"""A colour as one whole number, so that it can stand wherever a mask's value does."""

from collections.abc import Sequence

import numpy as np

#: A value from this on is a colour, with red, green and blue in its three lowest bytes.
COLOR = 2**24
#: Compression moves a value by up to this much, and a colour's channel by twice as much.
TOLERANCE = 24


def packed(mask: np.ndarray) -> np.ndarray:
    """A value for each pixel. The last axis has one channel or three."""
    if mask.shape[-1] == 1:
        return mask[..., 0]
    red, green, blue = (mask[..., channel].astype(np.int32) for channel in range(3))
    return COLOR | red << 16 | green << 8 | blue


def rgb_of(values: Sequence[int] | np.ndarray) -> np.ndarray:
    """Red, green and blue along a new last axis. A plain value is a grey."""
    array = np.asarray(values, np.int32)[..., None]
    return np.where(array >= COLOR, array >> np.array([16, 8, 0], np.int32) & 255, array)


def as_color(value: int) -> int:
    return value if value >= COLOR else int(packed(np.full(3, value)))


def are_colors(values: Sequence[int]) -> bool:
    return max(values, default=0) >= COLOR


def name_of(value: int) -> str:
    return f"#{value - COLOR:06x}" if value >= COLOR else str(value)


def nearest(values: Sequence[int] | np.ndarray, known: Sequence[int]) -> np.ndarray:
    """For each value, the index of the known one that it is most like."""
    differences = (rgb_of(values)[:, None] - rgb_of(known)).astype(np.int64)
    return (differences**2).sum(axis=2).argmin(axis=1)


def is_near(value: int, known: Sequence[int]) -> bool:
    tolerance = 2 * TOLERANCE if value >= COLOR else TOLERANCE
    return bool((np.abs(rgb_of(known) - rgb_of([value])).max(axis=1) <= tolerance).any())
