"""Predicts each sample's target from all other samples, by ridge regression on their vectors.

Leaving one sample out has a closed form, so there are no folds to draw. The time grows with the
number of samples, and the memory only with the width of a vector.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

#: The penalties that are tried, as multiples of the mean variance of a feature, times the samples.
_PENALTIES = np.logspace(-3, 3, 13)
_LEAST_VARIANCE = 1e-12


@dataclass(frozen=True)
class LeaveOneOutRidge:
    count: int
    vector_mean: np.ndarray
    target_mean: np.ndarray
    #: The principal axes of the vectors, and the sum of squares along each.
    axes: np.ndarray
    squares: np.ndarray
    #: For each axis, its products with the targets.
    products: np.ndarray
    penalty: float = 0.0

    @classmethod
    def fit(
        cls, batches: Iterable[tuple[np.ndarray, np.ndarray]], trial: tuple[np.ndarray, np.ndarray]
    ) -> Self:
        """Each batch has vectors and rows of targets. `trial`, some of them, picks the penalty."""
        width, outputs = trial[0].shape[1], trial[1].shape[1]
        count, vector_sum, target_sum = 0, np.zeros(width), np.zeros(outputs)
        gram, products = np.zeros((width, width)), np.zeros((width, outputs))
        for batch_vectors, targets in batches:
            vectors = batch_vectors.astype(np.float64)
            count += len(vectors)
            vector_sum += vectors.sum(axis=0)
            target_sum += targets.sum(axis=0)
            gram += vectors.T @ vectors
            products += vectors.T @ targets
        vector_mean, target_mean = vector_sum / count, target_sum / count
        squares, axes = np.linalg.eigh(gram - np.outer(vector_sum, vector_mean))
        products = axes.T @ (products - np.outer(vector_sum, target_mean))
        ridge = cls(count, vector_mean, target_mean, axes, squares.clip(min=0), products)
        return ridge._with_best_penalty(*trial)

    def predict(self, vectors: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """For samples that it was fitted on: what it would say of each without that one."""
        return self._predict_from_axes((vectors - self.vector_mean) @ self.axes, targets)

    def _predict_from_axes(self, coordinates: np.ndarray, targets: np.ndarray) -> np.ndarray:
        damped = coordinates / (self.squares + self.penalty)
        fitted = damped @ self.products + self.target_mean
        # This is the share that a sample's own target has in its fitted value.
        leverage = (damped * coordinates).sum(axis=1, keepdims=True) + 1 / self.count
        return (fitted - leverage * targets) / (1 - leverage)

    def _with_best_penalty(self, vectors: np.ndarray, targets: np.ndarray) -> Self:
        coordinates = (vectors - self.vector_mean) @ self.axes

        def error_of(ridge: Self) -> float:
            return float(np.square(ridge._predict_from_axes(coordinates, targets) - targets).sum())

        unit = max(float(self.squares.mean()), _LEAST_VARIANCE)
        return min((replace(self, penalty=unit * factor) for factor in _PENALTIES), key=error_of)
