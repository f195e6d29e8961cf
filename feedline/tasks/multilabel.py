"""Any number of labels for each sample. A label is predicted where its probability is over half."""

from functools import cached_property
from itertools import compress
from typing import Any, ClassVar

import numpy as np
from torch import Tensor
from torch.nn import functional

from feedline.tasks import metrics
from feedline.tasks.base import Task


class Multilabel(Task):
    known: ClassVar = {
        "f1": (metrics.f1, True),
        "auc": (metrics.auc, True),
        "accuracy": (metrics.accuracy, True),
    }
    about_export = "a probability for each label"
    takes = ("label_smoothing", "balance", "mixup", "cutmix")

    def default_metrics(self) -> list[str]:
        return ["f1", "auc", "accuracy"]

    def default_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        is_weighted = self.config.balance == "weights"
        return functional.binary_cross_entropy_with_logits(
            outputs,
            targets + self.config.label_smoothing * (0.5 - targets),
            pos_weight=self._odds_against[outputs.device.type] if is_weighted else None,
        )

    @cached_property
    def _odds_against(self) -> dict[str, Tensor]:
        counts = np.array(self.spec.counts)
        return self.on_each_device(np.maximum(self.spec.samples - counts, 1) / counts.clip(1))

    def for_scikit_learn(
        self, decoded: Tensor, targets: Tensor, wants_chances: bool
    ) -> tuple[Tensor, Tensor]:
        return decoded.double().sigmoid() if wants_chances else (decoded > 0).long(), targets.long()

    def extremes(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        return 20 * targets - 10, 10 - 20 * targets

    def exported(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def columns(self) -> list[str]:
        return ["prediction", *(f"probability_{name}" for name in self.spec.classes)]

    def predictions(self, outputs: Tensor, sizes: Tensor | None) -> list[list[Any]]:
        pairs = zip((outputs > 0).tolist(), outputs.sigmoid().tolist(), strict=True)
        return [[",".join(compress(self.spec.classes, has)), *chances] for has, chances in pairs]
