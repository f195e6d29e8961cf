"""The user's own nn.Module, unchanged."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

from feedline import DataSpec, FeedlineError, call_factory, resolve_reference

_KEY = "model.factory"


def build(spec: DataSpec, *, factory: Any, **arguments: Any) -> nn.Module:
    """`factory` is an nn.Module, or a class or function that makes one.

    A class or function is called with the user's `+model.key=value` settings, and with those of
    the `_data_arguments` that its signature names.
    """
    if factory is None:
        raise FeedlineError(f"{_KEY} is not set. Name your module: {_KEY}=module:Class")
    resolved = resolve_reference(factory, _KEY)
    if callable(resolved) and not isinstance(resolved, nn.Module):
        wanted = _unbound_parameters(resolved)
        keywords = {name: value for name, value in _data_arguments(spec).items() if name in wanted}
        model = call_factory(resolved, _KEY, **(keywords | arguments))
    else:
        model = resolved
    if not isinstance(model, nn.Module):
        raise FeedlineError(f"{_KEY} gave a {type(model).__name__}, and not an nn.Module.")
    return model


def _data_arguments(spec: DataSpec) -> dict[str, object]:
    """What is known about the data, under the names that constructors commonly use for it."""
    arguments = {"spec": spec, "num_classes": spec.outputs, "num_outputs": spec.outputs}
    if spec.inputs and spec.shape:
        # A linear layer takes an image flattened, and any other input along its last axis.
        is_image = len(spec.shape) == 3
        arguments["in_channels"] = spec.shape[0]
        arguments["in_features"] = math.prod(spec.shape) if is_image else spec.shape[-1]
    return arguments


def _unbound_parameters(factory: Callable[..., object]) -> set[str]:
    """The factory's parameters, without those that the user gave as in module:Class(name=1)."""
    bound = factory.keywords if isinstance(factory, partial) else {}
    return inspect.signature(factory).parameters.keys() - bound.keys()
