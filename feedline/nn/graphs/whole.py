"""A network that answers for whole graphs.

Its layers sum messages as GIN's do (Xu et al., 2019). Its head also takes plain counts of the
nodes' features and degrees, which on a few hundred graphs are hard to beat (Errica et al., 2020).
"""

import torch
from torch import Tensor, nn

from feedline.data.spec import DataSpec
from feedline.nn.graphs.messages import DegreeFeatures, summed


class _Layer(nn.Module):
    def __init__(self, hidden: int, edge_width: int) -> None:
        super().__init__()
        self.edge_encoder = nn.Linear(edge_width, hidden) if edge_width else None
        self.update = nn.Sequential(
            nn.Linear(2 * hidden, hidden),
            nn.BatchNorm1d(hidden),
            nn.ReLU(),
            nn.Linear(hidden, hidden),
            nn.BatchNorm1d(hidden),
        )

    def forward(
        self, states: Tensor, edge_index: Tensor, edge_attr: Tensor | None, scale: Tensor
    ) -> Tensor:
        messages = states.index_select(0, edge_index[0])
        if self.edge_encoder is not None:
            messages = (messages + self.edge_encoder(edge_attr)).relu()
        received = summed(messages, edge_index[1], states.shape[0]) * scale
        return (states + self.update(torch.cat([states, received], dim=1))).relu()


class GraphNetwork(nn.Module):
    def __init__(self, spec: DataSpec, hidden: int, layers: int, dropout: float) -> None:
        super().__init__()
        (graph,) = spec.inputs
        self._mean_nodes = graph.details["mean_nodes"]
        width = graph.shape[0] + DegreeFeatures.width
        self.degree_features = DegreeFeatures()
        self.encoder = nn.Sequential(nn.Linear(width, hidden), nn.ReLU())
        edge_width = graph.details["edge_features"]
        self.layers = nn.ModuleList(_Layer(hidden, edge_width) for _ in range(layers))
        pooled_width = 2 * (width + hidden) + 1
        self.norm = nn.BatchNorm1d(pooled_width, eps=1e-2)
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(pooled_width, spec.outputs)
        nn.init.zeros_(self.head.weight)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        degree: Tensor,
        batch: Tensor,
        ptr: Tensor,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        features = torch.cat([x, self.degree_features(degree)], dim=1)
        states = self.encoder(features)
        # Between a sum and a mean, this keeps the count of neighbours without letting hubs rule.
        scale = degree.clamp(min=1).rsqrt()[:, None]
        for layer in self.layers:
            states = layer(states, edge_index, edge_attr, scale)
        sizes = (ptr[1:] - ptr[:-1]).to(x.dtype)[:, None]
        sums = summed(torch.cat([features, states], dim=1), batch, sizes.shape[0])
        pooled = self.norm(torch.cat([sums / self._mean_nodes, sums / sizes, sizes.log()], dim=1))
        return self.head(self.dropout(pooled))
