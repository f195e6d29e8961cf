"""The number format to train in."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def precision_for(asked: str, device: torch.device, *, gains_on_cpu: bool = False) -> Any:
    if asked != "auto":
        return asked
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp16"
    # Where bf16 is emulated, it is many times slower.
    has_bf16 = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bf16" if has_bf16 and gains_on_cpu else "fp32"


@contextmanager
def layers_unfit_for_cpu_bf16(model: nn.Module) -> Iterator[list[str]]:
    """The names of those that run in this block."""
    names: list[str] = []

    def note(name: str, layer: Any, _: Any, output: torch.Tensor) -> None:
        if _is_unfit(layer, output.shape[-1]):
            names.append(name)

    with ExitStack() as hooks:
        for name, layer in model.named_modules():
            if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d):
                hooks.enter_context(layer.register_forward_hook(partial(note, name)))
        yield names


def _is_unfit(convolution: Any, output_width: int) -> bool:
    """The shapes at which torch 2.14's bf16 kernels for the CPU part from its fp32 ones."""
    stride, is_padded = convolution.stride[-1], convolution.padding[-1] != 0
    reads_stale_memory = stride > 1 and output_width == 1
    overruns_a_buffer = stride > 4 and is_padded
    has_wrong_gradients = max(convolution.dilation) > 1
    return reads_stale_memory or overruns_a_buffer or has_wrong_gradients
