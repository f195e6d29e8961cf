"""Augmentation of whole batches, drawn from (seed, epoch, position) alone.

Cropping, shifting and flipping work on NumPy arrays in the workers. Colour changes and erasing
work on float tensors on the device. Throughout, `ids` has the position of each sample in the
batch, and `size` is (height, width).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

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
# An erased rectangle covers from 2% to 32% of the image, and is up to 3 times as long as wide.
_MIN_ERASED_AREA = 0.02
_ERASED_AREA_RANGE = 0.3
_MAX_ERASED_ASPECT = 3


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

    def for_validation(self) -> "Augment":
        """It frames an image alike, and draws nothing."""
        return Augment(shows_all=self.shows_all, shows_long_images=self.shows_long_images)

    def describe(self) -> str:
        steps = []
        if self.crop < 1:
            steps.append(f"random crop of {self.crop:.0%} to 100%")
        if self.shift:
            steps.append(f"shift by up to {100 * self.shift:.2g}%")
        if self.flip:
            steps.append("flip")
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
        empty: Callable[..., np.ndarray] = np.empty,
    ) -> np.ndarray:
        """One N x H x W x C array: each image cropped to `size`, then shifted and flipped.

        With `exact`, as for masks, no value is interpolated. `empty` allocates the array, as
        `np.empty` does. The input is never changed, but may be returned as it is.
        """
        if self.crop == 1 and isinstance(images, np.ndarray) and images.shape[1:3] == size:
            batch = images
        else:
            channels = images[0].shape[2]
            batch = empty((len(images), *size, channels), images[0].dtype)
            boxes = self._crop_boxes(images, size, ids, seed).T.tolist()
            for image, out, (top, left, height, width) in zip(images, batch, boxes, strict=True):
                resize(image[top : top + height, left : left + width], out, exact)
        if not self.shift and not self.flip:
            return batch

        down, right, flipped = self.draw_moves(size, ids, seed)
        if self.shift:
            batch = self._shifted(batch, size, down, right)
        if self.flip:
            if batch is images:
                batch = batch.copy()  # The flip works in place, and the input is the caller's.
            if batch.shape[3] > MOST_CHANNELS:
                batch[flipped] = batch[flipped, :, ::-1]
            else:
                for index in np.flatnonzero(flipped):
                    cv2.flip(batch[index], 1, dst=batch[index])
        return batch

    def shift_flip_on_device(self, batch: torch.Tensor, ids: np.ndarray, seed: int) -> torch.Tensor:
        """The same shift and flip as in `place`, for an N x H x W x C batch on the device."""
        if not self.shift and not self.flip:
            return batch
        count, height, width = batch.shape[:3]
        moves = sent(np.array(self.draw_moves((height, width), ids, seed)), batch.device)
        down, right, flipped = moves[..., None, None]
        samples = torch.arange(count, device=batch.device)
        y = torch.arange(height, device=batch.device)
        x = torch.arange(width, device=batch.device)
        # Each output pixel is looked up in the input. Clamping repeats the pixels at the edge.
        source_rows = (y[:, None] + down).clamp(0, height - 1)
        mirrored_x = torch.where(flipped > 0, width - 1 - x, x)
        source_columns = (mirrored_x + right).clamp(0, width - 1)
        return batch[samples[:, None, None], source_rows, source_columns]

    def transform_points(
        self, points: np.ndarray, images: Images, size: tuple[int, int], ids: np.ndarray, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where `crop_shift_flip` takes N x K x 2 keypoints, and which samples it flips.

        `points` are shares of each image's width and height. The result is x and y in pixels of
        the output, with (0, 0) at the centre of the first pixel.
        """
        out_height, out_width = size
        image_height, image_width = _image_sizes(images)[..., None]
        top, left, crop_height, crop_width = self._crop_boxes(images, size, ids, seed)[..., None]
        down, right, flipped = self.draw_moves(size, ids, seed)
        x_in_crop = points[..., 0] * image_width - left
        y_in_crop = points[..., 1] * image_height - top
        x = x_in_crop * out_width / crop_width - right[:, None]
        y = y_in_crop * out_height / crop_height - down[:, None]
        x = np.where(flipped[:, None], out_width - x, x)
        return np.stack([x, y], axis=-1) - 0.5, flipped

    def draw_moves(
        self, size: tuple[int, int], ids: np.ndarray, seed: int
    ) -> tuple[np.ndarray, ...]:
        """How many pixels down and right each sample's window goes, and whether it is flipped."""
        down_draw, right_draw, flip_draw = uniform(key(seed, "move"), ids, 3)
        max_down, max_right = self._max_shift(size)
        down = _whole_offsets(down_draw, max_down)
        right = _whole_offsets(right_draw, max_right)
        flipped = (flip_draw < _FLIP_PROBABILITY) & self.flip
        return down, right, flipped

    def recolor(self, images: torch.Tensor, ids: np.ndarray, seed: int) -> torch.Tensor:
        """Change brightness, saturation and contrast of N x C x H x W values from 0 to 255."""
        draws = uniform(key(seed, "color"), ids, 3)
        factors = 1 + self.color * (2 * draws - 1)
        brightness, contrast, saturation = _per_image(factors, images)
        images = images * brightness
        images = torch.lerp(images.mean(1, keepdim=True), images, saturation)
        images = torch.lerp(images.mean((1, 2, 3), keepdim=True), images, contrast)
        return images.clamp_(0, 255)

    def random_erase(self, images: torch.Tensor, ids: np.ndarray, seed: int) -> torch.Tensor:
        """Random erasing: set a rectangle to zero in some normalised images, in place."""
        top, bottom, left, right = _per_image(self._erased_boxes(ids, seed), images)
        height, width = images.shape[2:]
        y = _pixel_centres(height, images.device)[:, None]
        x = _pixel_centres(width, images.device)
        is_inside = (y >= top) & (y < bottom) & (x >= left) & (x < right)
        return images.masked_fill_(is_inside, 0)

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

    def _erased_boxes(self, ids: np.ndarray, seed: int) -> np.ndarray:
        """Four rows, as shares of the image: top, bottom, left and right. A box may be empty."""
        draws = uniform(key(seed, "erase"), ids, 5)
        erase_draw, area_draw, aspect_draw, top_draw, left_draw = draws
        is_erased = erase_draw < self.erase
        area = np.where(is_erased, _MIN_ERASED_AREA + _ERASED_AREA_RANGE * area_draw, 0)
        aspect = _MAX_ERASED_ASPECT ** (2 * aspect_draw - 1)
        height = np.sqrt(area / aspect)
        width = np.sqrt(area * aspect)
        top = top_draw * (1 - height)
        left = left_draw * (1 - width)
        return np.array([top, top + height, left, left + width])


def is_much_longer(aspect: np.ndarray | float, other: float) -> np.ndarray:
    """Whether two ratios of width to height differ too much for a crop, either way."""
    return np.maximum(aspect / other, other / aspect) > MOST_CROPPED_ASPECT


def _whole_offsets(draws: np.ndarray, limit: int) -> np.ndarray:
    """Turn uniform draws from [0, 1) into integers from -limit to limit."""
    return (draws * (2 * limit + 1)).astype(int) - limit


def _pixel_centres(length: int, device: torch.device) -> torch.Tensor:
    """The centre of each pixel along one axis, as a share of that axis."""
    return (torch.arange(length, device=device) + 0.5) / length


def _per_image(rows: np.ndarray, images: torch.Tensor) -> torch.Tensor:
    """Rows of one number per image, on the device and shaped to broadcast over the images."""
    return sent(rows.astype(np.float32), images.device)[..., None, None, None]


def _image_sizes(images: Images) -> np.ndarray:
    """Two rows: the height and the width of each image."""
    return np.array([image.shape[:2] for image in images]).T
