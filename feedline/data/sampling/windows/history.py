"""The past that a forecast may look at, with gaps filled and short series padded.

Whatever stands in for a missing value comes from an earlier slot, so nothing leaks.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from feedline.data.columns.rows import Group, Rows
from feedline.data.fields.table.forecast import PAST_TARGETS
from feedline.data.sampling.views import RowReader
from feedline.data.sampling.windows.timeline import Timeline
from feedline.data.spec import ForecastSpec
from feedline.data.targets.stored import TARGET


@dataclass(frozen=True, eq=False)
class History:
    timeline: Timeline
    #: Slots x targets, with NaN where one is blank or its row is missing.
    values: np.ndarray
    #: For each slot, whether it has any target.
    is_observed: np.ndarray
    #: For each observed slot, how many slots up to it count as its past.
    lengths: np.ndarray
    #: For each series, its last observed slot, or -1.
    last_observed: np.ndarray

    @classmethod
    def of(cls, timeline: Timeline, targets: np.ndarray, window: int) -> Self:
        """The past begins with a series' first target, and anew after a window without any."""
        values = timeline.values(targets)
        is_observed = ~np.isnan(values).all(axis=1)
        slots = np.flatnonzero(is_observed)
        series_of = timeline.series_of[slots]
        begins = (np.diff(series_of, prepend=-1) != 0) | (np.diff(slots, prepend=0) > window)
        lengths = np.zeros(len(values), np.int64)
        lengths[slots] = slots + 1 - np.maximum.accumulate(np.where(begins, slots, 0))
        last_observed = np.full(len(timeline.names), -1)
        np.maximum.at(last_observed, series_of, slots)
        return cls(timeline, values, is_observed, lengths, last_observed)

    @cached_property
    def first_values(self) -> np.ndarray:
        """Series x targets: the slot of the first value, or one after all slots."""
        slots = np.arange(len(self.values))[:, None]
        present_slots = np.where(np.isnan(self.values), len(slots), slots)
        return np.minimum.reduceat(present_slots, self.timeline.starts)

    def lacks_values(self, origins: np.ndarray, window: int) -> np.ndarray:
        """Origins x targets: whether that target is blank in the whole window."""
        timeline = self.timeline
        firsts = np.maximum(origins + 1 - window, timeline.starts[timeline.series_of[origins]])
        return _last_true(~np.isnan(self.values))[origins] < firsts[:, None]

    def filled(self, season: int) -> np.ndarray:
        """A missing value becomes that of a season before, or else the last one."""
        values, timeline = self.values, self.timeline
        slots, columns = np.nonzero(np.isnan(values))
        if not len(slots):
            return values
        first_slots = timeline.starts[timeline.series_of[slots]]
        last_present = _last_true(~np.isnan(values))[slots, columns]
        filled = values.copy()
        for earlier in (last_present, slots - season):
            stand_ins = values[earlier.clip(min=0), columns]
            is_usable = (earlier >= first_slots) & ~np.isnan(stand_ins)
            filled[slots[is_usable], columns[is_usable]] = stand_ins[is_usable]
        return filled


class HistoryReader:
    """Loads the window that ends in each position, and the targets after it."""

    def __init__(
        self, rows: RowReader, history: History, forecast: ForecastSpec, *, needs_targets: bool
    ) -> None:
        self._rows, self._history, self._forecast = rows, history, forecast
        self._needs_targets = needs_targets
        timeline = history.timeline
        self._filled = history.filled(forecast.season)
        self._has_late_targets = bool(np.isnan(self._filled[history.is_observed]).any())
        #: For each slot, the row that gives its other columns: its own, or the last before it.
        self._nearest_rows = timeline.rows[_last_true(timeline.has_row)]

    def load(self, group: Group, seed: int = 0) -> Rows:
        assert isinstance(group, np.ndarray)
        forecast = self._forecast
        origins = self._history.timeline.slot_of[group][:, None]
        slots = past = self._past_slots(origins)
        if forecast.future_rows:
            slots = np.hstack([past, origins + 1 + np.arange(forecast.future_rows)])
        flat = self._rows.load(self._nearest_rows[slots.reshape(-1)], seed)
        columns = {
            name: values.reshape(*slots.shape, *values.shape[1:])
            for name, values in flat.columns.items()
            if name != TARGET
        }
        columns[PAST_TARGETS] = past_targets = self._past_targets(origins, past)
        if self._needs_targets:
            targets = self._history.values.take(origins + np.array(forecast.rows_ahead), axis=0)
            # A target that has no past yet cannot be forecast, so it is not scored.
            np.copyto(targets, np.nan, where=np.isnan(past_targets[:, -1:]))
            columns[TARGET] = targets if len(forecast.target_columns) > 1 else targets[..., 0]
        return Rows(group, columns)

    def _past_slots(self, origins: np.ndarray) -> np.ndarray:
        window = self._forecast.window
        slots = origins + np.arange(1 - window, 1)
        lengths = self._history.lengths[origins]
        if lengths.min() >= window:
            return slots
        return self._padded(slots, origins + 1 - lengths, origins)

    def _past_targets(self, origins: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """One of several targets may begin later than its series, and is then padded by itself."""
        values, history = self._filled.take(slots, axis=0), self._history
        if not self._has_late_targets:
            return values
        is_late = np.isnan(values).any(axis=1) & ~np.isnan(values[:, -1])
        windows, targets = np.nonzero(is_late)
        series = history.timeline.series_of[origins[windows, 0]]
        firsts = history.first_values[series, targets][:, None]
        padded = self._padded(slots[windows], firsts, origins[windows])
        values[windows, :, targets] = self._filled[padded, targets[:, None]]
        return values

    def _padded(self, slots: np.ndarray, firsts: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """A short past is padded with its first season or, if it has none, with its first row."""
        season = self._forecast.season
        periods = np.where(origins + 1 - firsts >= season, season, 1)
        return np.where(slots < firsts, firsts + (slots - firsts) % periods, slots)


def _last_true(mask: np.ndarray) -> np.ndarray:
    """For each slot, the last one up to it at which the mask is true, or -1."""
    slots = np.arange(len(mask)).reshape(-1, *[1] * (mask.ndim - 1))
    return np.maximum.accumulate(np.where(mask, slots, -1), axis=0)
