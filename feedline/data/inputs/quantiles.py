"""Quantiles of each column, from a sample that does not depend on how the rows come in chunks."""

import numpy as np

from feedline.data.randomness import hashed, key

_STEPS = 32
_MOST_VALUES = 2**21


class Quantiles:
    def __init__(self) -> None:
        self._rows, self._draws = np.empty((0, 0)), np.empty(0, np.uint64)

    def add(self, values: np.ndarray, ids: np.ndarray) -> None:
        most = int(np.clip(_MOST_VALUES // values.shape[1], 128, 16384))
        draws = hashed(key("quantiles"), ids)
        if len(self._draws):
            wanted = draws < self._draws[-1] if len(self._draws) == most else slice(None)
            values = np.concatenate([self._rows, values[wanted]])
            draws = np.concatenate([self._draws, draws[wanted]])
        lowest = np.argsort(draws)[:most]
        self._rows, self._draws = values[lowest], draws[lowest]

    def scaled(self, mean: np.ndarray, std: np.ndarray) -> list[list[float]]:
        """For each column, from its least to its greatest value."""
        if not len(self._draws):
            return []
        ordered = np.sort(self._rows, axis=0)  # Missing values go last.
        last = np.maximum((~np.isnan(ordered)).sum(axis=0) - 1, 0)
        places = np.rint(np.linspace(0, 1, _STEPS + 1)[:, None] * last).astype(int)
        found = (np.take_along_axis(ordered, places, axis=0) - mean) / std
        return np.nan_to_num(found).T.tolist()
