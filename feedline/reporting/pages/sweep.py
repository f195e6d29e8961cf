"""The page of a sweep. It imports no torch, since the process that ranks the runs may have none."""

import math
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from feedline.reporting.pages.curves import History, compared_charts
from feedline.reporting.pages.rendering import PAGE, going_on_without, write_page
from feedline.runs.format.result import Result
from feedline.tasks.review import GREY, Chart, Series, number_text

#: A row of the ranking, by its columns' names.
Record = Mapping[str, Any]
_MOST_CURVES = 5
_MOST_CHARTS = 12
#: Values that span this factor, such as learning rates, get a logarithmic axis.
_LOG_SPAN = 20
#: Up to this many different values of a key are each named along the axis.
_MOST_NAMED_VALUES = 6
_MOST_LETTERS = 48


def write_sweep_page(
    folder: Path, records: Sequence[Record], varied: Sequence[str], monitors: Sequence[str]
) -> Path | None:
    """`records` come ranked, and `monitors` name their scores. A failure gives a warning."""
    with going_on_without(str(folder / PAGE)):
        ranked = [record for record in records if record.get("rank") is not None]
        scores = [name for monitor in monitors for name in _columns_about(monitor, records)]
        charts = [_score_by_key(ranked, key, monitor) for monitor in monitors for key in varied]
        splits = dict.fromkeys(record.get("validation_set") for record in ranked)
        return write_page(
            folder,
            "sweep.html",
            folder=folder,
            records=[_with_links(folder, record) for record in records],
            best=ranked[0] if ranked else None,
            predict=_predict_command(folder / ranked[0]["run"]) if ranked else None,
            statuses=Counter(record["status"] for record in records),
            varied=varied,
            monitors=monitors,
            scores=list(dict.fromkeys(scores)),
            splits={split: number for number, split in enumerate(splits, 1)},
            charts=[chart for chart in charts if chart][:_MOST_CHARTS],
            curves=_best_curves(folder, ranked, monitors[0]) if monitors else [],
            has_summary=(folder / "summary.csv").is_file(),
        )
    return None


def _predict_command(run: Path) -> str:
    return f"feedline predict run={shlex.quote(run.as_posix())} input=NEW_DATA"


def _columns_about(monitor: str, records: Sequence[Record]) -> list[str]:
    names = [monitor, f"{monitor}_mean", f"{monitor}_std", f"test_{monitor.partition('_')[2]}"]
    return [name for name in names if any(record.get(name) is not None for record in records)]


def _with_links(folder: Path, record: Record) -> Record:
    """A run that has no page still has its log, and perhaps the reason why it failed."""
    run = folder / record["run"]
    result = Result.read_if_intact(run) if record["status"] == "failed" else None
    files = [name for name in (PAGE, "train.log") if (run / name).is_file()]
    target = f"{record['run']}/{files[0]}" if files else None
    return {**record, "link": target, "why_it_failed": result and result.error}


def _score_by_key(ranked: Sequence[Record], key: str, monitor: str) -> Chart | None:
    records = [record for record in ranked if record.get(monitor) is not None]
    if not records:
        return None
    values = ["default" if record.get(key) is None else str(record[key]) for record in records]
    x, labels, is_log = _positions(values)
    y = np.array([record[monitor] for record in records], np.float64)
    series = []
    for status in dict.fromkeys(record["status"] for record in records):
        rows = [row for row, record in enumerate(records) if record["status"] == status]
        tips = [f"{records[row]['run']}: {number_text(y[row])}" for row in rows]
        mark = (x[0], y[0]) if 0 in rows else None
        color = 0 if status == "finished" else GREY
        series.append(Series(status, x[rows], y[rows], "dots", color, mark, tips))
    return Chart(key, series, y_title=monitor, x_labels=labels, is_log_x=is_log)


def _positions(values: list[str]) -> tuple[np.ndarray, dict[float, str], bool]:
    """Where each value lies along the axis, the axis' own labels, and whether it is logarithmic."""
    try:
        x = np.array([float(value) for value in values])
    except ValueError:
        x = np.array([math.nan])
    if not np.isfinite(x).all():
        names = sorted(set(values))
        letters = max(_MOST_LETTERS // len(names) - 2, 3)
        labels = {float(place): _ending(name, letters) for place, name in enumerate(names)}
        return np.array([names.index(value) for value in values], np.float64), labels, False
    labels = {value: f"{value:g}" for value in x.tolist()}
    is_log = bool(0 < _LOG_SPAN * x.min() <= x.max())
    return x, labels if len(labels) <= _MOST_NAMED_VALUES else {}, is_log


def _ending(text: str, letters: int) -> str:
    """Paths and references differ at their ends."""
    return text if len(text) <= letters else f"…{text[1 - letters :]}"


def _best_curves(folder: Path, ranked: Sequence[Record], monitor: str) -> list[Chart]:
    """A folder of folds has no curve of its own, so its first fold stands for it."""
    column, histories = f"val_{monitor.partition('_')[2]}", {}
    for record in ranked[:_MOST_CURVES]:
        name, run = f"#{record['rank']}", folder / record["run"]
        result = Result.read_if_intact(run)
        if result and result.folds:
            name, run = f"{name}, {result.folds[0]}", run / result.folds[0]
            result = Result.read_if_intact(run)
        if result:
            score = result.metrics.get(column)
            histories[name] = History.read(run, result.best_epoch, column, score)
    return compared_charts(histories, [column, "val_loss", "train_loss"])
