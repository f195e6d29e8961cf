"""A plain multilayer perceptron. Several inputs are flattened and joined."""

import math

import torch
from torch import nn

from feedline import Count, DataSpec, Features, FeedlineError, Share


class MLP(nn.Module):
    def __init__(self, spec: DataSpec, hidden: list[int], dropout: float, batch_norm: bool) -> None:
        super().__init__()
        self.features = nn.ModuleList()
        width = 0
        for input_spec in spec.inputs:
            features = Features(input_spec)
            self.features.append(features)
            # `Features` changes only the last axis, and all axes are then flattened.
            width += math.prod(input_spec.shape[:-1]) * features.width
        self.layers = nn.Sequential()
        for size in hidden:
            self.layers.append(nn.Linear(width, size))
            if batch_norm:
                self.layers.append(nn.BatchNorm1d(size))
            self.layers.append(nn.ReLU())
            if dropout:
                self.layers.append(nn.Dropout(dropout))
            width = size
        self.head = nn.Linear(width, spec.outputs)

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        flattened = [
            features(batch).flatten(1)
            for features, batch in zip(self.features, inputs, strict=True)
        ]
        # A single input skips torch.cat, which would copy it.
        joined = flattened[0] if len(flattened) == 1 else torch.cat(flattened, dim=1)
        return self.head(self.layers(joined))


def build(
    spec: DataSpec,
    *,
    hidden: list[Count],
    dropout: Share,
    batch_norm: bool,
) -> nn.Module:
    if spec.outputs_per == "box":
        raise FeedlineError("model=mlp answers for a whole sample. For boxes, use model=detector.")
    return MLP(spec, hidden, dropout, batch_norm)
