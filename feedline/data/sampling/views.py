"""A sample view turns a position into the rows that its sample needs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from feedline.config.schema import Config, DatasetConfig, SplitConfig
from feedline.data.columns.rows import Group, Rows
from feedline.data.sampling.index import SampleIndex
from feedline.data.sampling.series import Series, find_series
from feedline.data.sampling.split import latest, validation_count
from feedline.data.source import Source
from feedline.data.targets.stored import TARGET
from feedline.errors import FeedlineError


class RowReader(Protocol):
    def load(self, group: Group, seed: int = 0) -> Rows:
        """Decoded rows. `seed` stands for the run's seed and the epoch."""


@dataclass(frozen=True)
class SampleView:
    """Each row is a sample. Other views are subclasses, and are named in `view_for`."""

    @property
    def window(self) -> int | None:
        """How many rows are stacked in each sample's inputs, if several are."""
        return None

    @property
    def spans_rows(self) -> bool:
        """Whether a sample reads other rows than its own. All are then read by position."""
        return False

    @property
    def is_ordered(self) -> bool:
        """Whether the rows are a sequence, which is split in its order, unlabelled rows and all."""
        return False

    @property
    def uses_past_targets(self) -> bool:
        """Whether the targets of a sample's other rows are among its inputs."""
        return False

    @property
    def notes(self) -> list[str]:
        return []

    def over(self, sources: Mapping[str, Source], index: SampleIndex, config: Config) -> Self:
        """The view, once it knows the rows that the scan has found."""
        return self

    def validation_mask(self, rows: np.ndarray, asked: SplitConfig) -> np.ndarray | None:
        """Which of these rows validate. None leaves that to the `split` keys."""
        return None

    def target_rows(self, positions: np.ndarray) -> np.ndarray:
        """The row that has each sample's target."""
        return positions

    def name_of(self, position: int) -> int | str:
        """What a prediction calls the sample."""
        return position

    def samples(
        self, rows: np.ndarray, is_intact: np.ndarray, has_target: np.ndarray, split: str
    ) -> np.ndarray:
        """The positions of the samples that lie within these rows of one split."""
        return rows[is_intact[rows] & has_target[rows]]

    def reader(self, rows: RowReader) -> RowReader:
        """Loads samples by their positions, given a reader of single rows."""
        return rows

    def for_prediction(self) -> Self:
        """The same samples' inputs, where no target need exist."""
        return self


@dataclass(frozen=True)
class WindowView(SampleView):
    """Sliding windows over a table. A window is named by its first row, and is never copied."""

    length: int
    #: How many rows after a window's last row its target lies.
    horizon: int
    #: Which row follows which. It is known after the scan.
    series: Series | None = None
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
    def _series(self) -> Series:
        assert self.series is not None
        return self.series

    @property
    def _reach(self) -> int:
        """How many rows after its first a sample reads."""
        return self.length - 1 + (self.horizon if self.needs_targets else 0)

    def over(self, sources: Mapping[str, Source], index: SampleIndex, config: Config) -> Self:
        return replace(self, series=find_series(sources, index, config))

    def validation_mask(self, rows: np.ndarray, asked: SplitConfig) -> np.ndarray:
        """The latest rows or, without a time, the last ones of each series."""
        series, count = self._series, validation_count(len(rows), asked)
        _, series_of, sizes = np.unique(
            series.series_of[rows], return_inverse=True, return_counts=True
        )
        if count and len(sizes) > 1 and series.times is not None:
            return latest(series.times[rows], count)
        rank = np.argsort(np.argsort(series.place_of[rows]))
        first_to_validate = np.cumsum(sizes) - np.rint(sizes * count / len(rows))
        return rank >= first_to_validate[series_of]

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
        starts = np.arange(len(order) - self._reach)
        firsts, lasts = order[starts], order[starts + self._reach]
        has_no_gap = gaps_before[starts + self._reach + 1] == gaps_before[starts]
        firsts = firsts[has_no_gap & (series_of[firsts] == series_of[lasts]) & has_target[lasts]]
        if not len(firsts):
            series_count = len(np.unique(series_of[rows]))
            of_series = f", of {series_count:,} series," if series_count > 1 else ""
            raise FeedlineError(
                f"The {len(rows):,} {split} rows{of_series} hold no window of {self.length} rows "
                f"with a target {self._reach + 1 - self.length} after it. Lower dataset.window or "
                "dataset.horizon, or change split.val."
            )
        return firsts

    def target_rows(self, positions: np.ndarray) -> np.ndarray:
        return self._series.order[self._series.place_of[positions] + self._reach]

    def name_of(self, position: int) -> int | str:
        """The row that it forecasts. Past the end of one of several series: `east+1`."""
        series = self._series
        place = int(series.place_of[position]) + self.length - 1 + self.horizon
        end = int(series.ends[series.series_of[position]])
        if place < end:
            return int(series.order[place])
        if len(series.names) == 1:
            return place
        return f"{series.names[series.series_of[position]]}+{place - end + 1}"

    def reader(self, rows: RowReader) -> RowReader:
        return _WindowReader(rows, self._series, np.append(np.arange(self.length), self._reach))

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


def view_for(config: DatasetConfig) -> SampleView:
    if config.window:
        return WindowView(config.window, config.horizon)
    return SampleView()
