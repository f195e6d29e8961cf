"""The number format to train in."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Literal

import torch
from torch import nn

Precision = Literal["fp32", "bf16", "fp16"]

_Convolution = nn.Conv1d | nn.Conv2d | nn.Conv3d
# These are the major compute capabilities of Volta and of Ampere, the first of NVIDIA's GPUs that
# have tensor cores for fp16 and for bf16.
_FIRST_FP16_CAPABILITY, _FIRST_BF16_CAPABILITY = 7, 8
# A smaller model is bound by kernel launches, and the casts to 16 bits would only add more.
_LARGE_MODEL_WEIGHTS = 10_000_000
_MAX_SAFE_PADDED_STRIDE = 4


def fastest_precision(model: nn.Module, device: torch.device, *, has_classes: bool) -> Precision:
    """For `trainer.precision=auto`: 16 bits only where they save time, and lose little."""
    if any(isinstance(layer, nn.RNNBase) for layer in model.modules()):
        return "fp32"  # The rounding of a recurrent state adds up from step to step.
    if device.type == "cuda":
        return _fastest_on_gpu(device) if convolves(model) or _is_large(model) else "fp32"
    # A CPU without bf16 instructions emulates them, which is many times slower than fp32.
    has_bf16 = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bf16" if has_bf16 and convolves(model) and has_classes else "fp32"


def convolves(model: nn.Module) -> bool:
    return any(isinstance(layer, nn.Conv2d) for layer in model.modules())


def _is_large(model: nn.Module) -> bool:
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear)]
    return sum(layer.weight.numel() for layer in layers) >= _LARGE_MODEL_WEIGHTS


def _fastest_on_gpu(device: torch.device) -> Precision:
    major_capability, _ = torch.cuda.get_device_capability(device)
    if major_capability >= _FIRST_BF16_CAPABILITY:
        return "bf16"
    return "fp16" if major_capability >= _FIRST_FP16_CAPABILITY else "fp32"


@contextmanager
def layers_unfit_for_cpu_bf16(model: nn.Module) -> Iterator[list[str]]:
    """Yield a list that collects the names of the unfit convolutions that run in this block.

    Whether a convolution is unfit depends on the size of its output, so the model has to run.
    """
    unfit_names: list[str] = []

    def check_layer(name: str, layer: _Convolution, inputs: object, output: torch.Tensor) -> None:
        if _is_unfit(layer, output_width=output.shape[-1]):
            unfit_names.append(name)

    with ExitStack() as hooks:
        for name, layer in model.named_modules():
            if isinstance(layer, _Convolution):
                hooks.enter_context(layer.register_forward_hook(partial(check_layer, name)))
        yield unfit_names


def _is_unfit(convolution: _Convolution, output_width: int) -> bool:
    """Whether torch 2.14's bf16 kernels for the CPU give wrong results for this shape."""
    stride = convolution.stride[-1]
    is_padded = convolution.padding[-1] != 0
    reads_stale_memory = stride > 1 and output_width == 1
    overruns_a_buffer = stride > _MAX_SAFE_PADDED_STRIDE and is_padded
    has_wrong_gradients = max(convolution.dilation) > 1
    return reads_stale_memory or overruns_a_buffer or has_wrong_gradients
