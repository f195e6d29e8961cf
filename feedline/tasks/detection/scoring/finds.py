"""What is found, missed and false at one threshold of the score, and at an IoU of 0.5."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from feedline.tasks.detection.scoring.average_precision import Precisions
from feedline.tasks.detection.scoring.matching import (
    FALSE,
    NO_PARTNER,
    RIGHT,
    Matches,
    overlaps,
    paired,
)
from feedline.tasks.predictions import Columns
from feedline.tasks.review import ClassScores
from feedline.tasks.review.classes import counts_text


class Tally(NamedTuple):
    """Each has a count for each group of boxes, such as a class, a size or an image."""

    boxes: np.ndarray
    missed: np.ndarray
    right: np.ndarray
    false: np.ndarray

    def recall(self, group: int) -> float | None:
        boxes = self.boxes[group]
        return float((boxes - self.missed[group]) / boxes) if boxes else None

    def precision(self, group: int) -> float | None:
        finds = self.right[group] + self.false[group]
        return float(self.right[group] / finds) if finds else None


class Finds:
    def __init__(self, matches: Matches, threshold: float | np.ndarray) -> None:
        """The threshold is one for all images, or one for each."""
        self.matches = matches
        thresholds = np.broadcast_to(threshold, matches.image_count).astype(matches.scores.dtype)
        #: These three are about the found boxes, and `is_missed` about the true ones.
        self.is_confident = matches.scores >= thresholds[matches.found.images]
        self.is_right = self.is_confident & (matches.outcomes[:, 0] == RIGHT)
        self.is_false = self.is_confident & (matches.outcomes[:, 0] == FALSE)
        self.is_missed = ~matches.is_crowd
        self.is_missed[matches.partners[self.is_right]] = False

    def tally(self, of_true: np.ndarray, of_found: np.ndarray, groups: int) -> Tally:
        """Given the group of each true box and of each found one."""
        chosen = (
            *(of_true[~self.matches.is_crowd], of_true[self.is_missed]),
            *(of_found[self.is_right], of_found[self.is_false]),
        )
        return Tally(*(np.bincount(members, minlength=groups) for members in chosen))

    def by_class(self, classes: int) -> Tally:
        return self.tally(self.matches.true.labels, self.matches.found.labels, classes)

    def by_image(self) -> Tally:
        matches = self.matches
        return self.tally(matches.true.images, matches.found.images, matches.image_count)

    def confused_classes(self, background: int) -> tuple[np.ndarray, np.ndarray]:
        """The true and the found class of each find and each miss.

        A false find that lies on a missed box of another class is one mix-up.
        """
        matches, true, found = self.matches, self.matches.true, self.matches.found
        partners = np.where(self.is_right, matches.partners, NO_PARTNER)
        for image in np.intersect1d(found.images[self.is_false], true.images[self.is_missed]):
            rows, columns = found.rows_of(image), true.rows_of(image)
            rows, columns = rows[self.is_false[rows]], columns[self.is_missed[columns]]
            rows = rows[np.argsort(-matches.scores[rows], kind="stable")]
            _, places = paired(overlaps(found.corners[rows], true.corners[columns]))
            partners[rows] = np.where(places == NO_PARTNER, NO_PARTNER, columns[places])
        is_find = self.is_right | self.is_false
        is_alone = self.is_missed.copy()
        is_alone[partners[partners != NO_PARTNER]] = False
        # As an index, NO_PARTNER is the last place.
        beneath = np.append(true.labels, background)[partners[is_find]]
        return (
            np.concatenate([beneath, true.labels[is_alone]]),
            np.concatenate([found.labels[is_find], np.full(is_alone.sum(), background)]),
        )


class Rates(NamedTuple):
    """Over all boxes together, with each distinct score as the threshold, from the highest down."""

    thresholds: np.ndarray
    precision: np.ndarray
    recall: np.ndarray
    f1: np.ndarray


def rates_by_threshold(matches: Matches) -> Rates:
    falling, places = np.unique(-matches.scores, return_inverse=True)
    right, false = (
        np.bincount(places, matches.outcomes[:, 0] == outcome).cumsum()
        for outcome in (RIGHT, FALSE)
    )
    boxes = max(int((~matches.is_crowd).sum()), 1)
    precision = right / np.maximum(right + false, 1)
    return Rates(-falling, precision, right / boxes, 2 * right / (right + false + boxes))


def best_threshold(matches: Matches) -> float | None:
    """That with the best F1. None if no box is found at any score."""
    rates = rates_by_threshold(matches)
    if not rates.f1.any():
        return None
    # It lies halfway to the next score, so that a box which scores a little less is still found.
    best = int(rates.f1.argmax())
    return float(rates.thresholds[best : best + 2].mean())


def class_scores(finds: Finds, precisions: Precisions, names: Sequence[str]) -> ClassScores:
    tally = finds.by_class(len(names))
    scores: ClassScores = {}
    for label, name in enumerate(names):
        curves = precisions.by_class.get(label)
        scores[name] = {
            "ap": None if curves is None else float(curves.mean()),
            "ap50": None if curves is None else float(curves[0].mean()),
            "precision": tally.precision(label),
            "recall": tally.recall(label),
            "boxes": int(tally.boxes[label]),
        }
    return scores


def image_columns(finds: Finds, names: Sequence[str]) -> Columns:
    """For val_predictions.csv. An image's `loss` is 1 less its F1."""
    matches, tally = finds.matches, finds.by_image()

    def contents(labels: np.ndarray, bounds: np.ndarray, is_counted: np.ndarray) -> list[str]:
        images = map(slice, bounds[:-1], bounds[1:])
        counts = (np.bincount(labels[rows][is_counted[rows]]) for rows in images)
        return [counts_text(of_image.tolist(), names) for of_image in counts]

    wrong = tally.missed + tally.false
    return {
        "target": contents(matches.true.labels, matches.true.bounds, ~matches.is_crowd),
        "prediction": contents(matches.found.labels, matches.found.bounds, finds.is_confident),
        "loss": (wrong / np.maximum(2 * tally.right + wrong, 1)).astype(np.float32),
        "misses": tally.missed.tolist(),
        "false_finds": tally.false.tolist(),
    }
