"""Spares a fused model's deep parts the texts and images that they have seen before.

An explanation alters one input at a time, so nearly all that the others' encoders get is known.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from feedline.nn.forward import scores_in
from feedline.nn.fusion.encoders import holds_image, holds_tokens
from feedline.nn.fusion.model import Fusion

_MOST_REMEMBERED = 4096


class Memory(nn.Module):
    """It takes the place of a module that gives a row for each sample."""

    def __init__(self, module: nn.Module, padding: int | None = None) -> None:
        super().__init__()
        self.module, self._padding = module, padding
        self._outputs: OrderedDict[bytes, Tensor] = OrderedDict()
        self._watched: bytes | None = None

    def forward(self, *inputs: Tensor) -> Tensor:
        if any(values.requires_grad for values in inputs):
            return scores_in(self.module(*inputs))
        keys = [self._key(*sample) for sample in zip(*inputs, strict=True)]
        known = {key: self._outputs[key] for key in keys if key in self._outputs}
        known.pop(self._watched or b"", None)
        for key in known:
            self._outputs.move_to_end(key)
        if new := {key: row for row, key in enumerate(keys) if key not in known}:
            rows = list(new.values())
            outputs = scores_in(self.module(*(values[rows] for values in inputs)))
            known |= zip(new, outputs, strict=True)
        if self._watched is None:
            self._outputs.update((key, known[key].detach().clone()) for key in new)
            while len(self._outputs) > _MOST_REMEMBERED:
                self._outputs.popitem(last=False)
        return torch.stack([known[key] for key in keys])

    @contextmanager
    def watching(self, image: Tensor) -> Iterator[None]:
        """A heat map hooks the layers, so this image and its altered copies pass through them."""
        self._watched = self._key(image)
        try:
            yield
        finally:
            self._watched = None

    def _key(self, *sample: Tensor) -> bytes:
        key = hashlib.blake2b()
        for values in sample:
            content = values if self._padding is None else values[values != self._padding]
            key.update(f"{content.shape}".encode())
            key.update(content.detach().cpu().contiguous().view(torch.uint8).numpy().data)
        return key.digest()


def remember_in(model: nn.Module) -> list[Memory]:
    """Gives a memory to each encoder of a fused model, and to each of its networks for images."""
    if not isinstance(model, Fusion) or len({spec.field for spec in model.head.spec.inputs}) == 1:
        return []
    head, encoders = model.head, model.encoders
    for spec, gate in zip(head.network_inputs, head.gates, strict=True):
        if holds_image(spec):
            gate.network = Memory(gate.get_submodule("network"))
    if encoders.image is not None:
        encoders.image = Memory(encoders.image)
    tokens = next(filter(holds_tokens, head.spec.inputs), None)
    if tokens and encoders.text is not None:
        encoders.text = Memory(encoders.text, tokens.details["padding"])
    return [module for module in model.modules() if isinstance(module, Memory)]
