"""Any number of labels for each sample. By default, one is predicted from a probability of half."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from feedline.data.columns.positions import pieces
from feedline.data.loading.data import Data
from feedline.data.targets.base import WIDE_PIECE
from feedline.data.targets.label_sets import LabelSetTarget
from feedline.tasks import pictures
from feedline.tasks.base import Baseline
from feedline.tasks.decisions import DecidingTask
from feedline.tasks.predictions import Columns
from feedline.tasks.review import Curve, Exhibit, class_table, classes_to_show, worst_samples
from feedline.tasks.scoring import metrics
from feedline.tasks.scoring.evaluator import Evaluation


class MultilabelTask(DecidingTask):
    target_codec = LabelSetTarget
    about_export = "a probability for each label"
    export_rule = "labels"

    def default_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.sample_losses(outputs, targets).mean()

    def sample_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        smoothed = targets + self.config.label_smoothing * (0.5 - targets)
        weights = None
        if self.config.balance == "weights":
            weights = self._odds_against[outputs.device.type]
        return functional.binary_cross_entropy_with_logits(
            outputs, smoothed, pos_weight=weights, reduction="none"
        )

    @cached_property
    def _odds_against(self) -> dict[str, Tensor]:
        counts = np.array(self.spec.counts)
        return self.on_each_device(np.maximum(self.spec.samples - counts, 1) / counts.clip(1))

    def default_metrics(self) -> list[str]:
        return ["f1", "auc", "accuracy"]

    def for_scikit_learn(
        self, decoded: Tensor, targets: Tensor, wants_probabilities: bool
    ) -> tuple[Tensor, Tensor]:
        if wants_probabilities:
            return decoded.double().sigmoid(), targets.long()
        return (self.decided(decoded) > 0).long(), targets.long()

    def scores_of(self, probabilities: Tensor) -> Tensor:
        return probabilities.logit()

    def thresholds_at(self, threshold: float) -> list[float]:
        return [threshold] * self.spec.outputs

    def positives(self, scores: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return scores.double().sigmoid(), targets > 0

    def baseline(self, data: Data) -> Baseline:
        assert data.target
        totals = sum(
            weights[piece] @ data.target.encode(stored[piece])
            for stored, weights in data.training_targets()
            for piece in pieces(len(stored), WIDE_PIECE)
        )
        shares = torch.tensor(totals / self.spec.samples)
        return Baseline.constant("each label's share", shares.logit(0.5 / self.spec.samples))

    def about_decisions(self) -> dict[str, Any]:
        if self.config.threshold is None or "thresholds" not in self.calibration:
            return {}
        return {"threshold": self.calibration["thresholds"][0]}

    def best_and_worst(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        right = 20 * targets - 10
        return right, -right

    def predictions(self, outputs: Tensor, sizes: Tensor | None) -> list[list[Any]]:
        scores = self.calibrated(outputs)
        pairs = zip((self.decided(scores) > 0).tolist(), scores.sigmoid().tolist(), strict=True)
        return [[self._labels(flags), *probabilities] for flags, probabilities in pairs]

    def scored_columns(self, evaluation: Evaluation) -> Columns:
        scores, targets = evaluation.outputs, evaluation.targets.float()
        losses = functional.binary_cross_entropy_with_logits(scores, targets, reduction="none")
        probabilities = scores.sigmoid().T.numpy()
        return {
            "target": list(map(self._labels, (targets > 0.5).tolist())),
            "prediction": list(map(self._labels, (self.decided(scores) > 0).tolist())),
            **dict(zip(self.probability_columns().values(), probabilities, strict=True)),
            "loss": losses.mean(1).numpy(),
        }

    def _labels(self, flags: Iterable[object]) -> str:
        return ",".join(compress(self.spec.classes, flags))

    def exported(self, outputs: Tensor) -> Tensor:
        return self.calibrated(outputs).sigmoid()

    def export_details(self) -> dict[str, Any]:
        if "thresholds" not in self.calibration:
            return {}
        rule = "each label whose probability is above its one of `thresholds`"
        return {"thresholds": self.calibration["thresholds"], "prediction": rule}

    def caption(self, target: Tensor) -> str:
        return self._labels(target.tolist())

    def review(self, evaluation: Evaluation, data: Data) -> Iterator[tuple[str, Exhibit]]:
        outputs, targets = evaluation.outputs, evaluation.targets
        decided = self.decided(outputs)
        scores = metrics.class_scores(decided, targets)
        yield "val/classes", class_table(data.classes, scores, "f1")
        for label in classes_to_show(scores["f1"]):
            curve = Curve(targets[:, label].numpy(), outputs[:, label].sigmoid().numpy())
            yield f"pr/{data.classes[label]}", curve
        # This is above zero where a score has the wrong sign.
        wrongness = decided * (1 - 2 * targets)
        if worst := worst_samples(data, evaluation, wrongness.max(1).values):
            captions = [
                [f"is {self.caption(targets[row])}", f"said {self.caption(decided[row] > 0)}"]
                for row in (sample.row for sample in worst)
            ]
            images = [sample.image for sample in worst]
            yield "val/most_confidently_wrong", pictures.labelled_grid(images, captions)
