"""Forecasts of several rows at once: `dataset.steps`. Targets are samples x steps (x targets)."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from feedline.data.loading.data import Data
from feedline.data.loading.loader import Batch
from feedline.data.sampling.windows.timeline import Timeline
from feedline.tasks.regression import exhibits
from feedline.tasks.regression.forecast import ForecastTask
from feedline.tasks.review import Chart, Charts, Exhibit, Series
from feedline.tasks.scoring.evaluator import Evaluation

#: Below this many naive errors the loss is quadratic, so that its gradient fades near the truth.
_SMOOTH_ERROR = 0.1
#: These take all steps and targets together, so that the square of `rmse` is the papers' MSE.
_POOLED_METRICS = ("mase", "rmse", "mae")
_MOST_PLOTS = 6
#: A plot shows the past for at most this many times the steps.
_PAST_PER_STEP = 4


class MultiStepTask(ForecastTask):
    """The loss is about the MASE, so every series counts alike. A missing target is NaN."""

    about_export = "for each step, values in the target's units"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        forecast = self.forecast
        steps, targets = len(forecast.rows_ahead), len(forecast.target_columns)
        self._shape = (steps, targets) if targets > 1 else (steps,)
        self._floors = self.on_each_device(
            [0 if stops else -math.inf for stops in forecast.stops_at_zero]
        )

    def default_metrics(self) -> list[str]:
        return ["mase", *super().default_metrics()]

    def output_shapes(self, targets: Tensor) -> list[tuple[int, ...]]:
        return [(self.spec.outputs,), (len(self.forecast.rows_ahead), self._target_count)]

    def targets_for_loss(self, batch: Batch) -> Tensor:
        """For the built-in loss, the last axis has each standardised target and its scale."""
        if self.users_loss or self.model_loss:
            return batch.targets
        assert batch.scales is not None
        wanted = self._standardised(self.targets_for_metrics(batch), batch.scales.device)
        _, std = self._mean_and_std[wanted.device.type]
        wanted = wanted.reshape(len(wanted), -1, self._target_count)
        return torch.stack([wanted, (batch.scales / std)[:, None].expand_as(wanted)], dim=-1)

    def default_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.sample_losses(outputs, targets).mean()

    def sample_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        wanted, scales = targets.unbind(-1)
        errors = torch.where(wanted.isnan(), 0, outputs.reshape(wanted.shape) - wanted) / scales
        zeros = torch.zeros_like(errors)
        return functional.smooth_l1_loss(errors, zeros, reduction="none", beta=_SMOOTH_ERROR)

    def for_users_loss(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """A missing target is taken to be forecast exactly."""
        outputs, targets = super().for_users_loss(outputs, targets)
        return outputs, torch.where(targets.isnan(), outputs.detach(), targets)

    def _in_units(self, outputs: Tensor, *, is_exact: bool) -> Tensor:
        by_step = outputs.reshape(-1, self._target_count)
        return super()._in_units(by_step, is_exact=is_exact).reshape(-1, *self._shape)

    def decode(self, outputs: Tensor) -> Tensor:
        return self._within_range(super().decode(outputs))

    def _within_range(self, values: Tensor) -> Tensor:
        return torch.maximum(values, self._floors[values.device.type])

    def _by_row(self, name: str, evaluation: Evaluation) -> Evaluation:
        """Each step of each sample is a row, unless its target is missing."""
        is_pooled = name in _POOLED_METRICS or self._target_count == 1
        row_shape = () if is_pooled else (self._target_count,)
        outputs, targets = (
            values.reshape(-1, *row_shape) for values in (evaluation.outputs, evaluation.targets)
        )
        weights = evaluation.weights
        if weights is not None:
            weights = weights.repeat_interleave(len(targets) // len(weights))
        is_missing = targets.isnan() if is_pooled else targets.isnan().any(1)
        if is_missing.any():
            outputs, targets = outputs[~is_missing], targets[~is_missing]
            weights = None if weights is None else weights[~is_missing]
        return Evaluation(torch.arange(0), outputs, targets, {}, weights)

    def best_and_worst(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        return super().best_and_worst(targets.nan_to_num(float(targets.nanmean())))

    def answer_names(self) -> list[str]:
        targets = super().answer_names()
        return [f"{name}, step {step}" for step in self.forecast.rows_ahead for name in targets]

    def answers_to_explain(self, answers: Tensor) -> Tensor:
        """Each target's first step."""
        return torch.arange(self._target_count).expand(len(answers), -1)

    def export_details(self) -> dict[str, Any]:
        forecast, (table,) = self.forecast, self.spec.inputs
        about_rows = f"the last {forecast.window} rows of a series, the oldest first, with no gaps"
        if forecast.future_rows:
            known = ", ".join(table.column_names[column] for column in forecast.known_columns)
            about_rows += (
                f"; then the next {forecast.future_rows}, with {known} filled in, NaN for other "
                "numbers and 0 for other categories"
            )
        return {"about_rows": about_rows, "rows_ahead": list(forecast.rows_ahead)}

    def review(self, evaluation: Evaluation, data: Data) -> Iterator[tuple[str, Exhibit]]:
        """Forecasts from all over the validation rows, and those that went worst."""
        slots = self.timeline_of(data).slot_of[evaluation.ids.numpy()]
        in_time = torch.from_numpy(slots.argsort(stable=True))
        rows = in_time[np.linspace(0, len(in_time) - 1, _MOST_PLOTS).astype(int)]
        columns = torch.arange(_MOST_PLOTS) % self._target_count
        charts = self._charts(rows, columns, evaluation, data)
        note = "From all over the validation rows. The rows that are forecast are shaded."
        yield "val/forecasts", Charts("Forecasts", charts, note)
        errors = self._scaled_errors(evaluation)
        badness = errors.nanmean(1).nan_to_num()[in_time]
        places, columns = worst_apart(badness, len(self.forecast.rows_ahead), _MOST_PLOTS)
        charts = self._charts(in_time[places], columns, evaluation, data)
        note = "Those with the highest MASE. Those of one target do not overlap."
        yield "val/worst_forecasts", Charts("Worst forecasts", charts, note)
        by_step = Series("", np.array(self.forecast.rows_ahead), errors.nanmean((0, 2)).numpy())
        chart = Chart("Error by step", [by_step], "rows ahead", "MASE")
        yield "val/error_by_step", Charts(exhibits.FIT, [chart])
        names = self._target_names(data)
        yield from exhibits.fit_of_each_target(evaluation, names, bool(self.spec.columns))

    def _charts(
        self, rows: Tensor, columns: Tensor, evaluation: Evaluation, data: Data
    ) -> list[Chart]:
        forecast, timeline, charts = self.forecast, self.timeline_of(data), []
        names = self._target_names(data)
        mean, std = torch.tensor(data.target_scale, dtype=torch.float64)
        shown_rows = max(_PAST_PER_STEP * len(forecast.rows_ahead), 2 * forecast.season, 24)
        for row, column in dict.fromkeys(zip(rows.tolist(), columns.tolist(), strict=True)):
            position = evaluation.ids[row : row + 1].numpy()
            past = self.past_targets(next(data.look_at(position)))[0].cpu() * std + mean
            true, predicted = (
                values[row].reshape(-1, self._target_count)[:, column].numpy()
                for values in (evaluation.targets, evaluation.outputs)
            )
            origin = timeline.slot_of[position]
            series = timeline.names[timeline.series_of[origin[0]]]
            past = past[-shown_rows:, column]
            before = np.append(past, [np.nan] * (forecast.horizon - 1))
            time_at = partial(_time_at, timeline, origin, 1 - len(past))
            start = exhibits.time_text(time_at(len(before)))
            title = f"{series} {names[column]}, from {start}".strip()
            shown = np.append(before, true)
            charts.append(exhibits.forecast_chart(title, shown, predicted, time_at))
        return charts


def _time_at(timeline: Timeline, origin: np.ndarray, first_step: int, place: int) -> object:
    step = first_step + place
    return timeline.times_after(origin, range(step, step + 1))[0][0]


def worst_apart(badness: Tensor, distance: int, most: int) -> tuple[Tensor, Tensor]:
    """The rows and columns of the largest values, at least `distance` rows apart in a column.

    Neighbouring windows share their targets, so one surprise would otherwise fill all plots.
    """
    left = badness.clone()
    cells: list[tuple[int, int]] = []
    while len(cells) < most and left.max() > -math.inf:
        row, column = divmod(int(left.argmax()), left.shape[1])
        cells.append((row, column))
        left[max(row + 1 - distance, 0) : row + distance, column] = -math.inf
    rows, columns = torch.tensor(cells).T
    return rows, columns
