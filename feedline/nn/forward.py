"""Calling a model, whatever it takes and gives."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from feedline.data.fields.registry import codec_for
from feedline.data.spec import DataSpec
from feedline.nn.fp32_layers import Fp32Layers
from feedline.runtime.transfer import map_tensors, tensors_in

_AUTOCAST_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
# Training and validation may each have a shape, and photos may be upright or not.
_MOST_TUNED_SHAPES = 4


@dataclass(frozen=True)
class Forward:
    model: nn.Module
    spec: DataSpec
    device: torch.device
    #: For training.
    precision: str = "fp32"
    #: For scores and predictions, which in fp32 are the same whatever hardware computes them.
    scoring_precision: str = "fp32"
    #: The layers that compute in fp32 whatever the precision, since they give predicted values.
    layers_in_fp32: Sequence[nn.Module] = ()
    #: What is called in the model's place, such as its frozen form.
    substitute: nn.Module | None = None
    #: What is called in training only: a wrapper for many ranks, or a compiled one.
    training_wrapper: Any = None

    def __call__(self, inputs: Any) -> Any:
        """Whatever the model returns. A tuple or a dict is spread over its arguments."""
        module = self.model if self.substitute is None else self.substitute
        if self.model.training and self.training_wrapper is not None:
            module = self.training_wrapper
        if self.device.type == "cuda" and torch.backends.cudnn.benchmark:
            self._stop_tuning_if_shapes_vary(inputs)
        arguments, keywords = self._arguments(map_tensors(self._cast, inputs))
        precision = self.precision if self.model.training else self.scoring_precision
        if precision == "fp32":
            return module(*arguments, **keywords)
        with (
            torch.autocast(self.device.type, _AUTOCAST_TYPES[precision]),
            self._fp32_layers.applied(),
        ):
            return module(*arguments, **keywords)

    def _stop_tuning_if_shapes_vary(self, inputs: Any) -> None:
        """cuDNN times its kernels anew for each shape, which pays only if shapes come again."""
        self._sample_shapes.add(tuple(tensor.shape[1:] for tensor in tensors_in(inputs)))
        if len(self._sample_shapes) > _MOST_TUNED_SHAPES:
            torch.backends.cudnn.benchmark = False  # `torch_settings` restores it after the run.

    @cached_property
    def _sample_shapes(self) -> set[tuple[torch.Size, ...]]:
        return set()

    @cached_property
    def _fp32_layers(self) -> Fp32Layers:
        return Fp32Layers(self.layers_in_fp32, self.device)

    def _arguments(self, inputs: Any) -> tuple[tuple, dict[str, Any]]:
        if isinstance(inputs, Mapping):
            if _takes_names(self.model, inputs):
                return (), dict(inputs)
            return tuple(inputs.values()), {}
        return (inputs if isinstance(inputs, tuple) else (inputs,)), {}

    def _cast(self, tensor: Tensor) -> Tensor:
        if tensor.dtype in (self._float_type, torch.bool):
            return tensor
        is_index = not tensor.is_floating_point() and self._takes_indices
        return tensor if is_index else tensor.to(self._float_type)

    @cached_property
    def _float_type(self) -> torch.dtype:
        weights = filter(torch.is_floating_point, self.model.parameters())
        return next((weight.dtype for weight in weights), torch.float32)

    @cached_property
    def _takes_indices(self) -> bool:
        if any(codec_for(spec.kind).integers_are_indices for spec in self.spec.inputs):
            return True
        layers = self.model.modules()
        return any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in layers)

    @contextmanager
    def with_running_statistics(self) -> Iterator[None]:
        """BatchNorm cannot take statistics of one sample, so it uses its running ones."""
        norms = [norm for norm in batch_norms(self.model) if norm.training]
        for norm in norms:
            norm.eval()
        try:
            yield
        finally:
            for norm in norms:
                norm.train()


def batch_norms(model: nn.Module) -> list[nn.Module]:
    return [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]


def scores_in(outputs: Any) -> Tensor:
    """The float32 tensor in what a model returned, with at least two axes."""
    if isinstance(outputs, Mapping):
        # Hugging Face's models say logits, and torchvision's for segmentation say out.
        outputs = outputs["out" if "out" in outputs else "logits"]
    elif not isinstance(outputs, Tensor):
        outputs = outputs[0]
    return outputs.float() if outputs.ndim > 1 else outputs.float().reshape(-1, 1)


def member_scores_in(outputs: Any) -> Tensor:
    """As `scores_in`. Of an ensemble, it gives all members' scores, one member after the other."""
    if isinstance(outputs, Mapping) and "members" in outputs:
        return outputs["members"].flatten(0, 1).float()
    return scores_in(outputs)


def penalty_in(outputs: Any) -> Tensor | None:
    """What a model wants added to the loss in training, as a prior on its weights."""
    return outputs.get("penalty") if isinstance(outputs, Mapping) and "members" in outputs else None


def _takes_names(model: nn.Module, inputs: Mapping) -> bool:
    code = model.forward.__code__
    takes_any = bool(code.co_flags & inspect.CO_VARKEYWORDS)
    return takes_any or set(inputs) <= set(code.co_varnames[: code.co_argcount])
