"""Any number of labels for each sample. A label is predicted where its probability is over half."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import compress
from typing import Any, ClassVar

import numpy as np
from torch import Tensor
from torch.nn import functional

from feedline.data.loading.data import Data
from feedline.data.targets.label_sets import LabelSetTarget
from feedline.tasks import metrics, pictures
from feedline.tasks.base import Task, TaskMetric
from feedline.tasks.evaluator import Evaluation
from feedline.tasks.review import Curve, Exhibit, class_table, classes_to_show, worst_samples


class MultilabelTask(Task):
    target_codec = LabelSetTarget
    built_in_metrics: ClassVar = {
        "f1": TaskMetric(metrics.f1, more_is_better=True),
        "auc": TaskMetric(metrics.auc, more_is_better=True),
        "accuracy": TaskMetric(metrics.accuracy, more_is_better=True),
    }
    honours = ("label_smoothing", "balance", "mixup", "cutmix")
    about_export = "a probability for each label"

    def default_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        smoothed = targets + self.config.label_smoothing * (0.5 - targets)
        weights = None
        if self.config.balance == "weights":
            weights = self._odds_against[outputs.device.type]
        return functional.binary_cross_entropy_with_logits(outputs, smoothed, pos_weight=weights)

    @cached_property
    def _odds_against(self) -> dict[str, Tensor]:
        counts = np.array(self.spec.counts)
        return self.on_each_device(np.maximum(self.spec.samples - counts, 1) / counts.clip(1))

    def for_scikit_learn(
        self, decoded: Tensor, targets: Tensor, wants_probabilities: bool
    ) -> tuple[Tensor, Tensor]:
        if wants_probabilities:
            return decoded.double().sigmoid(), targets.long()
        return (decoded > 0).long(), targets.long()

    def best_and_worst(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        right = 20 * targets - 10
        return right, -right

    def prediction_columns(self) -> list[str]:
        return ["prediction", *(f"probability_{name}" for name in self.spec.classes)]

    def predictions(self, outputs: Tensor, sizes: Tensor | None) -> list[list[Any]]:
        pairs = zip((outputs > 0).tolist(), outputs.sigmoid().tolist(), strict=True)
        return [[self._labels(flags), *probabilities] for flags, probabilities in pairs]

    def _labels(self, flags: Iterable[object]) -> str:
        return ",".join(compress(self.spec.classes, flags))

    def exported(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def caption(self, target: Tensor) -> str:
        return self._labels(target.tolist())

    def review(self, evaluation: Evaluation, data: Data) -> Iterator[tuple[str, Exhibit]]:
        outputs, targets = evaluation.outputs, evaluation.targets
        scores = metrics.class_scores(outputs, targets)
        yield "val/classes", class_table(data.classes, scores, "f1")
        for label in classes_to_show(scores["f1"]):
            curve = Curve(targets[:, label].numpy(), outputs[:, label].sigmoid().numpy())
            yield f"pr/{data.classes[label]}", curve
        # This is above zero where a score has the wrong sign.
        wrongness = outputs * (1 - 2 * targets)
        if worst := worst_samples(data, evaluation, wrongness.max(1).values):
            captions = [
                [f"is {self.caption(targets[row])}", f"said {self.caption(outputs[row] > 0)}"]
                for row in (sample.row for sample in worst)
            ]
            images = [sample.image for sample in worst]
            yield "val/most_confidently_wrong", pictures.labelled_grid(images, captions)
