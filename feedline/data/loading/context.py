"""The circumstances of a run: device, ranks, model and checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch


@dataclass
class Setting:
    """What the data must fit, beside the config."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    #: The image size, channels and normalisation that the model wants.
    of_model: dict[str, Any] = field(default_factory=dict)
    sampler: Any = None
    #: A checkpoint's `Data.state_dict()`, to go on with.
    saved: dict[str, Any] | None = None
    rank: int = 0
    ranks: int = 1
    local_ranks: int = 1
    #: Gives every rank's value.
    gather: Callable[[Any], list[Any]] = lambda value: [value]
    is_audit: bool = False
    #: Whether images stay uint8, and are not normalised.
    as_bytes: bool = False
