"""Arrays with an entry for each sample.

There may be hundreds of millions, so positions stay 32-bit and the work goes piece by piece.
"""

from collections.abc import Iterator

import numpy as np

PIECE = 2**18


def pieces(count: int, size: int | None = None) -> Iterator[slice]:
    """Slices that cover `count` entries. There is at least one, so results can always be joined."""
    size = size or PIECE
    return (slice(start, start + size) for start in range(0, count or 1, size))


def where(mask: np.ndarray, span: range) -> np.ndarray:
    """The positions within `span` at which the mask is true."""
    mask = mask[span.start : span.stop]
    positions = np.empty(np.count_nonzero(mask), np.int32 if span.stop < 2**31 else np.int64)
    filled = 0
    for piece in pieces(len(mask)):
        in_piece = np.flatnonzero(mask[piece]) + (span.start + piece.start)
        positions[filled : filled + len(in_piece)] = in_piece
        filled += len(in_piece)
    return positions


def without(positions: np.ndarray, unwanted: np.ndarray) -> np.ndarray:
    """`positions[~unwanted]`, written over `positions` to save a copy."""
    filled = 0
    for piece in pieces(len(positions)):
        kept = positions[piece][~unwanted[piece]]
        positions[filled : filled + len(kept)] = kept
        filled += len(kept)
    return positions[:filled]


def within(positions: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Those of the sorted positions from `start` to before `stop`."""
    # With bounds of a wider type, NumPy would convert all the positions.
    first, last = positions.searchsorted(np.array([start, stop], positions.dtype))
    return positions[first:last]


def values_at(values: np.ndarray, positions: np.ndarray) -> Iterator[np.ndarray]:
    """`values[positions]`, in pieces."""
    return (values[positions[piece]] for piece in pieces(len(positions)))


def present(values: np.ndarray) -> np.ndarray:
    """Which samples have their value or, of several, all of their values."""
    is_present = np.empty(len(values), bool)
    for piece in pieces(len(values)):
        is_present[piece] = ~np.isnan(values[piece]).any(axis=tuple(range(1, values.ndim)))
    return is_present
