"""An image model of Hugging Face's, with a head of the right size. No code comes from the hub."""

import json
from typing import Any

from torch import nn

from feedline import DataSpec, FeedlineError
from feedline.errors import listing
from feedline.nn.pretrained import check_images, fetching, import_extra

transformers = import_extra("transformers")
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def image_defaults(*, name: str, **_: Any) -> dict[str, Any]:
    with fetching(name):
        own = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    sides = dict(own.crop_size if getattr(own, "do_center_crop", False) else own.size)
    size = [sides.get(side) or sides["shortest_edge"] for side in ("height", "width")]
    mean, std = (own.image_mean, own.image_std) if own.do_normalize else (0.0, 1.0)
    return {"image_size": size, "channels": 3, "mean": mean, "std": std}


def settle(spec: DataSpec, *, name: str, architecture: str | None, **_: Any) -> dict[str, Any]:
    if architecture:
        return {}
    with fetching(name):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    own = json.loads(config.to_json_string(use_diff=False))
    unwanted = ("id2label", "label2id", "auto_map", "dtype", "torch_dtype")
    return {"architecture": json.dumps({key: own[key] for key in own if key not in unwanted})}


def build(spec: DataSpec, *, name: str, pretrained: bool, architecture: str | None) -> nn.Module:
    check_images(spec, "transformers")
    config = transformers.AutoConfig.for_model(**json.loads(str(architecture)))
    config.num_labels = spec.outputs
    classifiers = transformers.AutoModelForImageClassification
    if type(config) not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        raise FeedlineError(
            f"model.name={name} is a {config.model_type}, and classifies no images."
        )
    if not (pretrained and spec.needs_weights):
        return classifiers.from_config(config, trust_remote_code=False)
    with fetching(name):
        model, report = classifiers.from_pretrained(
            name,
            config=config,
            trust_remote_code=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    unfit = [*report["missing_keys"], *(one[0] for one in report["mismatched_keys"])]
    if lacking := sorted(key for key in unfit if "classifier" not in key):
        raise FeedlineError(f"The pretrained weights of {name} lack {listing(lacking, 4)}.")
    # The old head stays where the number of classes happens to agree.
    for key, parameter in model.named_parameters():
        if "classifier" in key:
            nn.init.normal_(parameter, std=0.002)
    return model.float()
