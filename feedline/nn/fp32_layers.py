"""Layers that compute in fp32 while the rest of a model is under autocast."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from feedline.runtime.transfer import map_tensors


class Fp32Layers:
    def __init__(self, layers: Sequence[nn.Module], device: torch.device) -> None:
        # These are made once, or `torch.compile` would take each call for new code.
        self._forwards = {layer: _in_fp32(layer.forward, device.type) for layer in layers}

    @contextmanager
    def applied(self) -> Iterator[None]:
        """The layers are changed only within this block, so the user's model stays as it was."""
        # A layer has `forward` from its class, unless it is scripted or someone has patched it.
        own_forwards = {layer: vars(layer).get("forward") for layer in self._forwards}
        for layer, forward in self._forwards.items():
            vars(layer)["forward"] = forward
        try:
            yield
        finally:
            for layer, own_forward in own_forwards.items():
                del vars(layer)["forward"]
                if own_forward is not None:
                    vars(layer)["forward"] = own_forward


def _in_fp32(forward: Callable[..., Any], device_type: str) -> Callable[..., Any]:
    def forward_in_fp32(*features: Any, **named_features: Any) -> Any:
        with torch.autocast(device_type, enabled=False):
            features, named_features = map_tensors(_widened, (features, named_features))
            return forward(*features, **named_features)

    return forward_in_fp32


def _widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in (torch.bfloat16, torch.float16) else tensor
