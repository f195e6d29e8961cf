"""A class for each pixel. The model gives N x classes x H x W scores."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from feedline.data.fields.image.placement import IGNORED
from feedline.tasks import metrics
from feedline.tasks.base import Task


class Segmentation(Task):
    known: ClassVar = {"miou": (metrics.miou, True), "accuracy": (metrics.pixel_accuracy, True)}
    about_export = "a probability for each class at each pixel; `mask_values` has their values"
    takes = ("label_smoothing",)

    def default_metrics(self) -> list[str]:
        return ["miou", "accuracy"]

    def default_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        # Over all pixels, so that a sample weighs the same in any batch, and none gives 0 / 0.
        smoothing = self.config.label_smoothing
        return functional.cross_entropy(
            outputs, targets, reduction="none", label_smoothing=smoothing
        ).mean()

    def for_metrics(
        self, outputs: Tensor, targets: Tensor, sizes: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Class indices: a whole side's scores would not fit in memory."""
        dtype = torch.int8 if self.spec.outputs < 128 else torch.int32
        return outputs.max(1).indices.to(dtype), targets.to(dtype)

    def for_scikit_learn(
        self, decoded: Tensor, targets: Tensor, wants_chances: bool
    ) -> tuple[Tensor, Tensor]:
        return decoded[targets != IGNORED], targets[targets != IGNORED]

    def extremes(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        return targets.clamp(min=0), (targets + 1) % self.spec.outputs

    def shapes(self, targets: Tensor) -> list[tuple[int, ...]]:
        return [(self.spec.outputs, *targets.shape[1:])]

    def exported(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    def columns(self) -> list[str]:
        return ["prediction"]

    def predictions(self, outputs: Tensor, sizes: Tensor | None) -> list[list[Any]]:
        assert sizes is not None
        values = np.array(self.spec.mask_values)
        values = values.astype(np.uint8 if values.max() < 256 else np.uint16)
        return [
            [values[_best_classes(scores, size).cpu().numpy()]]
            for scores, size in zip(outputs, sizes.tolist(), strict=True)
        ]


def _best_classes(scores: Tensor, size: list[int]) -> Tensor:
    """The scores are enlarged, not the classes, and one at a time: a photo may be large."""
    best = scores.new_full(size, -torch.inf)
    classes = torch.zeros_like(best, dtype=torch.int32)
    for index, plane in enumerate(scores):
        enlarged = functional.interpolate(plane[None, None], size, mode="bilinear")[0, 0]
        classes.masked_fill_(enlarged > best, index)
        best = torch.maximum(best, enlarged)
    return classes
