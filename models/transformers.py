"""An image model of Hugging Face's, with a head of the right size. No code comes from the hub."""

import json

from torch import nn

from feedline import DataSpec, FeedlineError, listing
from feedline.nn import check_images, fetching, import_extra

transformers = import_extra("transformers")
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

# These keys of a hub's config describe its labels, code and number format, not the architecture.
_UNSAVED_CONFIG_KEYS = ("id2label", "label2id", "auto_map", "dtype", "torch_dtype")
_HEAD_INIT_STD = 0.002


def image_defaults(*, name: str, **_: object) -> dict[str, object]:
    """The image settings of the model's image processor."""
    with fetching(name):
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    crops = getattr(processor, "do_center_crop", False)
    lengths = dict(processor.crop_size if crops else processor.size)
    size = [lengths.get(axis) or lengths["shortest_edge"] for axis in ("height", "width")]
    if processor.do_normalize:
        mean, std = processor.image_mean, processor.image_std
    else:
        mean, std = 0.0, 1.0
    return {"image_size": size, "channels": 3, "mean": mean, "std": std}


def settle(spec: DataSpec, *, name: str, architecture: str | None, **_: object) -> dict[str, str]:
    """Keep the hub's config as JSON in `architecture`, so that a saved run needs no hub."""
    if architecture:
        return {}
    with fetching(name):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    settings = json.loads(config.to_json_string(use_diff=False))
    saved = {key: value for key, value in settings.items() if key not in _UNSAVED_CONFIG_KEYS}
    return {"architecture": json.dumps(saved)}


def build(spec: DataSpec, *, name: str, pretrained: bool, architecture: str | None) -> nn.Module:
    check_images(spec, "transformers")
    config = transformers.AutoConfig.for_model(**json.loads(str(architecture)))
    config.num_labels = spec.outputs
    if type(config) not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        raise FeedlineError(
            f"model.name={name} is a {config.model_type}, and classifies no images."
        )
    if pretrained and spec.needs_weights:
        return _pretrained_model(name, config)
    return transformers.AutoModelForImageClassification.from_config(config, trust_remote_code=False)


def _pretrained_model(name: str, config: object) -> nn.Module:
    """The model with a pretrained backbone and a new head, in fp32."""
    auto_class = transformers.AutoModelForImageClassification
    with fetching(name):
        model, loading_info = auto_class.from_pretrained(
            name,
            config=config,
            trust_remote_code=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    mismatched_keys = [key for key, *_shapes in loading_info["mismatched_keys"]]
    unfilled_keys = [*loading_info["missing_keys"], *mismatched_keys]
    unfilled_backbone = sorted(key for key in unfilled_keys if not _is_in_head(key))
    if unfilled_backbone:
        raise FeedlineError(
            f"The pretrained weights of {name} lack {listing(unfilled_backbone, 4)}."
        )
    # transformers keeps the pretrained head if the number of classes happens to be the same.
    for key, parameter in model.named_parameters():
        if _is_in_head(key):
            nn.init.normal_(parameter, std=_HEAD_INIT_STD)
    return model.float()


def _is_in_head(key: str) -> bool:
    return "classifier" in key
