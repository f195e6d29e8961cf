"""Augmentation inside a head, for a backbone's features that are computed only once."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from feedline.data.fields.image.augmentation.defaults import sided_names
from feedline.data.spec import DataSpec

#: Factors of the height and the width. They are few, since kernels are set up for each shape.
_STRETCHES = ((1, 1), (1, 1), (0.75, 0.75), (0.85, 0.9), (1, 0.8), (0.8, 1), (1.15, 1.15))
#: In standard deviations of the pixels.
_COLOR_CHANGE = 0.2
_DIGITS = 10


def is_safe_to_mirror(spec: DataSpec) -> bool:
    """Not for points, which mostly have a side, nor for classes with a side, digits or letters."""
    are_characters = sum(len(name) == 1 for name in spec.classes) >= _DIGITS
    return not (spec.outputs_per == "point" or are_characters or sided_names(spec.classes))


@dataclass(frozen=True)
class Views:
    """Mirrors some images with their feature maps, and resizes the batch.

    Nothing is cut away, and the outputs are taken back to the images as they came. So the targets
    stay as they are.
    """

    #: Images x 1 x 1. None leaves all as it is.
    is_flipped: Tensor | None = None
    stretch: tuple[float, float] = (1, 1)

    @classmethod
    def drawn(cls, images: Tensor, *, mirrors: bool) -> Self:
        is_flipped = torch.rand(images.shape[0], 1, 1, device=images.device) < 0.5 * mirrors
        if torch.compiler.is_compiling():
            return cls(is_flipped)  # Each size would be compiled anew.
        return cls(is_flipped, _STRETCHES[int(torch.randint(len(_STRETCHES), ()))])

    def of_images(self, images: Tensor) -> Tensor:
        """They are recoloured too."""
        if self.is_flipped is None:
            return images
        if self.stretch != (1, 1):
            pairs = zip(images.shape[2:], self.stretch, strict=True)
            size = [max(round(side * factor), 1) for side, factor in pairs]
            images = functional.interpolate(images, size, mode="bilinear")
        contrast, brightness = 2 * torch.rand(2, len(images), 1, 1, 1, device=images.device) - 1
        return self.mirrored(images) * (1 + _COLOR_CHANGE * contrast) + _COLOR_CHANGE * brightness

    def mirrored(self, maps: Tensor) -> Tensor:
        """There, and also back. Whoever adds a map to another brings it to that one's size."""
        if self.is_flipped is None:
            return maps
        return torch.where(self.is_flipped[..., None], maps.flip(-1), maps)

    def mirrored_points(self, points: Tensor, width: int) -> Tensor:
        if self.is_flipped is None:
            return points
        x, y = points.split(1, dim=2)
        return torch.cat([torch.where(self.is_flipped, width - x, x), y], dim=2)
