"""Any of torchvision's classifiers and detectors, with last layers of the right size."""

import copy
from typing import Any

import torch
from torch import nn
from torchvision import models
from torchvision.ops import FrozenBatchNorm2d

from feedline import DataSpec, FeedlineError, listing, suggestion
from feedline.nn import conventional, fetching, fused_around, fusion_recipe, image_alone, last_layer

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
_WITH_MORE_THAN_BOXES = ("maskrcnn", "keypointrcnn")
_DETECTORS = [
    name
    for name in models.list_models(module=models.detection)
    if not name.startswith(_WITH_MORE_THAN_BOXES)
]
_FIXED_SIZES = {"ssd300_vgg16": 300, "ssdlite320_mobilenet_v3_large": 320}
#: The other detectors' smallest anchors have 32 pixels, so small images gain by being enlarged.
_LEAST_SIDE = 320
#: COCO's weights for these were trained with the backbone's BatchNorm frozen, and with this `eps`.
_FROZEN_NORMS = {
    "fasterrcnn_mobilenet_v3_large_320_fpn": 1e-5,
    "fasterrcnn_mobilenet_v3_large_fpn": 1e-5,
    "fasterrcnn_resnet50_fpn": 0.0,
    "fcos_resnet50_fpn": 1e-5,
    "retinanet_resnet50_fpn": 0.0,
}
_FINE_TUNING_EPOCHS = 12


def image_defaults(*, name: str, pretrained: bool) -> dict[str, object]:
    """The image settings that the pretrained weights expect, or that the architecture needs."""
    if name in _DETECTORS:
        return _image_defaults_of_detector(name, pretrained=pretrained)
    preset = _default_weights(name).transforms()
    size = preset.crop_size[0]
    if pretrained:
        return {"channels": 3, "mean": preset.mean, "std": preset.std, "image_size": size}
    if name.startswith(_NEEDS_PRESET_SIZE):
        return {"channels": 3, "image_size": size}
    return {"channels": 3}


def _image_defaults_of_detector(name: str, *, pretrained: bool) -> dict[str, object]:
    wanted: dict[str, object] = {"channels": 3, "least_side": _LEAST_SIDE}
    if name in _FIXED_SIZES:
        wanted["image_size"] = _FIXED_SIZES[name]
    if not (pretrained and name in _FROZEN_NORMS):
        # With fewer images, BatchNorm's statistics in training are far from those in use.
        wanted["batch_size"] = lambda samples: 16 if "mobilenet" in name else 8
    return wanted


def model_recipe(spec: DataSpec, *, name: str, pretrained: bool) -> dict[str, Any]:
    if name in _DETECTORS and pretrained:
        rate = conventional.FINE_TUNING_RATE
        return {"optimizer.lr": rate, "trainer.max_epochs": _FINE_TUNING_EPOCHS}
    if name == "ssd300_vgg16":
        return {"optimizer.lr": conventional.FINE_TUNING_RATE}  # It has no layer that normalises.
    return fusion_recipe(spec, encodes_images=pretrained) if spec.is_mixed else {}


def build(spec: DataSpec, *, name: str, pretrained: bool) -> nn.Module:
    _check_task(spec, name)
    if spec.is_mixed:
        model = build(image_alone(spec, "torchvision"), name=name, pretrained=pretrained)
        return fused_around(spec, model, [last_layer(model)], pretrained=pretrained)
    if len(spec.inputs) > 1 or len(spec.shape) != 3 or spec.shape[0] != 3:
        raise FeedlineError(
            f"model=torchvision takes RGB images, but the data has the shape {spec.shape}."
        )
    if name in _DETECTORS:
        return _detector(spec, name, pretrained=pretrained)
    options = {}
    if name in _HAS_AUXILIARY_HEADS:
        options = {"aux_logits": False, "init_weights": True}
        if pretrained:
            options["transform_input"] = True  # Their weights expect another normalisation.
    model = models.get_model(name, num_classes=spec.outputs, **options)
    if pretrained and spec.needs_weights:
        _load_pretrained(model, name)
    return model.to(memory_format=torch.channels_last)


def model_head(model: nn.Module) -> nn.Module | list[nn.Module]:
    """Each of torchvision's classifiers defines its output layer last."""
    return conventional.class_layers(model) if hasattr(model, "backbone") else last_layer(model)


def _check_task(spec: DataSpec, name: str) -> None:
    if spec.outputs_per == "box" and name not in _DETECTORS:
        raise FeedlineError(
            f"model.name={name} is a classifier, and the data has boxes. Name one of "
            f"torchvision's detectors: {', '.join(_DETECTORS)}. Or use model=detector."
        )
    if spec.outputs_per != "box" and name in _DETECTORS:
        raise FeedlineError(
            f"model.name={name} is a detector, which only learns boxes. Name a classifier, such "
            "as model.name=resnet18, or try model=auto."
        )


def _detector(spec: DataSpec, name: str, *, pretrained: bool) -> nn.Module:
    """The architecture follows from the keys alone, so a stored run needs no download."""
    model = models.get_model(name, weights_backbone=None, num_classes=spec.outputs + 1)
    conventional.keep_image_size(model, spec)
    if pretrained and name in _FROZEN_NORMS:
        for place, layer in list(model.named_modules()):
            if isinstance(layer, nn.BatchNorm2d):
                frozen = FrozenBatchNorm2d(layer.num_features, _FROZEN_NORMS[name])
                model.set_submodule(place, frozen)
    if pretrained and spec.needs_weights:
        _load_coco(model, name)
    return model


def _load_coco(model: nn.Module, name: str) -> None:
    """All but the layers that depend on the classes."""
    # The files have the names of older releases, which only `load_state_dict` can translate.
    state = copy.copy(_fetched(name))
    new_layers = conventional.class_layers(model)
    for place, layer in model.named_modules():
        if layer in new_layers:
            state.update(layer.state_dict(prefix=f"{place}."))
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        raise FeedlineError(f"The pretrained weights of {name} do not fit it. {error}") from None


def _fetched(name: str) -> Any:
    weights = _default_weights(name)
    with fetching(name, f", or put {weights.url} in $TORCH_HOME/hub/checkpoints"):
        return weights.get_state_dict(check_hash=True, weights_only=True)


def _load_pretrained(model: nn.Module, name: str) -> None:
    """Load every pretrained tensor that fits the model, whose head may have another size."""
    pretrained_state = _fetched(name)
    # Keys are matched without their dots, since DenseNet's files have norm.1 for the model's norm1.
    by_dotless_key = {key.replace(".", ""): tensor for key, tensor in pretrained_state.items()}
    model_state = model.state_dict(keep_vars=True)
    head_tensors = set(last_layer(model).parameters())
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
    if name.startswith(_WITH_MORE_THAN_BOXES):
        raise FeedlineError(
            f"model.name={name} needs a mask or points for each box, and only boxes are learnt. "
            "The same detector without them is model.name=fasterrcnn_resnet50_fpn."
        )
    known_names = [*models.list_models(module=models), *_DETECTORS]
    if name not in known_names:
        raise FeedlineError(
            f"model.name={name} is no classifier or detector of torchvision."
            f"{suggestion(name, known_names)}"
        )
    return models.get_model_weights(name).DEFAULT
