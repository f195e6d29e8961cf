"""A network of timm's or of Hugging Face's that gives feature maps."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from feedline.errors import FeedlineError, first_line
from feedline.nn.dense.pyramid import Maps
from feedline.nn.pretrained.checks import fetching, import_extra
from feedline.nn.pretrained.timm_names import registry_name

#: A vision transformer's patches are laid on this grid, whatever their size.
_PATCH_STRIDE = 16
_COARSEST_STRIDE = 32
#: Finer maps cost much room, and say little that the pixels do not.
_FINEST_STRIDE = 8
_TIMM_ON_THE_HUB = ("timm", "hf-hub:timm", "hf_hub:timm")


class Backbone(nn.Module):
    """Its maps come as one row for each image, so that they can be kept like any features."""

    def __init__(self, network: nn.Module, channels: Sequence[int], shape: Sequence[int]) -> None:
        """`network` takes images of this `shape`, and gives maps with these `channels`."""
        super().__init__()
        self.network, self._channels, self._size = network, list(channels), tuple(shape[1:])
        with torch.no_grad():
            maps = self.eval()._all_maps(torch.zeros(1, *shape))
        #: Whether all its maps have one size, as a plain vision transformer's do.
        self.is_plain = len({map_.shape[1:3] for map_ in maps}) == 1
        strides = [
            _PATCH_STRIDE if self.is_plain else 2 ** round(math.log2(shape[1] / map_.shape[1]))
            for map_ in maps
        ]
        #: For each map that is used: its stride, and its height, width and channels.
        self._used = {
            place: (min(stride, _COARSEST_STRIDE), tuple(maps[place].shape[1:]))
            for place, stride in enumerate(strides)
            if stride >= _FINEST_STRIDE
        }
        self.widths: Counter[int] = Counter()
        for stride, (*_, width) in self._used.values():
            self.widths[stride] += width

    def _all_maps(self, images: Tensor) -> list[Tensor]:
        """With the channels last."""
        if images.shape[2:] != self._size:
            images = functional.interpolate(images, self._size, mode="bilinear")
        outputs = self.network(images)
        maps = getattr(outputs, "feature_maps", outputs)
        return [
            map_.permute(0, 2, 3, 1) if map_.shape[1] == channels else map_
            for map_, channels in zip(maps, self._channels, strict=True)
        ]

    def forward(self, images: Tensor) -> Tensor:
        maps = self._all_maps(images)
        return torch.cat([maps[place].flatten(1) for place in self._used], dim=1)

    def unpacked(self, rows: Tensor) -> Maps:
        by_stride: dict[int, list[Tensor]] = {}
        pieces = rows.split([math.prod(shape) for _, shape in self._used.values()], dim=1)
        for piece, (stride, shape) in zip(pieces, self._used.values(), strict=True):
            map_ = piece.unflatten(1, shape).permute(0, 3, 1, 2)
            alike = by_stride.setdefault(stride, [])
            if alike and alike[0].shape[2:] != map_.shape[2:]:
                map_ = functional.interpolate(map_, alike[0].shape[2:], mode="bilinear")
            alike.append(map_)
        return {stride: torch.cat(maps, dim=1) for stride, maps in by_stride.items()}


def is_of_timm(name: str) -> bool:
    """Any other name has its publisher before a slash, or is a folder."""
    publisher, slash, _ = name.partition("/")
    is_folder = Path(name, "config.json").is_file()
    return not is_folder and (not slash or publisher in _TIMM_ON_THE_HUB)


def timm_normalisation(name: str) -> tuple[Sequence[float], Sequence[float]]:
    timm = import_extra("timm")
    config = timm.get_pretrained_cfg(registry_name(name, "model.backbone"))
    config = config or timm.models.PretrainedCfg()
    return config.mean, config.std


def timm_backbone(name: str, shape: Sequence[int], *, fetches: bool) -> Backbone:
    timm, name = import_extra("timm"), registry_name(name, "model.backbone")
    options: dict[str, Any] = {"features_only": True, "in_chans": shape[0]}
    try:
        with torch.device("meta"):
            outline = timm.create_model(name, **options)
    except RuntimeError as error:
        raise FeedlineError(
            f"model.backbone={name} gives no feature maps: {first_line(error)}"
        ) from None
    strides = set(outline.feature_info.reduction())
    size = _input_size(shape, patch=min(strides) if len(strides) == 1 else None)
    if len(strides) == 1:
        options["out_indices"] = _layers_to_use(len(outline.feature_info.info))
    if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
        options["img_size"] = size
    with fetching(name):
        network = timm.create_model(name, pretrained=fetches, **options)
    return Backbone(network, network.feature_info.channels(), (shape[0], *size))


def hub_backbone(name: str, architecture: str, shape: Sequence[int], *, fetches: bool) -> Backbone:
    from feedline.nn.pretrained.hub import loading  # It needs an extra.

    # AutoBackbone would ask the hub about the name, even offline or for a folder.
    classes = loading.transformers.MODEL_FOR_BACKBONE_MAPPING
    config = loading.config_from(architecture)
    if type(config) not in classes:
        raise FeedlineError(
            f"{name} is a {config.model_type}, and gives no feature maps. Name another, as in "
            "model.backbone=facebook/dinov2-small, or one of timm's."
        )
    if shape[0] != 3:
        raise FeedlineError(f"{name} takes RGB images. Leave dataset.channels out.")
    stages, is_plain = len(config.stage_names) - 1, not hasattr(config, "depths")
    layers = _layers_to_use(stages) if is_plain else range(stages)
    config.out_indices = [layer + 1 for layer in layers]  # The stem is 0.
    if fetches:
        network, unfilled_keys = loading.with_weights(classes[type(config)], name, config)
        # A backbone may add a normalisation for each map, which no classifier has.
        needed = [tensor for tensor in network.parameters() if tensor.ndim > 1]
        loading.check_filled(name, network, unfilled_keys, needed)
    else:
        network = classes[type(config)](config)
    size = _input_size(shape, patch=config.patch_size if is_plain else None)
    return Backbone(network, network.channels, (3, *size))


def _layers_to_use(count: int) -> list[int]:
    """Of a plain transformer: the last knows most of what things are, an earlier one where."""
    return sorted({count * 2 // 3 - 1, count - 1} - {-1})


def _input_size(shape: Sequence[int], patch: int | None) -> tuple[int, int]:
    stride = _PATCH_STRIDE if patch else _COARSEST_STRIDE
    height, width = (math.ceil(side / stride) * (patch or stride) for side in shape[1:])
    return height, width
