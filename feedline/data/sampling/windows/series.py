"""Puts a table's rows in the order in which windows take them: by series, and then by time."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from feedline.config.schema import Config
from feedline.data.formats.tables.column_names import find_optional_column
from feedline.data.sampling.index import SampleIndex
from feedline.data.sampling.split_keys import column_chunks, distinct_names, times_in
from feedline.data.sampling.windows.clock import Clock, joined_clock
from feedline.data.source import Source, TimeColumn
from feedline.errors import FeedlineError

log = logging.getLogger(__name__)
#: Shuffled rows rise for two rows at a time. Stretches that rise for this long are no chance.
_LONG_STRETCH = 5
#: Where more than this share of the times repeat or interleave, there are several series.
_MOST_OVERLAP = 0.1
#: Unix times and dates such as 20240131 are above this. A smaller number may be a duration.
_SMALLEST_MOMENT = 1e7
#: Numbers up to this that start again and again are hours, days or minutes, and no series.
_LONGEST_CYCLE = 60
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
    #: The same times as the calendar has them. Those above need only be in the right order.
    clock: Clock | None = None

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
    orders, series_of, times, clocks = [], [], [], []
    names: list[str] = []
    notes: list[str] = []
    is_intact = index.is_intact()
    for part, span in index.parts.items():
        series = _series_of_part(sources[part], is_intact[span.start : span.stop], config)
        orders.append(series.order + span.start)
        series_of.append(series.series_of + len(names))
        times.append(np.full(len(span), np.nan) if series.times is None else series.times)
        clocks += [series.clock] if len(span) else []
        names += series.names
        notes += [note for note in series.notes if note not in notes]
    all_times = np.concatenate(times)
    known_times = None if np.isnan(all_times).all() else all_times
    clock = None
    if timed := [clock for clock in clocks if clock and all(clocks)]:
        clock = replace(timed[0], times=np.concatenate([clock.times for clock in timed]))
    return Series(
        np.concatenate(orders), np.concatenate(series_of), names, known_times, notes, clock
    )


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
    clocks = _candidates(source, count, config)
    if not clocks:
        return series
    clock = min(clocks, key=lambda clock: _unlikeliness(series, clock))
    # Runs without dataset.steps have always taken a counter's rows as they come.
    if clock.is_moment or (config.dataset.steps and _counts_rows(series, clock.times)):
        series = _in_time(series, clock, config)
    elif _rises(series, clock.times):
        series = replace(series, times=clock.times)
    else:
        _warn_of_disorder(series, clock)
    return series if series.times is None else replace(series, clock=clock.on_calendar(series))


@dataclass(frozen=True)
class _Candidate:
    """A column that may be the time."""

    name: str
    is_moment: bool
    times: np.ndarray
    #: The times with columns such as an hour taken in. None if one of those cannot be read.
    exact_times: np.ndarray | None
    are_dates: bool
    #: Those columns, by name.
    finer: dict[str, np.ndarray]

    def on_calendar(self, series: Series) -> Clock:
        plain = Clock(self.name, self.times, self.are_dates)
        has_repeats = _share_repeated(series, self.times) > _MOST_OVERLAP
        joined = joined_clock(plain, self.finer if has_repeats else {})
        return joined if _rises(series, joined.times) else plain


def _candidates(source: Source, count: int, config: Config) -> list[_Candidate]:
    """That of `split.time`, or else one for each column that may be the time."""

    def read(name: str) -> np.ndarray:
        times = times_in(column_chunks(source, name, count, "split.time"), name, config)
        # A row without a time stays behind the row above it.
        return _carried_forward(times, ~np.isnan(times))

    def read_finer(column: TimeColumn) -> dict[str, np.ndarray]:
        with suppress(FeedlineError):
            return {name: read(name) for name in column.finer}
        return {}

    asked = config.split.time
    if asked == "none":
        return []
    if asked:
        times = read(asked)
        columns = {column.name: column for column in reversed(source.time_columns())}
        name = find_optional_column(asked, list(columns))
        column = columns[name] if name else TimeColumn(asked, is_moment=True)
        clock = _Candidate(asked, True, times, times, column.holds_dates, read_finer(column))
        return [clock] if times.min() < times.max() else []
    clocks = []
    for column in source.time_columns():
        if column.needs_steps and not config.dataset.steps:
            continue
        try:
            times = read(column.name)
        except FeedlineError:
            continue
        is_moment = column.is_moment or bool(times.min() > _SMALLEST_MOMENT)
        if times.min() < times.max() and (is_moment or column.may_count):
            finer = read_finer(column)
            exact_times = _ranked([times, *finer.values()]) if finer else None
            exact_times = exact_times if column.finer else times
            clocks.append(
                _Candidate(column.name, is_moment, times, exact_times, column.holds_dates, finer)
            )
    return clocks


def _unlikeliness(series: Series, clock: _Candidate) -> int:
    """The time is what the rows follow already, even backwards. A date may be a mere attribute."""
    if _rises(series, clock.times):
        return 0 if clock.is_moment else 2
    if not clock.is_moment:
        return 4
    return 1 if _rises(series, -clock.times) else 3


def _counts_rows(series: Series, times: np.ndarray) -> bool:
    """Whether they are mostly consecutive whole numbers, of which no series has one twice."""
    is_consecutive = not (times % 1).any() and np.median(np.diff(np.unique(times))) == 1
    return bool(is_consecutive) and _share_repeated(series, times) == 0


def _warn_of_disorder(series: Series, clock: _Candidate) -> None:
    """A small number may be a countdown or a duration, so the rows are not sorted by it."""
    times = clock.times
    gaps = np.diff(np.unique(times))
    is_evenly_spaced = gaps.min() == gaps.max()
    counts_steps = is_evenly_spaced and times.max() > _LONGEST_CYCLE
    is_shuffled = is_evenly_spaced and len(gaps) + 1 == len(times)
    if _rises(series, -times) or counts_steps or is_shuffled:
        log.warning(
            f"The rows are out of order by {clock.name}, and the windows take them as they come. "
            f"If it is the time, split.time={clock.name} sorts by it, and dataset.series tells "
            "series apart."
        )


def _in_time(series: Series, clock: _Candidate, config: Config) -> Series:
    time, in_file = clock.name, series
    times = clock.times if clock.exact_times is None else clock.exact_times
    if _rises(series, clock.times):
        if clock.exact_times is not None and _share_repeated(series, times) > 1 / 3:
            log.warning(
                f"Many rows have the same {time}. If they belong to several series, the windows "
                f"mix them. {_NAME_THE_SERIES}"
            )
        return replace(series, times=clock.times)

    notes = [f"The windows follow {time}, and not the order of the rows (split.time)."]
    steps = _steps(series, times)
    if (steps < 0).sum() > (steps > 0).sum():
        backwards = np.lexsort((-np.arange(len(times)), series.series_of))
        series = replace(series, order=backwards, notes=notes)
    places = np.lexsort((times[series.order], series.series_of[series.order]))
    by_time = replace(series, order=series.order[places], times=times, notes=notes)
    has_repeats = _share_repeated(series, times) > _MOST_OVERLAP
    is_newest_first = _rises(in_file, -clock.times)
    if is_newest_first and not has_repeats:
        return by_time

    # Stretches that rise over the same span of time are series, one below the other.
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
    if has_repeats:
        problem = (
            f"The rows are out of order, and many have the same {time}, so they cannot be sorted. "
            f"Are there several series? {_NAME_THE_SERIES}"
        )
        if config.split.time or is_newest_first:
            raise FeedlineError(f"{problem} split.time=none takes the rows as they come.")
        log.warning(f"{problem} The windows take the rows as they come.")
        return in_file
    if not config.split.time and not config.dataset.series:
        log.warning(
            f"The rows are out of order by {time}, and are sorted by it. If it is not the time, "
            "name that with split.time, or keep the order with split.time=none."
        )
    return by_time


def _share_repeated(series: Series, times: np.ndarray) -> float:
    """Of the rows, whose time another row of their series has too."""
    order = np.lexsort((times, series.series_of))
    return np.count_nonzero(_steps(replace(series, order=order), times) == 0) / len(times)


def _ranked(columns: list[np.ndarray]) -> np.ndarray:
    """Each row's rank by the first column, then by the second, and so on."""
    rows = np.nan_to_num(np.column_stack(columns))
    order = np.lexsort(rows.T[::-1])
    ranks = np.zeros(len(rows))
    ranks[order[1:]] = np.cumsum(np.diff(rows[order], axis=0).any(axis=1))
    return ranks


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
