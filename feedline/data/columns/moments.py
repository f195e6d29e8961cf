"""Means and standard deviations over many chunks, with missing values left out."""

import numpy as np


class Moments:
    def __init__(self) -> None:
        self._count = self._mean = self._squares = np.zeros(1)

    def add(self, values: np.ndarray) -> None:
        """`values` has a row for each observation."""
        missing = np.nonzero(~np.isfinite(values.reshape(-1)))
        values = values.astype(np.float64, order="C")
        values.reshape(-1)[missing] = 0
        count = len(values) - np.bincount(missing[0] % values.shape[1], minlength=values.shape[1])
        mean = values.sum(axis=0) / np.maximum(count, 1)
        values -= mean
        values.reshape(-1)[missing] = 0
        total = self._count + count
        step = (mean - self._mean) * count / np.maximum(total, 1)
        squares = np.einsum("ij,ij->j", values, values)
        self._squares = self._squares + squares + (mean - self._mean) * step * self._count
        self._mean, self._count = self._mean + step, total

    @property
    def mean(self) -> np.ndarray:
        return self._mean

    @property
    def std(self) -> np.ndarray:
        """1 for a constant, so that it can be divided by."""
        std = np.sqrt(self._squares / np.maximum(self._count, 1))
        return np.where(std > 1e-12 * np.abs(self._mean) + 1e-30, std, 1)
