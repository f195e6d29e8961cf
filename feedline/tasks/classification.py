"""One class for each sample."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from feedline.data.loading.data import Data
from feedline.data.targets.classes import ClassTarget
from feedline.tasks import metrics, pictures
from feedline.tasks.base import Task, TaskMetric
from feedline.tasks.evaluator import Evaluation
from feedline.tasks.review import Curve, Exhibit, class_table, classes_to_show, worst_samples


class ClassificationTask(Task):
    target_codec = ClassTarget
    built_in_metrics: ClassVar = {
        "accuracy": TaskMetric(metrics.accuracy, more_is_better=True),
        "f1": TaskMetric(metrics.f1, more_is_better=True),
        "auc": TaskMetric(metrics.auc, more_is_better=True),
        "balanced_accuracy": TaskMetric(metrics.balanced_accuracy, more_is_better=True),
    }
    honours = ("label_smoothing", "balance", "mixup", "cutmix")
    about_export = "a probability for each class"

    def default_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        scores, smoothing = self.decode(outputs), self.config.label_smoothing
        if self.config.balance != "weights":
            return functional.cross_entropy(scores, targets.long(), label_smoothing=smoothing)
        # PyTorch's own `weight` divides by each batch's sum, which would depend on the ranks.
        losses = functional.cross_entropy(
            scores, targets.long(), label_smoothing=smoothing, reduction="none"
        )
        return (losses * self._class_weights[outputs.device.type][targets]).mean()

    @cached_property
    def _class_weights(self) -> dict[str, Tensor]:
        counts = np.maximum(self.spec.counts, 1)
        return self.on_each_device(counts.mean() / counts)

    def for_users_loss(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        if outputs.shape[1] == 1:
            return outputs.reshape(-1), targets.float()  # As a binary loss takes them.
        return outputs, targets

    def output_shapes(self, targets: Tensor) -> list[tuple[int, ...]]:
        """For two classes, one score will do."""
        return [(2,), (1,)] if self.spec.outputs == 2 else [(self.spec.outputs,)]

    def accepts_targets(self, targets: Tensor) -> bool:
        return targets.ndim == 1 and not targets.is_floating_point()

    def default_metrics(self) -> list[str]:
        if self.config.balance != "none":
            return ["balanced_accuracy", "accuracy", "f1", "auc"]
        return ["accuracy", "f1", "auc"] if self.spec.outputs == 2 else ["accuracy", "f1"]

    def decode(self, outputs: Tensor) -> Tensor:
        if outputs.shape[1] > 1:
            return outputs
        # A single score is that of the second class, against zero for the first.
        return functional.pad(outputs, (1, 0))

    def for_scikit_learn(
        self, decoded: Tensor, targets: Tensor, wants_probabilities: bool
    ) -> tuple[Tensor, Tensor]:
        if not wants_probabilities:
            return decoded.argmax(1), targets
        probabilities = decoded.double().softmax(1)
        if probabilities.shape[1] == 2:
            return probabilities[:, 1], targets
        return probabilities, targets

    def best_and_worst(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        right = 10 * functional.one_hot(targets.long(), self.spec.outputs).float()
        return right, right.roll(1, dims=1)

    def prediction_columns(self) -> list[str]:
        return ["prediction", *(f"probability_{name}" for name in self.spec.classes)]

    def predictions(self, outputs: Tensor, sizes: Tensor | None) -> list[list[Any]]:
        labels, probabilities = self.decode(outputs).argmax(1), self.exported(outputs)
        pairs = zip(labels.tolist(), probabilities.tolist(), strict=True)
        return [[self.spec.classes[label], *of_classes] for label, of_classes in pairs]

    def exported(self, outputs: Tensor) -> Tensor:
        return self.decode(outputs).softmax(1)

    def caption(self, target: Tensor) -> str:
        return self.spec.classes[int(target)]

    def review(self, evaluation: Evaluation, data: Data) -> Iterator[tuple[str, Exhibit]]:
        names, targets = data.classes, evaluation.targets
        probabilities = evaluation.outputs.softmax(1)
        confidence, predicted = probabilities.max(1)
        scores = metrics.class_scores(evaluation.outputs, targets)
        shown = classes_to_show(scores["f1"])
        yield "val/classes", class_table(names, scores, "f1")
        yield "val/confusion_matrix", _confusion_matrix(targets, predicted, names, shown)
        for label in shown:
            curve = Curve((targets == label).numpy(), probabilities[:, label].numpy())
            yield f"pr/{names[label]}", curve
        if worst := worst_samples(data, evaluation, confidence * (predicted != targets)):
            captions = [
                [f"is {names[targets[row]]}", f"{confidence[row]:.0%} {names[predicted[row]]}"]
                for row in (sample.row for sample in worst)
            ]
            images = [sample.image for sample in worst]
            yield "val/most_confidently_wrong", pictures.labelled_grid(images, captions)


def _confusion_matrix(
    targets: Tensor, predicted: Tensor, names: list[str], shown: list[int]
) -> Image.Image:
    """The classes that are not `shown` share the last row and column."""
    titles = [names[label] for label in shown]
    if len(shown) < len(names):
        titles.append("all others")
    place_of = torch.full((len(names),), len(shown))
    place_of[shown] = torch.arange(len(shown))
    cells = place_of[targets] * len(titles) + place_of[predicted]
    counts = torch.bincount(cells, minlength=len(titles) ** 2)
    return pictures.confusion_matrix(counts.reshape(len(titles), -1).numpy(), titles)
