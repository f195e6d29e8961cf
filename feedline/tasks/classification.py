"""One class for each sample."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from torch import Tensor
from torch.nn import functional

from feedline.tasks import metrics
from feedline.tasks.base import Task


class Classification(Task):
    known: ClassVar = {
        "accuracy": (metrics.accuracy, True),
        "f1": (metrics.f1, True),
        "auc": (metrics.auc, True),
        "balanced_accuracy": (metrics.balanced_accuracy, True),
    }
    about_export = "a probability for each class"
    takes = ("label_smoothing", "balance", "mixup", "cutmix")

    def default_metrics(self) -> list[str]:
        if self.config.balance != "none":
            return ["balanced_accuracy", "accuracy", "f1", "auc"]
        return ["accuracy", "f1", "auc"] if self.spec.outputs == 2 else ["accuracy", "f1"]

    def default_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        scores, smoothing = self.decode(outputs), self.config.label_smoothing
        if self.config.balance != "weights":
            return functional.cross_entropy(scores, targets.long(), label_smoothing=smoothing)
        # PyTorch's own `weight` divides by each batch's sum, which would depend on the ranks.
        each = functional.cross_entropy(
            scores, targets.long(), label_smoothing=smoothing, reduction="none"
        )
        return (each * self._weights[outputs.device.type][targets]).mean()

    @cached_property
    def _weights(self) -> dict[str, Tensor]:
        counts = np.maximum(self.spec.counts, 1)
        return self.on_each_device(counts.mean() / counts)

    def for_own_loss(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        is_single = outputs.shape[1] == 1
        return (outputs.reshape(-1), targets.float()) if is_single else (outputs, targets)

    def decode(self, outputs: Tensor) -> Tensor:
        if outputs.shape[1] > 1:
            return outputs
        # One score for two classes is the second's, against zero.
        return functional.pad(outputs, (1, 0))

    def for_scikit_learn(
        self, decoded: Tensor, targets: Tensor, wants_chances: bool
    ) -> tuple[Tensor, Tensor]:
        if not wants_chances:
            return decoded.argmax(1), targets
        chances = decoded.double().softmax(1)
        return chances[:, 1] if chances.shape[1] == 2 else chances, targets

    def extremes(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        right = 10 * functional.one_hot(targets.long(), self.spec.outputs).float()
        return right, right.roll(1, dims=1)

    def shapes(self, targets: Tensor) -> list[tuple[int, ...]]:
        return [(self.spec.outputs,), *[(1,)] * (self.spec.outputs == 2)]

    def exported(self, outputs: Tensor) -> Tensor:
        return self.decode(outputs).softmax(1)

    def columns(self) -> list[str]:
        return ["prediction", *(f"probability_{name}" for name in self.spec.classes)]

    def predictions(self, outputs: Tensor, sizes: Tensor | None) -> list[list[Any]]:
        pairs = zip(
            self.decode(outputs).argmax(1).tolist(), self.exported(outputs).tolist(), strict=True
        )
        return [[self.spec.classes[index], *chances] for index, chances in pairs]
