"""The page of a sweep. It imports no torch, since the process that ranks the runs may have none."""

import math
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from feedline.reporting.pages.curves import History, compared_charts
from feedline.reporting.pages.rendering import PAGE, going_on_without, write_page
from feedline.runs.format.result import Result
from feedline.tasks.review import GREY, Chart, Series, number_text

#: A row of the ranking, by its columns' names.
Record = Mapping[str, Any]
_MOST_CURVES, _MOST_KEYS_IN_A_LEGEND = 5, 3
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
        records = [_with_links(folder, record) for record in records]
        ranked = [record for record in records if record.get("rank") is not None]
        scores = [name for monitor in monitors for name in _columns_about(monitor, records)]
        charts = [_score_by_key(ranked, key, monitor) for monitor in monitors for key in varied]
        # A cross-validation that was pruned lacks some folds, which makes it no other split.
        whole = [record for record in ranked if record["status"] != "pruned"]
        splits = dict.fromkeys(record.get("validation_set") for record in whole)
        best = _best(folder, ranked, monitors[0]) if ranked and monitors else None
        return write_page(
            folder,
            "sweep.html",
            folder=folder,
            records=records,
            best=best,
            statuses=Counter(record["status"] for record in records),
            varied=varied,
            scores=list(dict.fromkeys(scores)),
            splits={split: number for number, split in enumerate(splits, 1)},
            charts=[chart for chart in charts if chart][:_MOST_CHARTS],
            curves=_best_curves(folder, ranked, varied, monitors[0]) if monitors else [],
            has_summary=(folder / "summary.csv").is_file(),
        )
    return None


def _best(folder: Path, ranked: Sequence[Record], monitor: str) -> dict[str, Any]:
    """Where the folds are runs of their own, the best mean wins, and not the easiest fold."""
    record, score = ranked[0], monitor
    with_mean = [record for record in ranked if record.get(f"{monitor}_mean") is not None]
    if with_mean and (result := Result.read_if_intact(folder / with_mean[0]["run"])):
        score, choose = f"{monitor}_mean", max if result.more_is_better else min
        record = choose(with_mean, key=itemgetter(score))
    run = shlex.quote((folder / record["run"]).as_posix())
    result = Result.read_if_intact(folder / record["run"])
    return {
        "record": record,
        "baseline": result.baseline.get(monitor) if result and score == monitor else None,
        "name": score,
        "score": record.get(score),
        "spread": record.get(f"{monitor}_std"),
        "is_mean": score != monitor,
        "command": f"feedline predict run={run} input=NEW_DATA",
    }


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
    values = [_setting(record, key) for record in records]
    x, labels, is_log = _positions(values)
    y = np.array([record[monitor] for record in records], np.float64)
    series, statuses = [], dict.fromkeys(record["status"] for record in records)
    for status in statuses:
        rows = [row for row, record in enumerate(records) if record["status"] == status]
        tips = [f"{records[row]['run']}: {number_text(y[row])}" for row in rows]
        mark = (x[0], y[0]) if 0 in rows else None
        color = 0 if status == "finished" else GREY
        name = status if len(statuses) > 1 else ""
        series.append(Series(name, x[rows], y[rows], "dots", color, mark, tips))
    return Chart(key, series, y_title=monitor, x_labels=labels, is_log_x=is_log)


def _setting(record: Record, key: str) -> str:
    return "default" if record.get(key) is None else str(record[key])


def _short(value: str) -> str:
    """A search draws numbers with many digits."""
    try:
        return f"{float(value):.3g}" if "." in value else value
    except ValueError:
        return value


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
    labels = {value: f"{value:.4g}" if value % 1 else f"{value:g}" for value in x.tolist()}
    is_log = bool(0 < _LOG_SPAN * x.min() <= x.max())
    return x, labels if len(labels) <= _MOST_NAMED_VALUES else {}, is_log


def _ending(text: str, letters: int) -> str:
    """Paths and references differ at their ends."""
    return text if len(text) <= letters else f"…{text[1 - letters :]}"


def _best_curves(
    folder: Path, ranked: Sequence[Record], varied: Sequence[str], monitor: str
) -> list[Chart]:
    """A folder of folds has no curve of its own, so its first fold stands for it."""
    column, histories = f"val_{monitor.partition('_')[2]}", {}
    for record in ranked[:_MOST_CURVES]:
        values = ", ".join(_short(_setting(record, key)) for key in varied[:_MOST_KEYS_IN_A_LEGEND])
        name, run = f"#{record['rank']}: {values}", folder / record["run"]
        result = Result.read_if_intact(run)
        if result and result.folds:
            name, run = f"{name} ({result.folds[0]})", run / result.folds[0]
            result = Result.read_if_intact(run)
        if result:
            score = result.metrics.get(column)
            histories[name] = History.read(run, result.best_epoch, column, score)
    return compared_charts(histories, [column, "val_loss", "train_loss"])
