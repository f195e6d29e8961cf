"""The model registry. A file in `models/` is imported as a submodule, so its classes pickle."""

from dataclasses import replace
from types import ModuleType
from typing import Any

from torch import nn

from feedline.config import groups
from feedline.config.schema import ModelConfig
from feedline.config.validation import check_options
from feedline.data.spec import DataSpec
from feedline.plugins.search import import_plugin


def image_defaults(config: ModelConfig) -> dict[str, Any]:
    """The `image_size`, `channels`, `mean` and `std` that the model wants, where it cares."""
    plugin, options = _open(config)
    return plugin.image_defaults(**options) if hasattr(plugin, "image_defaults") else {}


def settled_model(config: ModelConfig, spec: DataSpec) -> ModelConfig:
    """With the family that a `choose` picks, and the keys that a `settle` works out."""
    plugin, options = _open(config)
    if hasattr(plugin, "choose"):
        family = plugin.choose(spec, **options)
        config = replace(config, family=family, options=groups.keys_of("model", family))
        plugin, options = _open(config)
    if hasattr(plugin, "settle"):
        return replace(config, options=config.options | plugin.settle(spec, **options))
    return config


def learning_rate(config: ModelConfig) -> float:
    """For `optimizer.lr=auto`."""
    return getattr(_open(config)[0], "LEARNING_RATE", 3e-3)


def build_model(config: ModelConfig, spec: DataSpec) -> nn.Module:
    plugin, options = _open(config)
    return plugin.build(spec, **options)


def _open(config: ModelConfig) -> tuple[ModuleType, dict[str, Any]]:
    plugin = import_plugin("models", config.family, "build or choose")
    function = getattr(plugin, "choose", None) or plugin.build
    return plugin, check_options(function, config.options, "model")
