"""Augmentation inside a head, for features that are computed only once."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Views:
    """Mirrors some images and their feature maps. The outputs are mirrored back.

    So the targets stay as they are, and it is safe for classes that name a side.
    """

    is_flipped: Tensor | None = None

    @classmethod
    def drawn(cls, images: Tensor) -> Self:
        return cls(torch.rand(images.shape[0], 1, 1, device=images.device) < 0.5)

    def of(self, maps: Tensor) -> Tensor:
        if self.is_flipped is None:
            return maps
        return torch.where(self.is_flipped[..., None], maps.flip(-1), maps)

    def undone_map(self, maps: Tensor) -> Tensor:
        return self.of(maps)

    def undone_points(self, points: Tensor, images: Tensor) -> Tensor:
        if self.is_flipped is None:
            return points
        x, y = points.split(1, dim=2)
        return torch.cat([torch.where(self.is_flipped, images.shape[3] - x, x), y], dim=2)
