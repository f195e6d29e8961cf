"""Sliding windows over a table's rows. A window is named by its first row, and never copied."""

from dataclasses import dataclass

import numpy as np

from feedline.config.schema import DatasetConfig
from feedline.data.columns.rows import Rows
from feedline.data.reading.layout import TARGET
from feedline.data.reading.reader import Group, Reader
from feedline.errors import FeedlineError


def window_starts(
    rows: np.ndarray, intact: np.ndarray, labelled: np.ndarray, config: DatasetConfig, side: str
) -> np.ndarray:
    """The windows that lie, with their targets, wholly within `rows`, which follow each other."""
    assert config.window
    if not len(rows):
        return rows
    reach = config.window - 1 + config.horizon
    starts = np.arange(rows[0], rows[-1] + 1 - reach)
    gaps = np.concatenate([[0], np.cumsum(~intact)])
    starts = starts[(gaps[starts + reach + 1] == gaps[starts]) & labelled[starts + reach]]
    if not len(starts):
        raise FeedlineError(
            f"The {len(rows):,} {side} rows hold no window of {config.window} rows with a target "
            f"{config.horizon} after it. Lower dataset.window or dataset.horizon, or change "
            "split.val."
        )
    return starts


@dataclass
class WindowReader:
    rows: Reader
    window: int
    horizon: int

    def load(self, group: Group, seed: int = 0) -> Rows:
        assert isinstance(group, np.ndarray)
        steps = np.append(np.arange(self.window), self.window - 1 + self.horizon)
        flat = self.rows.load((group[:, None] + steps).reshape(-1), seed)
        columns = {}
        for name, values in flat.columns.items():
            shaped = values.reshape(len(group), len(steps), *values.shape[1:])
            columns[name] = shaped[:, -1] if name == TARGET else shaped[:, :-1]
        return Rows(group, columns)
