"""Calling a model, whatever it takes and gives."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from feedline.data.loading.collate import map_tensors
from feedline.training.precision import DTYPES


class Forward:
    def __init__(self, model: nn.Module, device: torch.device, precision: str) -> None:
        self.model, self.device = model, device
        #: What validation calls: the model itself, or its frozen form.
        self.module = model
        #: What training calls: that module, or its wrapper for many ranks or for compiling.
        self.wrapped: Any = model
        self._autocast = None if precision == "fp32" else DTYPES[precision]
        floats = (one.dtype for one in model.parameters() if one.is_floating_point())
        self._dtype = next(floats, torch.float32)
        self._takes_indices = any(
            isinstance(one, nn.Embedding | nn.EmbeddingBag) for one in model.modules()
        )

    def compile(self, *, has_one_shape: bool, accumulates: bool) -> None:
        """For training only. A replayed CUDA graph writes over the gradients of the one before."""
        replays = self.device.type == "cuda" and has_one_shape and not accumulates
        self.wrapped = torch.compile(
            self.wrapped,
            mode="reduce-overhead" if replays else None,
            dynamic=False if has_one_shape else None,
        )

    def __call__(self, inputs: Any) -> Tensor:
        """The outputs, with at least two axes."""
        return scores_in(self._run(inputs))

    def members(self, inputs: Any) -> Tensor:
        """In training: the outputs of each member of an ensemble, one member after the other."""
        outputs = self._run(inputs)
        if isinstance(outputs, Mapping) and "members" in outputs:
            return outputs["members"].flatten(0, 1).float()
        return scores_in(outputs)

    def _run(self, inputs: Any) -> Any:
        module = self.wrapped if self.model.training else self.module
        inputs = map_tensors(self._cast, inputs)
        arguments, keywords = (inputs if isinstance(inputs, tuple) else (inputs,)), dict[str, Any]()
        if isinstance(inputs, Mapping):
            by_name = _takes_names(self.model, inputs)
            arguments, keywords = ((), dict(inputs)) if by_name else (tuple(inputs.values()), {})
        # On the CPU, scores and predictions are the same whatever the hardware trained in.
        if self._autocast is None or (self.device.type == "cpu" and not self.model.training):
            return module(*arguments, **keywords)
        with torch.autocast(self.device.type, self._autocast):
            return module(*arguments, **keywords)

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


def _takes_names(model: nn.Module, inputs: Mapping) -> bool:
    code = model.forward.__code__
    takes_any = bool(code.co_flags & inspect.CO_VARKEYWORDS)
    return takes_any or set(inputs) <= set(code.co_varnames[: code.co_argcount])


def scores_in(outputs: Any) -> Tensor:
    if isinstance(outputs, Mapping):
        # Hugging Face's models say logits, and torchvision's for segmentation say out.
        outputs = outputs["out" if "out" in outputs else "logits"]
    elif not isinstance(outputs, Tensor):
        outputs = outputs[0]
    return outputs.float() if outputs.ndim > 1 else outputs.float().reshape(-1, 1)
