"""An image model of Hugging Face's, with a head of the right size. No code comes from the hub."""

import json
import re
from dataclasses import dataclass
from typing import Any, Literal

from PIL import Image
from torch import Tensor, nn

from feedline import DataSpec, FeedlineError, listing
from feedline.nn import (
    Fusion,
    Pretrained,
    TextEncoder,
    check_images,
    fetching,
    fusion_recipe,
    import_extra,
    last_layer,
)

transformers = import_extra("transformers")
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

# These keys of a hub's config describe its labels, code and number format, not the architecture.
_UNSAVED_CONFIG_KEYS = ("id2label", "label2id", "auto_map", "dtype", "torch_dtype")
# These take tokens, or an image with a text. The model for that text may fetch kernels.
_NOT_FOR_PIXELS = ("imagegpt", "shieldgemma2")
_KERNEL_KEY = re.compile(r"(attn|experts)_implementation")
_TORCH_KERNELS = ("eager", "sdpa", "flex_attention")
_HEAD_INIT_STD = 0.002
_USUAL_SIDE = 224
# Black and white give each channel's scale. The third colour shows their order.
_TRIAL_COLORS = ((0, 0, 0), (255, 255, 255), (40, 120, 220))
ChannelOrder = Literal["auto", "rgb", "bgr"]


@dataclass(frozen=True)
class _Preprocessing:
    """What an image processor does to pixels. `mean` and `std` are for red, green and blue."""

    size: list[int]
    mean: list[float]
    std: list[float]
    channel_order: ChannelOrder


def image_defaults(*, name: str, **_: object) -> dict[str, object]:
    """The image settings of the model's image processor."""
    steps = _preprocessing(name)
    return {"image_size": steps.size, "channels": 3, "mean": steps.mean, "std": steps.std}


def text_defaults(*, text_name: str, ngrams: bool, **_: object) -> dict[str, object]:
    def tokenizer(examples: list[str]) -> Pretrained:
        with fetching(text_name):
            loaded = transformers.AutoTokenizer.from_pretrained(text_name, trust_remote_code=False)
        definition = loaded.backend_tokenizer.to_str()
        return Pretrained(text_name, definition, loaded.pad_token_id, loaded.model_max_length)

    return {"tokenizer": tokenizer, "ngrams": ngrams}


def model_recipe(spec: DataSpec) -> dict[str, Any]:
    return fusion_recipe(spec, encodes_images=True) if spec.is_mixed else {}


def _fused(spec: DataSpec, name: str, text_name: str) -> nn.Module:
    text_encoder = image_encoder = None
    if tokens := [text for text in spec.inputs if text.details.get("form") == "tokens"]:
        transformer = transformers.AutoModel.from_pretrained(text_name)
        text_encoder = TextEncoder(transformer, tokens[0].details["padding"])
    if any(image.kind == "image" for image in spec.inputs):
        image_encoder = transformers.AutoModelForImageClassification.from_pretrained(name)
        image_encoder.classifier = nn.Identity()
        image_encoder.register_forward_hook(lambda module, inputs, outputs: outputs.logits)
    return Fusion(spec, text_encoder=text_encoder, image_encoder=image_encoder)


def settle(
    spec: DataSpec,
    *,
    name: str,
    architecture: str | None,
    channel_order: ChannelOrder = "rgb",
    **_: object,
) -> dict[str, str]:
    """Keep what the hub says about the model in its keys, so that a saved run needs no hub."""
    settled: dict[str, str] = {}
    if not architecture:
        settled["architecture"] = _architecture(name)
    if channel_order == "auto":
        settled["channel_order"] = _preprocessing(name).channel_order
    return settled


def build(
    spec: DataSpec,
    *,
    name: str,
    pretrained: bool,
    architecture: str | None,
    channel_order: ChannelOrder = "rgb",
    text_name: str = "",
    ngrams: bool = False,
) -> nn.Module:
    if spec.is_mixed:
        return _fused(spec, name, text_name)
    check_images(spec, "transformers")
    settings = json.loads(str(architecture), object_hook=_without_hub_kernels)
    config = transformers.AutoConfig.for_model(**settings)
    config.num_labels = spec.outputs
    is_classifier = type(config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
    if not is_classifier or config.model_type in _NOT_FOR_PIXELS:
        raise FeedlineError(
            f"model.name={name} is a {config.model_type}, and classifies no plain images."
        )
    if pretrained and spec.needs_weights:
        model = _pretrained_model(name, config)
    else:
        auto_class = transformers.AutoModelForImageClassification
        model = auto_class.from_config(config, trust_remote_code=False)
    if channel_order == "bgr":
        # A hook leaves the weights' names alone. Batches, pictures and exports stay RGB.
        model.register_forward_pre_hook(_to_bgr)
    return model


def model_head(model: nn.Module) -> list[nn.Linear]:
    """The last layer and, in a distilled model, its twin."""
    shape = last_layer(model).get_parameter("weight").shape
    layers = map(last_layer, model.children())
    return [
        layer for layer in layers if isinstance(layer, nn.Linear) and layer.weight.shape == shape
    ]


def _without_hub_kernels(settings: dict[str, Any]) -> dict[str, Any]:
    """Even `flash_attention_2` is fetched from the hub, unless its own package is installed."""
    return {
        key: value
        for key, value in settings.items()
        if not _KERNEL_KEY.search(key) or value in _TORCH_KERNELS
    }


def _to_bgr(model: nn.Module, arguments: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    images, *others = arguments
    return images.flip(1), *others


def _architecture(name: str) -> str:
    """The hub's config as JSON."""
    with fetching(name):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    settings = json.loads(config.to_json_string(use_diff=False))
    saved = {key: value for key, value in settings.items() if key not in _UNSAVED_CONFIG_KEYS}
    return json.dumps(saved)


def _preprocessing(name: str) -> _Preprocessing:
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
                return _Preprocessing([height, width], _rounded(mean), _rounded(std), channel_order)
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
    """The model with a pretrained backbone and a new head, in fp32."""
    if getattr(config, "quantization_config", None):
        raise FeedlineError(
            f"model.name={name} has quantised weights, which cannot be trained and may need "
            "kernels from the hub. Name the model that they were made from."
        )
    auto_class = transformers.AutoModelForImageClassification
    with fetching(name):
        model, loading_info = auto_class.from_pretrained(
            name,
            config=config,
            trust_remote_code=False,
            # By default, layers are replaced by kernels from the hub where there is a GPU.
            use_kernels=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    head_tensors = [tensor for layer in model_head(model) for tensor in layer.parameters()]
    # Some backbones hold the head, and some classifiers add a normalisation to theirs.
    backbone = set(model.base_model.state_dict(keep_vars=True).values()) - set(head_tensors)
    mismatched_keys = [key for key, *_shapes in loading_info["mismatched_keys"]]
    unfilled_keys = {*loading_info["missing_keys"], *mismatched_keys}
    state = model.state_dict(keep_vars=True)
    if lacking := sorted(key for key in unfilled_keys if state.get(key) in backbone):
        raise FeedlineError(f"The pretrained weights of {name} lack {listing(lacking, 4)}.")
    # transformers keeps the pretrained head if the number of classes happens to be the same.
    for tensor in head_tensors:
        nn.init.normal_(tensor, std=_HEAD_INIT_STD)
    return model.float()
