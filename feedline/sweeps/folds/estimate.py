"""The folds' predictions as one: oof.csv, the scores with their spread, and result.json."""

import hashlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from statistics import fmean, stdev

import torch

from feedline.config.job import Job
from feedline.data.loading.data import Data
from feedline.errors import FeedlineError, counted
from feedline.files.writing import FileInUse
from feedline.plugins.guard import Consent
from feedline.reporting.pages.folds import write_folds_page
from feedline.runs.checkpoints import Checkpoints
from feedline.runs.format.out_of_fold import read_baseline, read_estimate
from feedline.runs.format.result import Result, defined
from feedline.runs.resume_config import with_settings, with_task_as_asked
from feedline.runs.trust import guarded
from feedline.runtime.randomness import PrivateRandom, key
from feedline.runtime.terminal import log, terminal_output
from feedline.sweeps.folds.summary import about_next_steps, describe_folds, doubt_about_folds
from feedline.tasks.base import Task
from feedline.tasks.registry import make_task
from feedline.training.ending.out_of_fold import can_choose_fairly, pooled, pooled_baseline
from feedline.training.ending.predictions import write_scored
from feedline.training.run import load_data, load_without_training

Scores = dict[str, float | None]
_ABOUT_FLATTERY = (
    "These scores are flattered: this task gives no loss for each sample, so each fold's epoch was "
    "chosen on all of that fold. Name a metric with trainer.monitor."
)


def fold_numbers(job: Job, consent: Consent, *, has_folds: bool) -> list[int]:
    """Only the data can tell which folds a column has.

    It is also opened where the folder `has_folds`, so that a mistyped path sets none aside.
    """
    split = job.config.split
    available: Sequence[int] = range(split.folds or 0)
    if split.column not in (None, "none") or (has_folds and not job.is_from_record):
        with (
            guarded(job.config, job.folder, consent),
            load_without_training(job, consent, sampler=job.sampler) as data,
        ):
            available = data.splits.folds
    folds = split.chosen_folds(available)
    if len(folds) < 2:
        raise FeedlineError(f"split.fold={split.fold} gives one fold. Write split.fold={folds[0]}.")
    return folds


def validation_set(folds: list[Result]) -> str:
    of_folds = " ".join(str(fold.validation_set) for fold in folds)
    return hashlib.sha256(of_folds.encode()).hexdigest()[:12]


def mean_quality(folds: list[Result]) -> float:
    """The mean of the monitored score, with the sign by which more is better."""
    scores = [read_estimate(fold.folder).evaluation.scores[str(fold.monitor)] for fold in folds]
    return fmean(scores) if folds[0].more_is_better else -fmean(scores)


def conclude(
    job: Job, consent: Consent, folds: list[Result], refit: Result | None, *, is_pruned: bool
) -> Result:
    """Writes the files of a folder of folds, and prints its scores."""
    assert job.folder
    estimates = [read_estimate(fold.folder) for fold in folds]
    fold_metrics = [_named(estimate.evaluation.scores) for estimate in estimates]
    fold_of = {
        position: int(fold.folder.name.removeprefix("fold_"))
        for fold, estimate in zip(folds, estimates, strict=True)
        for position in estimate.evaluation.ids.tolist()
    }
    with _data_and_task(job, consent, folds[0]) as (data, task):
        evaluation = pooled(estimates, task).evaluation
        result = replace(
            _from_folds(job, folds, refit),
            ended_by="pruning" if is_pruned else None,
            fold_metrics=fold_metrics,
            per_class=task.per_class(evaluation),
        )
        result.metrics = _with_spread(_named(evaluation.scores), fold_metrics) | result.metrics
        if result.baseline_answer:
            trivial = [read_baseline(fold.folder) for fold in folds]
            result.baseline = _named(pooled_baseline(trivial, task))
        if job.config.split.fold == "all" and not is_pruned and not data.splits.view.is_ordered:
            result.notes += _about_samples_in_no_fold(result)
        if not can_choose_fairly(task, evaluation):
            result.notes.append(_ABOUT_FLATTERY)
            log.warning(_ABOUT_FLATTERY)
        numbers = [fold_of[position] for position in evaluation.ids.tolist()]
        try:
            write_scored(job.folder / "oof.csv", task, evaluation, data, {"fold": numbers})
        except FileInUse as error:
            log.warning(error)
        result.write()
        doubt = doubt_about_folds(result, folds)
        page = write_folds_page(result, task, evaluation, data, doubt)
    log.info(describe_folds(result, folds, task))
    if doubt:
        log.warning(doubt)
    log.info(about_next_steps(result, page))
    return result


@contextmanager
def _data_and_task(job: Job, consent: Consent, fold: Result) -> Iterator[tuple[Data, Task]]:
    """Those of one fold, which serve to name and to score the samples of all."""
    checkpoint = Checkpoints(fold.folder).load("last")
    if checkpoint is None:
        raise FeedlineError(
            f"{fold.folder} has no checkpoint. Remove it, and that fold trains anew."
        )
    config = with_task_as_asked(checkpoint.config, job.config)
    config = with_settings(config, job.objects, check=False)
    with ExitStack() as stack:
        stack.enter_context(guarded(config, job.folder, consent))
        stack.enter_context(PrivateRandom(key("weights", config.seed)))
        with terminal_output(logging.ERROR):  # Each fold has described the data.
            data = stack.enter_context(
                load_data(config, saved=checkpoint.data, sampler=job.sampler)
            )
        trainer = replace(config.trainer, loss=None)
        yield data, make_task(data.spec, data.target_scale, trainer, torch.device("cpu"))


def _from_folds(job: Job, folds: list[Result], refit: Result | None) -> Result:
    """All that follows from the folds' own results."""
    assert job.folder
    first = folds[0]
    tests = [
        {name: score for name, score in fold.metrics.items() if name.startswith("test_")}
        for fold in folds
    ]
    test = _with_spread(_means(tests), tests)
    if refit:
        test = {name: refit.metrics.get(name) for name in tests[0]}
    all_rows = max(fold.samples["train"] + fold.samples["val"] for fold in folds)
    return Result(
        job.folder,
        "finished",
        task=first.task,
        classes=first.classes,
        samples=first.samples
        | {"train": all_rows, "val": sum(fold.samples["val"] for fold in folds)},
        metrics=test,
        monitor=first.monitor,
        more_is_better=first.more_is_better,
        best_epoch=sorted(fold.best_epoch or 0 for fold in folds)[len(folds) // 2],
        epochs=sum(fold.epochs for fold in folds),
        steps=sum(fold.steps for fold in folds),
        seconds=round(sum(fold.seconds for fold in folds), 2),
        validation_set=validation_set(folds),
        notes=[note for note in first.notes if all(note in fold.notes for fold in folds)],
        code=first.code,
        test_baseline=_means([fold.test_baseline for fold in folds]),
        baseline_answer=first.baseline_answer,
        positive=first.positive,
        threshold=refit.threshold if refit else _mean([fold.threshold for fold in folds]),
        refit=refit.refit if refit else None,
        folds=[fold.folder.name for fold in folds],
        with_all_inputs=_means([fold.with_all_inputs for fold in folds]),
        without_input={
            field: _means([fold.without_input[field] for fold in folds])
            for field in first.without_input
        },
    )


def _about_samples_in_no_fold(result: Result) -> list[str]:
    count = result.samples["train"] - result.samples["val"]
    if not count:
        return []
    note = f"oof.csv lacks {counted(count, 'sample')} in no fold, which every fold trains on."
    log.info(note)
    return [note]


def _named(scores: Mapping[str, float]) -> Scores:
    return defined({f"oof_{name}": score for name, score in scores.items()})


def _means(of_folds: list[Scores]) -> Scores:
    return {name: _mean([scores.get(name) for scores in of_folds]) for name in of_folds[0]}


def _mean(of_folds: list[float | None]) -> float | None:
    """Over the folds in which it is defined."""
    values = [value for value in of_folds if value is not None]
    return fmean(values) if values else None


def _with_spread(scores: Scores, of_folds: list[Scores]) -> Scores:
    """Each score, and then its standard deviation over the folds in which it is defined."""
    with_spread: Scores = {}
    for name, score in scores.items():
        values = [value for fold in of_folds if (value := fold.get(name)) is not None]
        with_spread |= {name: score, f"{name}_std": stdev(values) if len(values) > 1 else None}
    return with_spread
