"""A mask of any size in little memory, since most pixels are like the one before them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from zlib_ng import zlib_ng


@dataclass(frozen=True)
class Runs:
    """Row after row, each stretch of pixels that have one value."""

    values: np.ndarray
    lengths: np.ndarray
    #: The mask's height and width.
    size: tuple[int, int]

    @classmethod
    def of(cls, mask: np.ndarray) -> Self:
        pixels = mask.reshape(-1)
        starts, lengths = starts_and_lengths(pixels[1:] != pixels[:-1])
        return cls(pixels[starts], lengths, (mask.shape[0], mask.shape[1]))

    def mask(self) -> np.ndarray:
        return self.values.repeat(self.lengths).reshape(self.size)

    def compressed(self) -> np.ndarray:
        """As bytes."""
        numbers = np.concatenate([self.size, self.values, self.lengths]).astype("<i4")
        return np.frombuffer(zlib_ng.compress(numbers.data, level=2), np.uint8)

    @classmethod
    def decompressed(cls, content: np.ndarray) -> Self:
        numbers = np.frombuffer(zlib_ng.decompress(content.tobytes()), "<i4")
        height, width = numbers[:2].tolist()
        values, lengths = numbers[2:].reshape(2, -1)
        return cls(values, lengths, (height, width))


def starts_and_lengths(is_change: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the runs, given whether each pixel but the first differs from the one before it."""
    starts = np.concatenate([[0], np.flatnonzero(is_change) + 1])
    return starts, np.diff(starts, append=len(is_change) + 1)


def confusions(true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """A row for each pair of classes that occurs: the true one, the predicted one, their pixels.

    Pixels with a true class below 0 are left out. A whole matrix would be huge with many classes.
    """
    true, predicted = true.reshape(-1), predicted.reshape(-1)
    is_change = (true[1:] != true[:-1]) | (predicted[1:] != predicted[:-1])
    starts, lengths = starts_and_lengths(is_change)
    is_scored = true[starts] >= 0
    starts, lengths = starts[is_scored], lengths[is_scored]
    codes = true[starts].astype(np.int64) << 32 | predicted[starts]
    pairs, places = np.unique(codes, return_inverse=True)
    pixels = np.bincount(places, lengths, len(pairs)).astype(np.int64)
    return np.stack([pairs >> 32, pairs & 0xFFFFFFFF, pixels], axis=1)
