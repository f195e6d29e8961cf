"""The user's own nn.Module, unchanged."""

import inspect
import math
from functools import partial
from typing import Any

from torch import nn

from feedline import DataSpec, FeedlineError
from feedline.plugins.references import call, resolve

_KEY = "model.factory"


def build(spec: DataSpec, *, factory: Any, **arguments: Any) -> nn.Module:
    """A class or function is given the arguments below that it names, and `+model.key=value`."""
    if factory is None:
        raise FeedlineError(f"{_KEY} is not set. Name your module: {_KEY}=module:Class")
    model = resolve(factory, _KEY)
    if callable(model) and not isinstance(model, nn.Module):
        shape = spec.shape if spec.inputs else ()
        offered = {"spec": spec, "num_classes": spec.outputs, "num_outputs": spec.outputs}
        if shape:
            offered |= {
                "in_channels": shape[0],
                "in_features": math.prod(shape) if len(shape) == 3 else shape[-1],
            }
        bound = model.keywords if isinstance(model, partial) else {}
        wanted = inspect.signature(model).parameters.keys() - bound.keys()
        model = call(
            model, _KEY, **{name: offered[name] for name in wanted & offered.keys()} | arguments
        )
    if not isinstance(model, nn.Module):
        raise FeedlineError(f"{_KEY} gave a {type(model).__name__}, and not an nn.Module.")
    return model
