"""Normalises 8-bit pixels on the CPU in one pass, by looking each value up."""

import cv2
import numpy as np
import torch

from feedline.data.fields.image.values.resizing import MOST_CHANNELS

#: Below this many pixels in an image, the calls cost more than they save.
_LEAST_PIXELS = 128 * 128
#: With more threads, torch's three passes end sooner.
_MOST_THREADS = 2


def is_worth_looking_up(batch: torch.Tensor) -> bool:
    """For N x H x W x C pixels on the CPU."""
    _, height, width, channels = batch.shape
    is_plain = batch.dtype == torch.uint8 and batch.is_contiguous() and channels <= MOST_CHANNELS
    is_large = height * width >= _LEAST_PIXELS
    return is_plain and is_large and torch.get_num_threads() <= _MOST_THREADS


def look_up(pixels: np.ndarray, scale: torch.Tensor, offset: torch.Tensor, out: np.ndarray) -> None:
    """Write `pixels * scale - offset` into N x C x H x W floats, to the bit as torch gives it."""
    levels = torch.arange(256, dtype=torch.float32, device="cpu")
    tables = (levels * scale.cpu().view(-1, 1) - offset.cpu().view(-1, 1)).numpy()
    for image, planes in zip(pixels, out, strict=True):
        for band, table, plane in zip(cv2.split(image), tables, planes, strict=True):
            cv2.LUT(band, table, dst=plane)
