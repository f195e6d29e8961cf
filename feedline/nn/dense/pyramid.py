"""Feature maps at several sizes, from an image's pixels and a backbone's maps if there are any."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

#: Feature maps by their stride: how many of the image's pixels a cell spans.
Maps = dict[int, Tensor]
STRIDES = (2, 4, 8, 16, 32)
_ATTENTION_HEADS = 4
_CHANNELS_OF_A_GROUP = 8


def convolution(in_channels: int, out_channels: int, size: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, size, stride, padding=size // 2, bias=False),
        _normalisation(out_channels),
        nn.ReLU(inplace=True),
    )


def _normalisation(channels: int) -> nn.Module:
    """Unlike BatchNorm, it is the same in small batches, on many ranks and beside frozen layers."""
    groups, rest = divmod(channels, _CHANNELS_OF_A_GROUP)
    return nn.GroupNorm(1 if rest else groups, channels)


def enlarged(coarse: Tensor, fine: Tensor) -> Tensor:
    """To the size of `fine`."""
    if coarse.shape[2:] == fine.shape[2:]:
        return coarse
    return functional.interpolate(coarse, fine.shape[2:], mode="bilinear")


class Pyramid(nn.Module):
    """A small network on the pixels, which takes in a backbone's maps on its way down.

    The backbone knows what things are, and the pixels show exactly where they end. The way back
    up brings the first to the finer maps.
    """

    def __init__(
        self, channels: int, backbone_widths: Mapping[int, int], width: int, finest: int
    ) -> None:
        """`width` is that of the first map, and `finest` the least stride that is given out."""
        super().__init__()
        self.widths = dict(zip(STRIDES, (width * n for n in (1, 2, 4, 6, 8)), strict=True))
        self.entries = nn.ModuleDict(
            {
                str(stride): nn.Sequential(
                    nn.Conv2d(given, self.widths[stride], 1, bias=False),
                    _normalisation(self.widths[stride]),
                )
                for stride, given in backbone_widths.items()
            }
        )
        self.down, self.blocks = nn.ModuleList(), nn.ModuleList()
        for stride, level_width in self.widths.items():
            self.down.append(convolution(channels, level_width, stride=2))
            # Blocks on the large maps are slow, and a backbone has done their work.
            has_block = stride >= (16 if backbone_widths else 8)
            self.blocks.append(_Residual(level_width) if has_block else nn.Identity())
            channels = level_width
        self.attention = _Attention(channels)
        self._rising = [stride for stride in reversed(STRIDES[:-1]) if stride >= finest]
        self.narrowing = nn.ModuleList(
            convolution(self.widths[2 * stride], self.widths[stride], 1) for stride in self._rising
        )
        self.up = nn.ModuleList(
            convolution(self.widths[stride], self.widths[stride]) for stride in self._rising
        )

    def entered(self, backbone_maps: Maps) -> Maps:
        """At the pyramid's widths."""
        return {stride: self.entries[str(stride)](map_) for stride, map_ in backbone_maps.items()}

    def forward(self, images: Tensor, entered: Maps) -> Maps:
        maps, features = {}, images.contiguous(memory_format=torch.channels_last)
        for stride, down, block in zip(STRIDES, self.down, self.blocks, strict=True):
            features = down(features)
            if stride in entered:
                features = features + enlarged(entered[stride], features)
            maps[stride] = features = block(features)
        maps[STRIDES[-1]] = features = self.attention(features)
        for stride, narrowing, up in zip(self._rising, self.narrowing, self.up, strict=True):
            maps[stride] = features = up(maps[stride] + enlarged(narrowing(features), maps[stride]))
        return maps


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(convolution(width, width // 2), convolution(width // 2, width))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layers(features)


class _Attention(nn.Module):
    """Lets each cell of the coarsest map see the whole image, as a large object needs."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.queries_keys_values = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def forward(self, features: Tensor) -> Tensor:
        cells = self.norm(features.flatten(2).transpose(1, 2))
        by_head = self.queries_keys_values(cells).unflatten(2, (3, _ATTENTION_HEADS, -1))
        attended = functional.scaled_dot_product_attention(*by_head.permute(2, 0, 3, 1, 4).unbind())
        change = self.out(attended.transpose(1, 2).flatten(2))
        return features + change.transpose(1, 2).unflatten(2, features.shape[2:])
