"""Dense features, centred and turned onto the axes along which they vary most."""

import math

import torch
from torch import Tensor, nn


class PrincipalAxes(nn.Module):
    """The variances of what it gives add up to 1. A row of zeros is missing, and stays zero."""

    mean: Tensor
    axes: Tensor

    def __init__(self, width: int, most_axes: int | None = None) -> None:
        super().__init__()
        self.count = min(width, most_axes or width)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("axes", torch.eye(width, self.count) / math.sqrt(self.count))

    def adapt_to(self, features: Tensor) -> None:
        self.mean.copy_(features.sum(0) / _is_present(features).sum().clamp(min=1))
        centred = self.centred(features).cpu().double()
        variances, axes = torch.linalg.eigh(centred.T @ centred / len(centred))
        total = float(variances[-self.count :].sum())
        # Rounding alone leaves some variance in features that never change.
        varies = total > 1e-10 * float(self.mean.square().sum())
        self.axes.copy_(axes[:, -self.count :] * (1 / math.sqrt(total) if varies else 0))

    def centred(self, features: Tensor) -> Tensor:
        return (features - self.mean) * _is_present(features)

    def forward(self, features: Tensor) -> Tensor:
        return self.centred(features) @ self.axes


def _is_present(features: Tensor) -> Tensor:
    return features.abs().amax(1, keepdim=True) > 0
