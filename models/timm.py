"""Any of timm's models, with a head of the right size."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn

from feedline import DataSpec, FeedlineError
from feedline.nn import (
    check_images,
    fetching,
    fused_around,
    fusion_recipe,
    image_alone,
    import_extra,
    last_layer,
    registry_name,
)

timm = import_extra("timm")


def image_defaults(*, name: str, pretrained: bool) -> dict[str, object]:
    """The image settings that the pretrained weights expect, or that the architecture needs."""
    config = (
        timm.get_pretrained_cfg(registry_name(name, "model.name")) or timm.models.PretrainedCfg()
    )
    channels, *size = config.input_size
    if pretrained:
        return {"image_size": size, "channels": channels, "mean": config.mean, "std": config.std}
    if config.fixed_input_size:
        return {"image_size": size}
    return {}


def model_recipe(spec: DataSpec, *, pretrained: bool) -> dict[str, Any]:
    return fusion_recipe(spec, encodes_images=pretrained) if spec.is_mixed else {}


def build(spec: DataSpec, *, name: str, pretrained: bool) -> nn.Module:
    if spec.outputs_per == "box":
        raise FeedlineError(
            "model=timm answers for a whole image. For boxes, put a detector on it: "
            f"model=detector model.backbone={name}"
        )
    if spec.is_mixed:
        # With no classes, timm's models give their pooled features.
        alone = replace(image_alone(spec, "timm"), outputs=0)
        encoder = build(alone, name=name, pretrained=pretrained)
        return fused_around(spec, encoder, pretrained=pretrained)
    check_images(spec, "timm")
    name = registry_name(name, "model.name")
    with fetching(name):
        model = timm.create_model(
            name,
            pretrained=pretrained and spec.needs_weights,
            num_classes=spec.outputs,
            in_chans=spec.shape[0],
        )
    if pretrained and spec.outputs:
        # timm keeps the pretrained head if the number of classes happens to be the same.
        for layer in model_head(model):
            layer.reset_parameters()
    return model.to(memory_format=torch.channels_last)


def model_head(model: Any) -> list[nn.Linear | nn.Conv2d]:
    """The layers that have an output for each class. A distilled model has two."""
    # timm names them in two places, and for some models each of those leaves one out.
    names = _as_tuple(model.pretrained_cfg.get("classifier"))
    classifiers = [
        *_as_tuple(model.get_classifier()),
        *(module for name, module in model.named_modules() if name in names),
    ]
    layers = dict.fromkeys(map(last_layer, classifiers))
    return [layer for layer in layers if isinstance(layer, nn.Linear | nn.Conv2d)]


def _as_tuple(value: object) -> tuple:
    return tuple(value) if isinstance(value, tuple | list) else (value,)
