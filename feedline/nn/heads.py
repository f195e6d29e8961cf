"""A model as an encoder and a head. Freezing, cached features and new classes all go by this."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn


@dataclass(frozen=True)
class ModelParts:
    model: nn.Module
    #: The layer, or the layers, that make outputs of features.
    head: nn.Module
    #: The model file's `model_features(model, *inputs)`, if it has one.
    own_encode: Callable[..., Tensor] | None = None

    def encode(self, *inputs: Any, **named_inputs: Any) -> Tensor:
        """What the head takes: a vector for each sample, or feature maps."""
        if self.own_encode:
            return self.own_encode(self.model, *inputs, **named_inputs)
        features: list[Tensor] = []
        with self.head.register_forward_pre_hook(lambda _, given: features.append(given[0])):
            self.model(*inputs, **named_inputs)
        return features[-1]

    def head_keys(self) -> set[str]:
        """The entries of the model's state dict that are the head's."""
        name = next(name for name, module in self.model.named_modules() if module is self.head)
        return set(self.head.state_dict(prefix=f"{name}." if name else ""))


def last_layer(model: nn.Module) -> nn.Module:
    """The last module that has weights of its own; the model itself if none has."""
    layers = [module for module in model.modules() if list(module.parameters(recurse=False))]
    return layers[-1] if layers else model
