"""The number format to train in."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Literal, cast

import torch
from torch import nn

Precision = Literal["fp32", "bf16", "fp16"]

_Convolution = nn.Conv1d | nn.Conv2d | nn.Conv3d
# NVIDIA's GPUs compute in bf16 from Ampere on, which has this major compute capability.
_FIRST_BF16_CAPABILITY = 8
_MAX_SAFE_PADDED_STRIDE = 4


def precision_for(asked: str, device: torch.device, *, gains_on_cpu: bool = False) -> Precision:
    """The precision that was asked for or, for "auto", the fastest one on this device.

    `gains_on_cpu` says whether this model is of a kind that bf16 speeds up on a CPU.
    """
    if asked != "auto":
        return cast(Precision, asked)
    if device.type == "cuda":
        major_capability, _ = torch.cuda.get_device_capability(device)
        return "bf16" if major_capability >= _FIRST_BF16_CAPABILITY else "fp16"
    # A CPU without bf16 instructions emulates them, which is many times slower than fp32.
    has_bf16 = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bf16" if has_bf16 and gains_on_cpu else "fp32"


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
