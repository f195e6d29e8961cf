"""A class for each pixel. The model gives N x classes x H x W scores."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from feedline.config.schema import TrainerConfig
from feedline.data.loading.data import Data
from feedline.data.loading.loader import Batch
from feedline.data.spec import DataSpec
from feedline.data.targets.mask_values.colors import are_colors, rgb_of
from feedline.data.targets.masks import IGNORED, MaskTarget
from feedline.errors import FeedlineError
from feedline.files.writing import FreeNames, replacing
from feedline.tasks.base import Baseline, Task, TaskMetric
from feedline.tasks.predictions import Columns, Marks, PredictionFiles
from feedline.tasks.review import ClassScores, Exhibit, Sample, Samples, pictures
from feedline.tasks.review.classes import by_class, classes_to_show, confusion
from feedline.tasks.review.samples import worst_samples
from feedline.tasks.scoring import metrics
from feedline.tasks.scoring.evaluator import Evaluation
from feedline.tasks.segmentation import loss

_MOST_NAME_BYTES = 255
_WORST_MASKS, _TYPICAL_MASKS = 6, 4


class SegmentationTask(Task):
    target_codec = MaskTarget
    built_in_metrics: ClassVar = {
        "miou": TaskMetric(metrics.miou, more_is_better=True),
        "accuracy": TaskMetric(metrics.pixel_accuracy, more_is_better=True),
        "dice": TaskMetric(metrics.dice, more_is_better=True),
    }
    default_model = "unet"
    honours = ("label_smoothing", "dice")
    about_export = (
        "a probability for each class at each pixel; `mask_values` has their values or RGB colours"
    )
    export_rule = "mask"

    def default_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        mean = loss.cross_entropy(outputs, targets, self.config.label_smoothing)
        weight = 0 if self.config.dice == "auto" else self.config.dice
        return mean + weight * loss.soft_dice(outputs, targets) if weight else mean

    def default_metrics(self) -> list[str]:
        # A stored run keeps its metrics, and a new one gets `dice` as a further one.
        return [name for name in self.built_in_metrics if name != "dice"]

    @classmethod
    def further_metrics(cls, spec: DataSpec, config: TrainerConfig) -> list[str]:
        return ["dice"] if "dice" in cls.built_in_metrics else []

    def output_shapes(self, targets: Tensor) -> list[tuple[int, ...]]:
        return [(self.spec.outputs, *targets.shape[1:])]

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
        scores = metrics.pixel_scores(evaluation.outputs, evaluation.targets, self.spec.outputs)
        return by_class(self.spec.classes, scores | {"pixels": scores["pixels"].long()})

    def predictions(self, outputs: Tensor, sizes: Tensor | None) -> list[list[Any]]:
        """The only cell holds a mask of the original's size, in the values or colours given."""
        assert sizes is not None
        return [
            [self._mask_values[_best_classes(scores, size).cpu().numpy()]]
            for scores, size in zip(outputs, sizes.tolist(), strict=True)
        ]

    @cached_property
    def _mask_values(self) -> np.ndarray:
        mask_values = self.spec.mask_values
        values = rgb_of(mask_values) if are_colors(mask_values) else np.array(mask_values)
        return values.astype(np.uint8 if values.max() < 256 else np.uint16)

    def scored_columns(self, evaluation: Evaluation) -> Columns:
        """The classes that each mask has. The loss is the share of its pixels that are wrong."""
        predicted, true = evaluation.outputs, evaluation.targets
        return {
            "target": list(map(self._classes_in, true)),
            "prediction": list(map(self._classes_in, predicted)),
            "loss": _wrong_shares(evaluation).numpy(),
        }

    def _classes_in(self, mask: Tensor) -> str:
        labels = torch.bincount(mask[mask != IGNORED]).nonzero()[:, 0].tolist()
        return ",".join(self.spec.classes[label] for label in labels)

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
        predicted, true = evaluation.outputs, evaluation.targets
        shown = classes_to_show(metrics.pixel_scores(predicted, true, len(data.classes))["iou"])
        yield "val/confusion_matrix", confusion(true, predicted, data.classes, shown, "pixels")
        wrong_shares = _wrong_shares(evaluation)
        worst = _overlays("Worst errors", wrong_shares, _WORST_MASKS, evaluation, data)
        yield "val/worst_overlays", worst
        nearness = 2 - (wrong_shares - wrong_shares.median()).abs()
        typical = _overlays("Typical masks", nearness, _TYPICAL_MASKS, evaluation, data)
        yield "val/overlays", typical


def _overlays(title: str, rank: Tensor, most: int, evaluation: Evaluation, data: Data) -> Samples:
    samples, labels = [], set()
    for sample in worst_samples(data, evaluation, rank, most):
        if not sample.picture:
            continue  # Its first input is no image.
        true, predicted = evaluation.targets[sample.row], evaluation.outputs[sample.row]
        overlays = {
            "true": pictures.with_mask(sample.picture, true.numpy()),
            "predicted": pictures.with_mask(sample.picture, predicted.numpy()),
        }
        facts = {"Wrong pixels": f"{_wrong_share(predicted, true):.1%}"}
        samples.append(Sample(sample.name, facts, overlays))
        labels |= {*true.unique().tolist(), *predicted.unique().tolist()}
    legend = {
        data.classes[label]: pictures.PALETTE[label % len(pictures.PALETTE)].tolist()
        for label in sorted(labels)
        if label > 0
    }
    if IGNORED in labels:
        legend["not scored"] = [255, 255, 255]
    height, width = evaluation.targets.shape[1:]
    note = f"The masks are as they were scored, at {height} x {width}."
    return Samples(title, samples, f"{note} Class {data.classes[0]} has no colour.", legend)


def _wrong_shares(evaluation: Evaluation) -> Tensor:
    return torch.stack(list(map(_wrong_share, evaluation.outputs, evaluation.targets)))


def _wrong_share(predicted: Tensor, true: Tensor) -> Tensor:
    is_scored = true != IGNORED
    return ((predicted != true) & is_scored).sum() / is_scored.sum().clamp(min=1)


def _best_classes(scores: Tensor, size: list[int]) -> Tensor:
    """The scores are enlarged, not the classes, and one class at a time: a photo may be large."""
    best_scores = scores.new_full(size, -torch.inf)
    classes = torch.zeros_like(best_scores, dtype=torch.int32)
    for label, plane in enumerate(scores):
        enlarged = functional.interpolate(plane[None, None], size, mode="bilinear")[0, 0]
        classes.masked_fill_(enlarged > best_scores, label)
        best_scores = torch.maximum(best_scores, enlarged)
    return classes


def _with_ending(stem: Path, ending: str) -> str:
    """The stem is cut where the name would otherwise be too long for the file system."""
    name = stem.name
    while len(os.fsencode(name + ending)) > _MOST_NAME_BYTES:
        name = name[:-1]
    return str(stem.with_name(name + ending))


class MaskFiles(PredictionFiles):
    """Masks as PNG files, named and nested like their images. The table lists their paths."""

    def __init__(self, output: Path, source: Path, *, is_black_and_white: bool) -> None:
        """`output` is the table, with the masks beside it, or else a folder for both."""
        is_table = output.suffix.lower() == ".csv"
        super().__init__(output if is_table else output / "predictions.csv")
        self._folder = output.with_name(f"{output.stem}_masks") if is_table else output
        self._source, self._is_black_and_white = source, is_black_and_white
        self._names = FreeNames()
        if source.is_dir() and self._folder.resolve().is_relative_to(source.resolve()):
            raise FeedlineError(f"{self._folder} lies inside the input. Name another output.")
        # Only the masks of an earlier prediction may be overwritten.
        if not self.table.is_file() and self._folder.is_dir() and any(self._folder.iterdir()):
            raise FeedlineError(f"{self._folder} holds other files. Name another output.")

    def write(self, sample: str | int, cells: list[Any]) -> list[Any]:
        (mask,) = cells
        picture = Image.fromarray(mask)
        if picture.mode == "L" and not self._is_black_and_white:
            picture.putpalette(pictures.PALETTE.tobytes())
        path = self._folder / self._free_name(Path(str(sample)))
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            picture.save(file, "PNG")
        return [str(path)]

    def _free_name(self, image: Path) -> str:
        is_inside = self._source.is_dir() and image.is_relative_to(self._source)
        stem = (image.relative_to(self._source) if is_inside else Path(image.name)).with_suffix("")
        return self._names.take(lambda number: _with_ending(stem, f"{number}.png"))

    def describe(self) -> str:
        return f"{self.table}, masks to {self._folder}"
