"""Boxes as tensors whose last axis is x_min, y_min, x_max, y_max. The other axes broadcast."""

import torch
from torch import Tensor

_TINY_AREA = 1e-7


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(first: Tensor, second: Tensor) -> Tensor:
    width, height = (
        torch.minimum(first[..., axis + 2], second[..., axis + 2])
        - torch.maximum(first[..., axis], second[..., axis])
        for axis in (0, 1)
    )
    return width.clamp(min=0) * height.clamp(min=0)


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union."""
    shared = intersection(first, second)
    return shared / (area(first) + area(second) - shared + _TINY_AREA)


def generalised_iou(first: Tensor, second: Tensor) -> Tensor:
    """It goes on falling, to -1, as boxes that no longer overlap move apart."""
    shared = intersection(first, second)
    union = area(first) + area(second) - shared + _TINY_AREA
    starts = torch.minimum(first[..., :2], second[..., :2])
    ends = torch.maximum(first[..., 2:], second[..., 2:])
    hull = area(torch.cat([starts, ends], dim=-1)) + _TINY_AREA
    return shared / union - (hull - union) / hull
