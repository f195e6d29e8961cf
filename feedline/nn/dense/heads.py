"""From a pyramid's maps to boxes, masks or points."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from feedline.data.spec import DataSpec
from feedline.nn.dense.backbones import Backbone
from feedline.nn.dense.pyramid import Maps, Pyramid, convolution, enlarged
from feedline.nn.dense.views import Views, is_safe_to_mirror

_BOX_STRIDES = (8, 16, 32)
#: At first, each cell gives each class this probability, and a box of this many cells a side.
_FIRST_PROBABILITY, _FIRST_SIDE = 0.01, 4
_LARGEST_LOG_DISTANCE = 4
#: A probe has hundreds of inputs, so a step at the full rate would throw its scores about.
_PROBE_SCALE = 0.1
#: A mask's last layers have few inputs, and would take long to grow sure of a rare class.
_MASK_SCALE, _COARSE_MASK_STRIDE = 10, 8
# Keypoints are predicted with -1 and 1 at the image's edges. The heat map spans a little more,
# because a point may lie just outside the image.
_HEAT_MAP_EXTENT = 1.1


class DenseHead(nn.Module, ABC):
    """All of a dense model but its backbone."""

    finest_stride: ClassVar[int]

    def __init__(self, spec: DataSpec, backbone: Backbone | None, width: int, scores: int) -> None:
        """`scores` is how many each cell has: one for each class, or for each point."""
        super().__init__()
        widths = backbone.widths if backbone else {}
        #: Whether it mirrors half of its images in training, if it has a backbone.
        self.mirrors = is_safe_to_mirror(spec)
        # Only the function is kept, since the backbone's weights are no part of the head.
        self._unpacked: Callable[[Tensor], Maps] = backbone.unpacked if backbone else lambda _: {}
        self.pyramid = Pyramid(spec.shape[0], widths, width, self.finest_stride)
        # Scores straight from the backbone are learnt from very few samples.
        self.probes = nn.ModuleDict(
            {str(stride): nn.Conv2d(given, scores, 1) for stride, given in widths.items()}
        )
        for parameter in self.probes.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor, images: Tensor) -> Any:
        given = self._unpacked(features)
        views = Views.drawn(images, mirrors=self.mirrors) if self.training and given else Views()
        entered = self.pyramid.entered(given)
        entered = {stride: views.mirrored(map_) for stride, map_ in entered.items()}
        probed = [
            views.mirrored(_PROBE_SCALE * self.probes[str(stride)](map_))
            for stride, map_ in given.items()
        ]
        return self.outputs(self.pyramid(views.of_images(images), entered), probed, views, images)

    @abstractmethod
    def outputs(self, maps: Maps, probed: list[Tensor], views: Views, images: Tensor) -> Any:
        """For the `images`, from the maps of their `views`."""

    @abstractmethod
    def last_layers(self) -> list[nn.Module]:
        """Those that depend on the classes."""


class BoxHead(DenseHead):
    """Each cell of three maps gives class scores, and its distances to the four sides of a box."""

    finest_stride = _BOX_STRIDES[0]

    def __init__(self, spec: DataSpec, backbone: Backbone | None, width: int) -> None:
        super().__init__(spec, backbone, width, spec.outputs)
        widths = self.pyramid.widths
        hidden = widths[self.finest_stride]
        self.towers = nn.ModuleList(convolution(widths[stride], hidden) for stride in _BOX_STRIDES)
        self.distances = nn.ModuleList(_quiet_layer(hidden, 4, 0) for _ in _BOX_STRIDES)
        bias = math.log(_FIRST_PROBABILITY)
        self.classes = nn.ModuleList(_quiet_layer(hidden, spec.outputs, bias) for _ in _BOX_STRIDES)

    def outputs(self, maps: Maps, probed: list[Tensor], views: Views, images: Tensor) -> Any:
        logits, reaches, cells = [], [], []
        for level, stride in enumerate(_BOX_STRIDES):
            hidden = self.towers[level](maps[stride])
            logits.append(_by_cell(_with_probes(self.classes[level](hidden), probed)))
            logarithms = _by_cell(self.distances[level](hidden)).clamp(max=_LARGEST_LOG_DISTANCE)
            reaches.append(logarithms.exp() * (_FIRST_SIDE / 2))
            cells.append(_cells(hidden, images))
        centres, sides = torch.cat(cells).expand(images.shape[0], -1, -1).split(2, dim=2)
        before, after = torch.cat(reaches, dim=1).split(2, dim=2)
        width = images.shape[3]
        first = views.mirrored_points(centres - before * sides, width)
        second = views.mirrored_points(centres + after * sides, width)
        return {
            "boxes": torch.cat([first.minimum(second), first.maximum(second)], dim=2),
            "logits": torch.cat(logits, dim=1),
            "centres": views.mirrored_points(centres, width),
            "strides": sides.mean(dim=2),
        }

    def last_layers(self) -> list[nn.Module]:
        return [*self.classes, *self.probes.values()]


class MaskHead(DenseHead):
    """The finest map has the edges, but too few channels to tell many classes apart."""

    finest_stride = 2

    def __init__(self, spec: DataSpec, backbone: Backbone | None, width: int) -> None:
        super().__init__(spec, backbone, width, spec.outputs)
        self.fine = _quiet_layer(self.pyramid.widths[self.finest_stride], spec.outputs, 0)
        self.coarse = _quiet_layer(self.pyramid.widths[_COARSE_MASK_STRIDE], spec.outputs, 0)

    def outputs(self, maps: Maps, probed: list[Tensor], views: Views, images: Tensor) -> Tensor:
        fine = _MASK_SCALE * self.fine(maps[self.finest_stride])
        coarse = _with_probes(_MASK_SCALE * self.coarse(maps[_COARSE_MASK_STRIDE]), probed)
        return enlarged(views.mirrored(fine + enlarged(coarse, fine)), images)

    def last_layers(self) -> list[nn.Module]:
        return [self.fine, self.coarse, *self.probes.values()]


class PointHead(DenseHead):
    finest_stride = 4

    def __init__(self, spec: DataSpec, backbone: Backbone | None, width: int) -> None:
        points = spec.outputs // 2
        super().__init__(spec, backbone, width, points)
        self.heat_maps = _quiet_layer(self.pyramid.widths[self.finest_stride], points, 0)

    def outputs(self, maps: Maps, probed: list[Tensor], views: Views, images: Tensor) -> Tensor:
        scores = _with_probes(self.heat_maps(maps[self.finest_stride]), probed)
        return centres_of_mass(views.mirrored(scores).float())

    def last_layers(self) -> list[nn.Module]:
        return [self.heat_maps, *self.probes.values()]


def _quiet_layer(in_channels: int, out_channels: int, bias: float) -> nn.Module:
    """At first it gives little but its bias."""
    layer = nn.Conv2d(in_channels, out_channels, 1)
    assert layer.bias is not None
    nn.init.normal_(layer.weight, std=0.01)
    nn.init.constant_(layer.bias, bias)
    return layer


def _with_probes(scores: Tensor, probed: list[Tensor]) -> Tensor:
    for probe in probed:
        scores = scores + enlarged(probe, scores)
    return scores


def _by_cell(values: Tensor) -> Tensor:
    return values.flatten(2).transpose(1, 2).float()


def _cells(map_: Tensor, images: Tensor) -> Tensor:
    """For each cell of the map: the x and y of its centre, and its width and height, in pixels."""
    rows, columns = map_.shape[2:]
    height, width = images.shape[2] / rows, images.shape[3] / columns
    x = (torch.arange(columns, device=map_.device) + 0.5) * width
    y = (torch.arange(rows, device=map_.device) + 0.5) * height
    x, y = torch.meshgrid(x, y, indexing="xy")
    sides = torch.full_like(x, width), torch.full_like(y, height)
    return torch.stack([x, y, *sides], dim=2).flatten(0, 1)


def centres_of_mass(scores: Tensor) -> Tensor:
    """The soft argmax of N x K x H x W scores, as N rows of x1, y1, x2, y2 and so on."""
    heat_maps = scores.flatten(2).softmax(2).reshape(scores.shape)
    heat_by_column = heat_maps.sum(2)
    heat_by_row = heat_maps.sum(3)
    x = _mean_coordinate(heat_by_column)
    y = _mean_coordinate(heat_by_row)
    return torch.stack([x, y], dim=2).flatten(1)


def _mean_coordinate(heat: Tensor) -> Tensor:
    """The expected coordinate under N x K distributions over the pixels of one axis."""
    pixel_count = heat.shape[2]
    coordinates = torch.linspace(
        -_HEAT_MAP_EXTENT, _HEAT_MAP_EXTENT, pixel_count, device=heat.device
    )
    return (heat * coordinates).sum(2)
