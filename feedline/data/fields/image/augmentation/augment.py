"""Augmentation of whole batches, drawn from (seed, epoch, position) alone.

An image is cropped, rotated and zoomed, brought to the size, shifted, and flipped, as a NumPy array
in a worker. Throughout, `ids` has the position of each sample in the batch, and `size` is
(height, width).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from feedline.data.fields.image.augmentation.warping import warp
from feedline.data.fields.image.values.resizing import MOST_CHANNELS, resize
from feedline.runtime.randomness import key, uniform
from feedline.runtime.transfer import sent

#: One N x H x W x C array, or N arrays of H x W x C whose sizes may differ.
Images = np.ndarray | Sequence[np.ndarray]

# A random crop's aspect ratio differs from the output's by up to this factor, either way.
_MAX_CROP_STRETCH = 4 / 3
# Up to this difference of aspect ratios, which is just over 16:9 to a square, an image is cropped.
MOST_CROPPED_ASPECT = 1.8
_FLIP_PROBABILITY = 0.5


@dataclass(frozen=True)
class Augment:
    #: The largest shift, as a share of the image's height and width.
    shift: float = 0
    #: The smallest share of the image's area that a random crop keeps. 1 turns cropping off.
    crop: float = 1
    #: Whether half of the images are mirrored from left to right.
    flip: bool = False
    #: The largest relative change of brightness, contrast and saturation.
    color: float = 0
    #: The probability that a rectangle of an image is erased.
    erase: float = 0
    #: Stretch the whole image to the size, where a centred crop would lose targets at its edges.
    shows_all: bool = False
    #: Stretch those images of which a centred crop would lose about half, or more.
    shows_long_images: bool = False
    #: The largest angle, either way, in degrees.
    rotate: float = 0
    #: Whether half of the images are mirrored from top to bottom.
    vertical_flip: bool = False
    #: The largest zoom, in or out, as a share of the image's sides.
    scale: float = 0

    @property
    def warps(self) -> bool:
        """Whether a pixel may come from outside the image."""
        return bool(self.rotate or self.scale)

    @property
    def cuts(self) -> bool:
        """Whether a part of the image may leave the frame by chance."""
        return self.warps or self.crop < 1 or self.shift > 0

    @property
    def _shifts_or_flips(self) -> bool:
        return bool(self.shift or self.flip or self.vertical_flip)

    def for_validation(self) -> "Augment":
        """It frames an image alike, and draws nothing."""
        return Augment(shows_all=self.shows_all, shows_long_images=self.shows_long_images)

    def describe(self) -> str:
        steps = []
        if self.crop < 1:
            steps.append(f"random crop of {self.crop:.0%} to 100%")
        if self.rotate:
            steps.append(f"rotation by up to {self.rotate:g} degrees")
        if self.scale:
            steps.append(f"zoom by up to {100 * self.scale:.2g}%")
        if self.shift:
            steps.append(f"shift by up to {100 * self.shift:.2g}%")
        if self.flip:
            steps.append("flip")
        if self.vertical_flip:
            steps.append("vertical flip")
        if self.color:
            steps.append("colour changes")
        if self.erase:
            steps.append("erasing")
        return ", ".join(steps) or "none"

    def crop_shift_flip(
        self,
        images: Images,
        size: tuple[int, int],
        ids: np.ndarray,
        seed: int,
        *,
        exact: bool = False,
        fill: np.ndarray | float = 0,
        empty: Callable[..., np.ndarray] = np.empty,
    ) -> np.ndarray:
        """One N x H x W x C array: each image at `size`, after all of its moves.

        With `exact`, as for masks, no value is interpolated. `fill` is what lies outside a rotated
        or zoomed image. `empty` allocates the array, as `np.empty` does. The input is never
        changed, but may be returned as it is.
        """
        shape = (len(images), *size, images[0].shape[2])
        if self.warps:
            batch, fill = empty(shape, images[0].dtype), np.broadcast_to(fill, shape[3])
            matrices = self.matrices(images, size, ids, seed)
            for image, out, matrix in zip(images, batch, matrices, strict=True):
                warp(image, out, matrix, fill, exact)
            return batch
        if self.crop == 1 and isinstance(images, np.ndarray) and images.shape[1:3] == size:
            batch = images
        else:
            batch = empty(shape, images[0].dtype)
            boxes = self._crop_boxes(images, size, ids, seed).T.tolist()
            for image, out, (top, left, height, width) in zip(images, batch, boxes, strict=True):
                resize(image[top : top + height, left : left + width], out, exact)
        if not self._shifts_or_flips:
            return batch

        down, right, flipped, upended = self.draw_moves(size, ids, seed)
        if self.shift:
            batch = self._shifted(batch, size, down, right)
        if batch is images:
            batch = batch.copy()  # The flips work in place, and the input is the caller's.
        for axis, chosen in enumerate((upended, flipped)):
            if batch.shape[3] > MOST_CHANNELS:
                batch[chosen] = np.flip(batch[chosen], axis + 1)
            else:
                for index in np.flatnonzero(chosen):
                    cv2.flip(batch[index], axis, dst=batch[index])
        return batch

    def shift_flip_on_device(self, batch: torch.Tensor, ids: np.ndarray, seed: int) -> torch.Tensor:
        """The same shift and flips as in `crop_shift_flip`, for N x H x W x C on the device."""
        if not self._shifts_or_flips:
            return batch
        count, height, width = batch.shape[:3]
        moves = sent(np.array(self.draw_moves((height, width), ids, seed)), batch.device)
        down, right, flipped, upended = moves[..., None, None]
        samples = torch.arange(count, device=batch.device)
        y = torch.arange(height, device=batch.device)
        x = torch.arange(width, device=batch.device)
        # Each output pixel is looked up in the input. Clamping repeats the pixels at the edge.
        mirrored_y = torch.where(upended > 0, height - 1 - y[:, None], y[:, None])
        source_rows = (mirrored_y + down).clamp(0, height - 1)
        mirrored_x = torch.where(flipped > 0, width - 1 - x, x)
        source_columns = (mirrored_x + right).clamp(0, width - 1)
        return batch[samples[:, None, None], source_rows, source_columns]

    def transform_points(
        self, points: np.ndarray, images: Images, size: tuple[int, int], ids: np.ndarray, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where `crop_shift_flip` takes N x K x 2 keypoints, and which samples it mirrors.

        `points` are shares of each image's width and height. The result is x and y in pixels of
        the output, with (0, 0) at the centre of the first pixel. Two flips are half a turn, and
        so mirror nothing.
        """
        out_height, out_width = size
        image_height, image_width = _image_sizes(images)[..., None]
        top, left, crop_height, crop_width = self._crop_boxes(images, size, ids, seed)[..., None]
        down, right, flipped, upended = self.draw_moves(size, ids, seed)
        x_in_crop = points[..., 0] * image_width - left
        y_in_crop = points[..., 1] * image_height - top
        if self.warps:
            # This comes before any stretch to the size, which would make a shear of a rotation.
            x_in_crop, y_in_crop = self._rotated_and_zoomed(
                x_in_crop, y_in_crop, crop_width, crop_height, uniform(key(seed, "warp"), ids, 4)
            )
        x = x_in_crop * out_width / crop_width - right[:, None]
        y = y_in_crop * out_height / crop_height - down[:, None]
        x = np.where(flipped[:, None], out_width - x, x)
        y = np.where(upended[:, None], out_height - y, y)
        return np.stack([x, y], axis=-1) - 0.5, flipped ^ upended

    def matrices(
        self, images: Images, size: tuple[int, int], ids: np.ndarray, seed: int
    ) -> np.ndarray:
        """N x 2 x 3: each takes shares of its image to pixels from the output's corner."""
        corners = np.broadcast_to([[1, 0], [0, 1], [0, 0]], (len(ids), 3, 2))
        columns = self.transform_points(corners, images, size, ids, seed)[0] + 0.5
        columns[:, :2] -= columns[:, 2:]
        return columns.transpose(0, 2, 1)

    def draw_moves(
        self, size: tuple[int, int], ids: np.ndarray, seed: int
    ) -> tuple[np.ndarray, ...]:
        """How many pixels down and right each sample's window goes, and its two flips."""
        down_draw, right_draw, flip_draw = uniform(key(seed, "move"), ids, 3)
        max_down, max_right = self._max_shift(size)
        down = _whole_offsets(down_draw, max_down)
        right = _whole_offsets(right_draw, max_right)
        flipped = (flip_draw < _FLIP_PROBABILITY) & self.flip
        upended = np.zeros(len(ids), bool)
        if self.vertical_flip:
            upended = uniform(key(seed, "vertical flip"), ids, 1)[0] < _FLIP_PROBABILITY
        return down, right, flipped, upended

    def _rotated_and_zoomed(
        self, x: np.ndarray, y: np.ndarray, width: np.ndarray, height: np.ndarray, draws: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Points of each crop, turned about its centre. It lands anywhere in the room it leaves."""
        angle_draw, zoom_draw, across_draw, down_draw = 2 * draws[..., None] - 1
        angle, zoom = np.radians(self.rotate * angle_draw), 1 + self.scale * zoom_draw
        cos, sin = zoom * np.cos(angle), zoom * np.sin(angle)
        x, y = x - width / 2, y - height / 2
        centre_x = width / 2 * (1 + (1 - zoom) * across_draw)
        centre_y = height / 2 * (1 + (1 - zoom) * down_draw)
        return cos * x - sin * y + centre_x, sin * x + cos * y + centre_y

    def _max_shift(self, size: tuple[int, int]) -> tuple[int, int]:
        """The largest vertical and horizontal shift in pixels."""
        if not self.shift:
            return 0, 0
        height, width = size
        return max(round(self.shift * height), 1), max(round(self.shift * width), 1)

    def _shifted(
        self, batch: np.ndarray, size: tuple[int, int], down: np.ndarray, right: np.ndarray
    ) -> np.ndarray:
        """Pad the images by repeating their edges, and cut each sample's window out of that."""
        max_down, max_right = self._max_shift(size)
        padding = [(0, 0), (max_down, max_down), (max_right, max_right), (0, 0)]
        padded = np.pad(batch, padding, "edge")
        windows = sliding_window_view(padded, batch.shape[1:], axis=(1, 2, 3))  # type: ignore
        return windows[np.arange(len(batch)), max_down + down, max_right + right, 0]

    def _crop_boxes(
        self, images: Images, size: tuple[int, int], ids: np.ndarray, seed: int
    ) -> np.ndarray:
        """Four rows, in pixels: the top, left, height and width of each image's crop.

        Without random cropping, this is the largest centred box of the output's aspect ratio.
        """
        image_sizes = _image_sizes(images)
        image_height, image_width = image_sizes
        out_height, out_width = size
        own_aspect, out_aspect = image_width / image_height, out_width / out_height
        aspect = own_aspect if self.shows_all else out_aspect
        if self.shows_long_images:
            aspect = np.where(is_much_longer(own_aspect, out_aspect), own_aspect, aspect)
        area = image_height * image_width
        # These say how much of the room that the crop leaves lies above it, and left of it.
        share_above = share_left = 0.5
        if self.crop < 1:
            area_draw, aspect_draw, share_above, share_left = uniform(key(seed, "crop"), ids, 4)
            area = area * (self.crop + (1 - self.crop) * area_draw)
            aspect = aspect * _MAX_CROP_STRETCH ** (2 * aspect_draw - 1)
        tallest_that_fits = np.minimum(image_height, image_width / aspect)
        exact_height = np.minimum(tallest_that_fits, np.sqrt(area / aspect))
        height, width = np.clip(np.rint([exact_height, exact_height * aspect]), 1, image_sizes)
        top = np.rint((image_height - height) * share_above)
        left = np.rint((image_width - width) * share_left)
        return np.array([top, left, height, width]).astype(int)


def is_much_longer(aspect: np.ndarray | float, other: float) -> np.ndarray:
    """Whether two ratios of width to height differ too much for a crop, either way."""
    return np.maximum(aspect / other, other / aspect) > MOST_CROPPED_ASPECT


def _whole_offsets(draws: np.ndarray, limit: int) -> np.ndarray:
    """Turn uniform draws from [0, 1) into integers from -limit to limit."""
    return (draws * (2 * limit + 1)).astype(int) - limit


def _image_sizes(images: Images) -> np.ndarray:
    """Two rows: the height and the width of each image."""
    return np.array([image.shape[:2] for image in images]).T
