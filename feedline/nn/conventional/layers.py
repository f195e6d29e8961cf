"""The layers of such a detector, found by the names that torchvision gives them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from feedline.data.spec import DataSpec
from feedline.errors import FeedlineError
from feedline.nn.heads import ModelParts, last_layer
from feedline.runtime.transfer import tensors_in

#: The `min_size` and `max_size` that torchvision's detectors have if nobody has chosen any.
_DEFAULT_SIZES = (((800,), 1333), ((320,), 640))


def resizing_layers(model: nn.Module) -> list[Any]:
    """torchvision's `GeneralizedRCNNTransform`, without the second that importing it takes."""
    names = ("min_size", "max_size", "fixed_size")
    return [layer for layer in model.modules() if all(hasattr(layer, name) for name in names)]


def keep_image_size(model: nn.Module, spec: DataSpec) -> bool:
    """Stops the model from enlarging what the loader has shrunk. Says whether it would have."""
    at_default = [
        layer
        for layer in resizing_layers(model)
        if layer.fixed_size is None and (tuple(layer.min_size), layer.max_size) in _DEFAULT_SIZES
    ]
    sizes = (min(spec.shape[1:]),), max(spec.shape[1:])
    for layer in at_default:
        layer.min_size, layer.max_size = sizes
    return bool(at_default) and sizes not in _DEFAULT_SIZES


def class_layers(model: nn.Module) -> list[nn.Module]:
    """Those that depend on the classes. Of a design that is not torchvision's, the last layer."""
    layers: list[nn.Module] = []
    for name, layer in model.named_modules():
        if name.endswith(("roi_heads.box_predictor", "classification_head.cls_logits")):
            layers.append(layer)
        elif name.endswith("classification_head.module_list"):
            layers += map(last_layer, layer.children())
    return layers or [last_layer(model)]


def detector_parts(model: nn.Module, last_layers: list[nn.Module], own_embed: Any) -> ModelParts:
    """Its backbone is the encoder. It runs inside the model's `forward`, so nothing is kept."""
    return ModelParts(
        model,
        _BeyondBackbone(model),
        _no_features,
        own_embed or _embedding,
        direct_inputs=(0, 1),
        encodes_direct_inputs=True,
        last_layers=last_layers,
        most_kept_bytes=0,
    )


class _BeyondBackbone(nn.Module):
    """The whole model with its backbone frozen. Only the other parameters count as its own."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self._model = (model,)  # In a tuple, it does not become a submodule.
        frozen = {weight for backbone in _backbones(model)[:1] for weight in backbone.parameters()}
        self.weights = nn.ParameterList(
            weight for weight in model.parameters() if weight not in frozen
        )

    def forward(self, features: Tensor, images: list[Tensor], targets: Any) -> Any:
        (model,) = self._model
        if len(images) == 1:
            # BatchNorm cannot take statistics of one sample. Each call sets the modes anew.
            for layer in model.modules():
                if isinstance(layer, _BatchNorm):
                    layer.eval()
        with _frozen(_backbone(model)):
            return model(images, targets)


@contextmanager
def _frozen(backbone: nn.Module) -> Iterator[None]:
    trained = [weight for weight in backbone.parameters() if weight.requires_grad]
    backbone.eval().requires_grad_(False)
    try:
        yield
    finally:
        for weight in trained:
            weight.requires_grad_(True)


def _backbones(model: nn.Module) -> list[nn.Module]:
    """The outermost comes first. Of torchvision's, only the body: the pyramid is the detector's."""
    named = [layer for name, layer in model.named_modules() if name.split(".")[-1] == "backbone"]
    return [getattr(backbone, "body", backbone) for backbone in named]


def _backbone(model: nn.Module) -> nn.Module:
    if backbones := _backbones(model):
        return backbones[0]
    raise FeedlineError(
        "model.freeze and embeddings go by a detector's submodule named backbone, and this one has "
        "none. Give it that name, or train all layers: model.freeze=false"
    )


def _no_features(model: nn.Module, images: Any, targets: Any = None) -> Tensor:
    _backbone(model)
    return images[0].new_zeros(len(images), 1)


def _embedding(model: nn.Module, images: Tensor) -> Tensor:
    """The backbone's last map, of which `ModelParts.embed` takes the mean."""
    maps: list[Tensor] = []

    def keep_last_map(layer: nn.Module, inputs: Any, outputs: Any) -> None:
        maps.append(tensors_in(outputs)[-1])

    with _backbone(model).register_forward_hook(keep_last_map):
        model(list(images))
    return torch.cat(maps)
