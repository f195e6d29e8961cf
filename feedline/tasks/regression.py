"""One number for each sample, or several."""

from collections.abc import Iterator
from typing import Any, ClassVar

from torch import Tensor
from torch.nn import functional

from feedline.data.loading.data import Data
from feedline.data.targets.numbers import NumberTarget
from feedline.tasks import metrics, pictures
from feedline.tasks.base import Task, TaskMetric
from feedline.tasks.evaluator import Evaluation
from feedline.tasks.review import Exhibit

_MOST_PLOTS, _MOST_POINTS = 20, 2000


class RegressionTask(Task):
    """The model learns standardised targets, so that one learning rate suits any units."""

    target_codec = NumberTarget
    built_in_metrics: ClassVar = {
        "rmse": TaskMetric(metrics.rmse, more_is_better=False),
        "mae": TaskMetric(metrics.mae, more_is_better=False),
        "r2": TaskMetric(metrics.r2, more_is_better=True),
    }
    honours = ("mixup",)
    about_export = "values in the target's units"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        scales = self.on_each_device(self.scale)
        self._mean_and_std = {device: scale.squeeze(1) for device, scale in scales.items()}

    def default_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        mean, std = self._mean_and_std[outputs.device.type]
        return functional.mse_loss(outputs.reshape(targets.shape), (targets.float() - mean) / std)

    def for_users_loss(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return self.decode(outputs).reshape(targets.shape), targets

    def decode(self, outputs: Tensor) -> Tensor:
        mean, std = self._mean_and_std[outputs.device.type]
        if self.spec.outputs == 1:
            outputs = outputs.reshape(-1)
        return outputs * std + mean

    def best_and_worst(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        _, std = self._mean_and_std["cpu"]
        mirrored = targets.max() + targets.min() - targets
        return targets, mirrored + std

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
