"""PyTorch Geometric's `Data` objects: one with a target for each node, or many graphs."""

from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.config.schema import DatasetConfig
from feedline.data.fields.graph.codec import graph_arrays
from feedline.data.formats.graphs.building import build
from feedline.data.formats.graphs.raw import (
    MASKS,
    Features,
    GraphOptions,
    RawGraph,
    Samples,
    side_by_side,
)
from feedline.data.formats.graphs.source import GraphSource, is_of_a_graph
from feedline.data.source import Field
from feedline.errors import DamagedSample, FeedlineError
from feedline.files.names.parts import PARTS


def _is_data(item: object) -> bool:
    """Told by the names of its classes, so that the library need not be imported."""
    return any(base.__module__ == "torch_geometric.data.data" for base in type(item).__mro__)


def is_geometric(data: Any) -> bool:
    """Whether it is a `Data` object, or a list or a dataset of them."""
    while hasattr(data, "indices") and hasattr(data, "dataset"):
        data = data.dataset  # torch's random_split wraps it.
    if isinstance(data, list | tuple):
        return bool(data) and _is_data(data[0])
    bases = type(data).__mro__
    return _is_data(data) or any(
        base.__module__ == "torch_geometric.data.dataset" for base in bases
    )


def geometric_source(parts: Mapping[str, Any], config: DatasetConfig) -> GraphSource:
    """The edges count as they are listed, as they do in PyTorch Geometric."""
    sample = config.inferred["samples"] if is_of_a_graph(config.inferred) else None
    graphs = {}
    for part in sorted(parts, key=PARTS.index):
        data = parts[part]
        graphs[part] = _read([data] if _is_data(data) else data, sample, config)
        sample = "nodes" if graphs[part].graph_of is None else "graphs"
    arrays = build(side_by_side(graphs), config, directed=True)
    return GraphSource(arrays, config, GraphOptions(), files=())


def _read(items: Any, sample: str | None, config: DatasetConfig) -> RawGraph:
    assert isinstance(items, Sized)
    nodes, ends, edge_features, labels, masks = [], [], [], [], []
    offset, has_weights = 0, False
    for index in range(len(items)):
        item = items[index]  # type: ignore[index]
        if not _is_data(item) or hasattr(item, "node_types"):
            raise FeedlineError(f"Graph {index:,} is a {type(item).__name__}, and no plain Data.")
        try:
            own_nodes, own_edges, attributes = graph_arrays(item)
        except DamagedSample as error:
            raise FeedlineError(f"Graph {index:,}: {error}") from None
        if has_weights := item.edge_weight is not None:
            attributes = np.column_stack([attributes, np.asarray(item.edge_weight, np.float32)])
        nodes.append(own_nodes)
        ends.append(own_edges.T + offset)
        edge_features.append(attributes)
        labels.append(None if item.y is None else np.atleast_1d(item.y))
        masks.append(_masks(item, len(own_nodes)))
        offset += len(own_nodes)
    if any(len({piece.shape[1] for piece in pieces}) != 1 for pieces in (nodes, edge_features)):
        raise FeedlineError("The graphs must agree in the number of columns of x and of edge_attr.")
    sizes = [len(piece) for piece in nodes]
    if sample is None:
        pairs = zip(labels, sizes, strict=True)
        is_by_node = all(label is not None and len(label) == size for label, size in pairs)
        sample = "nodes" if is_by_node and max(sizes) > 1 else "graphs"
    raw = RawGraph(
        Features.numbered(nodes),
        np.concatenate(ends, axis=1),
        Features.numbered(edge_features),
        _samples(labels, sizes if sample == "nodes" else [1] * len(sizes), config),
        graph_of=None if sample == "nodes" else np.repeat(np.arange(len(sizes)), sizes),
        inferred={"graph_layout": "objects"},
    )
    if has_weights:
        raw.weight = raw.edges.numbers[-1] = "edge_weight"
    if sample == "nodes" and any(mask.any() for mask in masks):
        raw.samples.split_by(np.concatenate(masks, axis=1))
    return raw


def _samples(labels: list[np.ndarray | None], counts: list[int], config: DatasetConfig) -> Samples:
    """`counts` says how many samples each graph gives."""
    samples = Samples(pa.array(np.arange(sum(counts))).cast(pa.string()))
    given = [label for label in labels if label is not None]
    if len(given) < len(labels):
        if config.has_target and not config.inferred:
            raise FeedlineError("Each graph needs its target as y, or else dataset.target=none.")
        return samples
    try:
        values = np.concatenate([y.reshape(n, -1) for y, n in zip(given, counts, strict=True)])
    except ValueError:
        raise FeedlineError("y must have one row for each graph, or one for each node.") from None
    if values.shape[1] == 1 and values.dtype.kind in "iub":
        classes = pa.array(values[:, 0].astype(np.int64)).cast(pa.string())
        samples.targets[Field("y", "categories", "target")] = classes
        return samples
    for place, column in enumerate(values.T):
        name = "y" if values.shape[1] == 1 else f"y_{place}"
        samples.targets[Field(name, "numbers", "target")] = pa.array(column.astype(float))
    return samples


def _masks(item: Any, count: int) -> np.ndarray:
    """A row for each of `PARTS`. Of several splits, the first counts."""
    masks = (getattr(item, name, None) for name in MASKS)
    return np.stack(
        [
            np.zeros(count, bool)
            if mask is None
            else np.asarray(mask, bool).reshape(count, -1)[:, 0]
            for mask in masks
        ]
    )
