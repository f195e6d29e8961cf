"""Pairs found boxes with true ones, by COCO's rules. Every score and exhibit starts from this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

#: A dict for each image, as torchvision and torchmetrics have them.
Images = Sequence[Mapping[str, Tensor]]
#: The IoU from which two boxes may be a pair: 0.5, 0.55 and so on to 0.95.
IOU_LEVELS = np.linspace(0.5, 0.95, 10)
#: What a found box is at one level. One that only lies on a crowd is neither right nor false.
FALSE, RIGHT, IGNORED = 0, 1, 2
NO_PARTNER = -1


@dataclass(frozen=True)
class BoxList:
    """The boxes of many images, one image after the other."""

    corners: np.ndarray
    labels: np.ndarray
    #: Where each image's boxes begin, and then where the last one's end.
    bounds: np.ndarray

    @classmethod
    def of(cls, images: Images) -> Self:
        bounds = np.cumsum([0, *(len(image["labels"]) for image in images)])
        return cls(_joined(images, "boxes").reshape(-1, 4), _joined(images, "labels"), bounds)

    def rows_of(self, image: int) -> np.ndarray:
        return np.arange(self.bounds[image], self.bounds[image + 1])

    @property
    def images(self) -> np.ndarray:
        """Each box's image."""
        return np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))


@dataclass(frozen=True)
class Matches:
    true: BoxList
    is_crowd: np.ndarray
    found: BoxList
    scores: np.ndarray
    #: Found boxes x levels: `FALSE`, `RIGHT` or `IGNORED`.
    outcomes: np.ndarray
    #: For each found box, the row of its true box at an IoU of 0.5, or `NO_PARTNER`.
    partners: np.ndarray

    @property
    def image_count(self) -> int:
        return len(self.true.bounds) - 1


def match(found_images: Images, true_images: Images) -> Matches:
    found, true = BoxList.of(found_images), BoxList.of(true_images)
    scores, is_crowd = _joined(found_images, "scores"), _joined(true_images, "iscrowd") > 0
    outcomes = np.full((len(scores), len(IOU_LEVELS)), FALSE, np.int8)
    partners = np.full(len(scores), NO_PARTNER)
    for image in range(len(true_images)):
        rows, columns = found.rows_of(image), true.rows_of(image)
        if not (len(rows) and len(columns)):
            continue
        rows = rows[np.argsort(-scores[rows], kind="stable")]
        crowds = is_crowd[columns]
        ious = overlaps(found.corners[rows], true.corners[columns], crowds)
        ious[found.labels[rows, None] != true.labels[columns]] = 0
        is_right, places = paired(ious[:, ~crowds])
        is_on_crowd = ious[:, crowds].max(axis=1, initial=0)[:, None] >= IOU_LEVELS
        outcomes[rows] = np.where(is_right, RIGHT, np.where(is_on_crowd, IGNORED, FALSE))
        has_partner = is_right[:, 0]
        partners[rows[has_partner]] = columns[~crowds][places[has_partner]]
    return Matches(true, is_crowd, found, scores, outcomes, partners)


def overlaps(
    found: np.ndarray, true: np.ndarray, is_crowd: np.ndarray | bool = False
) -> np.ndarray:
    """Found x true: their IoU or, for a crowd, the share of the found box that lies on it.

    It is in float64 and adds nothing to the divisor, so that an IoU of exactly 0.5 is a match.
    """
    first, second = found.astype(np.float64).T[:, :, None], true.astype(np.float64).T[:, None]
    sides = np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])
    shared = np.maximum(sides, 0).prod(axis=0)
    own, other = ((boxes[2:] - boxes[:2]).prod(axis=0) for boxes in (first, second))
    whole = np.where(is_crowd, own, own + other - shared)
    return np.divide(shared, whole, out=np.zeros_like(shared), where=shared > 0)


def paired(ious: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At each level, each row in turn takes the free column that it overlaps most.

    Gives rows x levels, whether it got one, and each row's column at the first level.
    """
    rows, columns = np.nonzero(ious >= IOU_LEVELS[0])
    # Of equal overlaps the last comes first, as in pycocotools.
    order = np.lexsort((-columns, -ious[rows, columns], rows))
    rows, columns = rows[order], columns[order]
    levels_reached = np.searchsorted(IOU_LEVELS, ious[rows, columns], side="right")

    # A set of levels is an integer with a bit for each, so one pass serves all ten.
    row_taken, column_taken = [0] * ious.shape[0], [0] * ious.shape[1]
    places = np.full(len(ious), NO_PARTNER)
    candidates = zip(rows.tolist(), columns.tolist(), levels_reached.tolist(), strict=True)
    for row, column, reached in candidates:
        free = (2**reached - 1) & ~row_taken[row] & ~column_taken[column]
        row_taken[row] |= free
        column_taken[column] |= free
        if free & 1:
            places[row] = column
    bits = 2 ** np.arange(len(IOU_LEVELS))
    return np.array(row_taken, np.int64)[:, None] & bits > 0, places


def _joined(images: Images, key: str) -> np.ndarray:
    return torch.cat([image[key] for image in images]).cpu().numpy()
