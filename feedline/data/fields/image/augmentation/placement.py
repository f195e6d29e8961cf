"""Takes targets that lie in the image, such as points and masks, wherever its pixels go."""

from dataclasses import dataclass

import numpy as np

from feedline.data.columns.rows import Column
from feedline.data.fields.image.augmentation.augment import Augment


@dataclass(frozen=True)
class Placement:
    """The crop, shift and flip of each image in one batch."""

    augment: Augment
    #: As they are stored, which may be smaller than the originals.
    images: Column
    #: The height and width of each original.
    original_sizes: np.ndarray
    #: The height and width in the batch.
    size: tuple[int, int]
    ids: np.ndarray
    seed: int

    def place_masks(self, masks: Column) -> np.ndarray:
        """N x H x W x C, from masks of the stored images' sizes. No value is interpolated."""
        return self.augment.crop_shift_flip(masks, self.size, self.ids, self.seed, exact=True)

    def place_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """N x K x 2 points in the batch's pixels, and which of the samples are flipped.

        The points come as x and y in the pixels of the originals.
        """
        shares = (points + 0.5) / self.original_sizes[:, None, ::-1]
        return self.augment.transform_points(shares, self.images, self.size, self.ids, self.seed)

    def place_boxes(self, shares: np.ndarray, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Boxes x 4 corners in the batch's pixels, and which of the boxes are still in sight.

        The corners come as shares of the originals. `images` has each box's row in the batch.
        """
        pictures = [self.images[row] for row in images.tolist()]
        if not pictures:
            return shares, np.zeros(0, bool)
        ends, _ = self.augment.transform_points(
            shares.reshape(-1, 2, 2), pictures, self.size, self.ids[images], self.seed
        )
        ends = (np.sort(ends, axis=1) + 0.5).clip(0, self.size[::-1])
        return ends.reshape(-1, 4), (ends[:, 1] > ends[:, 0]).all(axis=1)
