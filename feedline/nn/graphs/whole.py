"""A network that answers for whole graphs.

Its layers sum messages as GIN's do (Xu et al., 2019). Its head also takes plain counts of the
nodes' features and degrees, which on a few hundred graphs are hard to beat (Errica et al., 2020).
"""

import torch
from torch import Tensor, nn

from feedline.data.spec import DataSpec
from feedline.nn.graphs.messages import DegreeFeatures, summed, zeroed

#: The layers need many graphs. With this many, they count as much as the plain counts do.
_SAMPLES_FOR_HALF = 500
#: Adam moves each parameter at about the same pace. The counts' weights get a factor, to go faster.
_COUNTS_PACE = 5
#: A rare feature is constant in most batches, and must not be blown up in the others.
_LEAST_VARIANCE = 0.1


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


class _Head(nn.Module):
    """Scores all that was pooled. For classes, a second member scores the counts alone."""

    def __init__(self, spec: DataSpec, width: int, counts: int, dropout: float) -> None:
        super().__init__()
        self._counts, self._samples = counts, spec.samples
        self.of_all = nn.Sequential(nn.Dropout(dropout), zeroed(nn.Linear(width, spec.outputs)))
        # A mean with a weaker member would shrink a value, but leaves the likeliest class be.
        self.of_counts = zeroed(nn.Linear(counts, spec.outputs)) if spec.classes else None

    def forward(self, pooled: Tensor) -> Tensor | dict[str, Tensor]:
        scores = self.of_all(pooled)
        if self.of_counts is None:
            return scores
        of_counts = _COUNTS_PACE * self.of_counts(pooled[:, : self._counts])
        if not self.training:
            share = self._samples / (self._samples + _SAMPLES_FOR_HALF)
            return share * scores + (1 - share) * of_counts
        # This is a standard normal prior on the weights, so it fades as the samples grow.
        penalty = (_COUNTS_PACE * self.of_counts.weight).square().sum() / (2 * self._samples)
        return {"members": torch.stack([scores, of_counts]), "penalty": penalty}


class GraphNetwork(nn.Module):
    def __init__(self, spec: DataSpec, hidden: int, layers: int, dropout: float) -> None:
        super().__init__()
        (graph,) = spec.inputs
        width = graph.shape[0] + DegreeFeatures.width
        self.degree_features = DegreeFeatures()
        self.encoder = nn.Sequential(nn.Linear(width, hidden), nn.ReLU())
        edge_width = graph.details["edge_features"]
        self.layers = nn.ModuleList(_Layer(hidden, edge_width) for _ in range(layers))
        counts = 2 * width + 2
        self.norm = nn.BatchNorm1d(counts + 2 * hidden, eps=_LEAST_VARIANCE, affine=False)
        self.head = _Head(spec, counts + 2 * hidden, counts, dropout)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        degree: Tensor,
        batch: Tensor,
        ptr: Tensor,
        edge_attr: Tensor | None = None,
    ) -> Tensor | dict[str, Tensor]:
        features = torch.cat([x, self.degree_features(degree)], dim=1)
        states = self.encoder(features)
        # Between a sum and a mean, this keeps the count of neighbours without letting hubs rule.
        scale = degree.clamp(min=1).rsqrt()[:, None]
        for layer in self.layers:
            states = layer(states, edge_index, edge_attr, scale)
        sizes = (ptr[1:] - ptr[:-1]).to(x.dtype)[:, None]
        # The edges less the nodes are the independent cycles, such as a molecule's rings, less 1.
        counts, cycles, sums = (
            summed(values, batch, sizes.shape[0])
            for values in (features, degree[:, None] / 2 - 1, states)
        )
        pooled = [counts, counts / sizes, cycles, sizes.log(), sums, sums / sizes]
        return self.head(self.norm(torch.cat(pooled, dim=1)))
