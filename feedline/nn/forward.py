"""Calling a model, whatever it takes and gives."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from feedline.data.fields.registry import codec_for
from feedline.data.spec import DataSpec
from feedline.nn.conventional.adapter import Adapter, adapter_for
from feedline.nn.graphs.calling import GraphCaller, graph_caller_for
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
    #: For a detector that follows torchvision's convention.
    adapter: Adapter | None = field(init=False)
    graph_caller: GraphCaller | None = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "adapter", adapter_for(self.model, self.spec))
        object.__setattr__(self, "graph_caller", graph_caller_for(self.model, self.spec))

    def __call__(self, inputs: Any, targets: Any = None) -> Any:
        """Whatever the model returns. A tuple or a dict is spread over its arguments.

        The targets reach only a model that takes them, to give its own loss.
        """
        module = self.model if self.substitute is None else self.substitute
        if self.model.training and self.training_wrapper is not None:
            module = self.training_wrapper
        if self.device.type == "cuda" and torch.backends.cudnn.benchmark:
            self._stop_tuning_if_shapes_vary(inputs)
        arguments, keywords = self._arguments(map_tensors(self._cast, inputs))
        precision = self.precision if self.model.training else self.scoring_precision
        if precision == "fp32":
            return self._call(module, arguments, keywords, targets)
        with (
            torch.autocast(self.device.type, _AUTOCAST_TYPES[precision]),
            self._fp32_layers.applied(),
        ):
            return self._call(module, arguments, keywords, targets)

    def _call(self, module: Any, arguments: tuple, keywords: dict[str, Any], targets: Any) -> Any:
        if self.graph_caller:
            return self.graph_caller(module, *arguments)
        # A substitute that does not wrap the model gives something else, such as its features.
        gives_outputs = self.substitute is None or self.model in self.substitute.children()
        if self.adapter and gives_outputs:
            (images,) = arguments
            if self.model.training:
                return self.adapter.losses(module, images, targets)
            return self.adapter.evaluated(self.model, images, targets)
        if targets is not None and self.takes_targets:
            return module(*arguments, **keywords, targets=targets)
        return module(*arguments, **keywords)

    @cached_property
    def takes_targets(self) -> bool:
        """Only a model for boxes is asked."""
        if self.spec.outputs_per != "box":
            return False
        is_written_in_python = inspect.isroutine(self.model.forward)
        names = inspect.signature(self.model.forward).parameters if is_written_in_python else {}
        return self.adapter is not None or "targets" in names

    def _stop_tuning_if_shapes_vary(self, inputs: Any) -> None:
        """cuDNN times its kernels anew for each shape, which pays only if shapes come again."""
        self._sample_shapes.add(tuple(tensor.shape[1:] for tensor in tensors_in(inputs)))
        if len(self._sample_shapes) > _MOST_TUNED_SHAPES:
            torch.backends.cudnn.benchmark = False  # `torch_settings` restores it after the run.

    @cached_property
    def _sample_shapes(self) -> set[tuple[torch.Size, ...]]:
        return set()

    @cached_property
    def _fp32_layers(self) -> "_Fp32Layers":
        return _Fp32Layers(self.layers_in_fp32, self.device)

    def _arguments(self, inputs: Any) -> tuple[tuple, dict[str, Any]]:
        if isinstance(inputs, Mapping) and not self.graph_caller:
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


class _Fp32Layers:
    """Layers that compute in fp32 while the rest of a model is under autocast."""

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
