"""For graphs: a network that passes messages along the edges, for nodes or for whole graphs."""

from typing import Annotated, Any

from pydantic import Field
from torch import nn

from feedline import Auto, Count, DataSpec, FeedlineError, Share
from feedline.nn import graphs

_HOPS_IN_A_WHOLE_GRAPH, _GRAPH_LAYERS = 2, 3
_MANY_SAMPLES = 50_000
Layers = Annotated[int, Field(ge=0, description="a whole number of 0 or more")]


def settle(
    spec: DataSpec, *, layers: Auto | Layers, dropout: Auto | Share, **_: object
) -> dict[str, Any]:
    if len(spec.inputs) != 1 or not graphs.holds_graph(spec.inputs[0]):
        raise FeedlineError("model=gnn takes graphs, as dataset=graph reads them. Try model=auto.")
    details = spec.inputs[0].details
    hops = len(details["neighbours"])
    if layers == "auto":
        layers = (hops or _HOPS_IN_A_WHOLE_GRAPH) if details["has_node_samples"] else _GRAPH_LAYERS
    elif 0 < hops < layers:
        raise FeedlineError(
            f"model.layers={layers} looks further than the {hops} hops that are drawn. Give "
            "dataset.neighbours a number for each hop."
        )
    if dropout == "auto":
        # Strong dropout would blur a value, and many samples need none.
        dropout = 0.5 if spec.classes and spec.samples < _MANY_SAMPLES else 0.1
    return {"layers": layers, "dropout": dropout}


def model_head(model: nn.Module) -> nn.Module:
    return model.get_submodule("head")


def model_recipe(spec: DataSpec) -> dict[str, Any]:
    return graphs.recipe(spec)


def build(
    spec: DataSpec, *, width: Count, layers: Auto | Layers, dropout: Auto | Share
) -> nn.Module:
    has_node_samples = spec.inputs[0].details["has_node_samples"]
    network = graphs.NodeNetwork if has_node_samples else graphs.GraphNetwork
    return network(spec, width, int(layers), float(dropout))
