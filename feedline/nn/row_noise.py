"""Noise for training that is a pure function of the step and of a row's own values."""

import torch
from torch import Tensor, nn

# A prime below 2**31, so that no product of two remainders overflows.
_PRIME = 2**31 - 1
_MULTIPLIER = 48271
_LEVELS = 2**16
#: The logistic distribution has this standard deviation.
_LOGISTIC_STD = 1.8138


class RowNoise(nn.Module):
    """Unlike dropout's, a row's noise does not depend on the ranks or on the rest of its batch."""

    seed: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self._width = width
        self.register_buffer("seed", torch.zeros((), dtype=torch.int64), persistent=False)

    def reseed(self, seed: int) -> None:
        """The training step calls it."""
        self.seed.fill_(seed % _PRIME)

    def forward(self, rows: Tensor) -> Tensor:
        """`width` values for each row, with a mean of 0 and a standard deviation of 1."""
        bits = rows.detach().float().contiguous().view(torch.int32).long()
        places = torch.arange(max(rows.shape[1], self._width), device=rows.device) * _MULTIPLIER
        row_keys = _scrambled(bits + places[: rows.shape[1]]).sum(1, keepdim=True)
        keys = _scrambled(_scrambled(row_keys + self.seed) + places[: self._width])
        uniform = (keys % _LEVELS + 0.5) / _LEVELS
        return (uniform / (1 - uniform)).log() / _LOGISTIC_STD


def _scrambled(keys: Tensor) -> Tensor:
    keys = keys % _PRIME
    keys = (keys * keys + _MULTIPLIER) % _PRIME
    return keys * keys % _PRIME
