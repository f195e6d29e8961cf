"""Hugging Face's encoders of text and of images, with a head of the right size."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal

from torch import nn

from feedline import DataSpec, FeedlineError, InputSpec
from feedline.nn import (
    Fusion,
    Pretrained,
    TextEncoder,
    check_images,
    dense,
    fusion_recipe,
    holds_image,
    holds_tokens,
    hub,
    image_alone,
)

FOR_IMAGES = "facebook/dinov2-small"
FOR_ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
FOR_ANY_LANGUAGE = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
Pairs = Literal["auto", "together", "apart"]

model_head = hub.head_layers


def model_for_outputs(outputs_per: Any, model: Any) -> Any:
    """For boxes, masks and points, the encoder becomes the backbone of a dense model."""
    name = model.options["name"]
    # Any classifier can give points, and one that is named or has weights does.
    gives_points_itself = outputs_per == "point" and (name != "auto" or model.weights)
    if model.backbone == "auto":
        backbone = FOR_IMAGES if name == "auto" else name
        model = replace(model, backbone=None if gives_points_itself else backbone)
    return dense.model_for_outputs(outputs_per, model)


def image_defaults(*, name: str, text_name: str | None = None, **_: object) -> dict[str, object]:
    """The image settings of the model's image processor."""
    named, _for_text = _names_by_kind(name, text_name)
    with _explaining_a_default(name, named, "images"):
        steps = hub.preprocessing_of(named or FOR_IMAGES)
    return {"image_size": steps.size, "channels": 3, "mean": steps.mean, "std": steps.std}


def text_defaults(
    *, name: str, text_name: str | None = None, ngrams: bool = False, **_: object
) -> dict[str, object]:
    """Nothing is fetched unless the data has text, and the codec calls `tokenizer`."""

    def tokenizer(examples: list[str]) -> Pretrained:
        if named := text_name or _names_by_kind(name, text_name)[1]:
            return hub.tokenizer_of(named)
        with _explaining_a_default(name, named, "text"):
            english = hub.tokenizer_of(FOR_ENGLISH)
            if hub.is_english(examples, english):
                return english
            return hub.tokenizer_of(FOR_ANY_LANGUAGE)

    return {"tokenizer": tokenizer, "ngrams": ngrams}


def model_recipe(spec: DataSpec) -> dict[str, Any]:
    return fusion_recipe(spec, encodes_images=True) if spec.is_mixed else {}


def settle(
    spec: DataSpec,
    *,
    name: str,
    architecture: str | None,
    channel_order: hub.ChannelOrder = "rgb",
    text_name: str | None = None,
    text_architecture: str | None = None,
    pooling: hub.Pooling | Literal["auto"] = "mean",
    pairs: Pairs = "apart",
    **_: object,
) -> dict[str, str]:
    """Keep what the hub says about the models in their keys, so that a saved run needs no hub."""
    texts = list(filter(holds_tokens, spec.inputs))
    has_images = any(map(holds_image, spec.inputs)) if spec.is_mixed else _is_one_image(spec)
    if not (architecture or text_architecture):
        name = _name_for_data(name, text_name, has_images=has_images, has_text=bool(texts))
    settled = {}
    if texts:
        # The codec has chosen the encoder, with its tokenizer.
        settled["text_name"] = text_name = texts[0].details["encoder"]
        settled["text_architecture"] = text_architecture or hub.architecture_of(text_name)
        name = name if has_images else text_name
    if has_images:
        name = FOR_IMAGES if name == "auto" else name
        settled["architecture"] = architecture or hub.architecture_of(name)
    if channel_order == "auto":
        order = hub.preprocessing_of(name).channel_order if has_images else "rgb"
        settled["channel_order"] = order
    if pooling == "auto":
        settled["pooling"] = hub.pooling_of(settled["text_name"]) if texts else "mean"
    if pairs == "auto":
        settled["pairs"] = "together" if _can_join(texts) and not spec.is_frozen else "apart"
    return settled | {"name": name}


def build(
    spec: DataSpec,
    *,
    name: str,
    pretrained: bool,
    architecture: str | None,
    channel_order: hub.ChannelOrder = "rgb",
    text_name: str | None = None,
    text_architecture: str | None = None,
    pooling: hub.Pooling | Literal["auto"] = "mean",
    pairs: Pairs = "apart",
    ngrams: bool = False,
) -> nn.Module:
    fetches = pretrained and spec.needs_weights

    def classifier() -> nn.Module:
        return hub.image_classifier(
            name, str(architecture), spec.outputs, channel_order, fetches=fetches
        )

    if not spec.is_mixed:
        check_images(spec, "transformers")
        return classifier()
    texts = list(filter(holds_tokens, spec.inputs))
    if pairs == "together" and not _can_join(texts):
        raise FeedlineError(
            "model.pairs=together needs exactly two texts, and a tokenizer that puts a separator "
            "between them. Set model.pairs=apart."
        )
    text_encoder = image_encoder = None
    if texts:
        assert pooling != "auto"
        transformer = hub.text_transformer(str(text_name), str(text_architecture), fetches=fetches)
        details = texts[0].details
        pair = details["pair"] if pairs == "together" else None
        text_encoder = TextEncoder(transformer, details["padding"], pooling=pooling, pair=pair)
    if any(map(holds_image, spec.inputs)):
        image_alone(spec, "transformers")
        image_encoder = hub.image_encoder(classifier())
    return Fusion(spec, text_encoder=text_encoder, image_encoder=image_encoder)


def _is_one_image(spec: DataSpec) -> bool:
    """It is that, or an error."""
    if any(model_input.has_columns for model_input in spec.inputs):
        raise FeedlineError(
            "experiment=finetune and model=transformers are for text and images, but this table "
            "has neither. Leave them out to train a model for tables, or name such columns in "
            "dataset.text or dataset.images."
        )
    check_images(spec, "transformers")
    return True


def _can_join(texts: list[InputSpec]) -> bool:
    return len(texts) == 2 and texts[0].details.get("pair") is not None


def _names_by_kind(name: str, text_name: str | None) -> tuple[str | None, str | None]:
    """The encoders that the user has named for images, and for text."""
    if name in ("auto", text_name):
        return None, text_name
    if not hub.is_for_text(name):
        return name, text_name
    if text_name:
        raise FeedlineError(
            f"model.name={name} is a text encoder, and model.text_name={text_name} names another. "
            "All texts share one: leave out either."
        )
    return None, name


def _name_for_data(name: str, text_name: str | None, *, has_images: bool, has_text: bool) -> str:
    """`model.name`, if it is for the images. A name must not be passed over in silence."""
    for_images, for_text = _names_by_kind(name, text_name)
    if for_images and not has_images:
        raise FeedlineError(
            f"model.name={name} is no text encoder, and the data has text but no images. Name a "
            f"text encoder, such as {FOR_ENGLISH}, or leave model.name out."
        )
    if for_text and not has_text:
        raise FeedlineError(
            f"{for_text} is a text encoder, and the data has images but no text. Name an image "
            f"model, such as {FOR_IMAGES}, or name the columns of text in dataset.text."
        )
    return for_images or "auto"


@contextmanager
def _explaining_a_default(name: str, named: str | None, kind: str) -> Iterator[None]:
    """Says why a model is fetched that the user has not named, if that fails."""
    try:
        yield
    except FeedlineError as error:
        if named or name == "auto":
            raise
        raise FeedlineError(
            f"model.name={name} takes no {kind}, so the default is needed for that. {error}"
        ) from None
