"""An image classifier of Hugging Face's, and what its image processor does to pixels."""

from dataclasses import dataclass
from typing import Any, Literal

from PIL import Image
from torch import Tensor, nn

from feedline.errors import FeedlineError
from feedline.nn.heads import last_layer
from feedline.nn.pretrained.checks import fetching
from feedline.nn.pretrained.fused import without_head
from feedline.nn.pretrained.hub.loading import check_filled, config_from, transformers, with_weights

# These take tokens, or an image with a text. The model for that text may fetch kernels.
_NOT_FOR_PIXELS = ("imagegpt", "shieldgemma2")
_HEAD_INIT_STD = 0.002
_USUAL_SIDE = 224
# Black and white give each channel's scale. The third colour shows their order.
_TRIAL_COLORS = ((0, 0, 0), (255, 255, 255), (40, 120, 220))
ChannelOrder = Literal["auto", "rgb", "bgr"]


@dataclass(frozen=True)
class Preprocessing:
    """What an image processor does to pixels. `mean` and `std` are for red, green and blue."""

    size: list[int]
    mean: list[float]
    std: list[float]
    channel_order: ChannelOrder


def image_classifier(
    name: str, architecture: str, outputs: int, channel_order: ChannelOrder, *, fetches: bool
) -> nn.Module:
    """With a new head. With `fetches`, its backbone has the pretrained weights."""
    config = config_from(architecture)
    config.num_labels = outputs
    is_classifier = type(config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
    if not is_classifier or config.model_type in _NOT_FOR_PIXELS:
        raise FeedlineError(
            f"model.name={name} is a {config.model_type}, and classifies no plain images."
        )
    if fetches:
        model = _pretrained_model(name, config)
    else:
        auto_class = transformers.AutoModelForImageClassification
        model = auto_class.from_config(config, trust_remote_code=False)
    if channel_order == "bgr":
        # A hook leaves the weights' names alone. Batches, pictures and exports stay RGB.
        model.register_forward_pre_hook(_to_bgr)
    return model


def image_encoder(classifier: nn.Module) -> nn.Module:
    return without_head(classifier, head_layers(classifier))


def head_layers(model: nn.Module) -> list[nn.Linear]:
    """The last layer and, in a distilled model, its twin."""
    shape = last_layer(model).get_parameter("weight").shape
    layers = map(last_layer, model.children())
    return [
        layer for layer in layers if isinstance(layer, nn.Linear) and layer.weight.shape == shape
    ]


def _to_bgr(model: nn.Module, arguments: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    images, *others = arguments
    return images.flip(1), *others


def preprocessing_of(name: str) -> Preprocessing:
    """Measured on plain colours, since each processor has steps and keys of its own."""
    with fetching(name):
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    batch = _processed_trial_colors(processor)
    if batch is not None and batch.ndim == 4 and batch.shape[1] == 3:
        height, width = batch.shape[2:]
        # The border may be padding.
        centres = batch[:, :, height // 2, width // 2].double()
        colors_in: dict[ChannelOrder, Tensor] = {"rgb": centres, "bgr": centres.flip(1)}
        for channel_order, (black, white, color) in colors_in.items():
            std = 1 / (white - black)
            mean = -black * std
            if ((color * std + mean) * 255).round().tolist() == list(_TRIAL_COLORS[-1]):
                return Preprocessing([height, width], _rounded(mean), _rounded(std), channel_order)
    raise FeedlineError(
        f"model.name={name} does not take plain images: its {type(processor).__name__} does more "
        "than resize and normalise them. Choose another model."
    )


def _processed_trial_colors(processor: Any) -> Tensor | None:
    for key in ("image_mean", "image_std"):
        values = getattr(processor, key, None)
        # A processor for grey images, or for many bands, would refuse three colours.
        if isinstance(values, list | tuple) and len(values) != 3:
            setattr(processor, key, [values[0]] * 3)
    lengths = dict(getattr(processor, "size", None) or {})
    side = lengths.get("shortest_edge") or _USUAL_SIDE
    size = (lengths.get("width") or side, lengths.get("height") or side)
    images = [Image.new("RGB", size, color) for color in _TRIAL_COLORS]
    return processor(images, return_tensors="pt").get("pixel_values")


def _rounded(values: Tensor) -> list[float]:
    """To the six digits that float32 is sure of. Equal ones become one, which suits grey too."""
    rounded = [float(f"{value:.6g}") or 0.0 for value in values.tolist()]
    return rounded[:1] if len(set(rounded)) == 1 else rounded


def _pretrained_model(name: str, config: Any) -> nn.Module:
    model, unfilled_keys = with_weights(transformers.AutoModelForImageClassification, name, config)
    head_tensors = [tensor for layer in head_layers(model) for tensor in layer.parameters()]
    # Some backbones hold the head, and some classifiers add a normalisation to theirs.
    backbone = set(model.base_model.state_dict(keep_vars=True).values()) - set(head_tensors)
    check_filled(name, model, unfilled_keys, backbone)
    # transformers keeps the pretrained head if the number of classes happens to be the same.
    for tensor in head_tensors:
        nn.init.normal_(tensor, std=_HEAD_INIT_STD)
    return model
