"""Any of torchvision's classifiers, with a head of the right size."""

from typing import Any

import torch
from torch import nn
from torchvision import models

from feedline import DataSpec, FeedlineError
from feedline.errors import listing, suggestion
from feedline.nn.pretrained import fetching

# These take one size only, or fail on small images.
_NEEDS_ITS_SIZE = (
    "vit",
    "maxvit",
    "inception",
    "alexnet",
    "vgg",
    "squeezenet",
    "densenet",
    "convnext",
)


def image_defaults(*, name: str, pretrained: bool) -> dict[str, Any]:
    preset = _weights(name).transforms()
    size = {"image_size": preset.crop_size[0]}
    if pretrained:
        return {"channels": 3, "mean": preset.mean, "std": preset.std, **size}
    return {"channels": 3, **(size if name.startswith(_NEEDS_ITS_SIZE) else {})}


def build(spec: DataSpec, *, name: str, pretrained: bool) -> nn.Module:
    if len(spec.inputs) > 1 or len(spec.shape) != 3 or spec.shape[0] != 3:
        raise FeedlineError(
            f"model=torchvision takes RGB images, but the data has the shape {spec.shape}."
        )
    has_side_heads = name in ("googlenet", "inception_v3")
    extra = {"aux_logits": False, "init_weights": True} if has_side_heads else {}
    if has_side_heads and pretrained:
        extra["transform_input"] = True
    model = models.get_model(name, num_classes=spec.outputs, **extra)
    if pretrained and spec.needs_weights:
        with fetching(name, f", or put {_weights(name).url} in $TORCH_HOME/hub/checkpoints"):
            weights = _weights(name).get_state_dict(check_hash=True, weights_only=True)
        own = model.state_dict()
        # DenseNet's files have norm.1 where the model has norm1.
        by_plain_name = {key.replace(".", ""): value for key, value in weights.items()}
        found = {key: by_plain_name.get(key.replace(".", "")) for key in own}
        fitting = {
            key: one
            for key, one in found.items()
            if one is not None and one.shape == own[key].shape
        }
        # Only the head, one weight and one bias, may stay random.
        if (
            len(left := [key for key in own.keys() - fitting.keys() if "num_batches" not in key])
            > 2
        ):
            raise FeedlineError(
                f"The pretrained weights of {name} lack {listing(sorted(left), 4)}."
            )
        model.load_state_dict(own | fitting)
    return model.to(memory_format=torch.channels_last)


def _weights(name: str) -> Any:
    known = models.list_models(module=models)
    if name not in known:
        raise FeedlineError(
            f"model.name={name} is no classifier of torchvision.{suggestion(name, known)}"
        )
    return models.get_model_weights(name).DEFAULT
