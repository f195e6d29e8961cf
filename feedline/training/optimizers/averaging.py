"""An exponential moving average (EMA) of the weights, which is validated and saved for them."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

# The decay is at most step / (step + this), so that the random start is soon forgotten.
_WARMUP_STEPS = 9


class WeightAverage:
    """The moving average of a model's floating-point parameters and buffers.

    With a decay of 0 it holds no tensors, and its methods do nothing.
    """

    def __init__(self, model: nn.Module, decay: float) -> None:
        self._decay = decay
        self._model_tensors = _float_tensors(model) if decay else []
        # These hold the average, except within `swapped_in`, where they hold the trained weights.
        self._shadow_tensors = [tensor.detach().clone() for tensor in self._model_tensors]
        self._is_in_place = False

    @torch.no_grad()
    def update(self, step: int) -> None:
        if not self._model_tensors:
            return
        decay = min(self._decay, step / (step + _WARMUP_STEPS))
        torch._foreach_lerp_(self._shadow_tensors, self._model_tensors, 1 - decay)

    @contextmanager
    def swapped_in(self) -> Iterator[None]:
        """Within this block, the model holds the average.

        The blocks may nest, because a checkpoint may be saved during a validation.
        """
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

    def state_dict(self) -> list[Tensor]:
        """Within `swapped_in`, these are the trained weights, from which a run resumes."""
        return self._shadow_tensors

    def load_state_dict(self, trained: list[Tensor]) -> None:
        """Call this after the saved average is loaded into the model, which then gets `trained`."""
        for shadow, trained_tensor in zip(self._shadow_tensors, trained, strict=True):
            shadow.copy_(trained_tensor)
        self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        for tensor, shadow in zip(self._model_tensors, self._shadow_tensors, strict=True):
            previous = tensor.clone()
            tensor.copy_(shadow)
            shadow.copy_(previous)


def _float_tensors(model: nn.Module) -> list[Tensor]:
    """The floating-point tensors of the model's state. A tied weight is listed only once."""
    tensors_by_id = {}
    for value in model.state_dict(keep_vars=True).values():
        if isinstance(value, Tensor) and value.is_floating_point():
            tensors_by_id[id(value)] = value
    return list(tensors_by_id.values())
