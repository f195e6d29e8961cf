"""The codec of graphs. It keeps each sample's nodes, edges and edge features as ragged columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.data.columns.rows import Column, Locate, Rows
from feedline.data.fields.base import CodecContext, FieldCodec, FieldGroup, State, TrainingRows
from feedline.data.fields.extras import Codebook, ExportedInput
from feedline.data.fields.graph.exported import ExportedGraph
from feedline.data.fields.graph.features import FeatureStatistics
from feedline.data.fields.graph.model_input import GraphInput, column_names, graph_rows
from feedline.data.fields.graph.structure import FeatureColumns, GraphField, GraphRows, stacked_rows
from feedline.data.source import Chunk, Field
from feedline.data.spec import InputSpec
from feedline.errors import DamagedSample, FeedlineError

_MEASURED_VALUES = 2**25
_FEWEST_MEASURED, _MOST_MEASURED = 1024, 50_000


class GraphCodec(FieldCodec):
    decodes = False

    def __init__(self, group: FieldGroup, context: CodecContext) -> None:
        super().__init__(group, context)
        if context.config.loader.collate_fn:
            raise FeedlineError("Graphs make their own batches. Leave loader.collate_fn out.")
        (field,) = group.fields
        self._field = field if isinstance(field, GraphField) else self._described(context.examples)

    def _described(self, examples: Rows) -> GraphField:
        """For a format of the user's, whose features are unnamed numbers."""
        intact = examples.intact()
        if not len(intact):
            raise DamagedSample(min(examples.damaged.values()))
        nodes, _, edge_features = (intact.columns[name][0] for name in column_names(self.column))
        return GraphField(
            self.name,
            "graph",
            node_columns=FeatureColumns(list(map(str, range(nodes.shape[1])))),
            edge_columns=FeatureColumns(list(map(str, range(edge_features.shape[1])))),
        )

    @classmethod
    def example(cls, count: int, random: np.random.Generator) -> dict[Field, Column]:
        graphs = [
            {
                "x": random.normal(size=(size, 3)),
                "edge_index": random.integers(0, size, (2, 2 * size)),
                "edge_attr": random.normal(size=(2 * size, 2)),
            }
            for size in random.integers(3, 9, count)
        ]
        return {Field("graph", "graph"): graphs}

    @classmethod
    def pack(cls, group: FieldGroup, chunk: Chunk, rows: Rows, locate: Locate) -> None:
        graphs = chunk[group.fields[0].name]
        if isinstance(graphs, GraphRows):
            rows.columns |= zip(column_names(group.column), graphs, strict=True)
            return
        columns: list[list[np.ndarray | None]] = [[], [], []]
        for position, graph in zip(rows.ids.tolist(), graphs, strict=True):
            try:
                arrays: tuple[np.ndarray | None, ...] = graph_arrays(graph)
            except DamagedSample as error:
                arrays, rows.damaged[position] = (None, None, None), f"{locate(position)}: {error}"
            for column, array in zip(columns, arrays, strict=True):
                column.append(array)
        rows.columns |= zip(column_names(group.column), columns, strict=True)

    @property
    def ragged_columns(self) -> tuple[str, ...]:
        return column_names(self.column)

    def fit(self, training_rows: TrainingRows, codebook: Codebook | None) -> State:
        field = self._field
        nodes, edges = FeatureStatistics(field.node_columns), FeatureStatistics(field.edge_columns)
        most = _MEASURED_VALUES // max(len(field.node_columns.numbers), 1)
        samples = node_count = 0
        for rows in training_rows(min(max(most, _FEWEST_MEASURED), _MOST_MEASURED)):
            graphs = graph_rows(rows, self.column, field)
            nodes.add(stacked_rows(graphs.nodes))
            edges.add(stacked_rows(graphs.edge_features))
            samples += len(rows)
            node_count += int(graphs.nodes.shapes[:, 0].sum())
        return {
            "nodes": nodes.state(),
            "edges": edges.state(),
            "weight_column": field.weight_column,
            "mean_nodes": node_count / samples,
        }

    def model_input(self, state: State, codebook: Codebook | None) -> GraphInput:
        return GraphInput(self.column, self._field, state)

    @classmethod
    def exported(cls, spec: InputSpec, state: State) -> ExportedInput:
        return ExportedGraph(spec, state)


def graph_arrays(graph: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes, edges and edge features of a dict, or of PyTorch Geometric's `Data`."""

    def part(name: str) -> Any:
        return graph.get(name) if isinstance(graph, Mapping) else getattr(graph, name, None)

    if part("edge_index") is None:
        raise DamagedSample("A graph needs edge_index, and x or num_nodes.")
    try:
        edges = np.asarray(part("edge_index"))
        if edges.size and (edges.ndim != 2 or len(edges) != 2 or edges.dtype.kind not in "iu"):
            raise ValueError(
                f"edge_index is {edges.shape} of {edges.dtype}, not 2 rows of integers"
            )
        edges = edges.reshape(2, -1).T
        nodes = _as_matrix(part("x"), part("num_nodes") or 0)
        edge_features = _as_matrix(part("edge_attr"), len(edges))
    except (TypeError, ValueError, RuntimeError) as error:
        raise DamagedSample(f"The graph's arrays cannot be read: {error}.") from None
    if not len(nodes):
        raise DamagedSample("The graph has no nodes.")
    if edges.size and not 0 <= edges.min() <= edges.max() < len(nodes):
        raise DamagedSample(f"edge_index names a node that is not among the {len(nodes):,}.")
    if len(edge_features) != len(edges):
        raise DamagedSample(f"edge_attr has {len(edge_features):,} rows for {len(edges):,} edges.")
    if np.isinf(nodes).any() or np.isinf(edge_features).any():
        raise DamagedSample("The graph has an infinite feature.")
    return nodes, edges.astype(np.int32), edge_features


def _as_matrix(values: Any, rows_if_absent: int) -> np.ndarray:
    if values is None:
        return np.empty((rows_if_absent, 0), np.float32)
    matrix = np.asarray(values, np.float32)
    if matrix.ndim not in (1, 2):
        raise ValueError(f"features of the shape {matrix.shape} are no matrix")
    return matrix[:, None] if matrix.ndim == 1 else matrix
