"""Puts a table's rows in the order in which windows take them: by series, and then by time."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from feedline.config.schema import Config
from feedline.data.sampling.index import SampleIndex
from feedline.data.sampling.split_keys import column_chunks, distinct_names, times_in
from feedline.data.source import Source, TimeColumn
from feedline.errors import FeedlineError

log = logging.getLogger(__name__)
#: Shuffled rows rise for two rows at a time. Stretches that rise for this long are no chance.
_LONG_STRETCH = 5
#: Where more than this share of the times repeat or interleave, there are several series.
_MOST_OVERLAP = 0.1
#: Unix times and dates such as 20240131 are above this. A smaller number may be a duration.
_SMALLEST_MOMENT = 1e7
_NAME_THE_SERIES = "Name the column that tells them apart with dataset.series."


@dataclass(frozen=True, eq=False)
class Series:
    #: The positions of all rows: part by part, then series by series, and the oldest first.
    order: np.ndarray
    #: For each position, its series. No two parts share one.
    series_of: np.ndarray
    names: list[str]
    #: For each position, its time, if the table has one.
    times: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)

    @cached_property
    def place_of(self) -> np.ndarray:
        """For each position, where it is in `order`."""
        places = np.empty_like(self.order)
        places[self.order] = np.arange(len(self.order))
        return places

    @cached_property
    def ends(self) -> np.ndarray:
        """For each series, where in `order` the next one starts."""
        return np.cumsum(np.bincount(self.series_of))


def find_series(sources: Mapping[str, Source], index: SampleIndex, config: Config) -> Series:
    orders, series_of, times = [], [], []
    names: list[str] = []
    notes: list[str] = []
    for part, span in index.parts.items():
        is_intact = index.is_intact()[span.start : span.stop]
        series = _series_of_part(sources[part], is_intact, config)
        orders.append(series.order + span.start)
        series_of.append(series.series_of + len(names))
        times.append(np.full(len(span), np.nan) if series.times is None else series.times)
        names += series.names
        notes += [note for note in series.notes if note not in notes]
    all_times = np.concatenate(times)
    known_times = None if np.isnan(all_times).all() else all_times
    return Series(np.concatenate(orders), np.concatenate(series_of), names, known_times, notes)


def _series_of_part(source: Source, is_intact: np.ndarray, config: Config) -> Series:
    count, name = len(is_intact), config.dataset.series
    series = Series(np.arange(count), np.zeros(count, np.int32), [""])
    if not count or config.dataset.reads_as_version_1:
        return series
    if name:
        codes, names = distinct_names(column_chunks(source, name, count, "dataset.series"))
        # A damaged row may have lost its series, but must still part the rows around it.
        codes = _carried_forward(codes, is_intact)
        series = Series(np.argsort(codes, kind="stable"), codes, names)
    clocks = _clocks(source, count, config)
    if not clocks:
        return series
    # Of several columns of dates, the one that the rows follow already is the time.
    time = next((time for time in clocks if _rises(series, clocks[time])), next(iter(clocks)))
    return _in_time(series, time, clocks[time], config)


def _clocks(source: Source, count: int, config: Config) -> dict[TimeColumn, np.ndarray]:
    """The values of `split.time`, or else of each column that may be the time."""

    def read(name: str) -> np.ndarray:
        return times_in(column_chunks(source, name, count, "split.time"), name, config)

    clocks: dict[TimeColumn, np.ndarray] = {}
    name = config.split.time
    if name == "none":
        return {}
    if name:
        clocks[TimeColumn(name, is_moment=True)] = read(name)
    else:
        for column in source.time_columns():
            with suppress(FeedlineError):
                clocks[column] = read(column.name)
    # A row without a time stays behind the row above it.
    return {
        column: _carried_forward(times, ~np.isnan(times))
        for column, times in clocks.items()
        if np.fmin.reduce(times) < np.fmax.reduce(times)
    }


def _in_time(series: Series, column: TimeColumn, times: np.ndarray, config: Config) -> Series:
    time = column.name
    steps = _steps(series, times)
    sorted_note = [f"The windows follow {time}, and not the order of the rows (split.time)."]
    if (steps < 0).sum() > (steps > 0).sum():
        backwards = np.lexsort((-np.arange(len(times)), series.series_of))
        series = replace(series, order=backwards, notes=sorted_note)
        steps = _steps(series, times)
    if (steps >= 0).all():
        if len(steps) and np.mean(steps == 0) > 1 / 3 and not column.is_coarse:
            log.warning(
                f"Many rows have the same {time}. If they belong to several series, the windows "
                f"mix them. {_NAME_THE_SERIES}"
            )
        return replace(series, times=times)

    places = np.lexsort((times[series.order], series.series_of[series.order]))
    by_time = replace(series, order=series.order[places], times=times, notes=sorted_note)
    sorted_steps = _steps(by_time, times)
    is_moment = column.is_moment or times.min() > _SMALLEST_MOMENT
    is_evenly_spaced = sorted_steps.min() == sorted_steps.max() > 0
    if not (is_moment or is_evenly_spaced):
        log.warning(
            f"The rows are out of order by {time}, and the windows take them as they come. If it "
            f"is the time, sort by it with split.time={time}; dataset.series tells series apart."
        )
        return replace(series, order=np.argsort(series.series_of, kind="stable"), notes=[])

    stretch_at = np.cumsum(np.diff(times[series.order], prepend=-np.inf) < 0)
    stretches = int(stretch_at[-1]) + 1
    interleave = np.mean(np.diff(stretch_at[places]) != 0) > _MOST_OVERLAP
    if not config.dataset.series and interleave and len(times) >= _LONG_STRETCH * stretches:
        log.warning(
            f"{time} starts again, so the rows are read as {stretches:,} series, and no window "
            f"joins two. {_NAME_THE_SERIES}"
        )
        names = [f"series {number + 1}" for number in range(stretches)]
        return replace(series, series_of=stretch_at[series.place_of], names=names, times=times)
    if np.mean(sorted_steps == 0) > _MOST_OVERLAP:
        raise FeedlineError(
            f"The rows are out of order, and many have the same {time}, so they cannot be sorted. "
            f"Are there several series? {_NAME_THE_SERIES} split.time names another time."
        )
    return by_time


def _steps(series: Series, times: np.ndarray) -> np.ndarray:
    """From each row's time to that of the next row in its series."""
    in_one_series = np.diff(series.series_of[series.order]) == 0
    return np.diff(times[series.order])[in_one_series]


def _rises(series: Series, times: np.ndarray) -> bool:
    steps = _steps(series, times)
    return bool((steps >= 0).all() and (steps > 0).any())


def _carried_forward(values: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Each unknown value becomes the last known one above it, or else the first."""
    first_known = int(is_known.argmax())
    return values[np.maximum.accumulate(np.where(is_known, np.arange(len(values)), first_known))]
