"""From a model's keys to its backbone, and to the images that this wants."""

from dataclasses import replace
from typing import Any

from torch import nn

from feedline.config import groups
from feedline.config.schema import Auto, ModelConfig
from feedline.data.spec import DataSpec, OutputsPer
from feedline.nn.dense import backbones, length
from feedline.nn.dense.model import DenseModel

_PRETRAINED = "facebook/dinov2-small"
DENSE_FAMILIES = {"box": "detector", "pixel": "unet", "point": "unet"}


def model_for_outputs(outputs_per: OutputsPer, model: ModelConfig) -> ModelConfig:
    """With `model.backbone` settled, and the family for the task if this one is only a choice."""
    # It is an option where the user's YAML file declares it.
    backbone = model.options.get("backbone", model.backbone)
    if backbone == "auto":
        backbone = _PRETRAINED if model.is_finetuning else None
    if model.family in DENSE_FAMILIES.values() or (backbone is None and outputs_per != "box"):
        return replace(model, backbone=backbone)
    family = DENSE_FAMILIES[outputs_per]
    options = groups.keys_of("model", family)
    if model.options.get("pretrained") is False:
        options = options | {"pretrained": False}
    return replace(model, family=family, backbone=backbone, options=options)


def image_defaults(backbone: str | None) -> dict[str, Any]:
    wanted = {"size_multiple": 32, "batch_size": length.batch_size}
    if backbone is None:
        return wanted
    if backbones.is_of_timm(backbone):
        mean, std = backbones.timm_normalisation(backbone)
    else:
        from feedline.nn.pretrained import hub  # It needs an extra.

        steps = hub.preprocessing_of(backbone)
        mean, std = steps.mean, steps.std
    return wanted | {"least_side": length.LEAST_SIDE, "channels": 3, "mean": mean, "std": std}


def settle(backbone: str | None, architecture: str | None) -> dict[str, Any]:
    """Keeps what the hub says about the backbone, so that a saved run needs no hub."""
    if backbone is None or architecture or backbones.is_of_timm(backbone):
        return {}
    from feedline.nn.pretrained import hub

    return {"architecture": hub.architecture_of(backbone)}


def build(
    spec: DataSpec,
    backbone: str | None,
    architecture: str | None,
    *,
    pretrained: bool,
    width: int,
    mirror: Auto | bool,
) -> nn.Module:
    fetches, network = pretrained and spec.needs_weights, None
    if backbone and architecture:
        network = backbones.hub_backbone(backbone, architecture, spec.shape, fetches=fetches)
    elif backbone:
        network = backbones.timm_backbone(backbone, spec.shape, fetches=fetches)
    model = DenseModel(spec, network, width, is_pretrained=pretrained)
    if mirror != "auto":
        model.head.mirrors = mirror
    return model
