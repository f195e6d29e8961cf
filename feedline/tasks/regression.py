"""One number for each sample, or several."""

from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from feedline.data.loading.data import Data
from feedline.data.loading.loader import Batch
from feedline.data.targets.numbers import NumberTarget, needs_float64
from feedline.runtime.transfer import sent
from feedline.tasks import pictures
from feedline.tasks.base import Baseline, Task, TaskMetric
from feedline.tasks.review import Exhibit
from feedline.tasks.scoring import metrics
from feedline.tasks.scoring.evaluator import Evaluation

_MOST_PLOTS, _MOST_POINTS = 20, 2000


class RegressionTask(Task):
    """The model learns standardised targets, so that one learning rate suits any units."""

    target_codec = NumberTarget
    built_in_metrics: ClassVar = {
        "rmse": TaskMetric(metrics.rmse, more_is_better=False),
        "mae": TaskMetric(metrics.mae, more_is_better=False),
        "r2": TaskMetric(metrics.r2, more_is_better=True),
    }
    proper_score = "rmse"
    honours = ("mixup", "weight")
    about_export = "values in the target's units"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        scales = self.on_each_device(self.scale)
        self._mean_and_std = {device: scale.squeeze(1) for device, scale in scales.items()}
        # Work in float64 is done on the CPU, since not every device has it.
        self._needs_float64 = needs_float64(*self.scale)
        self._exact_mean_and_std = torch.tensor(self.scale, dtype=torch.float64).squeeze(1)

    def targets_for_loss(self, batch: Batch) -> Tensor:
        is_built_in = self.users_loss is None and self.model_loss is None
        return self.targets_for_metrics(batch) if is_built_in else batch.targets

    def targets_for_metrics(self, batch: Batch) -> Tensor:
        if self._needs_float64 and batch.exact_targets is not None:
            return batch.exact_targets
        return batch.targets

    def default_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.mse_loss(outputs.reshape(targets.shape), self._wanted(outputs, targets))

    def sample_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs.reshape(targets.shape) - self._wanted(outputs, targets)).square()

    def _wanted(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The standardised targets, on the device of the outputs."""
        if self._are_exact(targets):
            mean, std = self._exact_mean_and_std
            return sent(((targets.cpu() - mean) / std).float().numpy(), outputs.device)
        mean, std = self._mean_and_std[outputs.device.type]
        return (targets.float() - mean) / std

    def for_users_loss(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return self._in_units(outputs, is_exact=False).reshape(targets.shape), targets

    def for_metrics(
        self, outputs: Tensor, targets: Tensor, sizes: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        if self._needs_float64 and not self._are_exact(targets):
            return self._in_units(outputs, is_exact=False), targets
        return self.decode(outputs), targets

    def decode(self, outputs: Tensor) -> Tensor:
        return self._in_units(outputs, is_exact=self._needs_float64)

    def _in_units(self, outputs: Tensor, *, is_exact: bool) -> Tensor:
        if self.spec.outputs == 1:
            outputs = outputs.reshape(-1)
        mean, std = self._mean_and_std[outputs.device.type]
        if is_exact:
            outputs, (mean, std) = outputs.cpu().double(), self._exact_mean_and_std
        return outputs * std + mean

    def _are_exact(self, targets: Tensor) -> bool:
        return self._needs_float64 and targets.dtype == torch.float64

    def best_and_worst(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        _, std = self._mean_and_std["cpu"]
        mirrored = targets.max() + targets.min() - targets
        return targets, mirrored + std

    def baseline(self, data: Data) -> Baseline:
        assert data.target
        mean, std = self._exact_mean_and_std.numpy()
        total = sum(
            weights @ ((data.target.numbers(stored).reshape(len(stored), -1) - mean) / std)
            for stored, weights in data.training_targets()
        )
        return Baseline.constant("the mean", torch.tensor(total / self.spec.samples))

    def prediction_columns(self) -> list[str]:
        names = self.spec.columns or range(self.spec.outputs)
        return [f"prediction_{name}" for name in names] if len(names) > 1 else ["prediction"]

    def predictions(self, outputs: Tensor, sizes: Tensor | None) -> list[list[Any]]:
        return self.decode(outputs).reshape(len(outputs), -1).tolist()

    def review(self, evaluation: Evaluation, data: Data) -> Iterator[tuple[str, Exhibit]]:
        count = len(evaluation.ids)
        step = count // _MOST_POINTS + 1
        true = evaluation.targets.reshape(count, -1)[::step].numpy()
        predicted = evaluation.outputs.reshape(count, -1)[::step].numpy()
        for column, name in enumerate(self.spec.columns[:_MOST_PLOTS] or [""]):
            tag = f"val/predicted_against_true/{name}".rstrip("/")
            yield tag, pictures.scatter(true[:, column], predicted[:, column])
