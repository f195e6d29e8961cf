"""Augmentation of whole batches, drawn from (seed, epoch, position) alone.

Geometry works on uint8 in the workers. Colour and erasing work on floats on the device.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from feedline.runtime.randomness import key, uniform
from feedline.runtime.transfer import sent

_WIDEST = 4 / 3


@dataclass(frozen=True)
class Augment:
    shift: float = 0
    crop: float = 1
    flip: bool = False
    color: float = 0
    erase: float = 0
    #: Stretch the whole image to the size, where a centred crop would lose targets at its edges.
    shows_all: bool = False

    def describe(self) -> str:
        steps = [
            self.crop < 1 and f"random crop of {self.crop:.0%} to 100%",
            self.shift and f"shift by up to {self.shift:.0%}",
            self.flip and "flip",
            self.color and "colour changes",
            self.erase and "erasing",
        ]
        return ", ".join(str(step) for step in steps if step) or "none"

    def place(
        self,
        images: Any,
        size: tuple[int, int],
        ids: np.ndarray,
        seed: int,
        *,
        exact: bool = False,
        empty: Callable[..., np.ndarray] = np.empty,
    ) -> np.ndarray:
        """One N x H x W x C array: each image cropped to `size`, then shifted and flipped.

        With `exact`, as for masks, no value is interpolated.
        """
        if self.crop == 1 and isinstance(images, np.ndarray) and images.shape[1:3] == size:
            batch = images
        else:
            batch = empty((len(images), *size, images[0].shape[2]), images[0].dtype)
            boxes = self._boxes(images, size, ids, seed).T.tolist()
            for image, out, (top, left, height, width) in zip(images, batch, boxes, strict=True):
                resize(image[top : top + height, left : left + width], out, exact)
        if not self.shift and not self.flip:
            return batch
        down, right, flipped = self.moves(size, ids, seed)
        if self.shift:
            rows, columns = self._reach(size)
            padded = np.pad(batch, [(0, 0), (rows, rows), (columns, columns), (0, 0)], "edge")
            views = sliding_window_view(padded, batch.shape[1:], axis=(1, 2, 3))  # type: ignore
            batch = views[np.arange(len(batch)), rows + down, columns + right, 0]
        if self.flip:
            batch = batch.copy() if batch is images else batch
            for row in np.flatnonzero(flipped):
                cv2.flip(batch[row], 1, dst=batch[row])
        return batch

    def moved(self, batch: torch.Tensor, ids: np.ndarray, seed: int) -> torch.Tensor:
        """The shift and the flip of `place`, on the device."""
        if not self.shift and not self.flip:
            return batch
        count, height, width = batch.shape[:3]
        steps = sent(np.array(self.moves((height, width), ids, seed)), batch.device)
        down, right, flipped = steps[..., None, None]
        image, y, x = (torch.arange(size, device=batch.device) for size in (count, height, width))
        rows = (y[:, None] + down).clamp(0, height - 1)
        columns = (torch.where(flipped > 0, width - 1 - x, x) + right).clamp(0, width - 1)
        return batch[image[:, None, None], rows, columns]

    def follow(
        self, points: np.ndarray, images: Any, size: tuple[int, int], ids: np.ndarray, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where `place` takes N x K x 2 points, and which samples it flips.

        They come as shares of the image's width and height, and go as x and y of pixel centres.
        """
        top, left, height, width = self._boxes(images, size, ids, seed)[..., None]
        down, right, flipped = self.moves(size, ids, seed)
        sides = _sides(images)[..., None]
        x = (points[..., 0] * sides[1] - left) * size[1] / width - right[:, None]
        y = (points[..., 1] * sides[0] - top) * size[0] / height - down[:, None]
        return np.stack([np.where(flipped[:, None], size[1] - x, x), y], axis=-1) - 0.5, flipped

    def moves(self, size: tuple[int, int], ids: np.ndarray, seed: int) -> tuple[np.ndarray, ...]:
        """How many pixels down and right each sample's window goes, and whether it is flipped."""
        *draws, flipped = uniform(key(seed, "move"), ids, 3)
        steps = [
            (draw * (2 * reach + 1)).astype(int) - reach
            for draw, reach in zip(draws, self._reach(size), strict=True)
        ]
        return *steps, (flipped < 0.5) & self.flip

    def _reach(self, size: tuple[int, int]) -> list[int]:
        return [max(round(self.shift * side), 1) if self.shift else 0 for side in size]

    def _boxes(self, images: Any, size: tuple[int, int], ids: np.ndarray, seed: int) -> np.ndarray:
        """Top, left, height and width. Without cropping: the largest centred box that fits."""
        shapes = _sides(images)
        aspect: Any = shapes[1] / shapes[0] if self.shows_all else size[1] / size[0]
        area, top, left = shapes.prod(axis=0), 0.5, 0.5
        if self.crop < 1:
            share, stretch, top, left = uniform(key(seed, "crop"), ids, 4)
            area = area * (self.crop + (1 - self.crop) * share)
            aspect = aspect * _WIDEST ** (2 * stretch - 1)
        height = np.minimum(shapes[0], shapes[1] / aspect)
        height = np.minimum(height, np.sqrt(area / aspect))
        sides = np.clip(np.rint([height, height * aspect]), 1, shapes)
        corner = np.rint([(shapes[0] - sides[0]) * top, (shapes[1] - sides[1]) * left])
        return np.concatenate([corner, sides]).astype(int)

    def recolor(self, images: torch.Tensor, ids: np.ndarray, seed: int) -> torch.Tensor:
        """Brightness, contrast and saturation, on values from 0 to 255."""
        draws = 1 + self.color * (2 * uniform(key(seed, "color"), ids, 3) - 1)
        bright, contrast, saturation = _per_image(draws, images)
        images = images * bright
        images = torch.lerp(images.mean(1, keepdim=True), images, saturation)
        return torch.lerp(images.mean((1, 2, 3), keepdim=True), images, contrast).clamp_(0, 255)

    def blank(self, images: torch.Tensor, ids: np.ndarray, seed: int) -> torch.Tensor:
        """Set a rectangle of some normalised images to zero."""
        chance, share, stretch, top, left = uniform(key(seed, "erase"), ids, 5)
        area = np.where(chance < self.erase, 0.02 + 0.3 * share, 0)
        aspect = 3 ** (2 * stretch - 1)
        height, width = np.sqrt(area / aspect), np.sqrt(area * aspect)
        top, left = top * (1 - height), left * (1 - width)
        edges = _per_image(np.array([top, top + height, left, left + width]), images)
        y, x = (
            (torch.arange(side, device=images.device) + 0.5) / side for side in images.shape[2:]
        )
        inside = (
            (y[:, None] >= edges[0]) & (y[:, None] < edges[1]) & (x >= edges[2]) & (x < edges[3])
        )
        return images.masked_fill_(inside, 0)


def _per_image(draws: np.ndarray, images: torch.Tensor) -> torch.Tensor:
    return sent(draws.astype(np.float32), images.device)[..., None, None, None]


def _sides(images: Any) -> np.ndarray:
    return np.array([image.shape[:2] for image in images]).T


def resize(image: np.ndarray, out: np.ndarray, exact: bool = False) -> None:
    if image.shape == out.shape:
        out[:] = image
        return
    # Linear interpolation skips pixels once it shrinks by more than half. Averaging would shift
    # the image if it enlarged one side.
    low, high = sorted((image.shape[0] / out.shape[0], image.shape[1] / out.shape[1]))
    method = cv2.INTER_AREA if high > 2 and low >= 1 else cv2.INTER_LINEAR
    method = cv2.INTER_NEAREST_EXACT if exact else method
    cv2.resize(image, (out.shape[1], out.shape[0]), dst=out, interpolation=method)
