"""Lays each series out with a slot for every step of time, so that a gap keeps its length.

A validation or test part that goes on where an earlier part ends is joined to it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from feedline.data.sampling.index import SampleIndex
from feedline.data.sampling.windows.clock import Clock, as_dates
from feedline.data.sampling.windows.series import Series
from feedline.data.sampling.windows.spacing import Spacing, are_month_ends, find_spacing
from feedline.errors import counted

NO_ROW = -1
#: Further decimals of a time are the rounding errors of adding steps such as 0.1.
_DECIMALS = 9
#: Up to this share of repeated times are slips, such as the hour in which summer time ends.
_MOST_REPEATS = 0.1


@dataclass(frozen=True, eq=False)
class Timeline:
    #: For each slot, the position of its row, or `NO_ROW`. Series follow each other.
    rows: np.ndarray
    #: For each slot, its series.
    series_of: np.ndarray
    names: list[str]
    #: For each position, its slot. A row that is damaged or repeated has `NO_ROW`.
    slot_of: np.ndarray
    clock: Clock | None
    #: None where the times are irregular or unknown. The rows then follow each other as they come.
    spacing: Spacing | None
    #: What is amiss with the times, for warnings.
    flaws: list[str]
    #: The series of a later part whose rows repeat or precede those of an earlier part.
    seen_before: list[int]

    @cached_property
    def starts(self) -> np.ndarray:
        """For each series, its first slot."""
        return np.searchsorted(self.series_of, np.arange(len(self.names)))

    @cached_property
    def has_row(self) -> np.ndarray:
        return self.rows != NO_ROW

    def values(self, by_position: np.ndarray) -> np.ndarray:
        """Slots x columns, with NaN in the gaps."""
        values = by_position[self.rows].reshape(len(self.rows), -1).astype(np.float64, copy=False)
        values[~self.has_row] = np.nan
        return values

    def holds(self, positions: np.ndarray) -> np.ndarray:
        """For each slot, whether its row is one of these."""
        slots = self.slot_of[positions]
        is_held = np.zeros(len(self.rows), bool)
        is_held[slots[slots != NO_ROW]] = True
        return is_held

    def difference_from(self, expected: Spacing | None) -> str | None:
        """A sentence, if the rows are not spaced as those of a trained run."""
        if expected is None or self.clock is None or self.spacing == expected:
            return None
        spacing = f"{self.spacing} apart" if self.spacing else "irregular"
        return (
            f"The run was trained on rows that are {expected} apart, but by {self.clock.name} "
            f"these are {spacing}."
        )

    def times_after(self, slots: np.ndarray, steps: range) -> list[list[Any]]:
        """For each slot, the times so many steps later: dates, datetimes or numbers."""
        clock, spacing = self.clock, self.spacing
        if clock is None or spacing is None:
            row_numbers = slots - self.starts[self.series_of[slots]]
            return (row_numbers[:, None] + np.array(steps)).tolist()
        times = clock.times[self.rows[slots]]
        at_month_end = spacing.unit == "month" and self._has_month_ends
        later = np.column_stack(
            [spacing.after(times, step, at_month_end=at_month_end) for step in steps]
        )
        if clock.are_dates:
            are_whole_days = not (later % 1).any() and not spacing.is_within_a_day
            return as_dates(later).astype(f"datetime64[{'D' if are_whole_days else 'ms'}]").tolist()
        later = later.round(_DECIMALS)
        return (later if (later % 1).any() else later.astype(np.int64)).tolist()

    @cached_property
    def _has_month_ends(self) -> bool:
        assert self.clock
        return are_month_ends(self.clock.times[self.rows[self.has_row]])


def lay_out(
    series: Series, index: SampleIndex, longest_gap: int, expected: Spacing | None
) -> Timeline:
    """A gap gets at most `longest_gap` slots. `expected` is the spacing of a trained run."""
    clock, is_intact = series.clock, index.is_intact()
    order, series_of, names, seen_before = _joined(series, index, is_intact)
    spacing, flaws = None, []
    steps = np.ones(max(len(order) - 1, 0), np.int64)
    if clock is not None and is_intact.any():
        distinct = _without_repeats(order[is_intact[order]], series_of, clock, index.targets)
        timed, follows = replace(clock, times=clock.times[distinct]), _follows(series_of[distinct])
        repeats = int(is_intact[order].sum()) - len(distinct)
        if repeats <= _MOST_REPEATS * len(order):
            fits = expected is not None and expected.fits(timed, follows)
            spacing = expected if fits else find_spacing(timed, follows)
        if spacing:
            order = distinct
            steps = np.where(follows, np.rint(spacing.steps(timed.times)), 1)
            steps = steps.astype(np.int64).clip(min=1)
            flaws = list(_flaws(timed, steps, spacing, repeats, names, series_of[order]))

    slots = np.concatenate([[0], np.cumsum(steps.clip(max=longest_gap + 1))])[: len(order)]
    slots_taken = np.diff(slots, append=slots[-1:] + 1)
    rows = np.full(slots_taken.sum(), NO_ROW)
    slot_of = np.full(index.count, NO_ROW)
    order_is_intact = is_intact[order]
    rows[slots[order_is_intact]] = order[order_is_intact]
    slot_of[order[order_is_intact]] = slots[order_is_intact]
    series_of_slots = np.repeat(series_of[order], slots_taken)
    return Timeline(rows, series_of_slots, names, slot_of, clock, spacing, flaws, seen_before)


def _joined(
    series: Series, index: SampleIndex, is_intact: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[str], list[int]]:
    """The order of the rows, each position's series, their names, and `seen_before`."""
    names: list[str] = []
    seen_before: list[int] = []
    pieces: list[list[np.ndarray]] = []
    latest_with_name: dict[str, int] = {}
    series_of = np.zeros(index.count, np.int32)
    for name, rows in zip(series.names, np.split(series.order, series.ends[:-1]), strict=False):
        if not is_intact[rows].any():
            continue
        number = latest_with_name.get(name)
        new_rows = None if number is None else _continuation(pieces[number], rows, series, index)
        if number is None or new_rows is None:
            if number is not None and _agrees(pieces[number], rows, series, index):
                seen_before.append(len(names))
            number = latest_with_name[name] = len(names)
            names.append(name)
            pieces.append([rows])
        else:
            pieces[number].append(new_rows)
        series_of[rows] = number
    order = np.concatenate([rows for of_series in pieces for rows in of_series] or [np.arange(0)])
    return order, series_of, names, seen_before


def _continuation(
    pieces: list[np.ndarray], rows: np.ndarray, series: Series, index: SampleIndex
) -> np.ndarray | None:
    """Those of a later part's rows that are new. None if they belong to another series."""
    if series.clock is None:
        return rows
    times, earlier = series.clock.times, np.concatenate(pieces)
    is_new = times[rows] > times[earlier[-1]]
    # A part may begin with the last rows of the one before, to give its first windows a past.
    repeated = rows[~is_new]
    originals = earlier[np.searchsorted(times[earlier], times[repeated])]
    are_equal = np.allclose(index.targets[repeated], index.targets[originals], equal_nan=True)
    return rows[is_new] if are_equal and is_new.any() else None


def _agrees(pieces: list[np.ndarray], rows: np.ndarray, series: Series, index: SampleIndex) -> bool:
    """Whether the rows have the earlier parts' targets at all times that they share."""
    assert series.clock
    times, earlier = series.clock.times, np.concatenate(pieces)
    _, in_earlier, in_rows = np.intersect1d(times[earlier], times[rows], return_indices=True)
    originals, repeated = index.targets[earlier[in_earlier]], index.targets[rows[in_rows]]
    return np.allclose(repeated, originals, atol=0, equal_nan=True)


def _follows(series_of: np.ndarray) -> np.ndarray:
    return np.diff(series_of) == 0


def _without_repeats(
    order: np.ndarray, series_of: np.ndarray, clock: Clock, targets: np.ndarray
) -> np.ndarray:
    """Of the rows that share a time, the first that has a target stays."""
    is_repeat = _follows(series_of[order]) & (np.diff(clock.times[order]) <= 0)
    moments = np.cumsum(np.concatenate([[True], ~is_repeat]))
    is_blank = np.isnan(targets[order].reshape(len(order), -1)).all(axis=1)
    blank_last = np.lexsort((is_blank, moments))
    return order[blank_last[np.concatenate([[True], ~is_repeat])]]


def _flaws(
    clock: Clock,
    steps: np.ndarray,
    spacing: Spacing,
    repeats: int,
    names: list[str],
    series_of: np.ndarray,
) -> Iterator[str]:
    if gaps := int((steps > 1).sum()):
        longest = int(steps.argmax())
        time = clock.times[longest]
        shown = np.datetime_as_string(as_dates(time), "auto") if clock.are_dates else f"{time:.12g}"
        place = f" in {names[series_of[longest]]}" if len(set(names)) > 1 else ""
        yield (
            f"{clock.name} has {counted(gaps, 'gap')}: at a spacing of {spacing}, it lacks "
            f"{counted(int((steps - 1).sum()), 'row')}. The longest follows {shown}{place}."
        )
    if repeats:
        yield f"{clock.name} is blank or repeated in {counted(repeats, 'row')}."
