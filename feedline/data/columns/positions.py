"""Arrays with an entry for each sample. They stay narrow, and work on them goes piece by piece."""

from collections.abc import Iterable, Iterator

import numpy as np

PIECE = 2**18


def pieces(count: int, most: int | None = None) -> Iterator[slice]:
    """At least one, so that the results can always be joined."""
    size = most or PIECE
    return (slice(start, start + size) for start in range(0, count or 1, size))


def where(mask: np.ndarray, span: range) -> np.ndarray:
    """The positions within `span` at which the mask is true."""
    mask = mask[span.start : span.stop]
    found = np.empty(np.count_nonzero(mask), np.int32 if span.stop < 2**31 else np.int64)
    filled = 0
    for piece in pieces(len(mask)):
        some = np.flatnonzero(mask[piece]) + (span.start + piece.start)
        found[filled : filled + len(some)] = some
        filled += len(some)
    return found


def without(positions: np.ndarray, unwanted: np.ndarray) -> np.ndarray:
    """`positions[~unwanted]`, written over `positions`."""
    filled = 0
    for piece in pieces(len(positions)):
        some = positions[piece][~unwanted[piece]]
        positions[filled : filled + len(some)] = some
        filled += len(some)
    return positions[:filled]


def within(positions: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Those of the sorted positions from `start` to before `stop`."""
    # With bounds of a wider type, NumPy would convert all the positions.
    first, last = positions.searchsorted(np.array([start, stop], positions.dtype))
    return positions[first:last]


def values_at(values: np.ndarray, positions: np.ndarray, offset: int = 0) -> Iterator[np.ndarray]:
    return (values[positions[piece] + offset] for piece in pieces(len(positions)))


def recut(stretches: Iterable[np.ndarray], size: int, most: int = 2**62) -> Iterator[np.ndarray]:
    """The first `most` of these positions, `size` at a time; the last group may be smaller."""
    waiting: list[np.ndarray] = []
    lacking = min(size, most)
    for stretch in stretches:
        while len(stretch) >= lacking > 0:
            yield np.concatenate([*waiting, stretch[:lacking]])
            waiting, stretch, most = [], stretch[lacking:], most - size
            lacking = min(size, most)
        if most <= 0:
            return
        waiting += [stretch] * bool(len(stretch))
        lacking -= len(stretch)
    if waiting:
        yield np.concatenate(waiting)
