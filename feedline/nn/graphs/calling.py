"""Gives a module the parts of a batch of graphs that its `forward` names, as PyG's modules do."""

import inspect
import sys
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn

from feedline.data.spec import DataSpec, InputSpec
from feedline.errors import FeedlineError
from feedline.nn.graphs.messages import summed

Graphs = Mapping[str, Tensor]
_PARTS = (
    *("x", "edge_index", "edge_weight", "edge_attr"),
    *("batch", "batch_size", "ptr", "degree", "centres"),
)
_OTHER_NAMES = {
    "edge_weights": "edge_weight",
    "edge_attrs": "edge_attr",
    "edge_features": "edge_attr",
    "batch_index": "batch",
    "batch_idx": "batch",
    "num_graphs": "batch_size",
}
#: A lone argument with such a name is the nodes' features. With any other, it is a `Data`.
_NAMES_OF_FEATURES = ("x", "input", "inputs", "features")


def holds_graph(spec: InputSpec) -> bool:
    return "has_node_samples" in spec.details


def graph_caller_for(model: nn.Module, spec: DataSpec) -> "GraphCaller | None":
    return GraphCaller(model) if len(spec.inputs) == 1 and holds_graph(spec.inputs[0]) else None


class GraphCaller:
    def __init__(self, model: nn.Module) -> None:
        _stop_caching(model)
        first, *others = _parameters(model)
        #: For each argument after the first, its part of the batch.
        self._part_of = {}
        for place, parameter in enumerate(others):
            part = _OTHER_NAMES.get(parameter.name, parameter.name)
            is_required = parameter.default is parameter.empty
            if part not in _PARTS and is_required and place == 0:
                part = "edge_index"
            if part in _PARTS:
                self._part_of[parameter.name] = part
            elif is_required:
                raise FeedlineError(
                    f"The model's forward takes {parameter.name}, which a batch of graphs does "
                    f"not have. It may take a Data, or any of {', '.join(_PARTS)}."
                )
        self._takes_data = not self._part_of and first.name not in _NAMES_OF_FEATURES

    def __call__(self, module: Callable[..., Any], graphs: Graphs) -> Any:
        """What the module returns, with a row for each sample."""
        picks_centres = "centres" in self._part_of.values()
        if "centres" in graphs and not picks_centres:
            # The batches of a whole graph share their features, and a module may work in place.
            graphs = {**graphs, "x": graphs["x"].clone()}
        if self._takes_data:
            outputs = module(_as_data(graphs))
        else:
            parts: dict[str, Any] = dict(graphs)
            if "ptr" in graphs:
                parts["batch_size"] = graphs["ptr"].shape[0] - 1
            outputs = module(
                graphs["x"], **{name: parts.get(part) for name, part in self._part_of.items()}
            )
        if picks_centres:
            return outputs
        if isinstance(outputs, Mapping):
            return {name: _by_sample(values, graphs) for name, values in outputs.items()}
        if isinstance(outputs, tuple | list):
            return [_by_sample(values, graphs) for values in outputs]
        return _by_sample(outputs, graphs)


def _stop_caching(model: nn.Module) -> None:
    """A PyG layer with `cached=True` would use the edges of its first batch for all the others."""
    for layer in model.modules():
        if hasattr(layer, "propagate") and getattr(layer, "cached", False):
            vars(layer)["cached"] = False
            # A layer that was called before still has what it cached.
            vars(layer).update({name: None for name in vars(layer) if name.startswith("_cached_")})


def _parameters(model: nn.Module) -> list[inspect.Parameter]:
    """Those of `forward`, without any `*more` after the first."""
    forward: Any = model.forward
    # PyG's Sequential states its arguments beside a `forward` that may take any.
    stated = getattr(getattr(model, "signature", None), "param_dict", None)
    if stated is None and inspect.isroutine(forward):
        first, *others = inspect.signature(forward).parameters.values()
        takes_any = (first.VAR_POSITIONAL, first.VAR_KEYWORD)
        return [first, *(other for other in others if other.kind not in takes_any)]
    # A scripted module has a schema, which begins with `self`.
    names = stated or [argument.name for argument in forward.schema.arguments[1:]]
    return [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]


def _as_data(graphs: Graphs) -> Any:
    """It has no `y`, since the targets are the loss's business."""
    parts = {
        name: graphs.get(name)
        for name in ("x", "edge_index", "edge_weight", "edge_attr", "batch", "ptr")
    }
    if geometric := sys.modules.get("torch_geometric.data"):
        return geometric.Batch(**parts)
    count = graphs["ptr"].shape[0] - 1 if "ptr" in graphs else 1
    return SimpleNamespace(**parts, num_nodes=graphs["x"].shape[0], num_graphs=count)


def _by_sample(values: Any, graphs: Graphs) -> Any:
    """Of a row for each node: those of the nodes that are samples, or each graph's mean."""
    if not isinstance(values, Tensor) or not values.ndim:
        return values
    if "centres" in graphs:
        has_rows = values.shape[0] == graphs["x"].shape[0]
        return values.index_select(0, graphs["centres"]) if has_rows else values
    sizes = graphs["ptr"][1:] - graphs["ptr"][:-1]
    if values.shape[0] != graphs["x"].shape[0]:
        return values
    rows = values if values.ndim > 1 else values[:, None]
    return summed(rows, graphs["batch"], sizes.shape[0]) / sizes[:, None]
