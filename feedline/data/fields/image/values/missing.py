"""The image that a sample lacks: how it is stored, counted, and brought to the model as zeros.

It is stored as one pixel, whose original has no height. In a batch, one more band says which
samples have their image. So the mark goes wherever the pixels go, also onto the device.
"""

from typing import Any

import numpy as np
import torch

from feedline.data.columns.rows import Column
from feedline.data.fields.extras import Codebook
from feedline.data.fields.image.values.format import PixelFormat

#: Far less than one level of a normalised image, and yet not 0 in half precision.
_NEARLY_ZERO = 1e-4
_SHOWN_SIDE, _SHOWN_GREY = 32, 128


def stored_stand_in(form: PixelFormat) -> np.ndarray:
    return np.zeros((1, 1, form.bands or 1), form.dtype)


def shown_stand_in() -> np.ndarray:
    return np.full((_SHOWN_SIDE, _SHOWN_SIDE, 1), _SHOWN_GREY, np.uint8)


def are_present(originals: np.ndarray) -> np.ndarray:
    return originals[:, 0] > 0


def with_presence_band(pixels: np.ndarray, is_present: np.ndarray) -> np.ndarray:
    """N x H x W x (C + 1) for all samples, from the pixels of those that have an image."""
    _, height, width, channels = pixels.shape
    batch = np.zeros((len(is_present), height, width, channels + 1), pixels.dtype)
    for row, image in zip(np.flatnonzero(is_present), pixels, strict=True):
        # NumPy copies a whole band several times faster than it copies pixel by pixel.
        for channel in range(channels):
            batch[row, :, :, channel] = image[:, :, channel]
    batch[is_present, :, :, channels] = 1
    return batch


def without_presence_band(batch: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The pixels, and which samples have an image."""
    return batch[..., :-1], batch[:, 0, 0, -1] > 0


def zero_only_missing(images: torch.Tensor, is_present: torch.Tensor) -> torch.Tensor:
    """In place. A real image of just the mean colour is moved off zero, to stay a real one."""
    is_blank = ~images.flatten(1).any(dim=1)
    images[:, 0, 0, 0] += _NEARLY_ZERO * is_blank
    return images.masked_fill_(~is_present[:, None, None, None], 0)


class MissingCount(Codebook):
    """Counts the samples as the scan passes, and changes none."""

    def __init__(self, column: str, originals: str, state: dict[str, Any] | None) -> None:
        self._column, self._originals = column, originals
        self.samples: int = state["samples"] if state else 0
        self.missing: int = state["missing"] if state else 0

    def encode(self, columns: dict[str, Column], *, learn: bool) -> None:
        if not learn:
            return
        self.samples += len(columns[self._column])
        # A scan that stores nothing decodes nothing.
        if self._originals in columns:
            # A damaged image has no original either, and no pixels.
            lacking = np.flatnonzero(~are_present(columns[self._originals]))
            self.missing += sum(columns[self._column][row] is not None for row in lacking)
        else:
            self.missing += sum(value is None for value in columns[self._column])

    def state(self) -> dict[str, Any]:
        return {"samples": self.samples, "missing": self.missing}

    def checksum(self) -> str:
        return ""
