"""What the report shows of the validation masks."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from feedline.data.loading.data import Data
from feedline.data.targets.masks import IGNORED
from feedline.tasks.review import Exhibit, Sample, Samples, pictures
from feedline.tasks.review.classes import classes_to_show, confusion
from feedline.tasks.review.samples import worst_samples
from feedline.tasks.scoring import metrics
from feedline.tasks.scoring.evaluator import Evaluation
from feedline.tasks.segmentation.evaluator import (
    MaskEvaluation,
    confusions_in,
    small_masks_in,
    wrong_shares,
)

_WORST_MASKS, _TYPICAL_MASKS = 6, 4


def exhibits(evaluation: Evaluation, data: Data) -> Iterator[tuple[str, Exhibit]]:
    of_images, names = confusions_in(evaluation), data.classes
    true, predicted, pixels = torch.cat(of_images).T
    shown = classes_to_show(metrics.pixel_scores(predicted, true, pixels, len(names))["iou"])
    yield "val/confusion_matrix", confusion(true, predicted, names, shown, "pixels", pixels)
    wrong = wrong_shares(of_images)
    worst = _overlays("Worst errors", wrong, _WORST_MASKS, wrong, evaluation, data)
    yield "val/worst_overlays", worst
    nearness = 2 - (wrong - wrong.median()).abs()
    typical = _overlays("Typical masks", nearness, _TYPICAL_MASKS, wrong, evaluation, data)
    yield "val/overlays", typical


def _overlays(
    title: str, rank: Tensor, most: int, wrong: Tensor, evaluation: Evaluation, data: Data
) -> Samples:
    samples, labels = [], set()
    for sample in worst_samples(data, evaluation, rank, most):
        if not sample.picture:
            continue  # Its first input is no image.
        true, predicted = small_masks_in(evaluation, sample.row)
        overlays = {
            "true": pictures.with_mask(sample.picture, true),
            "predicted": pictures.with_mask(sample.picture, predicted),
        }
        samples.append(Sample(sample.name, {"Wrong pixels": f"{wrong[sample.row]:.1%}"}, overlays))
        labels |= set(np.union1d(true, predicted).tolist())
    legend = {
        data.classes[label]: pictures.PALETTE[label % len(pictures.PALETTE)].tolist()
        for label in sorted(labels)
        if label > 0
    }
    if IGNORED in labels:
        legend["not scored"] = [255, 255, 255]
    height, width = small_masks_in(evaluation, 0)[0].shape
    note = f"The masks are as they were scored, at {height} x {width}."
    if isinstance(evaluation, MaskEvaluation):
        note = f"The masks are drawn at {height} x {width}, and scored at their original size."
    return Samples(title, samples, f"{note} Class {data.classes[0]} has no colour.", legend)
