"""A network that answers for nodes.

It encodes each node alone, averages that over one hop, two hops and so on, and learns how much
each hop counts, as GPR-GNN does (Chien et al., 2021). A hop's share may fall to zero or below, so
the network also suits graphs whose edges say nothing, or join nodes that differ.
"""

import torch
from torch import Tensor, nn

from feedline.data.spec import DataSpec
from feedline.nn.graphs.messages import DegreeFeatures, summed, zeroed

#: At the start a node's own features count this much, and its hops share the rest.
_OWN_SHARE = 0.2
#: Adam moves each parameter at about the same pace. The hops' shares get a factor, to move faster.
_SHARE_PACE = 3
_LEAST_WEIGHT = 1e-12


class NodeNetwork(nn.Module):
    first_shares: Tensor

    def __init__(self, spec: DataSpec, hidden: int, hops: int, dropout: float) -> None:
        super().__init__()
        (graph,) = spec.inputs
        self._hops, self._samples = hops, spec.samples
        self.encoder = nn.Linear(graph.shape[0], hidden)
        edge_width = graph.details["edge_features"]
        self.edge_gates = zeroed(nn.Linear(edge_width, hidden)) if edge_width and hops else None
        shares = [_OWN_SHARE, *[(1 - _OWN_SHARE) / hops] * hops] if hops else [1.0]
        self.register_buffer("first_shares", torch.tensor(shares)[:, None], persistent=False)
        self.hop_shares = nn.Parameter(torch.zeros(hops + 1, 1))
        self.channel_shares = nn.Parameter(torch.zeros(hops + 1, hidden))
        self.degree_features = DegreeFeatures()
        # A sum of hops cannot say that a node differs from its neighbours. This can, once it helps.
        self.interaction = nn.Sequential(
            nn.Linear((hops + 1) * hidden + DegreeFeatures.width, hidden),
            nn.ReLU(),
            zeroed(nn.Linear(hidden, hidden)),
        )
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(hidden, spec.outputs)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        degree: Tensor,
        centres: Tensor,
        edge_weight: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> Tensor | dict[str, Tensor]:
        """A row for each of the `centres`."""
        states = self.dropout(self.encoder(x).relu())
        by_hop = [states.index_select(0, centres)]
        sources, targets = edge_index[0], edge_index[1]
        weights, is_alone = _mean_weights(targets, edge_weight, x)
        if self.edge_gates is not None:
            weights = weights * (1 + self.edge_gates(edge_attr))
        for _ in range(self._hops):
            messages = states.index_select(0, sources) * weights
            # A node without neighbours stands in for them.
            states = summed(messages, targets, x.shape[0]).addcmul(states, is_alone)
            by_hop.append(states.index_select(0, centres))
        shares = self.first_shares + _SHARE_PACE * self.hop_shares + self.channel_shares
        mixed = (torch.stack(by_hop, dim=1) * shares).sum(dim=1)
        around = torch.cat([*by_hop, self.degree_features(degree.index_select(0, centres))], dim=1)
        scores = self.head(self.dropout(mixed + self.interaction(around)))
        if not self.training:
            return scores
        # This is a standard normal prior on the weights, so it fades as the samples grow.
        penalty = self.encoder.weight.square().sum() / (2 * self._samples)
        return {"members": scores[None], "penalty": penalty}


def _mean_weights(targets: Tensor, weights: Tensor | None, x: Tensor) -> tuple[Tensor, Tensor]:
    """Each edge's share in the mean at its target, and 1 for each node at which none ends."""
    weights = torch.ones_like(targets, dtype=x.dtype) if weights is None else weights
    totals = summed(weights[:, None], targets, x.shape[0])
    shares = weights[:, None] / totals.index_select(0, targets).clamp(min=_LEAST_WEIGHT)
    return shares, (totals == 0).to(x.dtype)
