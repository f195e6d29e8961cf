"""Millions of paths in little more memory than the parts in which they differ."""

import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np

# This many consecutive paths share one prefix.
_PIECE = 4096


@dataclass(frozen=True)
class _Piece:
    prefix: str
    #: The rest of each path, one after the other.
    suffixes: str
    #: Where each suffix begins, and where the last one ends.
    bounds: np.ndarray


class PackedPaths:
    def __init__(self, paths: Iterable[str | os.PathLike] = ()) -> None:
        self._pieces: list[_Piece] = []
        # The position of each piece's first path, and then the count of all paths.
        self._starts = [0]
        self.extend(paths)

    def extend(self, paths: Iterable[str | os.PathLike]) -> None:
        remaining = map(os.fsdecode, paths)
        while batch := list(islice(remaining, _PIECE)):
            prefix = os.path.commonprefix(batch)  # noqa: RUF071 (any shared start will do)
            suffixes = [path[len(prefix) :] for path in batch]
            bounds = np.cumsum([0, *map(len, suffixes)], dtype=np.uint32)
            self._pieces.append(_Piece(prefix, "".join(suffixes), bounds))
            self._starts.append(len(self) + len(batch))

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, position: int) -> str:
        piece_number = bisect_right(self._starts, position) - 1
        piece = self._pieces[piece_number]
        index = position - self._starts[piece_number]
        return piece.prefix + piece.suffixes[piece.bounds[index] : piece.bounds[index + 1]]

    def __iter__(self) -> Iterator[str]:
        for piece in self._pieces:
            for start, stop in pairwise(piece.bounds.tolist()):
                yield piece.prefix + piece.suffixes[start:stop]
