"""Divides rows in time: the latest validate or, for a fold of a backtest, an earlier stretch."""

from dataclasses import dataclass

import numpy as np

from feedline.config.schema import SplitConfig
from feedline.data.sampling.split import latest, validation_count
from feedline.errors import FeedlineError

#: The folds of a backtest together validate on this share of the rows, at the end.
_BACKTESTED_SHARE = 0.5


@dataclass(frozen=True)
class RowsInTime:
    rows: np.ndarray
    #: For each row, its series, and a number that rises by series and then by time.
    series_of: np.ndarray
    places: np.ndarray
    #: Each row's time, where the series share a clock.
    times: np.ndarray | None

    def divided(self, asked: SplitConfig, shortest: int) -> dict[str, np.ndarray]:
        """The rows of `train` and `val`. Validation spans at least `shortest` steps of time."""
        if not asked.folds:
            validates = self._latest(validation_count(len(self.rows), asked), shortest)
            return {"train": self.rows[~validates], "val": self.rows[validates]}
        fold_size = max(int(_BACKTESTED_SHARE * len(self.rows) / asked.folds), 1)
        folds_left = asked.folds - asked.first_fold
        is_held_out, is_later = (
            self._latest(count * fold_size, count * shortest)
            for count in (folds_left, folds_left - 1)
        )
        validates = is_held_out & ~is_later
        if is_held_out.all() or not validates.any():
            raise FeedlineError(
                f"The series are too short for a backtest of {asked.folds} folds. "
                "Lower split.folds."
            )
        return {"train": self.rows[~is_held_out], "val": self.rows[validates]}

    def _latest(self, count: int, shortest: int) -> np.ndarray:
        """About `count` rows: the latest or, without a time, the last ones of each series."""
        if not count:
            return np.zeros(len(self.rows), bool)
        _, series_of, sizes = np.unique(self.series_of, return_inverse=True, return_counts=True)
        if len(sizes) > 1 and self.times is not None:
            is_latest = latest(self.times, count)
            if shortest:
                is_latest |= self.times >= np.unique(self.times)[-shortest:][0]
            return is_latest
        counts = np.maximum(np.rint(sizes * count / len(self.rows)), shortest)
        rank = np.argsort(np.argsort(self.places))
        return rank >= (np.cumsum(sizes) - counts)[series_of]
