"""Samples that are nodes: each comes with the part of the graph around it.

The graph holds only features and edges, so no neighbour's label can reach a model.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from feedline.data.columns.rows import Group, Rows
from feedline.data.fields.graph.structure import NEIGHBOURHOODS, Graph, Subgraph, within_runs
from feedline.data.sampling.views import RowReader, SampleView
from feedline.runtime.randomness import hashed, key


@dataclass(frozen=True, eq=False)
class NeighbourhoodView(SampleView):
    #: Its nodes are the positions.
    graph: Graph
    #: How many neighbours are drawn at each hop. With none, every batch has the whole graph.
    neighbours: tuple[int, ...]

    def reader(self, rows: RowReader) -> RowReader:
        return _NeighbourhoodReader(rows, self)

    def around(self, nodes: np.ndarray, seed: int) -> Subgraph:
        nodes = nodes.astype(np.int64)
        if self.neighbours:
            return draw_neighbourhoods(self.graph, nodes, self.neighbours, seed)
        return self._whole._replace(centres=nodes)

    @cached_property
    def _whole(self) -> Subgraph:
        graph, degrees = self.graph, np.diff(self.graph.starts)
        edge_index = np.stack([graph.sources, within_runs(degrees)[0]])
        owners = np.zeros(len(degrees), np.int64)
        return Subgraph(graph.nodes, edge_index, graph.edge_features, degrees, owners)


@dataclass(frozen=True)
class _NeighbourhoodReader:
    rows: RowReader
    view: NeighbourhoodView

    def load(self, group: Group, seed: int = 0) -> Rows:
        rows = self.rows.load(group, seed)
        return Rows(rows.ids, rows.columns | {NEIGHBOURHOODS: self.view.around(rows.ids, seed)})


def draw_neighbourhoods(
    graph: Graph, centres: np.ndarray, neighbours: tuple[int, ...], seed: int
) -> Subgraph:
    """A tree for each centre, whose edges lead towards it. The centres are the first nodes.

    The trees share no node, so a sample does not depend on the others in its batch.
    """
    nodes, owners = [centres], [np.arange(len(centres))]
    edges, targets = [], []
    # Each node of a tree has a random number that follows from the way to it.
    draws = hashed(key("neighbours", seed), centres)
    first_row = 0
    for hop, most in enumerate(neighbours):
        degrees = graph.degrees(nodes[-1])
        counts = np.minimum(degrees, most)
        parents, slots = within_runs(counts)
        degrees, counts = degrees[parents], counts[parents]
        # One edge comes from each of `counts` stretches of a node's list, so none comes twice.
        # The stretches begin at a random place, so that all edges are equally likely.
        start, stop = slots * degrees // counts, (slots + 1) * degrees // counts
        turn = _below(draws[parents], degrees)
        draws = hashed(key("hop", hop), draws[parents] + slots.astype(np.uint64))
        places = (turn + start + _below(hashed(0, draws), stop - start)) % degrees
        edges.append(graph.starts[nodes[-1][parents]] + places)
        targets.append(first_row + parents)
        first_row += len(nodes[-1])
        nodes.append(graph.sources[edges[-1]].astype(np.int64))
        owners.append(owners[-1][parents])
    all_nodes = np.concatenate(nodes)
    return Subgraph(
        graph.nodes.take(all_nodes, axis=0),
        np.stack([np.arange(len(centres), len(all_nodes)), np.concatenate(targets)]),
        graph.edge_features.take(np.concatenate(edges), axis=0),
        graph.degrees(all_nodes),
        np.concatenate(owners),
        centres=owners[0],
    )


def _below(draws: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return (draws % limits.astype(np.uint64)).astype(np.int64)
