"""Targets that lie in the image, points and masks, go wherever its pixels go."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from feedline.data.columns.rows import Rows
from feedline.data.fields.image.codec import ImageInput
from feedline.data.fields.image.decoding import ORIGINALS
from feedline.data.reading.layout import MASK, TARGET
from feedline.data.targets.base import Target
from feedline.data.targets.masks import MASK_VALUES
from feedline.runtime.randomness import key

# What PyTorch's losses leave out unasked.
IGNORED = -100


@dataclass
class Aligner:
    image: ImageInput
    target: Target | None
    flip_pairs: list[list[int]]

    def sizes(self, rows: Rows) -> np.ndarray:
        """The height and width of each original."""
        return rows.columns[self.image.column + ORIGINALS][:, :2]

    def targets(self, rows: Rows, seed: int | None) -> np.ndarray:
        assert self.target
        settings, images = self.image.settings, rows.columns[self.image.column]
        augment = settings.augment_for(seed)
        size = images[0].shape[:2] if settings.keeps_size else settings.size
        if MASK in rows.columns:
            masks = augment.place(rows.columns[MASK], size, rows.ids, key(seed), exact=True)
            return self._class_of_value[masks[..., 0]]
        points = self.target.encode(rows.columns[TARGET]).reshape(len(rows), -1, 2)
        shares = (points + 0.5) / self.sizes(rows)[:, None, ::-1]
        points, flipped = augment.follow(shares, images, size, rows.ids, key(seed))
        order = np.arange(points.shape[1])
        for pair in self.flip_pairs:
            order[pair] = pair[::-1]
        points[flipped] = points[flipped][:, order]
        return points.astype(np.float32)

    @cached_property
    def _class_of_value(self) -> np.ndarray:
        assert self.target
        classes = np.full(MASK_VALUES, IGNORED)
        classes[self.target.mask_values] = range(len(self.target.mask_values))
        return classes
