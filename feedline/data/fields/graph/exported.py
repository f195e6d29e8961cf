"""A graph as the input of an exported model, which takes it in several tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from feedline.data.fields.base import State
from feedline.data.fields.extras import ExportedInput, standardised
from feedline.data.fields.graph.features import feature_names
from feedline.data.spec import InputSpec

#: An example has this many nodes for each sample, and this many edges.
_NODES, _EDGES = 3, 7


class _GraphTensor(ExportedInput):
    def __init__(
        self,
        spec: InputSpec,
        name: str,
        meaning: str,
        shape: list[int | str],
        make: Callable[[int, torch.Generator], Tensor],
        columns: Sequence[str] | None = None,
    ) -> None:
        """Only a matrix of features has `columns`. The others hold indices."""
        super().__init__(spec)
        self.given_name, self._meaning, self._shape = name, meaning, shape
        self._make, self._columns = make, columns
        self.free_axes = tuple(axis for axis, size in enumerate(shape) if isinstance(size, str))

    @property
    def given_dtype(self) -> str:
        return "int64" if self._columns is None else "float32"

    @property
    def given_shape(self) -> list[int | str]:
        return self._shape

    def example(self, count: int, generator: torch.Generator) -> Tensor:
        return self._make(count, generator)

    def takes(self) -> str:
        return self._meaning

    def details(self) -> dict[str, Any]:
        return {} if self._columns is None else {"columns": list(self._columns)}

    def beyond_a_script(self) -> str:
        return "only feedline reads the files of graphs"


class ExportedGraph(ExportedInput):
    def __init__(self, spec: InputSpec, state: State) -> None:
        super().__init__(spec)
        self._state = state
        self._node_names, self._edge_names = map(feature_names, (state["nodes"], state["edges"]))
        self._has_node_samples = spec.details["has_node_samples"]

    def details(self) -> dict[str, Any]:
        return {"nodes": self._node_names, "edges": self._edge_names}

    def tensors(self) -> list[ExportedInput]:
        tensors: list[ExportedInput] = [
            self._features("x", "node", self._node_names or ["anything"], _NODES),
            _GraphTensor(
                self.spec,
                "edge_index",
                "the rows of x that each edge comes from and leads to; each edge once in each "
                "direction in which it counts, and no self-loops",
                [2, "edges"],
                lambda count, generator: torch.randint(
                    _NODES * count, (2, _EDGES * count), generator=generator
                ),
            ),
        ]
        if self._edge_names:
            tensors.append(self._features("edge_attr", "edge", self._edge_names, _EDGES))
        if self._has_node_samples:
            return tensors
        batch = _GraphTensor(
            self.spec,
            "batch",
            "each node's graph, counted from 0",
            ["nodes"],
            lambda count, _: torch.arange(count).repeat_interleave(_NODES),
        )
        ptr = _GraphTensor(
            self.spec,
            "ptr",
            "the row of x at which each graph begins, and then the number of nodes",
            ["graphs + 1"],
            lambda count, _: torch.arange(count + 1) * _NODES,
        )
        ptr.advice = (
            "\nA pooling of PyTorch Geometric must be told the number of graphs. Let forward take "
            "batch_size, and pass it on: global_add_pool(x, batch, batch_size)."
        )
        return [*tensors, batch, ptr]

    def _features(self, name: str, owner: str, columns: list[str], rows: int) -> _GraphTensor:
        return _GraphTensor(
            self.spec,
            name,
            f"a row for each {owner}, unscaled; NaN if missing; 1 in the column of its category",
            [f"{owner}s", len(columns)],
            lambda count, generator: torch.rand(rows * count, len(columns), generator=generator),
            columns,
        )

    def joined(self, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        names = (str(tensor.given_name) for tensor in self.tensors())
        graph = dict(zip(names, tensors, strict=True))
        nodes, targets = graph["x"], graph["edge_index"][1]
        zeros = nodes.new_zeros(nodes.shape[0])
        degrees = zeros.scatter_add(0, targets, torch.ones_like(targets, dtype=nodes.dtype))
        graph["degree"] = degrees
        if self._node_names:
            graph["x"] = _scaled(nodes, self._state["nodes"])
        else:
            graph["x"] = torch.stack([zeros + 1, degrees.log1p()], dim=1)
        if (column := self._state["weight_column"]) is not None:
            graph["edge_weight"] = graph["edge_attr"][:, column].nan_to_num(1).clamp(min=0)
        if self._edge_names:
            graph["edge_attr"] = _scaled(graph["edge_attr"], self._state["edges"])
        if self._has_node_samples:
            graph["batch"] = zeros.long()
            graph["centres"] = torch.arange(nodes.shape[0])
        return graph


def _scaled(features: Tensor, state: State) -> Tensor:
    categories = sum(map(len, state["categories"].values()))
    origins, units = state["origins"] + [0.0] * categories, state["units"] + [1.0] * categories
    return standardised(features, torch.tensor(origins), torch.tensor(units))
