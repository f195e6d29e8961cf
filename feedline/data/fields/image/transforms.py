"""The user's own transforms, with their output brought back to the scale of pixels."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image

from feedline.errors import FeedlineError
from feedline.plugins.references import resolve_callable
from feedline.runtime.randomness import PrivateRandom, seed_globals

_PROBES = 16


class Transform:
    """Takes and gives H x W x C pixels. A float result is given as floats from 0 to 255.

    A transform may normalise. Passing flat black and white images through it shows by how much,
    so the engine can undo that here and apply it once, to training and validation alike.
    """

    def __init__(self, reference: Any, key: str, example: np.ndarray) -> None:
        self._key = key
        self._function: Callable[[Image.Image], Any] = resolve_callable(reference, key)
        self._as_rgb = False
        with PrivateRandom():
            try:
                output = self._run(example)
            except FeedlineError:
                self._as_rgb = True  # Written for ImageFolder, which makes grey images RGB.
                output = self._run(example)
            self._black = np.zeros(output.shape[2], np.float32)
            self._span = np.ones(output.shape[2], np.float32)
            #: False where the output is on no fixed scale, such as each image's own.
            self.has_scale = True
            if output.dtype != np.uint8:
                black = np.min(self._answers(np.zeros_like(example)), axis=0)
                span = np.max(self._answers(np.full_like(example, 255)), axis=0) - black
                self.has_scale = bool(np.all(span > 1e-3) and np.isfinite(span).all())
                if self.has_scale:
                    self._black, self._span = black, span

    def normalisation(self) -> tuple[list[float], list[float]] | None:
        """The mean and std that the transform applies, if it does more than scale to 0..1."""
        is_plain = np.allclose(self._black, 0, atol=0.1) and np.allclose(self._span, 1, atol=0.1)
        if is_plain and self.has_scale:
            return None
        return (-self._black / self._span).tolist(), (1 / self._span).tolist()

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.dtype != np.uint8:
            pixels = np.rint(pixels).clip(0, 255).astype(np.uint8)
        output = self._run(pixels)
        if output.dtype == np.uint8:
            return output
        if self.normalisation() is None:
            return output * np.float32(255)
        return (output - self._black) * (255 / self._span)

    def _answers(self, flat: np.ndarray) -> list[np.ndarray]:
        # The median ignores padding and erasing; the extreme over seeds ignores colour changes.
        answers = []
        for seed in range(_PROBES):
            seed_globals(seed)
            answers.append(np.median(self._run(flat), axis=(0, 1)))
        return answers

    def _run(self, pixels: np.ndarray) -> np.ndarray:
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        try:
            output = self._function(image.convert("RGB") if self._as_rgb else image)
        except (RuntimeError, TypeError, ValueError, AttributeError) as error:
            raise FeedlineError(
                f"{self._key} fails on a PIL image of {image.height} x {image.width}: {error}"
            ) from error
        if isinstance(output, torch.Tensor) and output.ndim == 3:
            output = output.permute(1, 2, 0)
        array = np.asarray(output)
        if array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,)):
            raise FeedlineError(
                f"{self._key} must give a PIL image or a C x H x W tensor with 1 or 3 channels, "
                f"but gave a {type(output).__name__} of shape {array.shape}."
            )
        array = array.reshape(*array.shape[:2], -1)
        return np.ascontiguousarray(array, np.uint8 if array.dtype == np.uint8 else np.float32)
