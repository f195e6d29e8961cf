"""A U-Net. For keypoints, each point is the centre of mass of a heat map."""

import math

import torch
from torch import nn
from torch.nn import functional

from feedline import DataSpec, FeedlineError
from feedline.config.schema import Count

# A point may lie a little outside the image.
_REACH = 1.1


class UNet(nn.Module):
    def __init__(self, spec: DataSpec, width: int) -> None:
        super().__init__()
        channels, *sides = spec.shape
        self._finds_points = spec.task == "keypoints"
        depth = min(max(int(math.log2(min(sides))) - 2, 1), 5)
        widths = [width * 2 ** min(level, 3) for level in range(depth + 1)]
        self.down = nn.ModuleList(map(_block, [channels, *widths[:-1]], widths))
        # A centre of mass is exact enough at half the size.
        levels = range(depth - 1, int(self._finds_points and depth > 2) - 1, -1)
        self.up = nn.ModuleList(_block(widths[at + 1] + widths[at], widths[at]) for at in levels)
        self.head = nn.Conv2d(widths[levels[-1]], spec.outputs // (1 + self._finds_points), 1)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        skipped = [self.down[0](images)]
        for block in self.down[1:]:
            skipped.append(block(functional.max_pool2d(skipped[-1], 2, ceil_mode=True)))
        features = skipped.pop()
        for block in self.up:
            finer = skipped.pop()
            features = block(
                torch.cat([functional.interpolate(features, finer.shape[2:]), finer], 1)
            )
        scores = self.head(features)
        return _centres(scores.float()) if self._finds_points else scores


def _block(before: int, after: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in (before, after):
        convolution = nn.Conv2d(channels, after, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


def _centres(scores: torch.Tensor) -> torch.Tensor:
    heat = scores.flatten(2).softmax(2).reshape(scores.shape)
    centres = [
        (along * torch.linspace(-_REACH, _REACH, along.shape[2], device=along.device)).sum(2)
        for along in (heat.sum(2), heat.sum(3))
    ]
    return torch.stack(centres, dim=2).flatten(1)


def build(spec: DataSpec, *, width: Count) -> nn.Module:
    if len(spec.inputs) > 1 or spec.task not in ("keypoints", "segmentation"):
        raise FeedlineError(
            f"model=unet finds masks or keypoints in one image, and this is {spec.task}. "
            "Try model=auto."
        )
    return UNet(spec, width).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
