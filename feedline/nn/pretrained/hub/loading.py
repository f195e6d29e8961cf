"""A model's config and weights, from Hugging Face or a folder. No code comes from the hub."""

import json
import re
from collections.abc import Iterable
from typing import Any

from torch import nn

from feedline.errors import FeedlineError, first_line, listing
from feedline.nn.pretrained.checks import fetching, import_extra

transformers = import_extra("transformers")
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

# These keys of a hub's config describe its labels, code and number format, not the architecture.
_UNSAVED_CONFIG_KEYS = ("id2label", "label2id", "auto_map", "dtype", "torch_dtype")
_KERNEL_KEY = re.compile(r"(attn|experts)_implementation")
_TORCH_KERNELS = ("eager", "sdpa", "flex_attention")


def architecture_of(name: str) -> str:
    """The hub's config as JSON."""
    with fetching(name):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    settings = json.loads(config.to_json_string(use_diff=False))
    saved = {key: value for key, value in settings.items() if key not in _UNSAVED_CONFIG_KEYS}
    return json.dumps(saved)


def config_from(architecture: str) -> Any:
    try:
        settings = json.loads(architecture, object_hook=_without_hub_kernels)
        return transformers.AutoConfig.for_model(**settings)
    except (TypeError, ValueError) as error:
        raise FeedlineError(
            f"The model's architecture is none that transformers {transformers.__version__} "
            f"knows: {first_line(error)[:200]}"
        ) from None


def _without_hub_kernels(settings: dict[str, Any]) -> dict[str, Any]:
    """Even `flash_attention_2` is fetched from the hub, unless its own package is installed."""
    return {
        key: value
        for key, value in settings.items()
        if not _KERNEL_KEY.search(key) or value in _TORCH_KERNELS
    }


def with_weights(
    auto_class: Any, name: str, config: Any, **options: object
) -> tuple[Any, set[str]]:
    """The model in fp32, and the keys for which the hub has no fitting weights."""
    if getattr(config, "quantization_config", None):
        raise FeedlineError(
            f"model.name={name} has quantised weights, which cannot be trained and may need "
            "kernels from the hub. Name the model that they were made from."
        )
    with fetching(name):
        model, loading_info = auto_class.from_pretrained(
            name,
            config=config,
            trust_remote_code=False,
            # By default, layers are replaced by kernels from the hub where there is a GPU.
            use_kernels=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            **options,
        )
    mismatched_keys = [key for key, *_shapes in loading_info["mismatched_keys"]]
    return model.float(), {*loading_info["missing_keys"], *mismatched_keys}


def check_filled(
    name: str, model: nn.Module, unfilled_keys: set[str], needed: Iterable[object]
) -> None:
    """Raise an error if one of the `needed` tensors has stayed random."""
    state, needed = model.state_dict(keep_vars=True), set(needed)
    if lacking := sorted(key for key in unfilled_keys if state.get(key) in needed):
        raise FeedlineError(f"The pretrained weights of {name} lack {listing(lacking, 4)}.")
