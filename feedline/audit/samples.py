"""What the report says of a single sample."""

import numpy as np

from feedline.data.loading.data import Data


def sides_of(data: Data) -> np.ndarray:
    """For each position, the name of its split, or an empty text."""
    sides = np.full(data.splits.index.count, "", "U5")
    for split, positions in data.splits.positions.items():
        sides[positions] = split
    return sides


def label_of(data: Data, position: int) -> str | None:
    stored, target = data.splits.index.targets[position : position + 1], data.target
    if not target or np.isnan(stored).any() or not target.knows(stored).all():
        return None
    return target.label(target.encode(stored)[0])
