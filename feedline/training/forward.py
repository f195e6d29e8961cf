"""Calling a model, whatever it takes and gives."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from feedline.data.collate import map_tensors
from feedline.training.devices import DTYPES


class Forward:
    def __init__(self, model: nn.Module, device: torch.device, precision: str) -> None:
        self.model, self.device = model, device
        #: What training calls: the model itself, or its wrapper for many ranks.
        self.wrapped = model
        self._autocast = None if precision == "fp32" else DTYPES[precision]
        floats = (one.dtype for one in model.parameters() if one.is_floating_point())
        self._dtype = next(floats, torch.float32)
        self._takes_indices = any(
            isinstance(one, nn.Embedding | nn.EmbeddingBag) for one in model.modules()
        )

    def __call__(self, inputs: Any) -> Tensor:
        model = self.wrapped if self.model.training else self.model
        inputs = map_tensors(self._cast, inputs)
        if self._autocast is None:
            return _scores(_call(model, inputs))
        with torch.autocast(self.device.type, self._autocast):
            return _scores(_call(model, inputs))

    def _cast(self, tensor: Tensor) -> Tensor:
        if tensor.dtype in (self._dtype, torch.bool):
            return tensor
        is_index = not tensor.is_floating_point() and self._takes_indices
        return tensor if is_index else tensor.to(self._dtype)

    @contextmanager
    def on_one_sample(self) -> Iterator[None]:
        """BatchNorm cannot take statistics of one sample, so it uses its running ones."""
        layers = [
            one for one in self.model.modules() if isinstance(one, _BatchNorm) and one.training
        ]
        for layer in layers:
            layer.eval()
        try:
            yield
        finally:
            for layer in layers:
                layer.train()


def _call(model: nn.Module, inputs: Any) -> Any:
    if isinstance(inputs, Mapping):
        code = getattr(model, "module", model).forward.__code__
        takes_names = code.co_flags & inspect.CO_VARKEYWORDS or set(inputs) <= set(
            code.co_varnames[: code.co_argcount]
        )
        return model(**inputs) if takes_names else model(*inputs.values())
    return model(*inputs) if isinstance(inputs, tuple) else model(inputs)


def _scores(outputs: Any) -> Tensor:
    if not isinstance(outputs, Tensor):
        outputs = outputs["logits"] if isinstance(outputs, Mapping) else outputs[0]
    return outputs.float()
