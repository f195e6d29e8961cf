"""Scores over the epochs, of one run or of several."""

import csv
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from feedline.files.writing import newest_version
from feedline.runs.format.limits import MOST_JSON_BYTES, read_limited
from feedline.runs.progress import MetricsRow
from feedline.tasks.review import GREY, Chart, Series, number_text

_MOST_POINTS = 400
#: Where the values span more than this factor, a linear axis would flatten most of the curve.
_LOG_SPAN = 50
#: A baseline that is further from the curves than this many of their spans would flatten them too.
_BASELINE_REACH = 3


@dataclass(frozen=True)
class History:
    """The rows of one metrics.csv."""

    rows: Sequence[MetricsRow]
    #: The index of the row whose weights were kept.
    best: int | None = None

    @classmethod
    def read(
        cls, folder: Path, best_epoch: int | None, column: str, score: float | None
    ) -> "History":
        """It is empty if the file is missing or damaged. `score` is the best row's in `column`."""
        try:
            content = read_limited(newest_version(folder / "metrics.csv"), MOST_JSON_BYTES)
            rows = [
                {name: float(cell or "nan") for name, cell in row.items() if name}
                for row in csv.DictReader(content.decode("utf-8-sig").splitlines())
            ]
        except (OSError, ValueError, csv.Error):
            return cls([])
        of_epoch = [index for index, row in enumerate(rows) if row.get("epoch") == best_epoch]
        # With `trainer.val_every`, an epoch has several rows.
        with_score = [index for index in of_epoch if rows[index].get(column) == score]
        return cls(rows, next(reversed(with_score or of_epoch), None))

    def column(self, name: str) -> np.ndarray:
        return np.array([row.get(name) for row in self.rows], np.float64)

    @property
    def counts_steps(self) -> bool:
        """Whether epochs would not tell the rows apart."""
        return len(np.unique(self.column("epoch"))) < len(self.rows)

    def series(self, name: str, column: str, x_column: str, color: int, marks: bool) -> Series:
        x, y = self.column(x_column), self.column(column)
        mark, stride = None, len(x) // _MOST_POINTS + 1
        kept = {*range(0, len(x), stride), len(x) - 1} if len(x) else set()
        if marks and self.best is not None:
            mark = (x[self.best], y[self.best])
            kept.add(self.best)
        return Series(name, x[sorted(kept)], y[sorted(kept)], color=color, mark=mark)


def run_charts(history: History, monitor: str, baseline: Mapping[str, float | None]) -> list[Chart]:
    """The loss, then the score that chose the best epoch, then the others."""
    x_column = "step" if history.counts_steps else "epoch"
    scores = [name for row in history.rows[:1] for name in row if name.startswith("val_")]
    losses = [history.series("training", "train_loss", x_column, 1, marks=False)]
    if scores:
        losses.append(history.series("validation", "val_loss", x_column, 0, marks=True))
    charts = [_chart("loss", losses, x_column, None)]
    for name in sorted(scores, key=lambda name: name != f"val_{monitor}"):
        if name != "val_loss":
            series = history.series("validation", name, x_column, 0, marks=True)
            charts.append(_chart(name, [series], x_column, baseline.get(name)))
    return [chart for chart in charts if _has_values(chart)]


def compared_charts(histories: Mapping[str, History], columns: Sequence[str]) -> list[Chart]:
    """For each column a chart, with a line for each history."""
    counts_steps = any(history.counts_steps for history in histories.values())
    x_column, charts = "step" if counts_steps else "epoch", []
    for column in dict.fromkeys(columns):
        lines = [
            history.series(name, column, x_column, color, marks=column.startswith("val_"))
            for color, (name, history) in enumerate(histories.items())
            if history.rows
        ]
        charts.append(_chart(column, lines, x_column, None))
    return [chart for chart in charts if _has_values(chart)]


def _has_values(chart: Chart) -> bool:
    return len(_values(chart.series)) > 0


def _values(lines: Sequence[Series]) -> np.ndarray:
    values = np.concatenate([np.zeros(0), *(line.y for line in lines)])
    return values[np.isfinite(values)]


def _chart(title: str, lines: list[Series], x_title: str, baseline: float | None) -> Chart:
    values, note = _values(lines), ""
    if baseline is not None and len(values):
        span = np.ptp(values) or math.inf
        if np.abs(values - baseline).min() <= _BASELINE_REACH * span:
            ends = lines[0].x[[0, -1]] + ([-1, 1] if len(lines[0].x) == 1 else 0)
            lines = [Series("baseline", ends, np.full(2, baseline), "dashed", GREY), *lines]
        else:
            note = f"The baseline is off the chart, at {number_text(baseline)}."
    values = _values(lines)
    is_log = len(values) > 0 and 0 < _LOG_SPAN * values.min() < values.max() and "loss" in title
    return Chart(title, lines, x_title, note=note, is_log_y=bool(is_log))
