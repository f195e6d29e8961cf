"""The user's own transforms, with their output brought back to the scale of pixels."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from feedline.errors import FeedlineError
from feedline.plugins.references import resolve_callable
from feedline.runtime.randomness import PrivateRandom, seed_globals

# A random transform is measured with this many seeds.
_PROBE_SEEDS = 16
_PROBED_PIXELS = 20_000
# If black and white come out closer than this, the output has no fixed scale.
_MIN_SPAN = 1e-3
# Outputs this close to 0 for black and to 1 for white count as scaled, but not normalised.
_UNIT_RANGE_TOLERANCE = 0.1
_TRANSFORM_ERRORS = (RuntimeError, TypeError, ValueError, AttributeError, LookupError)

#: A dict of torchvision's `tv_tensors`.
Target = Mapping[str, Any]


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

    def __init__(
        self,
        reference: object,
        key: str,
        example: np.ndarray,
        stand_in: Callable[[tuple[int, int]], Target] | None = None,
    ) -> None:
        """`key` is the setting that holds `reference`, and `example` is an image of the data.

        With `stand_in`, the transform takes a target too. It makes one up for an image's size.
        """
        self.key, self._stand_in = key, stand_in
        self._function = resolve_callable(reference, key)
        if stand_in and not _takes_target(self._function):
            raise FeedlineError(
                f"The target lies in the image, and cannot follow {key}, which takes the image "
                "alone. Build it from torchvision.transforms.v2, which has the same names. A "
                "function that only changes colours goes in v2.Lambda(function, PIL.Image.Image)."
            )
        self._needs_rgb = False
        with PrivateRandom():
            try:
                output, _ = self._apply(example)
            except FeedlineError:
                # The transform may be written for ImageFolder, which converts grey images to RGB.
                self._needs_rgb = True
                output, _ = self._apply(example)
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
        return self.with_target(pixels, None)[0]

    def with_target(self, pixels: np.ndarray, target: Target | None) -> tuple[np.ndarray, Target]:
        if pixels.dtype != np.uint8:
            pixels = np.rint(pixels).clip(0, 255).astype(np.uint8)
        output, moved = self._apply(pixels, target)
        return self._as_pixels(output), moved

    def _as_pixels(self, output: np.ndarray) -> np.ndarray:
        if output.dtype == np.uint8:
            return output
        if not self._normalises:
            return output * np.float32(255)
        return (output - self._scale.black) * (255 / self._scale.span)

    def _measure_scale(self, example: np.ndarray) -> _OutputScale | None:
        """The scale of the transform's output, or None if it has no fixed one."""
        # Random colour changes dim white and lift black, so the extreme over the seeds is taken.
        levels = np.array([self._output_levels(example, seed) for seed in range(_PROBE_SEEDS)])
        black, white = levels[:, 0].min(axis=0), levels[:, 1].max(axis=0)
        span = white - black
        if np.all(span > _MIN_SPAN) and np.isfinite(span).all():
            return _OutputScale(black, span)
        return None

    def _output_levels(self, example: np.ndarray, seed: int) -> list[np.ndarray]:
        """The value of each channel in the output for a black image, and for a white one."""
        outputs = []
        for level in (0, 255):
            seed_globals(seed)
            output, _ = self._apply(np.full_like(example, level))
            outputs.append(output.reshape(-1, output.shape[2]))
        black, white = outputs
        # After RandomZoomOut most of the output may be fill, which is the same in both.
        if self._stand_in and black.shape == white.shape:
            step = len(black) // _PROBED_PIXELS + 1
            black, white = black[::step], white[::step]
            contrast = np.abs(white - black).sum(axis=1)
            is_image = contrast > contrast.max() / 2
            outputs = [black[is_image], white[is_image]] if is_image.any() else outputs
        # The median is not affected by padding or by an erased rectangle.
        return [np.median(output, axis=0) for output in outputs]

    def _apply(self, pixels: np.ndarray, target: Target | None = None) -> tuple[np.ndarray, Target]:
        """The transform's output on its own scale, as an H x W x C array, and the target."""
        is_grey = pixels.shape[2] == 1
        image = Image.fromarray(pixels[..., 0] if is_grey else pixels)
        if self._needs_rgb:
            image = image.convert("RGB")
        if self._stand_in and target is None:
            target = self._stand_in(pixels.shape[:2])
        try:
            output = self._function(image) if target is None else self._function(image, target)
        except _TRANSFORM_ERRORS as error:
            given = f"a PIL image of {image.height} x {image.width}"
            if target is not None:
                given += f" and a target with {' and '.join(target)}, as v2 transforms take them"
            raise FeedlineError(f"{self.key} fails on {given}: {error}") from error
        if target is None:
            return self._to_array(output), {}
        match output:
            case (moved_image, Mapping() as moved_target):
                return self._to_array(moved_image), moved_target
        raise FeedlineError(f"{self.key} must give one image and its target, as it is given them.")

    def _to_array(self, output: object) -> np.ndarray:
        if isinstance(output, torch.Tensor) and output.ndim == 3:
            output = output.permute(1, 2, 0)
        array = np.asarray(output)
        if array.ndim == 2:
            array = array[..., None]
        if array.ndim != 3 or array.shape[2] not in (1, 3):
            raise FeedlineError(
                f"{self.key} must give a PIL image or a C x H x W tensor with 1 or 3 channels, "
                f"but gave a {type(output).__name__} of shape {array.shape}."
            )
        dtype = np.uint8 if array.dtype == np.uint8 else np.float32
        return np.ascontiguousarray(array, dtype)


def _takes_target(function: Callable[..., Any]) -> bool:
    """As torchvision's v2 transforms do, and a function of an image and its target."""
    from torchvision.transforms import v2

    if isinstance(function, v2.Transform):
        return True
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters
    except ValueError:
        return False  # Compiled code may have no signature.
    return any(
        second.name == "target"
        or (second.kind is second.POSITIONAL_OR_KEYWORD and second.default is second.empty)
        for second in list(parameters.values())[1:2]
    )
