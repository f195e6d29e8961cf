"""A model as an encoder and a head. Freezing, cached features and new classes all go by this."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

from feedline.errors import FeedlineError, listing


class AveragedLayers(nn.Module):
    """Linear layers or 1 x 1 convolutions whose scores are averaged, as in a distilled model.

    It takes their inputs side by side in one tensor, so that those can be kept like any features.
    """

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self._widths = [layer.get_parameter("weight").shape[1] for layer in layers]

    def forward(self, features: Tensor) -> Tensor:
        pairs = zip(self.layers, features.split(self._widths, dim=1), strict=True)
        scores = [layer(share.contiguous()).flatten(1) for layer, share in pairs]
        return torch.stack(scores).mean(dim=0)


@dataclass(frozen=True)
class ModelParts:
    model: nn.Module
    #: It makes outputs of features: one of the model's modules, or several as `AveragedLayers`.
    head: nn.Module
    #: The model file's `model_features(model, *inputs)`, if it has one.
    own_encode: Callable[..., Tensor] | None = None
    #: Its `model_embedding(model, *inputs)`, if it has one.
    own_embed: Callable[..., Tensor] | None = None
    #: The places of the inputs that pass by the encoder. The head takes them after the features.
    direct_inputs: tuple[int, ...] = ()
    #: Whether the encoder takes those too, as a dense model's does.
    encodes_direct_inputs: bool = False
    #: The layers that depend on the classes, if they are only a part of the head.
    last_layers: Sequence[nn.Module] = ()
    #: Features that take more room for all samples together are computed for each batch.
    most_kept_bytes: float = math.inf

    @property
    def unencoded_inputs(self) -> tuple[int, ...]:
        """The places of the inputs on which the features do not depend."""
        return () if self.encodes_direct_inputs else self.direct_inputs

    def encode(self, *inputs: Any, **named_inputs: Any) -> Tensor:
        """What the head takes: a vector for each sample, or feature maps."""
        if self.own_encode:
            return self.own_encode(self.model, *inputs, **named_inputs)
        features = self._inputs_of_head(inputs, named_inputs)
        if features is None:
            raise self.cannot_freeze()
        if not isinstance(self.head, AveragedLayers):
            return features[0]
        # A layer that scores each token or each pixel has more to follow it than an average.
        if any(tensor.shape[2:].numel() > 1 for tensor in features):
            raise self.cannot_freeze()
        return torch.cat(features, dim=1)

    def embed(self, *inputs: Any, **named_inputs: Any) -> Tensor:
        """A vector for each sample."""
        if own := self.own_embed or self.own_encode:
            return self.pooled(own(self.model, *inputs, **named_inputs))
        features = self._inputs_of_head(inputs, named_inputs)
        if features is None:
            raise self.cannot_embed()
        return torch.cat(list(map(self.pooled, features)), dim=1)

    def pooled(self, features: Tensor) -> Tensor:
        """The mean over the pixels, tokens or steps of each sample."""
        if features.ndim <= 2:
            return features.reshape(len(features), -1)
        layers = (layer for layer in self.head.modules() if isinstance(layer, nn.Linear | _ConvNd))
        first_layer = next(layers, None)
        # A linear layer works along the last axis, and a convolution along the channels.
        if isinstance(first_layer, nn.Linear) and first_layer.in_features == features.shape[-1]:
            features = features.movedim(-1, 1)
        return features.flatten(2).mean(dim=2)

    def _inputs_of_head(self, inputs: tuple, named_inputs: dict[str, Any]) -> list[Tensor] | None:
        """What each of its modules is given. None if the model does not call one of them."""
        input_of: dict[nn.Module, Tensor] = {}

        def keep_input(module: nn.Module, arguments: tuple[Tensor, ...]) -> None:
            if arguments:
                input_of[module] = arguments[0]

        modules = self.head_modules()
        with ExitStack() as hooks:
            for module in modules:
                hooks.enter_context(module.register_forward_pre_hook(keep_input))
            self.model(*inputs, **named_inputs)
        return [input_of[module] for module in modules] if len(input_of) == len(modules) else None

    def head_keys(self) -> set[str]:
        """The entries of the model's state dict that are the head's."""
        return {
            key
            for name in self._head_names()
            for key in self.model.get_submodule(name).state_dict(prefix=f"{name}." if name else "")
        }

    def cannot_freeze(self) -> FeedlineError:
        return FeedlineError(
            "model.freeze needs a model that ends in a linear layer, or in the average of several, "
            f"but this one's outputs are not just those of {listing(self._head_names(), 4)}. Train "
            "all layers, or name those that it ends in with model_head, in a file in models/."
        )

    def cannot_embed(self) -> FeedlineError:
        return FeedlineError(
            f"An embedding is what the model's head takes, but {listing(self._head_names(), 4)} is "
            "not given a row for each sample. Name the head with model_head, or give the vectors "
            "with model_embedding, in a file in models/."
        )

    def head_modules(self) -> list[nn.Module]:
        if self.last_layers:
            return list(self.last_layers)
        return list(self.head.layers) if isinstance(self.head, AveragedLayers) else [self.head]

    def _head_names(self) -> list[str]:
        modules = self.head_modules()
        return [name for name, module in self.model.named_modules() if module in modules]


class ComposedModel(nn.Module, ABC):
    """A model that knows its own parts, so that the file which builds it needs no hooks."""

    @abstractmethod
    def parts(self) -> ModelParts: ...

    @property
    @abstractmethod
    def has_encoder(self) -> bool:
        """Whether there is anything to freeze."""

    def describe(self) -> list[str]:
        """Lines for the summary."""
        return []

    def rate_factors(self) -> dict[nn.Module, float]:
        """The modules that learn at another rate than the rest, and by which factor."""
        return {}

    def averaged_part(self) -> nn.Module:
        """The layers that `trainer.average_weights` averages."""
        return self

    def training_on(self, positions: Tensor) -> AbstractContextManager[None]:
        """Within this block, the model trains on the samples at these positions."""
        return nullcontext()


class Encoder(nn.Module):
    """Stands in for the model, and gives its features or, with `pools`, its embeddings."""

    def __init__(self, parts: ModelParts, *, pools: bool = False) -> None:
        super().__init__()
        self._encode = parts.embed if pools else parts.encode

    def forward(self, *inputs: Any, **named_inputs: Any) -> Tensor:
        return self._encode(*inputs, **named_inputs)


def last_layer(model: nn.Module) -> nn.Module:
    """The last module that has weights of its own; the model itself if none has."""
    layers = [module for module in model.modules() if list(module.parameters(recurse=False))]
    return layers[-1] if layers else model
