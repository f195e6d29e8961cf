"""Takes targets that lie in the image, such as points and masks, wherever its pixels go."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from feedline.data.columns.rows import Column
from feedline.data.fields.image.augmentation.augment import Augment
from feedline.data.fields.image.augmentation.marks import Boxes, Masks, Points, SomeMarks, followed
from feedline.data.fields.image.values.transforms import Transform
from feedline.errors import FeedlineError
from feedline.runtime.randomness import PrivateRandom, key, seed_globals

#: An augmented box stays if this share of it is in sight, or if it fills this share of the frame.
_LEAST_VISIBLE_SHARE = 0.25
#: In the batch's pixels. Rounding must not drop a box of just one pixel.
_LEAST_BOX_SIDE = 0.99


@dataclass(frozen=True)
class Placement:
    """The crop, rotation, zoom, shift and flips of each image in one batch."""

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
        """N x H x W x C, from masks of the stored images' sizes. No value is interpolated.

        What comes from outside the image is 0.
        """
        return self._placed_masks(masks)[0]

    def place_classes(self, masks: Column, class_of_value: np.ndarray, outside: int) -> np.ndarray:
        """N x H x W classes, from masks of one band. `outside` is where the image has ended."""
        values, is_inside = self._placed_masks(masks)
        classes = class_of_value[values[..., 0]]
        if is_inside is not None:
            classes[~is_inside] = outside
        return classes

    def place_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """N x K x 2 points in the batch's pixels, and which of the samples are mirrored.

        The points come as x and y in the pixels of the originals.
        """
        return self._placed_points((points + 0.5) / self.original_sizes[:, None, ::-1])

    def are_lost(self, points: np.ndarray) -> np.ndarray:
        """Which placed points have left the frame. A mere crop or shift leaves them all known."""
        if not self.augment.warps:
            return np.zeros(points.shape[:2], bool)
        return _are_outside(points, self.size)

    def place_boxes(self, shares: np.ndarray, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Boxes x 4 corners in the batch's pixels, and which of the boxes are still in sight.

        The corners come as shares of the originals. `images` has each box's row in the batch.
        """
        matrices = self.augment.matrices(self.images, self.size, self.ids, self.seed)[images]
        linear, origins = matrices[..., :2], matrices[..., 2]
        starts, ends = shares[:, None, :2], shares[:, None, 2:]
        centres = (linear * (starts + ends) / 2).sum(axis=2) + origins
        # These bound the ellipse within the box. Few objects reach into their box's corners, so
        # the hull of the rotated corners would be too large. Without rotation, both are the same.
        radii = np.linalg.norm(linear * (ends - starts) / 2, axis=2)
        first, last = self._in_sight()[:, images]
        corners = np.hstack([(centres + way * radii).clip(first, last) for way in (-1, 1)])
        if not self.augment.cuts:
            return corners, np.ones(len(corners), bool)
        areas = (corners[:, 2:] - corners[:, :2]).prod(axis=1)
        most_visible = np.minimum(4 * radii.prod(axis=1), self.size[0] * self.size[1])
        return corners, _are_thick(corners) & (areas >= _LEAST_VISIBLE_SHARE * most_visible)

    def transformed_images(self) -> Column | None:
        """Once the target is placed: the images, if the user's transforms have run on them."""
        return None

    def _in_sight(self) -> np.ndarray:
        """2 x N x 2: the first and the last x and y that show the image, and no repeated edge."""
        frame, offsets = np.array(self.size[::-1]), np.zeros((len(self.ids), 2))
        if self.augment.shift and not self.augment.warps:
            down, right, flipped, upended = self.augment.draw_moves(self.size, self.ids, self.seed)
            offsets = np.where([flipped, upended], [right, down], [-right, -down]).T
        return np.clip([offsets, offsets + frame], 0, frame)

    def _placed_masks(self, masks: Column) -> tuple[np.ndarray, np.ndarray | None]:
        """And which pixels come from the image, unless all do."""

        def place(layers: Column) -> np.ndarray:
            return self.augment.crop_shift_flip(layers, self.size, self.ids, self.seed, exact=True)

        if not self.augment.warps:
            return place(masks), None
        wholes = [np.ones((*mask.shape[:2], 1), np.uint8) for mask in masks]
        return place(masks), place(wholes)[..., 0] > 0

    def _placed_points(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.augment.transform_points(shares, self.images, self.size, self.ids, self.seed)


@dataclass(frozen=True)
class FixedTransformPlacement(Placement):
    """`images` are those after `dataset.transform`, which at most resizes each as a whole."""

    def transformed_images(self) -> Column | None:
        return self.images

    def _placed_masks(self, masks: Column) -> tuple[np.ndarray, np.ndarray | None]:
        return super()._placed_masks([mask.values for mask in _at_sizes_of(self.images, masks)])


@dataclass(frozen=True)
class RandomTransformPlacement(Placement):
    """`augment.transform` moves each image with its target, and both are stretched to the size.

    Only the target knows what it holds, so the transform runs when the target asks to be placed.
    """

    transform: Transform
    #: Whether the batch has the size that the transform gives, and not `size`.
    keeps_size: bool
    _moved_images: list[np.ndarray] = field(default_factory=list, init=False)

    def are_lost(self, points: np.ndarray) -> np.ndarray:
        return _are_outside(points, self._stretch().size)

    def place_boxes(self, shares: np.ndarray, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        places = [np.flatnonzero(images == row) for row in range(len(self.ids))]
        moved = self._follow([Boxes(shares[own], np.arange(len(own))) for own in places])
        # A box that the transform has dropped stays without an area.
        moved_shares = np.zeros(shares.shape)
        for own, boxes in zip(places, moved, strict=True):
            moved_shares[own[boxes.numbers]] = boxes.shares
        corners, _ = self._stretch().place_boxes(moved_shares, images)
        return corners, _are_thick(corners)

    def transformed_images(self) -> Column | None:
        return self._moved_images or None

    def _placed_masks(self, masks: Column) -> tuple[np.ndarray, np.ndarray | None]:
        moved = self._follow(_at_sizes_of(self.images, masks))
        stretch = self._stretch()
        is_inside = stretch.place_masks(
            [mask.is_inside.view(np.uint8)[..., None] for mask in moved]
        )
        return stretch.place_masks([mask.values for mask in moved]), is_inside[..., 0] > 0

    def _placed_points(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        moved = self._follow(list(map(Points, shares)))
        placed, _ = self._stretch()._placed_points(np.array([points.shares for points in moved]))
        return placed, np.array([points.is_mirrored for points in moved])

    def _follow(self, all_marks: Sequence[SomeMarks]) -> list[SomeMarks]:
        outputs = []
        with PrivateRandom():
            for image, marks, position in zip(self.images, all_marks, self.ids, strict=True):
                seed_globals(key("transform", self.seed, position))
                outputs.append(followed(self.transform, image, marks))
        images = [image for image, _ in outputs]
        # A user's target may be placed in several parts, and all must lie in the same images.
        if not all(map(np.array_equal, self._moved_images, images)):
            raise FeedlineError(
                "augment.transform moves an image differently for each part of its target. Leave "
                "out the steps that look at the target, such as RandomIoUCrop."
            )
        self._moved_images[:] = images
        return [marks for _, marks in outputs]

    def _stretch(self) -> Placement:
        images = self._moved_images
        size = images[0].shape[:2] if self.keeps_size else self.size
        return Placement(self.augment, images, self.original_sizes, size, self.ids, self.seed)


def _are_thick(corners: np.ndarray) -> np.ndarray:
    return (corners[:, 2:] - corners[:, :2] >= _LEAST_BOX_SIDE).all(axis=1)


def _are_outside(points: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return ((points < -0.5) | (points + 0.5 > size[::-1])).any(axis=-1)


def _at_sizes_of(images: Column, masks: Column) -> list[Masks]:
    return [Masks.whole(mask, image.shape[:2]) for image, mask in zip(images, masks, strict=True)]
