"""Windows whose targets are several rows of their future: `dataset.steps`."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from feedline.config.schema import Config, SplitConfig
from feedline.data.sampling.index import SampleIndex
from feedline.data.sampling.views import RowReader
from feedline.data.sampling.windows.backtest import RowsInTime
from feedline.data.sampling.windows.history import History, HistoryReader
from feedline.data.sampling.windows.sliding import WindowView
from feedline.data.sampling.windows.spacing import Spacing
from feedline.data.sampling.windows.timeline import NO_ROW, Timeline
from feedline.data.source import Source
from feedline.data.spec import ForecastSpec
from feedline.errors import FeedlineError, counted, listing
from feedline.runtime.randomness import key, shuffled_order

log = logging.getLogger(__name__)
#: Each validation keeps all its forecasts, and neighbouring windows say much the same.
_MOST_VALIDATED_VALUES, _FEWEST_VALIDATED_WINDOWS = 5_000_000, 2000


@dataclass(frozen=True, kw_only=True)
class MultiStepView(WindowView):
    """A window is named by its last row, its origin. Only its targets belong to a split."""

    steps: int
    history: History | None = None
    forecast: ForecastSpec | None = None
    target_names: list[str] = field(default_factory=list)
    #: `dataset.known`, and what a forecast calls a series that has no name.
    known: list[str] = field(default_factory=list)
    default_name: str = ""

    @property
    def needs_numbers(self) -> bool:
        return True

    @property
    def reach(self) -> int:
        return self.horizon + self.steps - 1

    @property
    def notes(self) -> list[str]:
        if self.timeline.clock:
            return super().notes
        no_time = "No column is the time (split.time): the rows must be in order, and have no gaps."
        return [*super().notes, no_time]

    @property
    def _history(self) -> History:
        assert self.history is not None
        return self.history

    def over(
        self,
        sources: Mapping[str, Source],
        index: SampleIndex,
        config: Config,
        trained: ForecastSpec | None,
    ) -> Self:
        view = super().over(sources, index, config, trained)
        targets = [field.name for field in sources["train"].fields if field.role == "target"]
        default_name = targets[0] if len(targets) == 1 else "all"
        view = replace(
            view,
            history=History.of(view.timeline, index.targets, self.length),
            forecast=trained,
            target_names=targets,
            known=config.dataset.known,
            default_name="<blank>" if config.dataset.series else default_name,
        )
        if seen_before := view.timeline.seen_before:
            log.warning(
                f"In {view._listed(np.array(seen_before))}, the validation or test rows repeat or "
                "precede those of an earlier file. A model that has seen them or their future "
                "scores too well. Let each file go on where the one before it ends."
            )
        return view

    def _check_times(self, timeline: Timeline, expected: Spacing | None) -> None:
        if difference := timeline.difference_from(expected):
            if timeline.spacing:
                raise FeedlineError(f"{difference} Resample them, or train a run on such rows.")
            log.warning(difference)
        if expected and not timeline.clock:
            log.warning(
                "No time that rises was found in the input, so the rows are taken as they come, "
                "and a forecast's time is a row number."
            )
        if timeline.clock and not timeline.spacing:
            log.warning(
                f"{timeline.clock.name} is irregular or repeats, so the rows are taken as if they "
                "were in step, and a forecast's time is a row number. If there are several "
                "series, name their column with dataset.series."
            )
        for flaw in timeline.flaws:
            log.warning(f"{flaw} Such rows are not scored, and as inputs earlier ones stand in.")

    def divided(self, rows: np.ndarray, asked: SplitConfig) -> dict[str, np.ndarray]:
        """Rows after a series' last target are the future, and are in no split."""
        timeline = self.timeline
        rows = rows[timeline.slot_of[rows] != NO_ROW]
        slots = timeline.slot_of[rows]
        is_past = slots <= self._history.last_observed[timeline.series_of[slots]]
        rows, slots = rows[is_past], slots[is_past]
        times = timeline.clock.times[rows] if timeline.clock else None
        return RowsInTime(rows, timeline.series_of[slots], slots, times).divided(asked, self.steps)

    def trainable(self, rows: dict[str, np.ndarray]) -> np.ndarray:
        """A series is not trained on after its first row that is held out."""
        timeline, training = self.timeline, rows["train"]
        held_out = np.flatnonzero(timeline.holds(np.concatenate([rows["val"], rows["test"]])))
        first_held_out = np.full(len(timeline.names), len(timeline.rows))
        np.minimum.at(first_held_out, timeline.series_of[held_out], held_out)
        slots = timeline.slot_of[training]
        is_too_late = (slots != NO_ROW) & (slots > first_held_out[timeline.series_of[slots]])
        if is_too_late.all():
            raise FeedlineError(
                "No training row comes before the held-out rows, and a forecast is never trained "
                f"on their future. Hold out later rows, or lower dataset.steps={self.steps}."
            )
        if count := int(is_too_late.sum()):
            log.warning(f"Not trained on, as they follow held-out rows: {counted(count, 'row')}.")
        return training[~is_too_late]

    def samples(
        self, rows: np.ndarray, is_intact: np.ndarray, has_target: np.ndarray, split: str
    ) -> np.ndarray:
        """They come series by series, in the order of time."""
        if not len(rows):
            return rows
        timeline = self.timeline
        is_own = timeline.holds(rows)
        origins = self._origins_for(is_own) if self.needs_targets else self._last_origins()
        if not len(origins):
            raise self._no_window(len(rows), split)
        has_origin = np.bincount(timeline.series_of[origins], minlength=len(timeline.names)) > 0
        has_rows = np.bincount(timeline.series_of[is_own], minlength=len(timeline.names)) > 0
        if (left_out := has_rows & ~has_origin).any():
            lack = f"are too short for {self.steps} steps" if self.needs_targets else "are blank"
            log.warning(
                f"Left out, since their {split} rows {lack}: "
                f"{self._listed(np.flatnonzero(left_out))}."
            )
        if len(short := origins[self._history.lengths[origins] < self.length]):
            log.warning(
                f"Padded, since their {split} windows have a past of under {self.length} rows "
                f"(dataset.window): {self._listed(np.unique(timeline.series_of[short]))}."
            )
        if not self.needs_targets:
            self._warn_of_blank_targets(origins)
        positions = timeline.rows[origins]
        return self._thinned(positions) if split == "val" else positions

    def _warn_of_blank_targets(self, origins: np.ndarray) -> None:
        is_blank = self._history.lacks_values(origins, self.length)
        for name, of_target in zip(self.target_names, is_blank.T, strict=False):
            if of_target.any():
                log.warning(
                    f"Do not rely on the forecasts of {name}, which is blank in the last "
                    f"{counted(self.length, 'row')} of "
                    f"{self._listed(self.timeline.series_of[origins[of_target]])}."
                )

    def _thinned(self, positions: np.ndarray) -> np.ndarray:
        """They are drawn at random, since every n-th might always begin at the same hour."""
        values_each = self.steps * self._history.values.shape[1]
        most = max(_MOST_VALIDATED_VALUES // values_each, _FEWEST_VALIDATED_WINDOWS)
        if len(positions) <= most:
            return positions
        log.info(f"Of the {len(positions):,} validation windows, a fixed {most:,} are scored.")
        return positions[np.sort(shuffled_order(key("windows"), positions)[:most])]

    def _origins_for(self, is_own: np.ndarray) -> np.ndarray:
        """Of the windows whose targets all lie in these slots, or in gaps between them."""
        history, series_of = self._history, self.timeline.series_of
        origins = np.flatnonzero(history.is_observed)
        origins = origins[origins + self.reach <= history.last_observed[series_of[origins]]]

        def count_among_targets(mask: np.ndarray) -> np.ndarray:
            before = np.concatenate([[0], np.cumsum(mask)])
            return before[origins + self.reach + 1] - before[origins + self.horizon]

        has_own = count_among_targets(history.is_observed & is_own) > 0
        has_others = count_among_targets(history.is_observed & ~is_own) > 0
        origins = origins[has_own & ~has_others]
        # Only a series without any full window is padded, and it gives the better half.
        lengths, longest = history.lengths[origins], np.zeros(len(self.timeline.names), np.int64)
        np.maximum.at(longest, series_of[origins], lengths)
        shortest = np.where(longest >= self.length, self.length, longest / 2)
        return origins[lengths >= shortest[series_of[origins]]]

    def _last_origins(self) -> np.ndarray:
        timeline, last_observed = self.timeline, self._history.last_observed
        origins = last_observed[last_observed >= 0]
        if not (self.forecast and self.forecast.future_rows):
            return origins
        ends = np.append(timeline.starts[1:], len(timeline.rows))[timeline.series_of[origins]]
        is_lacking = origins + self.reach >= ends
        if self.timeline.spacing:
            is_lacking |= self._lacks_most_rows_after(origins)
        if is_lacking.any():
            raise FeedlineError(
                f"The run needs the future of {listing(self.known)} (dataset.known). After each "
                f"series' last target, add {counted(self.reach, 'row')} with those columns filled "
                f"in and the target blank. They are missing in "
                f"{self._listed(timeline.series_of[origins[is_lacking]])}."
            )
        return origins

    def _lacks_most_rows_after(self, origins: np.ndarray) -> np.ndarray:
        """A holiday may be missing among the future rows, but they must not begin much later."""
        slots = origins[:, None] + 1 + np.arange(self.reach)
        return self.timeline.has_row.take(slots, mode="clip").mean(axis=1) < 0.5

    def _no_window(self, row_count: int, split: str) -> FeedlineError:
        if not self.needs_targets:
            return FeedlineError("The input has no value of the target to forecast from.")
        if split == "input":
            return FeedlineError(
                f"The {row_count:,} input rows hold no {self.steps} targets in a row with a past "
                f"before them. Put the {self.length} rows before those to be scored into the input."
            )
        return FeedlineError(
            f"The {row_count:,} {split} rows hold no {self.steps} targets in a row with a past "
            "before them. Give longer series, lower dataset.steps or dataset.horizon, or change "
            "split.val."
        )

    def _listed(self, series: np.ndarray) -> str:
        return f"{len(series):,} series ({listing(list(map(self.series_name, series)), 5)})"

    def series_name(self, series: int) -> str:
        return self.timeline.names[series] or self.default_name

    def target_rows(self, positions: np.ndarray) -> np.ndarray:
        """The first row with a target among each sample's steps."""
        timeline, observed = self.timeline, np.flatnonzero(self._history.is_observed)
        first_steps = timeline.slot_of[positions] + self.horizon
        return timeline.rows[observed[np.searchsorted(observed, first_steps)]]

    @property
    def key_columns(self) -> list[str]:
        return ["series", "step", "time"]

    def keys(self, positions: np.ndarray) -> list[list[Any]]:
        timeline, steps = self.timeline, range(self.horizon, self.reach + 1)
        origins = timeline.slot_of[positions]
        names = map(self.series_name, timeline.series_of[origins])
        return [
            [name, step, time]
            for name, times in zip(names, timeline.times_after(origins, steps), strict=True)
            for step, time in zip(steps, times, strict=True)
        ]

    def with_forecast(self, forecast: ForecastSpec) -> Self:
        return replace(self, forecast=forecast)

    def reader(self, rows: RowReader) -> RowReader:
        assert self.forecast
        return HistoryReader(rows, self._history, self.forecast, needs_targets=self.needs_targets)
