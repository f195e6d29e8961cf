"""Millions of paths in little more memory than the parts in which they differ."""

import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np

_PIECE = 4096


@dataclass(frozen=True)
class _Piece:
    common: str
    #: The rest of each path, one after the other, and where each begins.
    rests: str
    bounds: np.ndarray


class PackedPaths:
    def __init__(self, paths: Iterable[str | os.PathLike] = ()) -> None:
        self._pieces: list[_Piece] = []
        self._starts = [0]
        self.extend(paths)

    def extend(self, paths: Iterable[str | os.PathLike]) -> None:
        waiting = map(os.fsdecode, paths)
        while some := list(islice(waiting, _PIECE)):
            common = os.path.commonprefix(some)  # noqa: RUF071 (any shared start will do)
            rests = [path[len(common) :] for path in some]
            bounds = np.cumsum([0, *map(len, rests)], dtype=np.uint32)
            self._pieces.append(_Piece(common, "".join(rests), bounds))
            self._starts.append(len(self) + len(some))

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, position: int) -> str:
        number = bisect_right(self._starts, position) - 1
        piece, index = self._pieces[number], position - self._starts[number]
        return piece.common + piece.rests[piece.bounds[index] : piece.bounds[index + 1]]

    def __iter__(self) -> Iterator[str]:
        for piece in self._pieces:
            for start, stop in pairwise(piece.bounds.tolist()):
                yield piece.common + piece.rests[start:stop]
