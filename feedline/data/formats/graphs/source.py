"""A built graph as a source, whose samples are its nodes or its separate graphs."""

import logging
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.config.schema import DatasetConfig
from feedline.data.columns.rows import Column
from feedline.data.fields.graph.structure import (
    FeatureColumns,
    Graph,
    GraphField,
    GraphRows,
    ragged_rows,
    within_runs,
)
from feedline.data.formats.graphs.building import unpacked
from feedline.data.formats.graphs.raw import GraphOptions
from feedline.data.source import Chunk, Field, IndexedSource
from feedline.data.store.arrays import Arrays
from feedline.errors import DamagedSample, counted
from feedline.files.writing import size_text

log = logging.getLogger(__name__)
#: A graph within these limits is passed whole. Each step costs in proportion to them.
_MOST_WHOLE_NODES, _MOST_WHOLE_EDGES, _MOST_WHOLE_VALUES = 30_000, 600_000, 2**25
_USUAL_NEIGHBOURS = (10, 5)


def is_of_a_graph(inferred: object) -> bool:
    """Whether a run was trained on what these readers gave."""
    return isinstance(inferred, dict) and "graph_layout" in inferred


class GraphSource(IndexedSource):
    # The arrays are a store already, or small.
    worth_storing = False

    def __init__(
        self, arrays: Arrays, config: DatasetConfig, options: GraphOptions, files: Sequence[Path]
    ) -> None:
        about, (self._ids, *columns) = unpacked(arrays)
        starts, sources = arrays["starts"], arrays["sources"]
        # A store does not keep the number of rows of a matrix without columns.
        nodes = arrays["nodes"].reshape(len(starts) - 1, arrays["nodes"].shape[1])
        features = arrays["edge_features"].reshape(len(sources), arrays["edge_features"].shape[1])
        self.graph = Graph(nodes, starts, sources, features)
        self._bounds, self._damaged = arrays["bounds"], dict(about["damaged"])
        has_node_samples = "graphs" not in about["counts"]
        self._noun = "node" if has_node_samples else "graph"
        self.graph_field = GraphField(
            "graph",
            "graph",
            node_columns=FeatureColumns(**about["node_columns"]),
            edge_columns=FeatureColumns(**about["edge_columns"]),
            weight_column=about["weight_column"],
            has_node_samples=has_node_samples,
            neighbours=self._neighbours(options, config.inferred) if has_node_samples else (),
            counts=about["counts"],
        )
        targets = [
            Field(name, kind, "target", tuple(names)) for name, kind, names in about["targets"]
        ]
        #: Those that the files have, even where the run only predicts.
        self.labels = {target.name: columns.pop(0) for target in targets}
        self._columns = dict(zip(about["columns"], columns, strict=True))
        self.fields = [self.graph_field, *(targets if config.has_target else [])]
        self.files, self.notes, self.part_column = files, about["notes"], about["part_column"]
        if not starts.flags.writeable:
            size = sum(array.nbytes for array in arrays.values())
            self.own_store = f"{size_text(size)}, the parsed graph"
        self.inferred = about["inferred"] | {
            "samples": f"{self._noun}s",
            "neighbours": list(self.graph_field.neighbours),
        }
        _warn_of_dangling_edges(about["counts"], config)

    def _neighbours(self, options: GraphOptions, inferred: Any) -> tuple[int, ...]:
        if options.neighbours != "auto":
            return () if options.neighbours == "all" else tuple(map(int, options.neighbours))
        if is_of_a_graph(inferred):
            return tuple(inferred["neighbours"])
        nodes, edges = self.graph.nodes, self.graph.sources
        is_small = len(nodes) <= _MOST_WHOLE_NODES and len(edges) <= _MOST_WHOLE_EDGES
        return () if is_small and nodes.size <= _MOST_WHOLE_VALUES else _USUAL_NEIGHBOURS

    def __len__(self) -> int:
        return len(self._ids)

    def ids_in_files(self, positions: np.ndarray) -> list[Any]:
        ids = self._ids.take(positions)
        return (ids.cast(pa.int64()) if self._are_ids_numbers else ids).to_pylist()

    @cached_property
    def _are_ids_numbers(self) -> bool:
        return bool(pc.all(pc.match_substring_regex(self._ids, r"^(0|-?[1-9]\d{0,17})$")).as_py())

    def locate(self, position: int) -> str:
        return f"{self._noun} {self._ids[position]}"

    def column(self, name: str) -> Iterable[Column] | None:
        return [self._columns[name]] if name in self._columns else None

    def targets(self) -> Column | None:
        # Only a pass over the samples reports the damaged ones.
        if self._damaged or len(self.labels) != 1:
            return None
        return _as_column(*self.labels.values())

    def read(self, positions: np.ndarray) -> Chunk:
        for position in self._damaged.keys() & positions.tolist() if self._damaged else ():
            raise DamagedSample(self._damaged[position])
        labels = {name: _as_column(values.take(positions)) for name, values in self.labels.items()}
        has_node_samples = self.graph_field.has_node_samples
        read = self._nodes_at if has_node_samples else self._graphs_at
        return {"graph": read(positions.astype(np.int64)), **labels}

    def _nodes_at(self, nodes: np.ndarray) -> GraphRows:
        graph, degrees = self.graph, self.graph.degrees(nodes)
        owners, places = within_runs(degrees)
        return GraphRows(
            ragged_rows(graph.nodes[nodes], np.ones_like(nodes)),
            ragged_rows(np.empty((0, 2), np.int32), np.zeros_like(nodes)),
            ragged_rows(graph.edge_features[graph.starts[nodes][owners] + places], degrees),
        )

    def _graphs_at(self, positions: np.ndarray) -> GraphRows:
        graph, firsts, stops = self.graph, self._bounds[positions], self._bounds[positions + 1]
        owners, places = within_runs(stops - firsts)
        nodes = firsts[owners] + places
        targets, edge_places = within_runs(graph.degrees(nodes))
        edges = graph.starts[nodes][targets] + edge_places
        ends = np.stack([graph.sources[edges] - firsts[owners[targets]], places[targets]], axis=1)
        edge_counts = graph.starts[stops] - graph.starts[firsts]
        return GraphRows(
            ragged_rows(graph.nodes[nodes], stops - firsts),
            ragged_rows(ends.astype(np.int32), edge_counts),
            ragged_rows(graph.edge_features[edges], edge_counts),
        )


def _warn_of_dangling_edges(counts: dict[str, int], config: DatasetConfig) -> None:
    """Training has a note on them in its summary, which the commands on a run do not print."""
    dangling = counts["dangling_edges"]
    if dangling and is_of_a_graph(config.inferred):
        log.warning(
            f"{counted(dangling, 'edge')} to a node that is not in the input: left out. "
            "An answer rests on the neighbours, so give those too."
        )
    elif dangling > counts["edges"]:
        log.warning(
            "Most edges name a node that does not exist. If the ids are in other columns, name "
            "those: dataset.node_id and dataset.edge_ends."
        )


def _as_column(values: pa.Array) -> Column:
    return values.to_numpy(zero_copy_only=False) if pa.types.is_floating(values.type) else values
