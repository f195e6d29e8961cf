"""A class for each pixel. The model gives N x classes x H x W scores."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from feedline.config.schema import TrainerConfig
from feedline.data.loading.data import Data
from feedline.data.loading.loader import Batch
from feedline.data.spec import DataSpec
from feedline.data.targets.mask_values.colors import are_colors, rgb_of
from feedline.data.targets.masks import IGNORED, MaskTarget
from feedline.tasks.base import Baseline, Task, TaskMetric
from feedline.tasks.predictions import Columns, Marks, PredictionFiles
from feedline.tasks.review import ClassScores, Exhibit, pictures
from feedline.tasks.review.classes import by_class
from feedline.tasks.scoring import metrics
from feedline.tasks.scoring.evaluator import Evaluation, Evaluator
from feedline.tasks.segmentation.audit import MaskAudit
from feedline.tasks.segmentation.enlarging import best_classes
from feedline.tasks.segmentation.evaluator import MaskEvaluator, confusions_in, wrong_shares
from feedline.tasks.segmentation.exhibits import exhibits
from feedline.tasks.segmentation.files import MaskFiles
from feedline.tasks.segmentation.loss import cross_entropy, soft_dice

#: These need only how many pixels each pair of classes has.
_COUNTING_METRICS = {
    "miou": TaskMetric(metrics.miou, more_is_better=True),
    "accuracy": TaskMetric(metrics.pixel_accuracy, more_is_better=True),
    "dice": TaskMetric(metrics.dice, more_is_better=True),
}


class SegmentationTask(Task):
    target_codec = MaskTarget
    built_in_metrics: ClassVar = _COUNTING_METRICS
    default_model = "unet"
    honours = ("label_smoothing", "dice")
    about_export = (
        "a probability for each class at each pixel; `mask_values` has their values or RGB colours"
    )
    export_rule = "mask"

    def default_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        mean = cross_entropy(outputs, targets, self.config.label_smoothing)
        weight = 0 if self.config.dice == "auto" else self.config.dice
        return mean + weight * soft_dice(outputs, targets) if weight else mean

    def default_metrics(self) -> list[str]:
        # A stored run keeps its metrics, and a new one gets `dice` as a further one.
        return [name for name in self.built_in_metrics if name != "dice"]

    @classmethod
    def further_metrics(cls, spec: DataSpec, config: TrainerConfig) -> list[str]:
        return ["dice"] if "dice" in cls.built_in_metrics else []

    def output_shapes(self, targets: Tensor) -> list[tuple[int, ...]]:
        return [(self.spec.outputs, *targets.shape[1:])]

    def evaluator(self, capacity: int) -> Evaluator:
        if self.config.score_masks_at == "model":
            return super().evaluator(capacity)
        needs_masks = not all(map(self._only_counts, self.metrics))
        return MaskEvaluator(self.for_metrics if needs_masks else None, capacity)

    def _only_counts(self, name: str) -> bool:
        return self.is_built_in(name) and self.built_in_metrics[name] in _COUNTING_METRICS.values()

    def score(self, name: str, evaluation: Evaluation) -> float:
        if not self._only_counts(name):
            return super().score(name, evaluation)
        true, predicted, pixels = torch.cat(confusions_in(evaluation)).T
        return float(self.built_in_metrics[name].function(predicted, true, pixels))

    def describe(self) -> list[tuple[str, str]]:
        if self.config.score_masks_at == "model":
            return [("Scored", "at the model's size, and not the masks' (trainer.score_masks_at)")]
        return []

    def for_metrics(
        self, outputs: Tensor, targets: Tensor, sizes: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Class indices, since a whole split's scores would not fit in memory."""
        dtype = torch.int8 if self.spec.outputs < 128 else torch.int32
        return outputs.max(1).indices.to(dtype), targets.to(dtype)

    def for_scikit_learn(
        self, decoded: Tensor, targets: Tensor, wants_probabilities: bool
    ) -> tuple[Tensor, Tensor]:
        is_scored = targets != IGNORED
        return decoded[is_scored], targets[is_scored]

    def best_and_worst(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        return targets.clamp(min=0), (targets + 1) % self.spec.outputs

    def baseline(self, data: Data) -> Baseline:
        counts = torch.ones(self.spec.outputs)
        for batch in data.look_at_training():
            masks = batch.targets.cpu()
            counts += torch.bincount(masks[masks != IGNORED], minlength=len(counts))

        def outputs(batch: Batch) -> Tensor:
            scores = counts.log().to(batch.targets.device)[:, None, None]
            return scores.repeat(len(batch.targets), 1, *batch.targets.shape[1:])

        return Baseline(f"always {self.spec.classes[counts.argmax()]}", outputs)

    def per_class(self, evaluation: Evaluation) -> ClassScores:
        true, predicted, pixels = torch.cat(confusions_in(evaluation)).T
        scores = metrics.pixel_scores(predicted, true, pixels, self.spec.outputs)
        return by_class(self.spec.classes, scores | {"pixels": scores["pixels"].long()})

    def predictions(self, outputs: Tensor, sizes: Tensor | None) -> list[list[Any]]:
        """The only cell holds a mask of the original's size, in the values or colours given."""
        assert sizes is not None
        return [
            [self._mask_values[best_classes(scores, [size])[0]]]
            for scores, size in zip(outputs, sizes.tolist(), strict=True)
        ]

    @cached_property
    def _mask_values(self) -> np.ndarray:
        mask_values = self.spec.mask_values
        values = rgb_of(mask_values) if are_colors(mask_values) else np.array(mask_values)
        return values.astype(np.uint8 if values.max() < 256 else np.uint16)

    def scored_columns(self, evaluation: Evaluation) -> Columns:
        """The classes that each mask has. The loss is the share of its pixels that are wrong."""
        of_images = confusions_in(evaluation)
        return {
            "target": [self._names_of(pairs[:, 0]) for pairs in of_images],
            "prediction": [self._names_of(pairs[:, 1]) for pairs in of_images],
            "loss": wrong_shares(of_images).numpy(),
        }

    def _names_of(self, labels: Tensor) -> str:
        return ",".join(self.spec.classes[label] for label in labels.unique().tolist())

    def answers(self, outputs: Tensor) -> Tensor:
        return self.exported(outputs)

    def outputs_for(self, answers: Tensor) -> Tensor:
        return answers.clamp(min=torch.finfo(answers.dtype).tiny).log()

    def mirrored(self, answers: Tensor, data: Data) -> Tensor:
        return answers.flip(-1)

    def answer_names(self) -> list[str]:
        return []  # A mask shows by itself where the model has seen each class.

    def marks(self, cells: list[Any]) -> Marks:
        (mask,) = cells
        pixels = mask.reshape(*mask.shape[:2], -1)
        classes = np.zeros(mask.shape[:2], np.int32)
        for label, value in enumerate(self._mask_values):
            classes[(pixels == value).all(axis=-1)] = label
        return Marks(mask=classes)

    def prediction_files(self, output: Path, source: Path) -> PredictionFiles:
        return MaskFiles(output, source, is_black_and_white=self.spec.mask_values == (0, 255))

    def exported(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    def draw_batch(self, images: Sequence[np.ndarray], targets: Tensor) -> Image.Image:
        overlays = list(map(pictures.with_mask, map(pictures.as_picture, images), targets.numpy()))
        return pictures.labelled_grid(overlays, [[] for _ in overlays])

    def review(self, evaluation: Evaluation, data: Data) -> Iterator[tuple[str, Exhibit]]:
        return exhibits(evaluation, data)

    @classmethod
    def audit(cls, data: Data) -> MaskAudit:
        return MaskAudit(data)
