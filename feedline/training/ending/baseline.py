"""Scores the trivial answer, and judges whether the model has beaten it."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from feedline.data.loading.loader import Batch, Loader
from feedline.runtime.distributed.ranks import Ranks
from feedline.tasks.base import Baseline, Task
from feedline.tasks.scoring.evaluator import Evaluation
from feedline.training.evaluate import gather_outputs

#: The noise of a lead is estimated by leaving out each of this many groups of samples in turn.
_GROUPS = 10
#: A lead of fewer standard errors may well be chance, above all for the best of many epochs.
_CLEAR_LEAD = 2
#: A set with more values is slow to score again, and has little noise.
_MOST_VALUES, _MOST_RAGGED_SAMPLES = 2**22, 200
_CAUSES = "The inputs may say little about the target, or the run may be too short."


def score_baseline(baseline: Baseline, task: Task, loader: Loader, ranks: Ranks) -> Evaluation:
    def outputs_and_loss(batch: Batch) -> tuple[Any, Tensor]:
        outputs = baseline.outputs(batch)
        if task.model_loss or task.users_loss:
            # Such a loss is made for what the user's model returns, which may have another form.
            return outputs, torch.tensor(math.nan)
        return outputs, task.loss(outputs, task.targets_for_loss(batch), batch.weights)

    evaluation = gather_outputs(outputs_and_loss, task, loader, ranks, "Scoring the baseline")
    return replace(evaluation, scores=evaluation.scores | baseline_metrics(task, evaluation))


def baseline_metrics(task: Task, evaluation: Evaluation) -> dict[str, float]:
    with uncalibrated(task):
        return {name: score_if_defined(task, name, evaluation) for name in task.metrics}


def score_if_defined(task: Task, name: str, evaluation: Evaluation) -> float:
    if task.is_built_in(name):
        return task.score(name, evaluation)
    # A user's metric, such as a correlation, may object to few or to equal predictions.
    try:
        with warnings.catch_warnings(action="ignore"):
            return task.score(name, evaluation)
    except Exception:
        return math.nan


def doubt_about_lead(
    task: Task, model: Evaluation, baseline: Evaluation, more_is_better: bool, split: str = "val"
) -> str | None:
    """A warning, unless the model is clearly ahead in the monitored score."""
    name = task.monitor
    ours, trivial = model.scores[name], baseline.scores[name]
    if task.is_undefined_for_known_cause(name, ours):
        return f"{split}_{name} is undefined: {task.why_undefined}, so they cannot choose an epoch."
    lead = ours - trivial if more_is_better else trivial - ours
    scores = f"{split}_{name} is {ours:#.4g} against {trivial:#.4g}"
    if lead <= 0:
        return f"The model has not beaten the baseline: {scores}. {_CAUSES}"
    if lead < _CLEAR_LEAD * _standard_error(task, model, baseline):
        return (
            f"The model has not clearly beaten the baseline: {scores}, which "
            f"{len(model.ids):,} samples cannot tell from chance. {_CAUSES}"
        )
    return None


def _standard_error(task: Task, model: Evaluation, baseline: Evaluation) -> float:
    """Of the difference in the monitored score, by the jackknife. 0 where it is not estimated."""
    name, count = task.monitor, len(model.ids)
    if isinstance(model.outputs, Tensor):
        is_small = model.outputs.numel() <= _MOST_VALUES
    else:
        is_small = count <= _MOST_RAGGED_SAMPLES
    if not (is_small and task.is_built_in(name)) or count < 2:
        return 0
    groups = min(_GROUPS, count)
    differences = []
    for group in range(groups):
        others = (torch.arange(count) % groups != group).nonzero()[:, 0]
        with uncalibrated(task):
            trivial = task.score(name, baseline.take(others))
        differences.append(task.score(name, model.take(others)) - trivial)
    return math.sqrt((groups - 1) * np.var(differences))


@contextmanager
def uncalibrated(task: Task) -> Iterator[None]:
    """The model's thresholds do not apply to the baseline."""
    calibration, task.calibration = task.calibration, {}
    try:
        yield
    finally:
        task.calibration = calibration
