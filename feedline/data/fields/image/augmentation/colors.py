"""Colour changes and erasing, on float tensors on the device. They move no pixel."""

import numpy as np
import torch

from feedline.runtime.randomness import key, uniform
from feedline.runtime.transfer import sent

# An erased rectangle covers from 2% to 32% of the image, and is up to 3 times as long as wide.
_MIN_ERASED_AREA = 0.02
_ERASED_AREA_RANGE = 0.3
_MAX_ERASED_ASPECT = 3


def recolor(images: torch.Tensor, strength: float, ids: np.ndarray, seed: int) -> torch.Tensor:
    """Change brightness, saturation and contrast of N x C x H x W values from 0 to 255."""
    draws = uniform(key(seed, "color"), ids, 3)
    factors = 1 + strength * (2 * draws - 1)
    brightness, contrast, saturation = _per_image(factors, images)
    images = images * brightness
    images = torch.lerp(images.mean(1, keepdim=True), images, saturation)
    images = torch.lerp(images.mean((1, 2, 3), keepdim=True), images, contrast)
    return images.clamp_(0, 255)


def random_erase(images: torch.Tensor, chance: float, ids: np.ndarray, seed: int) -> torch.Tensor:
    """Random erasing: set a rectangle to zero in some normalised images, in place."""
    top, bottom, left, right = _per_image(_erased_boxes(chance, ids, seed), images)
    height, width = images.shape[2:]
    y = _pixel_centres(height, images.device)[:, None]
    x = _pixel_centres(width, images.device)
    is_inside = (y >= top) & (y < bottom) & (x >= left) & (x < right)
    return images.masked_fill_(is_inside, 0)


def _erased_boxes(chance: float, ids: np.ndarray, seed: int) -> np.ndarray:
    """Four rows, as shares of the image: top, bottom, left and right. A box may be empty."""
    draws = uniform(key(seed, "erase"), ids, 5)
    erase_draw, area_draw, aspect_draw, top_draw, left_draw = draws
    is_erased = erase_draw < chance
    area = np.where(is_erased, _MIN_ERASED_AREA + _ERASED_AREA_RANGE * area_draw, 0)
    aspect = _MAX_ERASED_ASPECT ** (2 * aspect_draw - 1)
    height = np.sqrt(area / aspect)
    width = np.sqrt(area * aspect)
    top = top_draw * (1 - height)
    left = left_draw * (1 - width)
    return np.array([top, top + height, left, left + width])


def _pixel_centres(length: int, device: torch.device) -> torch.Tensor:
    """The centre of each pixel along one axis, as a share of that axis."""
    return (torch.arange(length, device=device) + 0.5) / length


def _per_image(rows: np.ndarray, images: torch.Tensor) -> torch.Tensor:
    """Rows of one number per image, on the device and shaped to broadcast over the images."""
    return sent(rows.astype(np.float32), images.device)[..., None, None, None]
