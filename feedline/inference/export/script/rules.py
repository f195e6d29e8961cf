"""From the model's outputs to the cells of each prediction."""

from collections.abc import Callable, Iterator
from itertools import compress
from typing import Any

import cv2
import numpy as np

from feedline.inference.export.script.batches import About, Batch


def likeliest_class(outputs: np.ndarray, batch: Batch, about: About) -> Iterator[list[Any]]:
    """With thresholds, it is the class whose probability is the most times its threshold."""
    choices = (outputs / about.get("thresholds", 1)).argmax(axis=1)
    for choice, probabilities in zip(choices, outputs.tolist(), strict=True):
        yield [about["classes"][choice], *probabilities]


def likely_labels(outputs: np.ndarray, batch: Batch, about: About) -> Iterator[list[Any]]:
    are_chosen = outputs > about.get("thresholds", 0.5)
    for flags, probabilities in zip(are_chosen, outputs.tolist(), strict=True):
        yield [",".join(compress(about["classes"], flags)), *probabilities]


def plain_numbers(outputs: np.ndarray, batch: Batch, about: About) -> Iterator[list[Any]]:
    yield from outputs.reshape(len(batch.keys), -1).tolist()


def points_in_original(outputs: np.ndarray, batch: Batch, about: About) -> Iterator[list[Any]]:
    """A point counts from the centre of the first pixel, which is half a pixel from the edge."""
    height, width = about["inputs"][0]["shape"][2:]
    for points, (original_height, original_width) in zip(outputs, batch.sizes, strict=True):
        scales = [original_width / width, original_height / height]
        yield ((points + 0.5) * scales - 0.5).reshape(-1).tolist()


def mask_of_original(outputs: np.ndarray, batch: Batch, about: About) -> Iterator[list[Any]]:
    """The scores are enlarged, not the classes, and one class at a time: a photo may be large."""
    values = np.array(about["mask_values"])
    values = values.astype(np.uint8 if values.max() < 256 else np.uint16)
    for probabilities, (height, width) in zip(outputs, batch.sizes, strict=True):
        best_scores = np.full((height, width), -np.inf, np.float32)
        classes = np.zeros((height, width), np.int32)
        for label, plane in enumerate(np.log(probabilities.clip(min=1e-45))):
            scores = cv2.resize(plane, (width, height), interpolation=cv2.INTER_LINEAR)
            classes[scores > best_scores] = label
            best_scores = np.maximum(best_scores, scores)
        yield [values[classes]]


def boxes_in_original(outputs: np.ndarray, batch: Batch, about: About) -> Iterator[list[Any]]:
    """Each image has a list of rows, one for each box."""
    height, width = about["inputs"][0]["shape"][2:]
    for detections, size in zip(outputs, batch.sizes, strict=True):
        rows, edges = detections[detections[:, 4] > 0], np.array(size[::-1] * 2, np.float32)
        boxes = rows[:, :4] * (edges / np.array([width, height] * 2, np.float32))
        # Rounding puts a box that touches an edge just beyond it.
        inside = boxes.clip(0, edges)
        boxes = np.where(np.isclose(inside, boxes, atol=0.01), inside, boxes)
        yield [
            [about["classes"][int(label)], score, *corners]
            for (score, label), corners in zip(rows[:, 4:].tolist(), boxes.tolist(), strict=True)
        ]


#: These give each sample any number of rows.
RULES_WITH_MANY_ROWS = ("boxes",)
RULES: dict[str, Callable[[np.ndarray, Batch, About], Iterator[list[Any]]]] = {
    "class": likeliest_class,
    "labels": likely_labels,
    "numbers": plain_numbers,
    "points": points_in_original,
    "mask": mask_of_original,
    "boxes": boxes_in_original,
}
