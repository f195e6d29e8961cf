"""The user's own nn.Module, unchanged."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

from feedline import DataSpec, FeedlineError, call_factory, resolve_reference
from feedline.nn import conventional, graphs

_KEY = "model.factory"


def model_recipe(spec: DataSpec, *, factory: Any) -> dict[str, Any]:
    """A detector that is handed over with some layers frozen has pretrained weights to keep."""
    if _takes_graphs(spec):
        return graphs.recipe(spec)
    if spec.outputs_per != "box" or not isinstance(factory, nn.Module):
        return {}
    is_pretrained = not all(weight.requires_grad for weight in factory.parameters())
    return {"optimizer.lr": conventional.FINE_TUNING_RATE} if is_pretrained else {}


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
        if _takes_graphs(spec):
            keywords |= _graph_arguments(spec, resolved, wanted)
        if spec.outputs_per == "box":
            model = _detector(resolved, spec, keywords, arguments)
        else:
            model = call_factory(resolved, _KEY, **(keywords | arguments))
    else:
        model = resolved
    if not isinstance(model, nn.Module):
        raise FeedlineError(f"{_KEY} gave a {type(model).__name__}, and not an nn.Module.")
    return model


def _detector(
    factory: Callable[..., Any], spec: DataSpec, keywords: dict[str, Any], arguments: dict[str, Any]
) -> Any:
    """In torchvision's convention `num_classes` counts the background, and otherwise not."""
    definition = factory.func if isinstance(factory, partial) else factory
    if getattr(definition, "__module__", "").startswith("torchvision.models.detection."):
        if isinstance(factory, partial) and factory.keywords.get("weights"):
            raise FeedlineError(
                f"{_KEY}: COCO's weights need new last layers for your classes. Use "
                f"model=torchvision model.name={definition.__name__} model.pretrained=true"
            )
        # Left to themselves, these functions download a backbone.
        if "weights_backbone" in _unbound_parameters(factory):
            keywords = keywords | {"weights_backbone": None}
    if "num_classes" in keywords and "num_classes" not in arguments:
        with_background = keywords | {"num_classes": spec.outputs + 1}
        model = call_factory(factory, _KEY, **(with_background | arguments))
        if not isinstance(model, nn.Module) or conventional.follows_convention(model, spec):
            return model
    return call_factory(factory, _KEY, **(keywords | arguments))


def _data_arguments(spec: DataSpec) -> dict[str, object]:
    """What is known about the data, under the names that constructors commonly use for it."""
    arguments = {"spec": spec, "num_classes": spec.outputs, "num_outputs": spec.outputs}
    if spec.inputs and spec.shape:
        # A linear layer takes an image flattened, and any other input along its last axis.
        is_image = len(spec.shape) == 3
        arguments["in_channels"] = spec.shape[0]
        arguments["in_features"] = math.prod(spec.shape) if is_image else spec.shape[-1]
    return arguments


def _takes_graphs(spec: DataSpec) -> bool:
    return len(spec.inputs) == 1 and graphs.holds_graph(spec.inputs[0])


def _graph_arguments(
    spec: DataSpec, factory: Callable[..., Any], wanted: set[str]
) -> dict[str, object]:
    """Under PyTorch Geometric's names. Its ready models also need a width and a depth."""
    details, parameters = spec.inputs[0].details, inspect.signature(factory).parameters
    arguments = {
        **dict.fromkeys(["num_features", "num_node_features"], spec.shape[0]),
        **dict.fromkeys(["edge_dim", "num_edge_features"], details["edge_features"] or None),
        "out_channels": spec.outputs,
    }
    for name, usual in (("hidden_channels", 64), ("num_layers", len(details["neighbours"]) or 2)):
        if name in wanted and parameters[name].default is inspect.Parameter.empty:
            arguments[name] = usual
    return {name: value for name, value in arguments.items() if name in wanted}


def _unbound_parameters(factory: Callable[..., object]) -> set[str]:
    """The factory's parameters, without those that the user gave as in module:Class(name=1)."""
    bound = factory.keywords if isinstance(factory, partial) else {}
    return inspect.signature(factory).parameters.keys() - bound.keys()
