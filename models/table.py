"""For tables: MLPs that share their layers and differ in their input scales and heads.

The ensemble follows TabM (Gorishniy et al., 2025); the smooth clipping, the periodic embedding
and the high learning rate follow RealMLP (Holzmueller et al., 2024); the ramps are the
piecewise-linear encoding of Gorishniy et al. (2022).
"""

import math

import torch
from torch import nn

from feedline import Auto, Count, DataSpec, Features, FeedlineError, Share

LEARNING_RATE = 3e-2

# Each number's rank becomes this many waves, which are mixed down to an embedding of this width.
_FREQUENCIES = 8
_EMBEDDING_WIDTH = 4
_RAMPS = 16
# Beyond this many number columns, embeddings cost much and add little.
_MAX_EMBEDDED_NUMBERS = 64
# Numbers are clipped smoothly to this many standard deviations.
_CLIP_LIMIT = 3
# Equal quantiles are treated as this far apart, so that the slope between them is finite.
_MIN_QUANTILE_GAP = 1e-3
# A uniform variable on 0..1 has a variance of 1/12, so this factor gives it a variance of 1.
_UNIFORM_TO_UNIT_VARIANCE = 12**0.5
# The inputs of a table with more features than this are scaled down.
_MAX_UNDAMPED_WIDTH = 128
_HEAD_INIT_SCALE = 0.3

# With members=auto, an epoch of the whole ensemble processes about this many values. A narrow
# row counts as a wider one, because the hidden layers then dominate the cost.
_VALUES_PER_EPOCH = 2**25
_MIN_VALUES_PER_ROW = 128
_MAX_MEMBERS = 32


class Numbers(nn.Module):
    """Encodes a table's number columns. `width` is the number of features that it returns.

    Each number gives its clipped value, its rank among the training values, a flag that it is
    missing, a periodic embedding of the rank, and ramps over the rank. In a table with very many
    numbers, each gives only its clipped value.
    """

    #: For each column: the middle of each interval between two quantiles, and 1 / its length.
    edges: torch.Tensor
    steepness: torch.Tensor

    def __init__(self, quantiles: torch.Tensor) -> None:
        super().__init__()
        column_count = len(quantiles)
        self.is_embedded = column_count <= _MAX_EMBEDDED_NUMBERS
        self.width = _encoded_width(column_count)
        if self.is_embedded:
            self.register_buffer("edges", (quantiles[:, 1:] + quantiles[:, :-1]) / 2)
            self.register_buffer("steepness", 1 / quantiles.diff().clamp(min=_MIN_QUANTILE_GAP))
            self.frequencies = nn.Parameter(torch.randn(column_count, _FREQUENCIES))
            self.phases = nn.Parameter(torch.rand(column_count, _FREQUENCIES))
            mix = torch.randn(column_count, _FREQUENCIES, _EMBEDDING_WIDTH)
            self.mix = nn.Parameter(mix / _FREQUENCIES**0.5)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        clipped = values * (1 + values.square() / _CLIP_LIMIT**2).rsqrt()
        if not self.is_embedded:
            return clipped
        levels = self._quantile_levels(values)
        ranks = (levels - 0.5) * _UNIFORM_TO_UNIT_VARIANCE
        ramps = _ramps(levels)
        embedded = self._periodic_embedding(ranks)
        # The loader fills a missing value with the mean, which is exactly 0 after scaling. A real
        # value almost never is.
        is_missing = (values == 0).to(values.dtype)
        return torch.cat([clipped, ranks, is_missing, embedded, ramps], dim=1)

    def _quantile_levels(self, values: torch.Tensor) -> torch.Tensor:
        """The share of the training values below each value, interpolated between quantiles."""
        # An interval counts -0.5 if the value is below it, and 0.5 if the value is above it.
        interval_progress = ((values[..., None] - self.edges) * self.steepness).clamp(-0.5, 0.5)
        return interval_progress.mean(-1) + 0.5

    def _periodic_embedding(self, ranks: torch.Tensor) -> torch.Tensor:
        waves = torch.cos(math.tau * (ranks[..., None] * self.frequencies + self.phases))
        # The axes are batch, number column, frequency and embedding.
        return torch.einsum("bnf,nfe->bne", waves, self.mix).flatten(1)


def _ramps(levels: torch.Tensor) -> torch.Tensor:
    """Cut 0..1 into equal parts. Each gives a feature that rises from -1 to 1 across that part."""
    ramp_starts = torch.arange(_RAMPS, device=levels.device)
    progress = (levels[..., None] * _RAMPS - ramp_starts).clamp(0, 1)
    return 2 * progress.flatten(1) - 1


def _encoded_width(column_count: int) -> int:
    """How many features `Numbers` makes of this many columns."""
    if column_count > _MAX_EMBEDDED_NUMBERS:
        return column_count
    single_features = 3  # These are the clipped value, the rank and the missing flag.
    return column_count * (single_features + _EMBEDDING_WIDTH + _RAMPS)


class Table(nn.Module):
    def __init__(self, spec: DataSpec, members: int, hidden: list[int], dropout: float) -> None:
        super().__init__()
        (table,) = spec.inputs
        self.features = Features(table)
        # How many number columns there are. They come before the categories' features.
        self._count = len(table.numbers)
        self.numbers = Numbers(torch.tensor(table.quantiles)) if self._count else nn.Identity()
        category_width = self.features.width - self._count
        width = _encoded_width(self._count) + category_width
        # Adam moves every weight by about the same amount, so a step changes a layer's output
        # more the more inputs it has. Scaling wide inputs down makes up for that.
        # It is always a float, since torch 2.9 and 2.10 cannot export the product with an int.
        self._damping = min(math.sqrt(_MAX_UNDAMPED_WIDTH / width), 1.0)
        self.scales = nn.Parameter(torch.randn(members, 1, width))
        self.layers = nn.Sequential()
        for size in hidden:
            self.layers.extend([nn.Linear(width, size), nn.ReLU(), nn.Dropout(dropout)])
            width = size
        self.head = Heads(members, width, spec.outputs)

    def forward(self, rows: torch.Tensor) -> torch.Tensor | dict[str, torch.Tensor]:
        """In training, the outputs of all members, since each has a loss. Else, their mean."""
        features = self.features(rows)
        numbers = self.numbers(features[:, : self._count])
        categories = features[:, self._count :]
        features = torch.cat([numbers, categories], dim=1)
        # The scales broadcast the batch to members x batch x width.
        member_inputs = features * (self._damping * self.scales)
        member_outputs = self.head(self.layers(member_inputs))
        if self.training:
            return {"members": member_outputs}
        return member_outputs.mean(0)


class Heads(nn.Module):
    """A separate linear layer for each member, on inputs of members x batch x width."""

    def __init__(self, members: int, width: int, outputs: int) -> None:
        super().__init__()
        weight = torch.randn(members, width, outputs) * _HEAD_INIT_SCALE / width**0.5
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features @ self.weight + self.bias


def settle(spec: DataSpec, *, members: Auto | Count, **_: object) -> dict[str, int]:
    """Work out members=auto. An ensemble helps most with few rows, and costs most with many."""
    if members != "auto":
        return {}
    values_per_row = math.prod(spec.shape) + _encoded_width(len(spec.inputs[0].numbers))
    values_per_member = spec.samples * max(values_per_row, _MIN_VALUES_PER_ROW)
    affordable_members = max(_VALUES_PER_EPOCH // values_per_member, 1)
    return {"members": min(affordable_members, _MAX_MEMBERS)}


def build(
    spec: DataSpec, *, members: Auto | Count, hidden: list[Count], dropout: Share
) -> nn.Module:
    is_one_table = len(spec.inputs) == 1 and spec.inputs[0].has_columns
    if not is_one_table or len(spec.shape) > 1:
        raise FeedlineError("model=table takes the rows of a table. Try model=auto.")
    return Table(spec, int(members), hidden, dropout)
