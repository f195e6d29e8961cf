"""The way to the device: pinned in a worker, then copied on a stream of its own."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

if TYPE_CHECKING:
    from feedline.data.loading.batches import Assembled


@dataclass
class Transfer:
    device: torch.device
    pins: bool

    def staged(self, made: "Assembled") -> "Assembled":
        """In a worker's thread, so that the loop never waits for this copy."""
        if not self.pins or self.device.type != "cuda":
            return made
        with torch.cuda.device(self.device):  # A new thread would open a context on GPU 0.
            inputs = [as_tensor(one).pin_memory() for one in made.inputs]
            targets = None if made.targets is None else as_tensor(made.targets).pin_memory()
        return replace(made, inputs=inputs, targets=targets)

    def __call__(self, values: np.ndarray | torch.Tensor) -> torch.Tensor:
        tensor = as_tensor(values)
        if self.pins and tensor.is_cpu:
            tensor = tensor.pin_memory()
        if not (self.pins and tensor.is_cpu and self.device.type == "cuda"):
            return tensor.to(self.device)
        # The host runs ahead of the device, so this copy overlaps the step before.
        with torch.cuda.stream(self._copying):
            moved = tensor.to(self.device, non_blocking=True)
        computing = torch.cuda.current_stream(self.device)
        computing.wait_stream(self._copying)
        moved.record_stream(computing)
        return moved

    @cached_property
    def _copying(self) -> Any:
        return torch.cuda.Stream(self.device)


def as_tensor(values: np.ndarray | torch.Tensor) -> torch.Tensor:
    if isinstance(values, torch.Tensor):
        return values
    return torch.from_numpy(np.require(values, requirements=["C", "W"]))


def sent(values: np.ndarray, device: torch.device) -> torch.Tensor:
    """A few numbers, on the device without a wait for it."""
    if device.type == "cuda":
        return as_tensor(values).pin_memory().to(device, non_blocking=True)
    return as_tensor(values).to(device)
