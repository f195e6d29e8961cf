"""Any of timm's models, with a head of the right size."""

import re
from typing import Any

import torch
from torch import nn

from feedline import DataSpec, FeedlineError
from feedline.errors import suggestion
from feedline.nn.pretrained import check_images, fetching, import_extra

timm = import_extra("timm")


def image_defaults(*, name: str, pretrained: bool) -> dict[str, Any]:
    own = timm.get_pretrained_cfg(_known(name)) or timm.models.PretrainedCfg()
    channels, *size = own.input_size
    if pretrained:
        return {"image_size": size, "channels": channels, "mean": own.mean, "std": own.std}
    return {"image_size": size} if own.fixed_input_size else {}


def build(spec: DataSpec, *, name: str, pretrained: bool) -> nn.Module:
    check_images(spec, "timm")
    name = _known(name)
    with fetching(name):
        model = timm.create_model(
            name,
            pretrained=pretrained and spec.needs_weights,
            num_classes=spec.outputs,
            in_chans=spec.shape[0],
        )
    # timm keeps the old head where the number of classes happens to agree.
    for layer in model.get_classifier().modules() if pretrained else ():
        if isinstance(layer, nn.Linear):
            layer.reset_parameters()
    return model.to(memory_format=torch.channels_last)


def _known(name: str) -> str:
    """A name in timm's own registry, so that a saved run needs no hub to be built again."""
    bare = re.sub(r"^(hf[-_]hub:)?timm/", "", name)
    known = [*timm.list_models(), *timm.list_pretrained()]
    if bare not in known:
        raise FeedlineError(f"model.name={name} is no model of timm.{suggestion(bare, known)}")
    return bare
