"""Regression on windows whose target is their own future."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from feedline.data.loading.data import Data
from feedline.data.loading.loader import Batch
from feedline.data.sampling.windows.sliding import WindowView
from feedline.data.sampling.windows.timeline import Timeline
from feedline.data.spec import ForecastSpec
from feedline.tasks.base import Baseline, TaskMetric
from feedline.tasks.regression.exhibits import forecast_chart
from feedline.tasks.regression.task import RegressionTask
from feedline.tasks.review import Charts, Exhibit
from feedline.tasks.scoring import metrics
from feedline.tasks.scoring.evaluator import DenseEvaluator, Evaluation, Evaluator

#: In an interval's width, the whole series counts for as much as this many rows of the window.
_ROWS_FOR_THE_SERIES = 8
_MOST_PLOTTED_ROWS, _MOST_PLOTS = 300, 6


@dataclass(frozen=True, kw_only=True)
class ForecastEvaluation(Evaluation):
    #: Samples x targets: the naive forecast's error in the whole series, and in the window.
    scales: Tensor
    recent_scales: Tensor


class ForecastTask(RegressionTask):
    """Its target is one row. The baseline is the naive forecast, and intervals suit each series."""

    built_in_metrics: ClassVar = RegressionTask.built_in_metrics | {
        "mase": TaskMetric(metrics.mae, more_is_better=False)
    }

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        assert self.spec.forecast
        self.forecast: ForecastSpec = self.spec.forecast
        columns = self.forecast.target_columns
        self._target_columns = slice(columns[0], columns[-1] + 1)

    def past_targets(self, batch: Batch) -> Tensor:
        """Samples x rows x targets, in the units of the model's outputs."""
        return batch.inputs[:, : self.forecast.window, self._target_columns]

    def baseline(self, data: Data) -> Baseline:
        def outputs(batch: Batch) -> Tensor:
            past = self.past_targets(batch)
            return torch.cat([past[:, row] for row in self.forecast.naive_rows], dim=1)

        return Baseline("seasonal naive" if self.forecast.season > 1 else "the last value", outputs)

    def evaluator(self, capacity: int) -> Evaluator:
        return _ForecastEvaluator(self, capacity)

    def score(self, name: str, evaluation: Evaluation) -> float:
        if name == "mase":
            errors = self._scaled_errors(evaluation).reshape(evaluation.targets.shape)
            zeros = torch.where(errors.isnan(), errors, 0)  # A missing target stays missing.
            evaluation = replace(evaluation, outputs=errors, targets=zeros)
        return super().score(name, self._by_row(name, evaluation))

    def _scaled_errors(self, evaluation: Evaluation) -> Tensor:
        assert isinstance(evaluation, ForecastEvaluation)
        return self._errors(evaluation) / evaluation.scales[:, None]

    def _by_row(self, name: str, evaluation: Evaluation) -> Evaluation:
        """As plain regression has it, for the metric of this name."""
        return evaluation

    def recent_scales(self, batch: Batch) -> Tensor:
        """The naive forecast's error within each window. That of the series steadies it."""
        assert batch.scales is not None
        past, season = self.past_targets(batch), self.forecast.season
        changes = (past[:, season:] - past[:, :-season]).abs()
        _, std = self._mean_and_std[past.device.type]
        total = changes.sum(1) * std + _ROWS_FOR_THE_SERIES * batch.scales
        return total / (changes.shape[1] + _ROWS_FOR_THE_SERIES)

    def _interval_errors(self, evaluation: Evaluation) -> Tensor:
        assert isinstance(evaluation, ForecastEvaluation)
        return self._errors(evaluation) / evaluation.recent_scales[:, None]

    def _interval_units(self, batch: Batch) -> Tensor:
        return self.recent_scales(batch).cpu()[:, None]

    def review(self, evaluation: Evaluation, data: Data) -> Iterator[tuple[str, Exhibit]]:
        """Of the first series, the forecast for each row beside what came."""
        timeline, names = self.timeline_of(data), self._target_names(data)
        slots = timeline.slot_of[data.splits.view.target_rows(evaluation.ids.numpy())]
        in_time = slots.argsort(stable=True)
        in_time = in_time[slots[in_time] >= 0]  # A row whose time repeats has no slot.
        series_of, charts = timeline.series_of[slots[in_time]], []
        for series, column in islice(product(np.unique(series_of), range(len(names))), _MOST_PLOTS):
            rows = in_time[series_of == series][:_MOST_PLOTTED_ROWS]
            # A blank breaks the line where rows are left out, as between the folds of a backtest.
            gaps = np.flatnonzero(np.diff(slots[rows]) > 1) + 1
            true, predicted = (
                np.insert(values[rows].reshape(len(rows), -1)[:, column].numpy(), gaps, np.nan)
                for values in (evaluation.targets, evaluation.outputs)
            )
            shown = np.insert(slots[rows], gaps, slots[rows][gaps])
            times = [time for (time,) in timeline.times_after(shown, range(1))]
            title = f"{timeline.names[series]} {names[column]}".strip()
            charts.append(forecast_chart(title, true, predicted, times.__getitem__))
        note = f"Each row is forecast from the {self.forecast.window} before it."
        if self.forecast.horizon > 1:
            note = f"Each row is forecast from {self.forecast.horizon} rows earlier."
        yield "val/forecasts", Charts("Forecasts", charts, note)
        yield from super().review(evaluation, data)

    @staticmethod
    def timeline_of(data: Data) -> Timeline:
        assert isinstance(data.splits.view, WindowView)
        return data.splits.view.timeline


class _ForecastEvaluator(DenseEvaluator):
    """A second evaluator keeps each sample's two scales, in the place of outputs and targets."""

    def __init__(self, task: ForecastTask, capacity: int) -> None:
        super().__init__(task.for_metrics, capacity)
        self._task = task
        self._of_scales = DenseEvaluator(lambda recent, scales, _: (recent, scales), capacity)

    def add(self, batch: Batch, outputs: Any, mean_loss: Tensor) -> None:
        super().add(batch, outputs, mean_loss)
        recent_scales = self._task.recent_scales(batch)
        self._of_scales.add(replace(batch, targets=batch.scales), recent_scales, mean_loss)

    def state(self) -> Any:
        return super().state(), self._of_scales.state()

    def merged(self, states: list[Any]) -> ForecastEvaluation:
        own_states, scale_states = map(list, zip(*states, strict=True))
        evaluation, of_scales = super().merged(own_states), self._of_scales.merged(scale_states)
        return ForecastEvaluation(
            **vars(evaluation), scales=of_scales.targets, recent_scales=of_scales.outputs
        )
