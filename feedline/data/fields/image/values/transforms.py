"""The user's own transforms, with their output brought back to the scale of pixels."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from feedline.errors import FeedlineError
from feedline.plugins.references import resolve_callable
from feedline.runtime.randomness import PrivateRandom, seed_globals

# A random transform is measured with this many seeds.
_PROBE_SEEDS = 16
# If black and white come out closer than this, the output has no fixed scale.
_MIN_SPAN = 1e-3
# Outputs this close to 0 for black and to 1 for white count as scaled, but not normalised.
_UNIT_RANGE_TOLERANCE = 0.1


class _OutputScale(NamedTuple):
    """For each channel: the output for a black pixel, and how much higher it is for a white one."""

    black: np.ndarray
    span: np.ndarray

    @classmethod
    def unit_range(cls, channels: int) -> "_OutputScale":
        return cls(np.zeros(channels, np.float32), np.ones(channels, np.float32))

    def is_unit_range(self) -> bool:
        starts_at_zero = np.allclose(self.black, 0, atol=_UNIT_RANGE_TOLERANCE)
        return starts_at_zero and np.allclose(self.span, 1, atol=_UNIT_RANGE_TOLERANCE)


class Transform:
    """Wraps a transform of PIL images, so that it takes and returns H x W x C pixels.

    A float result is returned as floats from 0 to 255, even if the transform normalises. Passing
    flat black and white images through it shows by how much it does, so the engine can undo that
    here and normalise once, in the same way for training and validation.
    """

    def __init__(self, reference: object, key: str, example: np.ndarray) -> None:
        """`key` is the setting that holds `reference`, and `example` is an image of the data."""
        self._key = key
        self._function: Callable[[Image.Image], object] = resolve_callable(reference, key)
        self._needs_rgb = False
        with PrivateRandom():
            try:
                output = self._apply(example)
            except FeedlineError:
                # The transform may be written for ImageFolder, which converts grey images to RGB.
                self._needs_rgb = True
                output = self._apply(example)
            unit_range = _OutputScale.unit_range(channels=output.shape[2])
            scale = unit_range if output.dtype == np.uint8 else self._measure_scale(example)
        #: False if the output has no fixed scale, as when each image is standardised by itself.
        self.has_scale = scale is not None
        self._scale = unit_range if scale is None else scale
        self._normalises = scale is None or not scale.is_unit_range()

    def normalisation(self) -> tuple[list[float], list[float]] | None:
        """The mean and std that the transform applies, if it does more than scale to 0..1."""
        if not self._normalises:
            return None
        mean = -self._scale.black / self._scale.span
        std = 1 / self._scale.span
        return mean.tolist(), std.tolist()

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.dtype != np.uint8:
            pixels = np.rint(pixels).clip(0, 255).astype(np.uint8)
        output = self._apply(pixels)
        if output.dtype == np.uint8:
            return output
        if not self._normalises:
            return output * np.float32(255)
        return (output - self._scale.black) * (255 / self._scale.span)

    def _measure_scale(self, example: np.ndarray) -> _OutputScale | None:
        """The scale of the transform's output, or None if it has no fixed one."""
        # Random colour changes dim white and lift black, so the extreme over the seeds is taken.
        black = np.min(self._output_levels(np.zeros_like(example)), axis=0)
        white = np.max(self._output_levels(np.full_like(example, 255)), axis=0)
        span = white - black
        if np.all(span > _MIN_SPAN) and np.isfinite(span).all():
            return _OutputScale(black, span)
        return None

    def _output_levels(self, flat_image: np.ndarray) -> list[np.ndarray]:
        """For each seed, the value of each channel in the output for an image of one colour."""
        levels = []
        for seed in range(_PROBE_SEEDS):
            seed_globals(seed)
            # The median is not affected by padding or by an erased rectangle.
            levels.append(np.median(self._apply(flat_image), axis=(0, 1)))
        return levels

    def _apply(self, pixels: np.ndarray) -> np.ndarray:
        """The transform's output on its own scale, as an H x W x C array."""
        is_grey = pixels.shape[2] == 1
        image = Image.fromarray(pixels[..., 0] if is_grey else pixels)
        if self._needs_rgb:
            image = image.convert("RGB")
        try:
            output = self._function(image)
        except (RuntimeError, TypeError, ValueError, AttributeError) as error:
            raise FeedlineError(
                f"{self._key} fails on a PIL image of {image.height} x {image.width}: {error}"
            ) from error
        return self._to_array(output)

    def _to_array(self, output: object) -> np.ndarray:
        if isinstance(output, torch.Tensor) and output.ndim == 3:
            output = output.permute(1, 2, 0)
        array = np.asarray(output)
        if array.ndim == 2:
            array = array[..., None]
        if array.ndim != 3 or array.shape[2] not in (1, 3):
            raise FeedlineError(
                f"{self._key} must give a PIL image or a C x H x W tensor with 1 or 3 channels, "
                f"but gave a {type(output).__name__} of shape {array.shape}."
            )
        dtype = np.uint8 if array.dtype == np.uint8 else np.float32
        return np.ascontiguousarray(array, dtype)
