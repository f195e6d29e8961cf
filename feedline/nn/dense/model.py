"""A backbone, if there is one, and a head for boxes, masks or points."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from feedline.data.spec import DataSpec
from feedline.nn.dense.backbones import Backbone
from feedline.nn.dense.heads import BoxHead, DenseHead, MaskHead, PointHead
from feedline.nn.heads import ComposedModel, ModelParts

_HEADS: dict[str, Callable[[DataSpec, Backbone | None, int], DenseHead]] = {
    "box": BoxHead,
    "pixel": MaskHead,
    "point": PointHead,
}
#: Feature maps take megabytes for each image. More than this is computed for each batch instead.
_MOST_KEPT_BYTES = 2**33
#: The share of the head's learning rate at which a pretrained backbone keeps what it knows.
_TRANSFORMER_RATE, _CONVOLUTIONAL_RATE = 0.004, 0.04


class DenseModel(ComposedModel):
    def __init__(
        self, spec: DataSpec, backbone: Backbone | None, width: int, *, is_pretrained: bool
    ) -> None:
        super().__init__()
        self.backbone, self._is_pretrained = backbone, is_pretrained
        self.head = _HEADS[spec.outputs_per](spec, backbone, width)
        self.head.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Any:
        return self.head(_features(self, images), images)

    @property
    def has_encoder(self) -> bool:
        return self.backbone is not None

    def describe(self) -> list[str]:
        if not (self.backbone and self.head.mirrors):
            return []
        return ["the head learns from mirrored images too (model.mirror)"]

    def parts(self) -> ModelParts:
        return ModelParts(
            self,
            self.head,
            _features,
            _embedding,
            direct_inputs=(0,),
            encodes_direct_inputs=True,
            last_layers=self.head.last_layers(),
            most_kept_bytes=_MOST_KEPT_BYTES,
        )

    def rate_factors(self) -> dict[nn.Module, float]:
        if not (self.backbone and self._is_pretrained):
            return {}
        return {self.backbone: _TRANSFORMER_RATE if self.backbone.is_plain else _CONVOLUTIONAL_RATE}


def _features(model: DenseModel, images: Tensor) -> Tensor:
    return model.backbone(images) if model.backbone else images.new_empty(images.shape[0], 0)


def _embedding(model: DenseModel, images: Tensor) -> Tensor:
    """The mean of the coarsest map that the head has made."""
    pyramid = model.head.pyramid
    given = model.backbone.unpacked(model.backbone(images)) if model.backbone else {}
    maps = pyramid(images, pyramid.entered(given))
    return maps[max(maps)].mean(dim=(2, 3))
