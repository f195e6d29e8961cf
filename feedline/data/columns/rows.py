"""Samples on their way through the engine, as columns."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image


@dataclass
class Rows:
    ids: np.ndarray
    columns: dict[str, Any]
    #: Why each damaged id could not be read. Such an id may or may not be among `ids`.
    damaged: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, index: np.ndarray) -> "Rows":
        columns = {key: _take(values, index) for key, values in self.columns.items()}
        return Rows(self.ids[index], columns)

    def only(self, keep: np.ndarray) -> "Rows":
        return self if keep.all() else self.take(np.flatnonzero(keep))

    def intact(self) -> "Rows":
        return self.only(~np.isin(self.ids, list(self.damaged))) if self.damaged else self

    def size(self) -> int:
        """The bytes that these rows take in memory, roughly."""
        return sum(map(_size, self.columns.values())) + self.ids.nbytes


def join(pieces: Sequence[Rows]) -> Rows:
    damaged = {position: why for piece in pieces for position, why in piece.damaged.items()}
    filled = [piece for piece in pieces if len(piece)]
    if len(filled) <= 1:
        only = (filled or pieces)[0]
        return Rows(only.ids, only.columns, damaged)
    columns = {key: _join([piece.columns[key] for piece in filled]) for key in filled[0].columns}
    return Rows(np.concatenate([piece.ids for piece in filled]), columns, damaged)


def regroup(pieces: Iterable[Rows], size: int) -> Iterator[Rows]:
    """The same rows in groups of `size`; the last may be smaller."""
    waiting: list[Rows] = []
    count = 0
    for piece in pieces:
        start = 0
        while start < len(piece):
            stop = min(len(piece), start + size - count)
            whole = stop - start == len(piece)
            waiting.append(piece if whole else piece.take(np.arange(start, stop)))
            count, start = count + stop - start, stop
            if count == size:
                group, waiting, count = join(waiting), [], 0
                yield group
    if waiting:
        yield join(waiting)


def _take(values: Any, index: np.ndarray) -> Any:
    if isinstance(values, np.ndarray):
        return values.take(index, axis=0)
    if isinstance(values, pa.Array):
        return values.take(index)
    return [values[position] for position in index.tolist()]


def _join(columns: list[Any]) -> Any:
    if isinstance(columns[0], pa.Array):
        return pa.concat_arrays(columns)
    if all(
        isinstance(one, np.ndarray) and one.shape[1:] == columns[0].shape[1:] for one in columns
    ):
        return np.concatenate(columns)
    return [value for column in columns for value in column]


def _size(value: Any) -> int:
    if isinstance(value, list | tuple):
        return sum(map(_size, value))
    if isinstance(value, Image.Image):
        return value.width * value.height * 4
    return getattr(value, "nbytes", None) or sys.getsizeof(value)
