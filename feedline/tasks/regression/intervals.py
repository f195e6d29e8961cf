"""Split-conformal intervals: as wide as the errors on the validation samples were.

Of n errors that are exchangeable with the next one, that of rank ceil((n + 1) * level) is at
least as large as the next with that probability.
"""

import math
from bisect import bisect_left
from typing import Any

import numpy as np

from feedline.errors import FeedlineError, counted

#: A checkpoint keeps the errors of so many ranks for each output, and about so many in all.
_MOST_RANKS, _FEWEST_RANKS, _MOST_ERRORS = 200, 24, 50_000
#: With fewer forecasts than this, each step borrows the errors of its neighbours.
_ENOUGH_FORECASTS = 100

Errors = dict[str, Any]


def summarise_errors(errors: np.ndarray) -> Errors:
    """From samples x steps x targets, with NaN where a target is missing, to plain values."""
    samples, steps, _ = errors.shape
    neighbours = min(steps, math.ceil(_ENOUGH_FORECASTS / samples))
    if neighbours > 1:
        firsts = (np.arange(steps) - neighbours // 2).clip(0, steps - neighbours)
        errors = np.concatenate([errors[:, firsts + offset] for offset in range(neighbours)])
    ordered = np.sort(errors.reshape(len(errors), -1).T)  # NaN goes to the end.
    counts = np.count_nonzero(~np.isnan(ordered), axis=1)
    # Windows overlap, so a neighbouring step brings only one target that is new.
    count = int(counts.min()) // neighbours + neighbours - 1 if counts.all() else 0
    if not count:
        return {"count": 0, "ranks": [], "errors": []}
    ranks = _ranks_to_keep(count, len(ordered))
    places = -(-ranks * counts[:, None] // count) - 1
    kept = np.take_along_axis(ordered, places, axis=1)
    return {"count": count, "ranks": ranks.tolist(), "errors": kept.T.tolist()}


def _ranks_to_keep(count: int, outputs: int) -> np.ndarray:
    """They lie closest at the top, where the usual levels are."""
    most = min(max(_MOST_ERRORS // outputs, _FEWEST_RANKS), _MOST_RANKS)
    from_the_top = np.arange(1, count + 1) if count <= most else np.geomspace(1, count, most)
    return np.unique(count + 1 - np.rint(from_the_top).astype(np.int64))


def half_widths(errors: Errors | None, level: float) -> np.ndarray:
    """For each output, the error that is not exceeded with a probability of `level` or more."""
    if errors is None:
        raise FeedlineError(
            "interval= goes by the errors on validation samples, and this run has kept none. "
            "Train it again, with a split.val above 0."
        )
    count = errors["count"]
    # Rounding first keeps 0.9 * 10 from becoming a little more than 9.
    rank = math.ceil(round((count + 1) * level, 9))
    if rank > count:
        needed = math.ceil(round(level / (1 - level), 6))
        raise FeedlineError(
            f"interval={level} needs {counted(needed, 'validation sample')}, and the run had "
            f"{count:,}. Ask for a lower level, or train with a larger split.val."
        )
    return np.array(errors["errors"][bisect_left(errors["ranks"], rank)])
