"""A network for each input that is neither encoded nor n-grams, behind a gate.

Beside other inputs, a network that learns its samples by heart would leave nothing for them to
learn. Its gate therefore says how much of its output counts.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from feedline.nn.forward import scores_in

#: A network with a learnt gate does not train on one sample in this many.
HELD_OUT_EVERY = 8
#: It trains at this share of a fused model's rate, which gives the rate that it has alone.
GATED_RATE_FACTOR = 0.3
_FIRST_OPENING, _GATE_PACE = 0.1, 3


class GatedOutputs(NamedTuple):
    #: What is added to the model's outputs. In training, it may have an axis for the members.
    gated: Tensor
    #: In training, what needs a loss of its own, since no gradient passes the gate.
    ungated: Tensor | None = None


class FixedGate(nn.Module):
    """For a table, of which the evidence can tell beforehand how much it explains."""

    opening: Tensor

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("opening", torch.tensor(1.0))

    def forward(self, values: Tensor, is_held_out: Tensor | None) -> GatedOutputs:
        return GatedOutputs(self.opening * _members_in(self.network(values)))


class LearntGate(nn.Module):
    """For an image or an array. The gate learns from the samples that the network is kept from."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.change = nn.Parameter(torch.zeros(()))

    def forward(self, values: Tensor, is_held_out: Tensor | None) -> GatedOutputs:
        outputs = scores_in(self.network(values))
        opening = _FIRST_OPENING + _GATE_PACE * self.change
        if is_held_out is None:
            return GatedOutputs(opening * outputs)
        is_held_out = is_held_out[:, None]
        return GatedOutputs(
            gated=torch.where(is_held_out, opening, opening.detach()) * outputs.detach(),
            ungated=torch.where(is_held_out, outputs.detach(), outputs),
        )


def _members_in(outputs: Any) -> Tensor:
    if isinstance(outputs, Mapping) and "members" in outputs:
        return outputs["members"].float()
    return scores_in(outputs)
