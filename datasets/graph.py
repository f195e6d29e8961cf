"""A graph: tables of nodes and edges, the LINQS files, or the TU format."""

from typing import Literal

from feedline import Auto, Count, DatasetConfig, IndexedSource
from feedline.data.formats import (
    GraphOptions,
    TableHints,
    graph_sources,
    holds_graph,
    write_network,
)

write_sample = write_network


def recognises(config: DatasetConfig) -> bool:
    return holds_graph(config)


def sources(
    config: DatasetConfig,
    *,
    edges_path: str | None,
    labels_path: str | None,
    node_id: str | int | None,
    graph_id: str | int | None,
    edge_ends: list[str | int],
    samples: Literal["auto", "nodes", "graphs"],
    directed: bool,
    neighbours: Auto | Literal["all"] | list[Count],
    missing: list[str],
    numeric: list[str],
    categorical: list[str],
) -> dict[str, IndexedSource]:
    options = GraphOptions(
        edges_path,
        labels_path,
        node_id=None if node_id is None else str(node_id),
        graph_id=None if graph_id is None else str(graph_id),
        edge_ends=list(map(str, edge_ends)),
        samples=samples,
        directed=directed,
        neighbours=neighbours,
        hints=TableHints(missing=missing, numeric=numeric, categorical=categorical),
    )
    return graph_sources(config, options)
