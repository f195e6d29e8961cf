"""One number for each sample, or several."""

from typing import Any, ClassVar

from torch import Tensor
from torch.nn import functional

from feedline.tasks import metrics
from feedline.tasks.base import Task


class Regression(Task):
    """The model learns standardised targets, so that one learning rate suits any units."""

    known: ClassVar = {
        "rmse": (metrics.rmse, False),
        "mae": (metrics.mae, False),
        "r2": (metrics.r2, True),
    }
    about_export = "values in the target's units"
    takes = ("mixup",)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._scale = {at: one.squeeze(1) for at, one in self.on_each_device(self.scale).items()}

    def default_metrics(self) -> list[str]:
        return ["rmse", "mae", "r2"]

    def default_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        mean, std = self._scale[outputs.device.type]
        return functional.mse_loss(outputs.reshape(targets.shape), (targets.float() - mean) / std)

    def for_own_loss(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return self.decode(outputs).reshape(targets.shape), targets

    def decode(self, outputs: Tensor) -> Tensor:
        mean, std = self._scale[outputs.device.type]
        return (outputs.reshape(-1) if self.spec.outputs == 1 else outputs) * std + mean

    def extremes(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        return targets, targets.max() + targets.min() - targets + self._scale["cpu"][1]

    def columns(self) -> list[str]:
        names = self.spec.columns or range(self.spec.outputs)
        return [f"prediction_{name}" for name in names] if len(names) > 1 else ["prediction"]

    def predictions(self, outputs: Tensor, sizes: Tensor | None) -> list[list[Any]]:
        return self.decode(outputs).reshape(len(outputs), -1).tolist()
