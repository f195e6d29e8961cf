"""A moving average of the weights, which validates and is saved in their place."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class Average:
    """With a decay of 0 it holds nothing, and changes nothing."""

    def __init__(self, model: nn.Module, decay: float) -> None:
        self._decay, self._is_in_place = decay, False
        state = model.state_dict(keep_vars=True).values() if decay else ()
        # Tied weights appear twice.
        self._own = list({id(one): one for one in state if _is_float(one)}.values())
        self._other = [one.detach().clone() for one in self._own]

    @torch.no_grad()
    def update(self, step: int) -> None:
        if self._own:
            # Shorter at first, so that the random start is soon forgotten.
            decay = min(self._decay, step / (step + 9))
            torch._foreach_lerp_(self._other, self._own, 1 - decay)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """The model holds the average. A save may come during a validation, so this nests."""
        if self._is_in_place:
            yield
            return
        self._swap()
        self._is_in_place = True
        try:
            yield
        finally:
            self._swap()
            self._is_in_place = False

    @torch.no_grad()
    def _swap(self) -> None:
        for own, other in zip(self._own, self._other, strict=True):
            kept = own.clone()
            own.copy_(other)
            other.copy_(kept)

    def state_dict(self) -> list[Tensor]:
        """Within `in_place`, these are the weights that training goes on from."""
        return self._other

    def load_state_dict(self, trained: list[Tensor]) -> None:
        """The model must hold the average."""
        for other, own in zip(self._other, trained, strict=True):
            other.copy_(own)
        self._swap()


def _is_float(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()
