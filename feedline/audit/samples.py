"""What the report says of a single sample."""

import numpy as np

from feedline.data.columns.rows import Rows
from feedline.data.fields.base import ModelInput
from feedline.data.fields.image.decoding import ORIGINALS
from feedline.data.loading.data import Data
from feedline.tasks.review.classes import counts_text


def sides_of(data: Data) -> np.ndarray:
    """For each position, the name of its split, or an empty text."""
    sides = np.full(data.splits.index.count, "", "U5")
    for split, positions in data.splits.positions.items():
        sides[positions] = split
    return sides


def have_image(image: ModelInput, rows: Rows) -> np.ndarray:
    """Which of the rows have it. One that lacks it has an original of no size."""
    originals = rows.columns.get(image.column + ORIGINALS)
    return np.ones(len(rows), bool) if originals is None else originals[:, 0] > 0


def label_of(data: Data, position: int) -> str | None:
    stored, target = data.splits.index.targets[position : position + 1], data.target
    if not target or np.isnan(stored).any() or not target.knows(stored).all():
        return None
    if target.outputs_per == "box":
        return counts_text(target.class_counts([stored]), target.classes) or "no boxes"
    return target.label(target.encode(stored)[0])


def names_in_label(data: Data, position: int) -> list[str]:
    """Each of a sample's classes, or each of its numbers as a text would spell it."""
    target, label = data.target, label_of(data, position)
    if target is None or label is None or target.is_spatial or not target.is_uniform():
        return []
    if target.has_one_class:
        return [label]
    stored = data.splits.index.targets[position : position + 1]
    if target.classes:
        return [target.classes[index] for index in np.flatnonzero(target.encode(stored)[0])]
    return [f"{value:.7g}" for value in target.numbers(stored).reshape(-1).tolist()]
