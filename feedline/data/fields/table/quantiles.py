"""Quantiles of each column, from a sample that does not depend on how the rows come in chunks.

The sample is the rows whose ids have the lowest hashes.
"""

import numpy as np

from feedline.runtime.randomness import hashed, key

# The quantiles divide a column into this many intervals, so there is one more quantile.
_INTERVALS = 32
# The sample has about this many cells, within the two limits on its rows.
_SAMPLE_CELLS = 2**21
_MIN_SAMPLE_ROWS = 128
_MAX_SAMPLE_ROWS = 16384


class Quantiles:
    def __init__(self) -> None:
        self._row_chunks: list[np.ndarray] = []
        self._hash_chunks: list[np.ndarray] = []
        # A row with a higher hash can no longer get into the sample.
        self._hash_limit = np.uint64(2**64 - 1)

    def add(self, values: np.ndarray, ids: np.ndarray) -> None:
        """`values` has a row for each id."""
        hashes = hashed(key("quantiles"), ids)
        is_candidate = hashes <= self._hash_limit
        self._row_chunks.append(values[is_candidate])
        self._hash_chunks.append(hashes[is_candidate])
        # Trimming needs a sort, so it waits until the candidates would fill the sample twice.
        candidate_count = sum(len(chunk) for chunk in self._hash_chunks)
        if candidate_count > 2 * _sample_size(values):
            sample_rows, sample_hashes = self._sample()
            self._row_chunks = [sample_rows]
            self._hash_chunks = [sample_hashes]
            self._hash_limit = sample_hashes[-1]

    def scaled(self, mean: np.ndarray, std: np.ndarray) -> list[list[float]]:
        """Each column's standardised quantiles, from its least value to its greatest."""
        if not self._row_chunks:
            return []
        sample_rows, _ = self._sample()
        sorted_columns = np.sort(sample_rows, axis=0)  # NumPy sorts missing values to the end.
        present_counts = (~np.isnan(sorted_columns)).sum(axis=0)
        last_indices = np.maximum(present_counts - 1, 0)
        levels = np.linspace(0, 1, _INTERVALS + 1)
        indices = np.rint(levels[:, None] * last_indices).astype(int)
        quantiles = np.take_along_axis(sorted_columns, indices, axis=0)
        return np.nan_to_num((quantiles - mean) / std).T.tolist()

    def _sample(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows with the lowest hashes so far, and those hashes, in rising order."""
        rows = np.concatenate(self._row_chunks)
        hashes = np.concatenate(self._hash_chunks)
        lowest = np.argsort(hashes)[: _sample_size(rows)]
        return rows[lowest], hashes[lowest]


def _sample_size(rows: np.ndarray) -> int:
    """How many rows of this width the sample holds."""
    column_count = rows.shape[1]
    return int(np.clip(_SAMPLE_CELLS // column_count, _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS))
