"""Lets a module be used for a while, and leaves it as it was."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn


@contextmanager
def restored(module: nn.Module) -> Iterator[None]:
    """After this block the module has its weights, buffers, gradients and attributes back.

    The copy is held on the CPU, so it takes none of the device's memory.
    """
    state = module.state_dict()
    for name, value in state.items():
        is_tensor = isinstance(value, Tensor)
        state[name] = value.to("cpu", copy=True) if is_tensor else copy.deepcopy(value)
    unsaved_buffers = {
        name: buffer.clone() for name, buffer in module.named_buffers() if name not in state
    }
    gradients = [(parameter, parameter.grad) for parameter in module.parameters()]
    # These have the mode, training or not, and whatever a user's layer counts in plain Python.
    attributes = [(layer, dict(vars(layer))) for layer in module.modules()]
    try:
        yield
    finally:
        for layer, values in attributes:
            for name in vars(layer).keys() - values.keys():
                del vars(layer)[name]
            vars(layer).update(values)
        module.load_state_dict(state)
        for name, buffer in unsaved_buffers.items():
            owner, _, attribute = name.rpartition(".")
            setattr(module.get_submodule(owner), attribute, buffer)
        for parameter, gradient in gradients:
            parameter.grad = gradient
