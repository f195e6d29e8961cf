"""A small convolutional network that halves the image until it is about four pixels wide."""

import torch
from torch import nn

from feedline import DataSpec, Features, FeedlineError
from feedline.config.schema import Count, Share


class CNN(nn.Module):
    def __init__(self, spec: DataSpec, width: int, depth: int, dropout: float) -> None:
        super().__init__()
        self.features = Features(spec.inputs[0])
        shape = spec.shape if len(spec.shape) == 3 else (1, *spec.shape)
        self._channels_last = spec.inputs[0].kind == "array" and shape[2] <= 4 < shape[0]
        channels, *sides = (shape[2], *shape[:2]) if self._channels_last else shape
        self.layers = nn.Sequential()
        is_photo = min(sides) > 64
        for stage in range(8):
            stride = 2 if is_photo and stage == 0 else 1
            wider = width * 2 ** min(stage, 3)
            self.layers.append(nn.Conv2d(channels, wider, 3, stride, padding=1, bias=False))
            # Pooling first leaves a quarter of the work for the two layers after it.
            pools = stride == 1 and min(sides) > 1
            self.layers.extend(
                [nn.MaxPool2d(2, ceil_mode=True)] * pools
                + [nn.BatchNorm2d(wider), nn.ReLU(inplace=True)]
            )
            for _ in range(depth - 1):
                self.layers.append(nn.Conv2d(wider, wider, 3, padding=1, bias=False))
                self.layers.extend([nn.BatchNorm2d(wider), nn.ReLU(inplace=True)])
            channels, sides = wider, [-(-side // 2) for side in sides]
            if max(sides) <= 4 and stage:
                break
        # Where a thing lies matters in a thumbnail, and seldom for the class of a photo.
        averages = is_photo and spec.task not in ("keypoints", "regression")
        self.layers.extend([nn.AdaptiveAvgPool2d(1)] * averages + [nn.Flatten()])
        if not averages:
            self.layers.append(nn.Linear(channels * sides[0] * sides[1], 8 * width, bias=False))
            self.layers.extend([nn.BatchNorm1d(channels := 8 * width), nn.ReLU()])
        self.layers.append(nn.Dropout(dropout))
        self.head = nn.Linear(channels, spec.outputs)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        images = self.features(images)
        if images.ndim == 3:
            images = images[:, None]
        elif self._channels_last:
            images = images.permute(0, 3, 1, 2)
        return self.head(self.layers(images))


def build(spec: DataSpec, *, width: Count, dropout: Share, depth: Count = 1) -> nn.Module:
    if len(spec.inputs) > 1 or len(spec.shape) not in (2, 3) or spec.inputs[0].kind == "table":
        found = " and ".join(f"a {one.kind} of shape {one.shape}" for one in spec.inputs)
        raise FeedlineError(f"model=cnn takes one image, but the data has {found}. Try model=auto.")
    return CNN(spec, width, depth, dropout).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
