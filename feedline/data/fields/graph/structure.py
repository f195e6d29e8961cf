"""Graphs as arrays: one large graph with its edges by node, and a batch of small ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from feedline.data.columns.ragged import Ragged
from feedline.data.source import Field

#: The column in which a sample view puts the `Subgraph` around a batch's nodes.
NEIGHBOURHOODS = "neighbourhoods"


@dataclass(frozen=True)
class FeatureColumns:
    """What the columns of a matrix of features are: numbers, and then the codes of categories."""

    numbers: Sequence[str] = ()
    #: For each column of categories, the text of each code. The code -1 is a missing value.
    categories: dict[str, list[str]] = field(default_factory=dict)
    #: Whether the format fixes the categories, as it does TU's kinds of atom.
    are_declared: bool = False


@dataclass(frozen=True)
class GraphField(Field):
    """A field of the kind `graph`, with what the bundled readers know about it."""

    node_columns: FeatureColumns = FeatureColumns()
    edge_columns: FeatureColumns = FeatureColumns()
    #: Which of the edges' numbers is their weight.
    weight_column: int | None = None
    #: Whether each sample is a node, and not a whole graph.
    has_node_samples: bool = False
    #: How many neighbours are drawn at each hop. Empty where a model gets the whole graph.
    neighbours: tuple[int, ...] = ()
    #: How many nodes, edges, self-loops and so on the files have.
    counts: dict[str, int] = field(default_factory=dict)


class Graph(NamedTuple):
    """One graph, or many side by side. The edges are sorted by the node that they lead to."""

    #: A row of features for each node.
    nodes: np.ndarray
    #: The edges into node i are those from `starts[i]` to before `starts[i + 1]`.
    starts: np.ndarray
    #: The node that each edge comes from.
    sources: np.ndarray
    edge_features: np.ndarray

    def degrees(self, nodes: np.ndarray) -> np.ndarray:
        return self.starts[nodes + 1] - self.starts[nodes]


class GraphRows(NamedTuple):
    """Some samples in three ragged columns.

    A node's own row has its features and those of its edges, but none of its neighbours.
    """

    nodes: Ragged
    #: A row for each edge: the node that it comes from, and the node that it leads to.
    edges: Ragged
    edge_features: Ragged


class Subgraph(NamedTuple):
    """What the model gets for a batch, before the features are scaled."""

    nodes: np.ndarray
    #: 2 x edges: where each comes from, and where it leads.
    edge_index: np.ndarray
    edge_features: np.ndarray
    #: Each node's number of neighbours, of which this may hold only some.
    degrees: np.ndarray
    #: Which of the batch's separate graphs each node is in.
    owners: np.ndarray
    #: If the samples are nodes, the row of each.
    centres: np.ndarray | None = None


def within_runs(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For runs of these lengths laid end to end: each item's run, and its place in that run."""
    runs = np.repeat(np.arange(len(lengths)), lengths)
    return runs, np.arange(len(runs)) - (np.cumsum(lengths) - lengths)[runs]


def ragged_rows(matrix: np.ndarray, lengths: np.ndarray) -> Ragged:
    """A sample for each run of the matrix's rows."""
    shapes = np.stack([lengths, np.full(len(lengths), matrix.shape[1])], axis=1)
    return Ragged(matrix.reshape(-1), shapes.astype(np.int64))


def stacked_rows(column: Ragged) -> np.ndarray:
    """The way back from `ragged_rows`."""
    return column.values.reshape(column.shapes[:, 0].sum(), column.shapes[0, 1])
