"""What both networks do along edges. No shape depends on a value, so a GPU is never waited for."""

import torch
from torch import Tensor, nn

#: A node has a flag for each of these that its degree reaches.
_DEGREE_STEPS = (1, 2, 3, 4, 5, 6, 8, 11, 16, 23, 32, 64)


def summed(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """The sum of the rows in each of `count` groups. It is in fp32, since groups may be large."""
    values = values.float()
    sums = values.new_zeros(count, values.shape[1])
    return sums.scatter_add(0, groups[:, None].expand_as(values), values)


def zeroed(layer: nn.Linear) -> nn.Linear:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class DegreeFeatures(nn.Module):
    width = len(_DEGREE_STEPS) + 1
    steps: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("steps", torch.tensor(_DEGREE_STEPS).float(), persistent=False)

    def forward(self, degree: Tensor) -> Tensor:
        degree = degree[:, None]
        return torch.cat([(degree >= self.steps).to(degree.dtype), degree.log1p()], dim=1)
