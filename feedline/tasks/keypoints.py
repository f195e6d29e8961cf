"""Points in an image. The model gives each one's x and y, from -1 to 1 between the edges."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from feedline.errors import FeedlineError
from feedline.tasks import metrics
from feedline.tasks.base import Task


class Keypoints(Task):
    known: ClassVar = {
        "distance": (metrics.distance, False),
        "rmse": (metrics.rmse, False),
        "mae": (metrics.mae, False),
    }
    about_export = (
        "x and y of each point, in the pixels of the input, counted from the centre of the first"
    )

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if len(self.spec.shape) != 3:
            raise FeedlineError("dataset.task=keypoints needs an image as the first input.")
        self._sides = self.on_each_device(self.spec.shape[:0:-1])

    def default_metrics(self) -> list[str]:
        return ["distance", "rmse", "mae"]

    def default_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        wanted = 2 * (targets + 0.5) / self._sides[outputs.device.type] - 1
        return functional.smooth_l1_loss(outputs.reshape(wanted.shape), wanted, beta=0.01)

    def for_own_loss(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return self.decode(outputs), targets

    def decode(self, outputs: Tensor) -> Tensor:
        points = outputs.reshape(outputs.shape[0], -1, 2)
        return (points + 1) / 2 * self._sides[outputs.device.type] - 0.5

    def for_metrics(
        self, outputs: Tensor, targets: Tensor, sizes: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        return self._original(self.decode(outputs), sizes), self._original(targets, sizes)

    def _original(self, points: Tensor, sizes: Tensor | None) -> Tensor:
        assert sizes is not None
        sides = sizes.flip(1)[:, None].to(points.device, non_blocking=True)
        return (points + 0.5) * sides / self._sides[points.device.type] - 0.5

    def for_scikit_learn(
        self, decoded: Tensor, targets: Tensor, wants_chances: bool
    ) -> tuple[Tensor, Tensor]:
        return decoded.flatten(1), targets.flatten(1)

    def extremes(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        return targets, targets + torch.tensor(self.spec.shape[:0:-1])

    def shapes(self, targets: Tensor) -> list[tuple[int, ...]]:
        return [(self.spec.outputs,), (self.spec.outputs // 2, 2)]

    def columns(self) -> list[str]:
        names = self.spec.columns
        if names[0].isdecimal():
            names = tuple(f"{axis}{at}" for at in range(len(names) // 2) for axis in "xy")
        return [f"prediction_{name}" for name in names]

    def predictions(self, outputs: Tensor, sizes: Tensor | None) -> list[list[Any]]:
        return self._original(self.decode(outputs), sizes).flatten(1).tolist()
