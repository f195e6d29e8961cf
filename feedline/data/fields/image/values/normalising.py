"""Normalises 8-bit pixels on the CPU in one pass, by looking each value up."""

import cv2
import numpy as np
import torch

#: Below this many pixels in an image, the calls cost more than they save.
LEAST_PIXELS = 128 * 128
#: With more threads, torch's three passes end sooner.
MOST_THREADS = 2


def look_up(pixels: np.ndarray, scale: torch.Tensor, offset: torch.Tensor, out: np.ndarray) -> None:
    """Write `pixels * scale - offset` into N x C x H x W floats, to the bit as torch gives it."""
    levels = torch.arange(256, dtype=torch.float32, device="cpu")
    tables = (levels * scale.cpu().view(-1, 1) - offset.cpu().view(-1, 1)).numpy()
    for image, planes in zip(pixels, out, strict=True):
        for band, table, plane in zip(cv2.split(image), tables, planes, strict=True):
            cv2.LUT(band, table, dst=plane)
