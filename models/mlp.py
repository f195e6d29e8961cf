"""A plain multilayer perceptron. Several inputs are flattened and joined."""

import math

import torch
from torch import nn

from feedline import DataSpec, Features
from feedline.config.schema import Count, Share


class MLP(nn.Module):
    def __init__(self, spec: DataSpec, hidden: list[int], dropout: float, batch_norm: bool) -> None:
        super().__init__()
        features = [Features(one) for one in spec.inputs]
        self.features = nn.ModuleList(features)
        width = sum(
            math.prod(one.shape[:-1]) * made.width
            for one, made in zip(spec.inputs, features, strict=True)
        )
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
        flat = [make(one).flatten(1) for make, one in zip(self.features, inputs, strict=True)]
        return self.head(self.layers(flat[0] if len(flat) == 1 else torch.cat(flat, dim=1)))


def build(
    spec: DataSpec,
    *,
    hidden: list[Count],
    dropout: Share,
    batch_norm: bool,
) -> nn.Module:
    return MLP(spec, hidden, dropout, batch_norm)
