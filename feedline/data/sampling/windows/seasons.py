"""The length of a season, and the error of the naive forecast that repeats the last one."""

import numpy as np

from feedline.data.sampling.windows.timeline import Timeline

#: A season is looked for in about this many values.
_MOST_VALUES = 50_000
_FEWEST_SEASONS = 3
#: A lag is a season if it lowers the differences by this share, against the shorter lags.
_LEAST_DEPTH = 0.25
#: A multiple of the season does as well as the season, so the shortest of the good lags counts.
_SHARE_OF_THE_DEEPEST = 0.7
#: A difference that is this small beside the values is a rounding error.
_ROUNDING = 1e-12


def find_season(timeline: Timeline, values: np.ndarray, longest: int) -> int:
    """From slots x targets, which are NaN where they must not be seen. 1 without a season."""
    columns = []
    for of_series in np.split(values, timeline.starts[1:]):
        for column in of_series.T:
            present = np.flatnonzero(~np.isnan(column))
            if len(present) > 2 * _FEWEST_SEASONS and np.nanstd(column) > 0:
                columns.append(column[present[0] : present[-1] + 1][-_MOST_VALUES:])
    if not columns:
        return 1
    columns = columns[:: sum(map(len, columns)) // _MOST_VALUES + 1]
    longest = min(longest, int(np.median(list(map(len, columns)))) // _FEWEST_SEASONS)
    lags = np.arange(1, longest + 2)
    curves = [_differences_by_lag(column, lags) for column in columns if len(column) > 2 * lags[-1]]
    if longest < 2 or not curves:
        return 1
    curve = np.mean(curves, axis=0)
    mean_of_shorter = np.cumsum(curve)[:-2] / lags[:-2]
    is_dip = (curve[1:-1] < curve[:-2]) & (curve[1:-1] <= curve[2:])
    depths = np.where(is_dip, 1 - curve[1:-1] / np.maximum(mean_of_shorter, _ROUNDING), 0)
    if depths.max() < _LEAST_DEPTH:
        return 1
    return int(lags[1:-1][np.argmax(depths >= _SHARE_OF_THE_DEEPEST * depths.max())])


def _differences_by_lag(column: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """How far values are from those a lag before, apart from a trend. The largest is about 1."""
    is_present = ~np.isnan(column)
    column = np.interp(np.arange(len(column)), np.flatnonzero(is_present), column[is_present])
    differences = (column[lag:] - column[:-lag] for lag in lags)
    curve = np.array([np.abs(change - change.mean()).mean() for change in differences])
    # A straight line leaves only rounding, which must not pass for a pattern.
    is_line = curve.max() < _ROUNDING * np.abs(column).max()
    return np.ones(len(lags)) if is_line else curve / curve.max()


def naive_errors(
    timeline: Timeline, values: np.ndarray, is_training: np.ndarray, season: int
) -> np.ndarray:
    """Series x targets: the mean absolute change over a season in training, as MASE divides by.

    Where that is zero or unknown, the next best measure of the series' size stands in for it.
    """
    trained = np.where(is_training[:, None], values, np.nan)
    size = mean_by_series(timeline, np.abs(values))
    errors = np.full_like(size, np.nan)
    for seen, lag in ((trained, season), (trained, 1), (values, season), (values, 1)):
        if not np.isnan(errors).any():
            break
        changes = np.full_like(values, np.nan)
        in_one_series = timeline.series_of[lag:] == timeline.series_of[:-lag]
        changes[lag:][in_one_series] = np.abs(seen[lag:] - seen[:-lag])[in_one_series]
        mean_change = mean_by_series(timeline, changes)
        is_taken = np.isnan(errors) & (mean_change > _ROUNDING * size)
        errors[is_taken] = mean_change[is_taken]
    return np.where(np.isnan(errors), np.where(size > 0, size, 1), errors)


def mean_by_series(timeline: Timeline, values: np.ndarray) -> np.ndarray:
    """Series x targets, over the values that are not NaN."""
    is_present = ~np.isnan(values)
    sums = np.add.reduceat(np.where(is_present, values, 0), timeline.starts)
    counts = np.add.reduceat(is_present, timeline.starts, dtype=np.int64)
    return np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)
