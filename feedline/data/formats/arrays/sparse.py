"""Sparse matrices and tensors, which become dense only a few rows at a time."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from feedline.data.formats.infer.values import as_array


@dataclass(frozen=True)
class SparseRows:
    """Compressed sparse rows, for any number of axes. It is indexed like an array."""

    shape: tuple[int, ...]
    #: Where each row's entries begin, and where the last one's end.
    starts: np.ndarray
    #: Each entry's place in its row, with the row's sparse axes flattened.
    places: np.ndarray
    #: A number for each entry or, in a hybrid tensor, an array.
    values: np.ndarray

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        starts = self.starts[positions]
        counts = self.starts[positions + 1] - starts
        rows = np.repeat(np.arange(len(positions)), counts)
        entries = np.arange(len(rows)) + np.repeat(starts - (counts.cumsum() - counts), counts)
        entry_shape = self.values.shape[1:]
        width = math.prod(self.shape[1 : self.ndim - len(entry_shape)])
        dense = np.zeros((len(positions), width, *entry_shape), self.dtype)
        # Entries that share a place add up.
        np.add.at(dense, (rows, self.places[entries]), self.values[entries])
        return dense.reshape(len(positions), *self.shape[1:])


def is_sparse(value: object) -> bool:
    """Asking for SciPy's classes would import it."""
    if isinstance(value, torch.Tensor):
        return value.layout != torch.strided
    return hasattr(value, "tocoo")


def sparse_rows(matrix: Any) -> SparseRows:
    """From a SciPy matrix or array of any format, or a torch tensor of any sparse layout."""
    shape = tuple(matrix.shape)
    if isinstance(matrix, torch.Tensor):
        entries = matrix.detach().cpu().to_sparse_coo().coalesce()
        return _from_coordinates(shape, list(entries.indices().numpy()), as_array(entries.values()))
    if len(shape) == 2:
        compressed = matrix.tocsr()
        return SparseRows(shape, compressed.indptr, compressed.indices, compressed.data)
    entries = matrix.tocoo()
    return _from_coordinates(shape, list(entries.coords), entries.data)


def _from_coordinates(
    shape: tuple[int, ...], coordinates: list[np.ndarray], values: np.ndarray
) -> SparseRows:
    rows, *within_rows = coordinates
    places = np.zeros(len(rows), np.int64)
    for size, indices in zip(shape[1:], within_rows, strict=False):
        places = places * size + indices
    order = np.argsort(rows, kind="stable")
    starts = np.searchsorted(rows[order], np.arange(shape[0] + 1))
    return SparseRows(shape, starts, places[order], values[order])
