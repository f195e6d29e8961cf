"""Predictions for a fold's samples, none of which was chosen with its own target in view.

The best epoch, the calibration and the threshold are all chosen on the fold, and that flatters its
score. So the fold is cut into parts, and each part is predicted by what is best on the others.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from feedline.data.sampling.splits import Splits
from feedline.reporting.report import RunState
from feedline.runs.format.out_of_fold import (
    Estimate,
    Validation,
    read_validations,
    remove_validation,
    write_baseline,
    write_estimate,
    write_validation,
)
from feedline.tasks.base import Task
from feedline.tasks.scoring.evaluator import Evaluation
from feedline.training.ending.baseline import baseline_metrics, score_if_defined, uncalibrated

#: With more parts, each choice has more samples to go by, and takes longer.
_PARTS = 5


class OutOfFold:
    def __init__(self, run: RunState) -> None:
        self._run, self._task, self._folder = run, run.task, run.folder.path
        self._kept = read_validations(self._folder, run.progress.validated_step)

    def keep(self, outputs: Evaluation, scored: Evaluation) -> None:
        """Store a validation's outputs, if they are the best so far for any part."""
        parts = self._parts_of(scored)
        losses = _sample_losses(self._task, scored)
        qualities = [self._quality(scored, losses, _others(parts, part)) for part in parts.unique()]
        self._remove_beaten()

        validation = Validation(self._run.progress.step, outputs, qualities)
        self._kept.append(validation)
        if any(chosen is validation for chosen in self._chosen()):
            write_validation(self._folder, validation)

    def _remove_beaten(self) -> None:
        """It runs one validation late, so that a checkpoint already holds what has beaten them."""
        chosen_steps = {chosen.step for chosen in self._chosen()}
        for validation in self._kept:
            if validation.step not in chosen_steps:
                remove_validation(self._folder, validation.step)
        self._kept = [validation for validation in self._kept if validation.step in chosen_steps]

    def write(self, baseline: Evaluation | None) -> None:
        """A run that had finished before such outputs were kept has no estimate."""
        if not self._kept:
            return
        task, runs_calibration = self._task, self._task.calibration
        pieces = []
        for number, chosen in enumerate(self._chosen()):
            # The order of its samples depends on the ranks, which a resume may have changed.
            parts = self._parts_of(chosen.evaluation)
            part = parts.unique()[number]
            others = chosen.evaluation.take(self._rows_to_calibrate_on(chosen, parts, part))
            task.use_calibration(task.fit_calibration(others))
            own = chosen.evaluation.take((parts == part).nonzero()[:, 0])
            own = replace(
                own, outputs=task.calibrated(own.outputs), scores=chosen.evaluation.scores
            )
            pieces.append(Estimate(own, task.calibration))
        write_estimate(self._folder, pooled(pieces, task))
        task.calibration = runs_calibration
        if baseline:
            write_baseline(self._folder, baseline)

    def _rows_to_calibrate_on(self, chosen: Validation, parts: Tensor, part: Tensor) -> Tensor:
        """The other parts, with as many of each class whichever part is left out.

        Otherwise a part with one more of a class would have that class's probability lowered.
        """
        rows, data = _others(parts, part), self._run.data
        is_stratified = data.splits.groups is None and not data.splits.view.is_ordered
        if not (is_stratified and data.target and data.target.has_one_class):
            return rows
        labels = chosen.evaluation.targets.long()
        counts = torch.bincount(labels)
        wanted = counts - (counts + _PARTS - 1) // _PARTS
        rows = rows[labels[rows].argsort(stable=True)]
        place_in_class = torch.arange(len(rows)) - torch.searchsorted(labels[rows], labels[rows])
        kept = rows[place_in_class < wanted[labels[rows]]]
        return kept if len(kept) else rows

    def _chosen(self) -> list[Validation]:
        """For each part, the validation that is best on the others. Of equals, the latest."""
        latest_first = self._kept[::-1]
        by_part = zip(*(kept.qualities for kept in latest_first), strict=True)
        return [latest_first[qualities.index(max(qualities))] for qualities in by_part]

    def _quality(
        self, scored: Evaluation, losses: Tensor | None, rows: Tensor
    ) -> tuple[float, ...]:
        """As for the best epoch: the monitored score, and then the lower loss."""
        if losses is None and self._task.monitor == "loss":
            # Only the whole fold has a loss, so every part takes the run's own best epoch.
            return (-scored.scores["loss"],)
        qualities = [] if losses is None else [-float(losses[rows].nanmean())]
        if self._task.monitor != "loss":
            score = score_if_defined(self._task, self._task.monitor, scored.take(rows))
            qualities.insert(0, score if self._run.progress.more_is_better else -score)
        return tuple(-math.inf if math.isnan(quality) else quality for quality in qualities)

    def _parts_of(self, evaluation: Evaluation) -> Tensor:
        splits, seed = self._run.data.splits, self._run.config.split.seed
        return torch.from_numpy(_parts(evaluation, splits, np.random.default_rng(seed)))


def _parts(evaluation: Evaluation, splits: Splits, random: np.random.Generator) -> np.ndarray:
    """Each sample's part. Samples that are alike, in one group or close in time, stay together."""
    ids = evaluation.ids.numpy()
    if splits.view.is_ordered:
        in_time = splits.positions["val"]
        by_position = np.argsort(in_time)
        places = by_position[np.searchsorted(in_time, ids, sorter=by_position)]
        return places * _PARTS // len(in_time)
    if splits.groups is not None:
        groups, group_of = np.unique(splits.groups[ids], return_inverse=True)
        if len(groups) > 1:
            return random.permutation(len(groups))[group_of] % _PARTS
    # A sample's draw goes by its position, since the evaluation's order depends on the ranks.
    sort_keys = [random.permutation(len(ids))[ids.argsort().argsort()]]
    if isinstance(evaluation.targets, Tensor) and evaluation.targets.ndim == 1:
        sort_keys.append(evaluation.targets.numpy())  # Each part gets its share of each class.
    return np.lexsort(sort_keys).argsort() % _PARTS


def _others(parts: Tensor, part: Tensor) -> Tensor:
    """The rows of the other parts. A fold of one sample has nothing else to go by."""
    is_other = parts != part
    return is_other.nonzero()[:, 0] if is_other.any() else torch.arange(len(parts))


def can_choose_fairly(task: Task, scored: Evaluation) -> bool:
    """Whether the monitored score can be had for a part of a fold."""
    return task.monitor != "loss" or _has_sample_losses(task, scored)


def _has_sample_losses(task: Task, scored: Evaluation) -> bool:
    # A calibration may have a row for each sample, and then does not fit a single one.
    with uncalibrated(task):
        return "loss" in task.scored_columns(scored.take(torch.arange(1)))


def _sample_losses(task: Task, scored: Evaluation) -> Tensor | None:
    """The `loss` column of oof.csv, if the task has one. A forecast's steps are averaged."""
    if not _has_sample_losses(task, scored):
        return None
    losses = task.scored_columns(scored)["loss"]
    return torch.as_tensor(np.asarray(losses)).double().reshape(len(scored.ids), -1).nanmean(1)


def pooled(pieces: list[Estimate], task: Task) -> Estimate:
    """As one, in the order of the source, and scored. The task is left with its calibration."""
    evaluations = [piece.evaluation for piece in pieces]
    task.calibration = task.calibration_by_sample(
        [piece.calibration for piece in pieces], [evaluation.ids for evaluation in evaluations]
    )
    evaluation = _joined(evaluations, task)
    scores = {name: task.score(name, evaluation) for name in task.metrics}
    return Estimate(replace(evaluation, scores=evaluation.scores | scores), task.calibration)


def pooled_baseline(evaluations: list[Evaluation], task: Task) -> dict[str, float]:
    """The scores of the folds' trivial answers together."""
    evaluation = _joined(evaluations, task)
    return evaluation.scores | baseline_metrics(task, evaluation)


def _joined(evaluations: list[Evaluation], task: Task) -> Evaluation:
    """It has a loss only if that is monitored, since its units are not those of `val_loss`."""
    joined = evaluations[0].followed_by(evaluations[1:])
    joined = joined.take(joined.ids.argsort(stable=True))
    if task.monitor != "loss":
        return joined
    losses = _sample_losses(task, joined)
    if losses is None:
        sizes = [len(evaluation.ids) for evaluation in evaluations]
        loss = np.average([evaluation.scores["loss"] for evaluation in evaluations], weights=sizes)
    else:
        loss = np.average(losses.nan_to_num(), weights=joined.weights)
    return replace(joined, scores={"loss": float(loss)})
