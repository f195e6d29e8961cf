"""The scores of the best weights, beside the baseline's."""

from dataclasses import replace
from functools import partial

from feedline.data.loading.loader import Loader
from feedline.nn.weights import load_weights
from feedline.reporting.report import Review, RunState
from feedline.runs.checkpoints import Checkpoints
from feedline.runs.format.result import Result, defined
from feedline.runtime.distributed.ranks import Ranks
from feedline.runtime.terminal import log
from feedline.tasks.scoring.evaluator import Evaluation
from feedline.training.ending.baseline import doubt_about_lead, score_baseline
from feedline.training.ending.contributions import scores_without_each_input
from feedline.training.evaluate import evaluate
from feedline.training.setup.build import Setup


def restore_best(run: RunState, ranks: Ranks) -> None:
    progress, checkpoints = run.progress, Checkpoints(run.folder.path)
    best, progress.best_row = ranks.from_main(
        lambda: checkpoints.best(progress.history, progress.best_row or 0)
    )
    load_weights(run.model, best.weights)
    run.task.use_calibration(best.calibration)


def with_validation(
    result: Result, run: RunState, setup: Setup, ranks: Ranks
) -> tuple[Result, Review | None]:
    if not len(run.data.val):
        return result, None
    validation = _evaluate(setup, run.data.val, ranks, "Reviewing")
    evaluate_again = partial(_evaluate, setup, run.data.val, ranks, "Leaving inputs out")
    without = scores_without_each_input(run.model, evaluate_again, ranks)
    result = replace(
        result,
        per_class=run.task.per_class(validation),
        with_all_inputs=_named("val", validation.scores) if without else {},
        without_input={field: _named("val", scores) for field, scores in without.items()},
    )
    baseline = run.task.baseline(run.data)
    if baseline is None:
        return result, Review(validation, None)
    trivial = score_baseline(baseline, run.task, run.data.val, ranks)
    doubt = doubt_about_lead(run.task, validation, trivial, bool(run.progress.more_is_better))
    result = replace(result, baseline=_named("val", trivial.scores), baseline_answer=baseline.name)
    return result, Review(validation, doubt, trivial)


def with_test(result: Result, run: RunState, setup: Setup, ranks: Ranks) -> Result:
    if not len(run.data.test):
        return result
    test = _evaluate(setup, run.data.test, ranks, "Testing")
    result = replace(result, metrics=result.metrics | _named("test", test.scores))
    baseline = run.task.baseline(run.data)
    if baseline is None:
        return result
    trivial = score_baseline(baseline, run.task, run.data.test, ranks)
    task = run.task
    if not len(run.data.val) and task.is_built_in(task.monitor):
        more_is_better = task.built_in_metrics[task.monitor].more_is_better
        if doubt := doubt_about_lead(task, test, trivial, more_is_better, "test"):
            log.warning(doubt)
    return replace(
        result, test_baseline=_named("test", trivial.scores), baseline_answer=baseline.name
    )


def _evaluate(setup: Setup, loader: Loader, ranks: Ranks, title: str) -> Evaluation:
    """An encoder that stayed frozen is not run again: the head is given its features."""
    on_features = setup.freezing.for_scoring(loader) if setup.freezing else None
    if on_features is not None:
        return evaluate(setup.step.forward, setup.step.task, on_features, ranks, title)
    forward = replace(setup.step.forward, substitute=None)
    return evaluate(forward, setup.step.task, loader, ranks, title)


def _named(split: str, scores: dict[str, float]) -> dict[str, float | None]:
    return defined({f"{split}_{name}": score for name, score in scores.items()})
