"""Quantiles of each column, from a sample that does not depend on how the rows come in chunks."""

import numpy as np

from feedline.runtime.randomness import hashed, key

_STEPS = 32
_MOST_VALUES = 2**21


class Quantiles:
    def __init__(self) -> None:
        self._rows: list[np.ndarray] = []
        self._draws: list[np.ndarray] = []
        self._most, self._limit = 0, np.uint64(2**64 - 1)

    def add(self, values: np.ndarray, ids: np.ndarray) -> None:
        self._most = int(np.clip(_MOST_VALUES // values.shape[1], 128, 16384))
        draws = hashed(key("quantiles"), ids)
        self._rows.append(values[draws <= self._limit])
        self._draws.append(draws[draws <= self._limit])
        if sum(map(len, self._draws)) > 2 * self._most:
            self._keep_lowest()
            self._limit = self._draws[0][-1]

    def _keep_lowest(self) -> None:
        rows, draws = np.concatenate(self._rows), np.concatenate(self._draws)
        lowest = np.argsort(draws)[: self._most]
        self._rows, self._draws = [rows[lowest]], [draws[lowest]]

    def scaled(self, mean: np.ndarray, std: np.ndarray) -> list[list[float]]:
        """For each column, from its least to its greatest value."""
        if not self._draws:
            return []
        self._keep_lowest()
        ordered = np.sort(self._rows[0], axis=0)  # Missing values go last.
        last = np.maximum((~np.isnan(ordered)).sum(axis=0) - 1, 0)
        places = np.rint(np.linspace(0, 1, _STEPS + 1)[:, None] * last).astype(int)
        found = (np.take_along_axis(ordered, places, axis=0) - mean) / std
        return np.nan_to_num(found).T.tolist()
