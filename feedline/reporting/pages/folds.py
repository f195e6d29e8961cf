"""The page of a cross-validation."""

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from feedline.data.loading.data import Data
from feedline.reporting.inputs import what_inputs_add
from feedline.reporting.pages import overview
from feedline.reporting.pages.curves import History, compared_charts
from feedline.reporting.pages.rendering import PAGE, going_on_without, write_page
from feedline.reporting.pages.sections import gather_exhibits, sections_of
from feedline.reporting.summary import describe_data, describe_decisions
from feedline.runs.format.result import Result
from feedline.tasks.base import Task
from feedline.tasks.scoring.evaluator import Evaluation

#: The other lines of the first fold's summary hold for that fold alone.
_LINES_OF_ALL_FOLDS = (
    *("Data", "Task", "Weighted", "Images", "Text"),
    *("Numbers", "Categories", "Windows", "Forecast"),
)


def write_folds_page(
    result: Result,
    task: Task,
    evaluation: Evaluation,
    data: Data,
    doubt: str | None,
) -> Path | None:
    """`evaluation` is pooled over the folds, and `data` is the first fold's.

    A failure gives a warning, and None.
    """
    with going_on_without(str(result.folder / PAGE)):
        column = f"val_{task.monitor}"
        runs = {name: Result.read_if_intact(result.folder / name) for name in result.folds}
        histories = {
            name: History.read(result.folder / name, run.best_epoch, column, run.score)
            for name, run in runs.items()
            if run
        }
        summary = [line for line in describe_data(data) if line[0] in _LINES_OF_ALL_FOLDS]
        summary.append(("Model", data.config.model.family))
        exhibits = what_inputs_add(result, _mean_scores([run for run in runs.values() if run]))
        exhibits += gather_exhibits(task, evaluation, data, result.per_class)
        return write_page(
            result.folder,
            "folds.html",
            result=result,
            title=overview.title_of(data),
            samples=len(evaluation.ids),
            scores=overview.scores_by_part(result, task),
            doubt=doubt,
            decisions=describe_decisions(result, task),
            monitor=task.monitor,
            folds=_rows(result, runs),
            metrics=list(dict.fromkeys([task.monitor, *task.metrics])),
            curves=compared_charts(histories, [column, "val_loss", "train_loss"]),
            sections=sections_of(exhibits),
            summary=summary + [("Note", note) for note in result.notes],
            commands=overview.next_commands(result.folder, task),
            files=overview.files_in(result.folder, "oof.csv", "result.json"),
        )
    return None


def _mean_scores(runs: list[Result]) -> dict[str, float]:
    """Of each metric, over the folds in which it is defined."""
    scores: dict[str, list[float]] = {}
    for run in runs:
        for name, score in run.metrics.items():
            if score is not None:
                scores.setdefault(name, []).append(score)
    return {name: fmean(values) for name, values in scores.items()}


def _rows(result: Result, runs: Mapping[str, Result | None]) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "has_page": (result.folder / name / PAGE).is_file(),
            "run": run,
            "scores": scores,
        }
        for (name, run), scores in zip(runs.items(), result.fold_metrics, strict=True)
    ]
