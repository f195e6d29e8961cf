"""For tables: MLPs that share their layers and differ in their input scales and heads.

The ensemble follows TabM (Gorishniy et al., 2025); the smooth clipping, the periodic embedding
and the high learning rate follow RealMLP (Holzmueller et al., 2024); the ramps are the
piecewise-linear encoding of Gorishniy et al. (2022).
"""

import math
from typing import Any

import torch
from torch import nn

from feedline import DataSpec, Features, FeedlineError
from feedline.config.schema import Auto, Count, Share

LEARNING_RATE = 3e-2
_FREQUENCIES, _EMBEDDING, _RAMPS = 8, 4, 16
# Beyond this many numbers, embeddings cost much and add little.
_MOST_EMBEDDED = 64


class Numbers(nn.Module):
    """Each number clipped, as its rank, as ramps and learnt waves of that; and if it is missing."""

    edges: torch.Tensor
    steepness: torch.Tensor

    def __init__(self, quantiles: torch.Tensor) -> None:
        super().__init__()
        count = len(quantiles)
        self.is_embedded = count <= _MOST_EMBEDDED
        self.width = _width(count)
        if self.is_embedded:
            self.register_buffer("edges", (quantiles[:, 1:] + quantiles[:, :-1]) / 2)
            self.register_buffer("steepness", 1 / quantiles.diff().clamp(min=1e-3))
            self.frequencies = nn.Parameter(torch.randn(count, _FREQUENCIES))
            self.phases = nn.Parameter(torch.rand(count, _FREQUENCIES))
            self.mix = nn.Parameter(
                torch.randn(count, _FREQUENCIES, _EMBEDDING) / _FREQUENCIES**0.5
            )

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        clipped = values * (1 + values.square() / 9).rsqrt()
        if not self.is_embedded:
            return clipped
        passed = ((values[..., None] - self.edges) * self.steepness).clamp(-0.5, 0.5)
        shares = passed.mean(-1) + 0.5
        ranks = (shares - 0.5) * 12**0.5
        steps = torch.arange(_RAMPS, device=values.device)
        ramps = 2 * (shares[..., None] * _RAMPS - steps).clamp(0, 1).flatten(1) - 1
        waves = torch.cos(math.tau * (ranks[..., None] * self.frequencies + self.phases))
        embedded = torch.einsum("bnf,nfe->bne", waves, self.mix).flatten(1)
        # A missing value comes as exactly the mean, which a real one all but never is.
        return torch.cat([clipped, ranks, (values == 0).to(values.dtype), embedded, ramps], dim=1)


def _width(numbers: int) -> int:
    return numbers * (3 + _EMBEDDING + _RAMPS if numbers <= _MOST_EMBEDDED else 1)


class Table(nn.Module):
    def __init__(self, spec: DataSpec, members: int, hidden: list[int], dropout: float) -> None:
        super().__init__()
        (table,) = spec.inputs
        self.features, self._count = Features(table), len(table.numbers)
        self.numbers = Numbers(torch.tensor(table.quantiles)) if self._count else nn.Identity()
        width = self.features.width - self._count + getattr(self.numbers, "width", 0)
        # Adam moves every weight alike, so each of many inputs must count for less.
        self._damping = min(math.sqrt(128 / width), 1)
        self.scales = nn.Parameter(torch.randn(members, 1, width))
        self.layers = nn.Sequential()
        for size in hidden:
            self.layers.extend([nn.Linear(width, size), nn.ReLU(), nn.Dropout(dropout)])
            width = size
        self.head = Heads(members, width, spec.outputs)

    def forward(self, rows: torch.Tensor) -> Any:
        features = self.features(rows)
        numbers = self.numbers(features[:, : self._count])
        features = torch.cat([numbers, features[:, self._count :]], dim=1)
        members = self.head(self.layers(features * (self._damping * self.scales)))
        return {"members": members} if self.training else members.mean(0)


class Heads(nn.Module):
    def __init__(self, members: int, width: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(members, width, outputs) * 0.3 / width**0.5)
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features @ self.weight + self.bias


def settle(spec: DataSpec, *, members: Any, **_: Any) -> dict[str, Any]:
    """An ensemble helps most where rows are few, and costs most where they are many."""
    values = spec.samples * max(math.prod(spec.shape) + _width(len(spec.inputs[0].numbers)), 128)
    return {"members": min(max(2**25 // values, 1), 32)} if members == "auto" else {}


def build(
    spec: DataSpec, *, members: Auto | Count, hidden: list[Count], dropout: Share
) -> nn.Module:
    if [one.kind for one in spec.inputs] != ["table"] or len(spec.shape) > 1:
        raise FeedlineError("model=table takes the rows of a table. Try model=auto.")
    return Table(spec, int(members), hidden, dropout)
