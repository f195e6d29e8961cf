"""The `interval=` of `predict`."""

import math
from collections.abc import Sequence

from feedline.errors import FeedlineError
from feedline.tasks.base import Task
from feedline.tasks.regression.task import RegressionTask

_KEY = "interval="


def without_interval(overrides: Sequence[str]) -> tuple[list[str], float | None]:
    """The other overrides, and the level that is asked for."""
    others = [override for override in overrides if not override.startswith(_KEY)]
    texts = [override.removeprefix(_KEY) for override in overrides if override.startswith(_KEY)]
    if not texts or texts[-1] in ("null", "none"):
        return others, None
    try:
        level = float(texts[-1])
    except ValueError:
        level = math.nan
    if not 0 < level < 1:
        raise FeedlineError(
            f"interval={texts[-1]} is not valid: expected a share between 0 and 1, such as 0.9."
        )
    return others, level


def with_intervals(task: Task) -> RegressionTask:
    """The same task, if it can give them."""
    if not isinstance(task, RegressionTask):
        raise FeedlineError(
            f"interval= is for regression and forecasts, and this run is of {task.spec.task}. "
            "Leave it out."
        )
    return task
