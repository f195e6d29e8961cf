"""A U-Net, alone or on a pretrained backbone. A point is the centre of mass of a heat map."""

import math
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from feedline import Auto, Count, DataSpec, FeedlineError
from feedline.nn import dense

_MAX_DEPTH = 5
# The image is halved as long as at least this many pixels remain along its shorter axis.
_MIN_COARSEST_SIZE = 4
# Each level doubles the channels, up to this multiple of `width`.
_MAX_WIDTH_FACTOR = 8
# The usual size has about 128 x 128 pixels.
_LARGE_MASK_PIXELS = 144**2
# Over all epochs, with up to 500 images. A run on 500 images of the usual size sees about as many.
_PIXELS_IN_TRAINING = 1.5e8
_FEWEST_EPOCHS = 2

model_for_outputs = dense.model_for_outputs


class UNet(nn.Module):
    """Level 0 has the image's size, and each further level has half the size of the one before."""

    def __init__(self, spec: DataSpec, width: int) -> None:
        super().__init__()
        self._finds_points = spec.outputs_per == "point"
        in_channels, *image_size = spec.shape
        halvings = int(math.log2(min(image_size) / _MIN_COARSEST_SIZE))
        depth = min(max(halvings, 1), _MAX_DEPTH)
        widths = [width * min(2**level, _MAX_WIDTH_FACTOR) for level in range(depth + 1)]

        self.down = nn.ModuleList()
        for level_width in widths:
            self.down.append(_double_convolution(in_channels, level_width))
            in_channels = level_width

        # A centre of mass is exact enough at half the size, unless the image is very small.
        output_level = 1 if self._finds_points and depth > 2 else 0
        self.up = nn.ModuleList()
        for level in reversed(range(output_level, depth)):
            joined_width = widths[level + 1] + widths[level]
            self.up.append(_double_convolution(joined_width, widths[level]))

        # One heat map gives two outputs: the x and the y of its keypoint.
        out_channels = spec.outputs // 2 if self._finds_points else spec.outputs
        self.head = nn.Conv2d(widths[output_level], out_channels, 1)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        first_block, *pooled_blocks = self.down
        features = first_block(images)
        skip_connections = []
        for block in pooled_blocks:
            skip_connections.append(features)
            features = block(functional.max_pool2d(features, 2, ceil_mode=True))
        for block in self.up:
            skipped = skip_connections.pop()
            features = functional.interpolate(features, skipped.shape[2:])
            features = torch.cat([features, skipped], dim=1)
            features = block(features)
        scores = self.head(features)
        if self._finds_points:
            return dense.centres_of_mass(scores.float())
        return scores


def _double_convolution(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
        nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


def image_defaults(*, backbone: str | None = None, **_: object) -> dict[str, Any]:
    return dense.image_defaults(backbone) if backbone else {}


def model_recipe(spec: DataSpec, *, backbone: str | None = None) -> dict[str, Any]:
    return dense.recipe(spec, backbone=backbone) if backbone else _recipe_without_backbone(spec)


def _recipe_without_backbone(spec: DataSpec) -> dict[str, Any]:
    """Masks that are larger than usual get fewer epochs, so that they take about as long."""
    pixels = math.prod(spec.shape[1:])
    if spec.outputs_per != "pixel" or pixels < _LARGE_MASK_PIXELS:
        return {}
    epochs = round(_PIXELS_IN_TRAINING / (min(spec.samples, 500) * pixels))
    most = 30 if spec.samples < 3000 else 10
    return {
        "trainer.max_epochs": min(max(epochs, _FEWEST_EPOCHS), most),
        # These learn more in so few steps than AdamW and the cross-entropy alone.
        "optimizer.with_muon": True,
        "optimizer.lr": 5e-3,
        "scheduler.warmup": 0.1,
        "trainer.dice": 1.0,
    }


def settle(
    spec: DataSpec, *, backbone: str | None = None, architecture: str | None = None, **_: object
) -> dict[str, Any]:
    if len(spec.inputs) > 1 or spec.outputs_per not in ("pixel", "point"):
        raise FeedlineError(
            f"model=unet finds masks or keypoints in one image, and this is {spec.task}. "
            "Try model=auto."
        )
    return dense.settle(backbone, architecture)


def build(
    spec: DataSpec,
    *,
    width: Count,
    backbone: str | None = None,
    pretrained: bool = True,
    architecture: str | None = None,
    mirror: Auto | bool = "auto",
) -> nn.Module:
    if backbone:
        return dense.build(
            spec, backbone, architecture, pretrained=pretrained, width=width, mirror=mirror
        )
    model = UNet(spec, width)
    return model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
