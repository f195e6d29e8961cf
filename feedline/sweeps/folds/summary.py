"""What a cross-validation prints at its end."""

import math
import shlex
from pathlib import Path
from statistics import fmean, stdev

from feedline.reporting.summary import (
    describe_classes,
    describe_decisions,
    describe_inputs,
    scores_text,
)
from feedline.runs.format.result import Result
from feedline.tasks.base import Task

#: A lead of fewer standard errors may well be chance.
_CLEAR_LEAD = 2


def describe_folds(result: Result, folds: list[Result], task: Task) -> str:
    name, samples = result.score_name, result.samples["val"]
    lines = [""]
    for fold, scores in zip(folds, result.fold_metrics, strict=True):
        score = scores_text({name: scores[name]}, name)
        lines.append(f"{fold.folder.name}  {score}  best epoch {fold.best_epoch}")
    if result.ended_by == "pruning":
        lines.append(f"Pruned after {len(folds)} folds.")
    lines.append(f"The {samples:,} samples together, +/- the standard deviation over the folds:")
    lines.append(f"Out of fold  {_with_spreads(result, 'oof_')}")
    baseline = f"Baseline ({result.baseline_answer})"
    if scores_of_baseline := scores_text(result.baseline, "oof_"):
        lines.append(f"{baseline}  {scores_of_baseline}")
    if test := _with_spreads(result, "test_"):
        lines.append(f"Test, {'with the refit' if result.refit else 'mean of the folds'}  {test}")
    if decisions := describe_decisions(result, task):
        lines.append(decisions)
    return "\n".join([*lines, *describe_inputs(result), *describe_classes(result)])


def about_next_steps(result: Result, page: Path | None) -> str:
    folder = shlex.quote(result.folder.as_posix())
    model = "the refit" if result.refit else "all folds together"
    lines = [f"The folds are in {result.folder}, and each sample's prediction in its oof.csv"]
    if page:
        lines.append(f"Their report, for a browser: {page}")
    lines.append(f"To predict with {model}: feedline predict run={folder} input=PATH")
    return "\n".join(lines)


def _with_spreads(result: Result, prefix: str) -> str:
    texts = []
    for name, score in result.metrics.items():
        if name.startswith(prefix) and name.removesuffix("_std") == name:
            spread = result.metrics.get(f"{name}_std")
            plus_minus = "" if spread is None else f" +/- {spread:#.2g}"
            texts.append(scores_text({name: score}, prefix) + plus_minus)
    return "  ".join(texts)


def doubt_about_folds(result: Result, folds: list[Result]) -> str | None:
    """A warning, unless the folds are clearly ahead of their baselines."""
    name, sign = result.score_name, 1 if result.more_is_better else -1
    ours, trivial = result.score, result.baseline.get(name)
    if ours is None or trivial is None:
        return None
    pairs = [
        (scores[name], fold.baseline.get(fold.score_name))
        for fold, scores in zip(folds, result.fold_metrics, strict=True)
    ]
    leads = [sign * (own - other) for own, other in pairs if own is not None and other is not None]
    scores = f"{name} is {ours:#.4g} against {trivial:#.4g}"
    if sign * (ours - trivial) <= 0:
        return f"The model has not beaten the baseline: {scores}."
    if len(leads) > 1 and fmean(leads) < _CLEAR_LEAD * stdev(leads) / math.sqrt(len(leads)):
        return f"The model has not clearly beaten the baseline: {scores}, and the folds disagree."
    return None
