"""Any of torchvision's classifiers, with a head of the right size."""

from typing import Any

import torch
from torch import nn
from torchvision import models

from feedline import DataSpec, FeedlineError, listing, suggestion
from feedline.nn import fetching, fused_around, fusion_recipe, image_alone, last_layer

# Models whose names start with these take one image size only, or fail on small images.
_NEEDS_PRESET_SIZE = (
    "vit",
    "maxvit",
    "inception",
    "alexnet",
    "vgg",
    "squeezenet",
    "densenet",
    "convnext",
)
_HAS_AUXILIARY_HEADS = ("googlenet", "inception_v3")


def image_defaults(*, name: str, pretrained: bool) -> dict[str, object]:
    """The image settings that the pretrained weights expect, or that the architecture needs."""
    preset = _default_weights(name).transforms()
    size = preset.crop_size[0]
    if pretrained:
        return {"channels": 3, "mean": preset.mean, "std": preset.std, "image_size": size}
    if name.startswith(_NEEDS_PRESET_SIZE):
        return {"channels": 3, "image_size": size}
    return {"channels": 3}


def model_recipe(spec: DataSpec, *, pretrained: bool) -> dict[str, Any]:
    return fusion_recipe(spec, encodes_images=pretrained) if spec.is_mixed else {}


def build(spec: DataSpec, *, name: str, pretrained: bool) -> nn.Module:
    if spec.is_mixed:
        model = build(image_alone(spec, "torchvision"), name=name, pretrained=pretrained)
        return fused_around(spec, model, [model_head(model)], pretrained=pretrained)
    if len(spec.inputs) > 1 or len(spec.shape) != 3 or spec.shape[0] != 3:
        raise FeedlineError(
            f"model=torchvision takes RGB images, but the data has the shape {spec.shape}."
        )
    options = {}
    if name in _HAS_AUXILIARY_HEADS:
        options = {"aux_logits": False, "init_weights": True}
        if pretrained:
            options["transform_input"] = True  # Their weights expect another normalisation.
    model = models.get_model(name, num_classes=spec.outputs, **options)
    if pretrained and spec.needs_weights:
        _load_pretrained(model, name)
    return model.to(memory_format=torch.channels_last)


def model_head(model: nn.Module) -> nn.Module:
    """Each of torchvision's classifiers defines its output layer last."""
    return last_layer(model)


def _load_pretrained(model: nn.Module, name: str) -> None:
    """Load every pretrained tensor that fits the model, whose head may have another size."""
    weights = _default_weights(name)
    with fetching(name, f", or put {weights.url} in $TORCH_HOME/hub/checkpoints"):
        pretrained_state = weights.get_state_dict(check_hash=True, weights_only=True)
    # Keys are matched without their dots, since DenseNet's files have norm.1 for the model's norm1.
    by_dotless_key = {key.replace(".", ""): tensor for key, tensor in pretrained_state.items()}
    model_state = model.state_dict(keep_vars=True)
    head_tensors = set(model_head(model).parameters())
    fitting_state = {}
    unfilled_keys = []
    for key, model_tensor in model_state.items():
        pretrained_tensor = by_dotless_key.get(key.replace(".", ""))
        if pretrained_tensor is not None and pretrained_tensor.shape == model_tensor.shape:
            fitting_state[key] = pretrained_tensor
        # Only the head may stay random. Older files also lack BatchNorm's counter.
        elif model_tensor not in head_tensors and "num_batches" not in key:
            unfilled_keys.append(key)
    if unfilled_keys:
        raise FeedlineError(
            f"The pretrained weights of {name} lack {listing(sorted(unfilled_keys), 4)}."
        )
    model.load_state_dict(model_state | fitting_state)


def _default_weights(name: str) -> models.WeightsEnum:
    known_names = models.list_models(module=models)
    if name not in known_names:
        raise FeedlineError(
            f"model.name={name} is no classifier of torchvision.{suggestion(name, known_names)}"
        )
    return models.get_model_weights(name).DEFAULT
