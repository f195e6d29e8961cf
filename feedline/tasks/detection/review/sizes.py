"""Boxes by their size, which is the side of a square with the same area."""

import numpy as np

SIZE_LIMITS = 2 ** np.arange(2, 12)
#: Each range is twice as wide as the one before it.
SIZE_RANGES = [
    f"under {SIZE_LIMITS[0]}",
    *(f"{limit:,} to {2 * limit:,}" for limit in SIZE_LIMITS[:-1]),
    f"{SIZE_LIMITS[-1]:,} or more",
]


def sizes_of(corners: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(corners[:, 2:] - corners[:, :2], 0).prod(axis=1))


def ranges_of(sizes: np.ndarray) -> np.ndarray:
    """Each one's place in `SIZE_RANGES`."""
    return np.searchsorted(SIZE_LIMITS, sizes, side="right")
