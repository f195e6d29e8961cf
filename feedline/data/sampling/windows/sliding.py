"""Sliding windows over a table, each with the target of one row."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from feedline.config.schema import Config, SplitConfig
from feedline.data.columns.positions import present
from feedline.data.columns.rows import Group, Rows
from feedline.data.sampling.index import SampleIndex
from feedline.data.sampling.views import RowReader, SampleView
from feedline.data.sampling.windows.backtest import RowsInTime
from feedline.data.sampling.windows.series import Series, find_series
from feedline.data.sampling.windows.spacing import Spacing
from feedline.data.sampling.windows.timeline import Timeline, lay_out
from feedline.data.source import Source
from feedline.data.spec import ForecastSpec
from feedline.data.targets.stored import TARGET
from feedline.errors import FeedlineError, counted, listing

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class RowsOverTime:
    """What is known of the rows after the scan."""

    series: Series
    timeline: Timeline
    #: Each position's target, as it is stored.
    targets: np.ndarray


@dataclass(frozen=True)
class WindowView(SampleView):
    """A window is named by its first row, and is never copied."""

    length: int
    #: How many rows after a window's last row its target lies.
    horizon: int
    scanned: RowsOverTime | None = None
    #: False to predict, where the last windows of a series have no target yet.
    needs_targets: bool = True

    @property
    def window(self) -> int:
        return self.length

    @property
    def spans_rows(self) -> bool:
        return True

    @property
    def is_ordered(self) -> bool:
        return True

    @property
    def uses_past_targets(self) -> bool:
        return self.horizon > 0

    @property
    def notes(self) -> list[str]:
        return self._series.notes

    @property
    def timeline(self) -> Timeline:
        return self._scanned.timeline

    @property
    def _scanned(self) -> RowsOverTime:
        assert self.scanned is not None
        return self.scanned

    @property
    def _series(self) -> Series:
        return self._scanned.series

    @property
    def _span(self) -> int:
        """How many rows after its first a sample reads."""
        return self.length - 1 + (self.horizon if self.needs_targets else 0)

    @property
    def reach(self) -> int:
        """How many rows after a window's last row its last target lies."""
        return self.horizon

    def over(
        self,
        sources: Mapping[str, Source],
        index: SampleIndex,
        config: Config,
        trained: ForecastSpec | None,
    ) -> Self:
        series = find_series(sources, index, config)
        expected = Spacing(*trained.spacing) if trained and trained.spacing else None
        timeline = lay_out(series, index, self.length + self.reach, expected)
        self._check_times(timeline, expected)
        return replace(self, scanned=RowsOverTime(series, timeline, index.targets))

    def _check_times(self, timeline: Timeline, expected: Spacing | None) -> None:
        for flaw in [*timeline.flaws, *filter(None, [timeline.difference_from(expected)])]:
            log.warning(f"{flaw} The windows take the rows as if they were in step.")

    def divided(self, rows: np.ndarray, asked: SplitConfig) -> dict[str, np.ndarray]:
        series = self._series
        times = None if series.times is None else series.times[rows]
        in_time = RowsInTime(rows, series.series_of[rows], series.place_of[rows], times)
        return in_time.divided(asked, shortest=0)

    def samples(
        self, rows: np.ndarray, is_intact: np.ndarray, has_target: np.ndarray, split: str
    ) -> np.ndarray:
        """They come in the order of time."""
        if not len(rows):
            return rows
        order, series_of = self._series.order, self._series.series_of
        is_usable = np.zeros(len(order), bool)
        is_usable[rows] = is_intact[rows]
        gaps_before = np.concatenate([[0], np.cumsum(~is_usable[order])])
        starts = np.arange(len(order) - self._span)
        firsts, lasts = order[starts], order[starts + self._span]
        has_no_gap = gaps_before[starts + self._span + 1] == gaps_before[starts]
        firsts = firsts[has_no_gap & (series_of[firsts] == series_of[lasts]) & has_target[lasts]]
        if not len(firsts):
            series_count = len(np.unique(series_of[rows]))
            of_series = f", of {series_count:,} series," if series_count > 1 else ""
            raise FeedlineError(
                f"The {len(rows):,} {split} rows{of_series} hold no window of {self.length} rows "
                f"with a target {self._span + 1 - self.length} after it. Lower dataset.window or "
                "dataset.horizon, or change split.val."
            )
        if len(left_out := np.setdiff1d(series_of[rows], series_of[firsts])):
            names = [self._series.names[number] for number in left_out]
            log.warning(
                f"Left out, since their {split} rows hold no window: {len(names):,} series "
                f"({listing(names, 5)}). With dataset.steps, short series are padded."
            )
        if not self.needs_targets and self.uses_past_targets:
            self._warn_of_blanks(rows)
        return firsts

    def _warn_of_blanks(self, rows: np.ndarray) -> None:
        if blanks := len(rows) - int(present(self._scanned.targets)[rows].sum()):
            log.warning(
                f"The target is blank in {counted(blanks, 'row')}. The forecasts after those "
                "take it for the training mean, and may be far off."
            )

    def target_rows(self, positions: np.ndarray) -> np.ndarray:
        return self._series.order[self._series.place_of[positions] + self._span]

    def keys(self, positions: np.ndarray) -> list[list[Any]]:
        return [[self._forecast_row(position)] for position in positions.tolist()]

    def _forecast_row(self, position: int) -> int | str:
        """Its position or, past the end of one of several series, a name such as `east+1`."""
        series = self._series
        place = int(series.place_of[position]) + self.length - 1 + self.horizon
        end = int(series.ends[series.series_of[position]])
        if place < end:
            return int(series.order[place])
        if len(series.names) == 1:
            return place
        return f"{series.names[series.series_of[position]]}+{place - end + 1}"

    def with_forecast(self, forecast: ForecastSpec) -> Self:
        """The view, once the season and the known columns are settled."""
        return self

    def reader(self, rows: RowReader) -> RowReader:
        return _WindowReader(rows, self._series, np.append(np.arange(self.length), self._span))

    def for_prediction(self) -> Self:
        return replace(self, needs_targets=False)


@dataclass(frozen=True)
class _WindowReader:
    rows: RowReader
    series: Series
    #: From a window's first row to each of its rows, and last to its target's row.
    offsets: np.ndarray

    def load(self, group: Group, seed: int = 0) -> Rows:
        assert isinstance(group, np.ndarray)
        places = self.series.place_of[group][:, None] + self.offsets
        flat = self.rows.load(self.series.order[places.reshape(-1)], seed)
        columns = {}
        for name, values in flat.columns.items():
            by_window = values.reshape(len(group), len(self.offsets), *values.shape[1:])
            columns[name] = by_window[:, -1] if name == TARGET else by_window[:, :-1]
        return Rows(group, columns)
