"""COCO's average precision, as pycocotools has it for all areas and 100 detections."""

import math
from typing import NamedTuple

import numpy as np

from feedline.data.targets.boxes.target import MOST_SCORED
from feedline.tasks.detection.scoring.matching import FALSE, IOU_LEVELS, RIGHT, Matches

#: Precision is averaged over these.
RECALLS = np.linspace(0, 1, 101)


class Precisions(NamedTuple):
    #: For each class that has a true box: levels x `RECALLS`.
    by_class: dict[int, np.ndarray]

    def mean(self, levels: slice) -> float:
        """Undefined if there is no true box."""
        means = [curves[levels].mean() for curves in self.by_class.values()]
        return float(np.mean(means)) if means else math.nan


def mean_ap(precisions: Precisions, _targets: object) -> float:
    return precisions.mean(slice(None))


def mean_ap50(precisions: Precisions, _targets: object) -> float:
    return precisions.mean(slice(1))


def precisions_of(matches: Matches) -> Precisions:
    labels, counts = np.unique(matches.true.labels[~matches.is_crowd], return_counts=True)
    images, by_class = matches.found.images, {}
    for label, true_boxes in zip(labels.tolist(), counts.tolist(), strict=True):
        rows = np.flatnonzero(matches.found.labels == label)
        # Equal scores stay in the order of the images.
        rows = rows[np.argsort(-matches.scores[rows], kind="stable")]
        outcomes = matches.outcomes[rows[_ranks_in_image(images[rows]) < MOST_SCORED]]
        by_class[label] = np.array(
            [_curve(outcomes[:, level], true_boxes) for level in range(len(IOU_LEVELS))]
        )
    return Precisions(by_class)


def _ranks_in_image(images: np.ndarray) -> np.ndarray:
    """For each box, how many before it are of the same image."""
    order = np.argsort(images, kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(images[order], images[order])
    return ranks


def _curve(outcomes: np.ndarray, true_boxes: int) -> np.ndarray:
    """For each of `RECALLS`, the best precision at that recall or beyond. Else it is 0."""
    right, false = np.cumsum(outcomes == RIGHT), np.cumsum(outcomes == FALSE)
    precision = np.append(right / np.maximum(right + false, 1), 0)
    best_from_here = np.maximum.accumulate(precision[::-1])[::-1]
    return best_from_here[np.searchsorted(right / true_boxes, RECALLS)]
