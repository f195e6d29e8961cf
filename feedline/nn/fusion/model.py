"""The fused model: pretrained encoders, if there are any, and the head."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from feedline.config.schema import ModelConfig
from feedline.data.spec import DataSpec, InputSpec
from feedline.errors import FeedlineError
from feedline.nn.fusion.encoders import Encoders, holds_image, holds_ngrams, holds_tokens
from feedline.nn.fusion.head import FusionHead
from feedline.nn.fusion.networks import GATED_RATE_FACTOR, LearntGate
from feedline.nn.fusion.terms import most_ngrams
from feedline.nn.heads import ComposedModel, ModelParts
from feedline.nn.model_file import ModelFile

_AUTO = ModelConfig(family="auto", weights=None, freeze=False, unfreeze_after=None, options={})
#: About this many samples pass through linear terms, and through an encoder that is fine-tuned.
_SAMPLES_TO_TRAIN_ON, _SAMPLES_TO_FINE_TUNE_ON = 60_000, 12_000


class Fusion(ComposedModel):
    """Each encoder gives a vector for each sample. An input without one gets a network."""

    def __init__(
        self,
        spec: DataSpec,
        *,
        text_encoder: nn.Module | None = None,
        image_encoder: nn.Module | None = None,
        image_network: Callable[[InputSpec], nn.Module] | None = None,
    ) -> None:
        """`image_network` builds the network for an image, in the place of `model=auto`'s."""
        super().__init__()
        if spec.outputs_per != "sample":
            raise FeedlineError(
                f"In {spec.task}, a sample has only its image. Leave the other inputs out."
            )
        if text_encoder is None and any(map(holds_tokens, spec.inputs)):
            raise FeedlineError("The texts come as tokens, so Fusion needs a text_encoder.")
        self.encoders = Encoders(spec.inputs, text_encoder, image_encoder)

        def network_for(model_input: InputSpec) -> nn.Module:
            if image_network and holds_image(model_input):
                return image_network(model_input)
            return _file_for(spec, model_input).build(_alone(spec, model_input))

        self.head = FusionHead(spec, self.encoders, network_for)

    def forward(self, *inputs: Tensor) -> Any:
        return self.head(*self.inputs_of_head(*inputs))

    def inputs_of_head(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.encoders(*inputs), *(inputs[place] for place in self.head.places)

    @property
    def has_encoder(self) -> bool:
        return bool(self.encoders.places)

    def rate_factors(self) -> dict[nn.Module, float]:
        gates = [gate for gate in self.modules() if isinstance(gate, LearntGate)]
        return {gate.network: GATED_RATE_FACTOR for gate in gates}

    def averaged_part(self) -> nn.Module:
        """The encoders are large, and move little if at all."""
        return self.head

    def training_on(self, positions: Tensor) -> AbstractContextManager[None]:
        return self.head.training_on(positions)

    def describe(self) -> list[str]:
        spec = self.head.spec
        known = max(
            (ngrams.details["known"] for ngrams in filter(holds_ngrams, spec.inputs)), default=0
        )
        if known <= (most := most_ngrams(spec.outputs)):
            return []
        return [
            f"only for the {most:,} commonest n-grams, since there are {spec.outputs:,} outputs"
        ]

    def parts(self) -> ModelParts:
        return ModelParts(self, self.head, _vectors, _embedding, tuple(self.head.places))


def _vectors(model: Fusion, *inputs: Tensor) -> Tensor:
    return model.encoders(*inputs)


def _embedding(model: Fusion, *inputs: Tensor) -> Tensor:
    """A vector for each field, side by side. All have the length 1, so that none drowns another."""
    head = model.head
    values = head.by_name(*model.inputs_of_head(*inputs))
    vectors = head.features.summaries(values)
    for spec, gate in zip(head.network_inputs, head.gates, strict=True):
        parts = _file_for(head.spec, spec).parts(gate.get_submodule("network"))
        vectors[spec.field] = parts.embed(values[spec.name]).float()
    return torch.cat([functional.normalize(vector, dim=1) for vector in vectors.values()], dim=1)


def _alone(spec: DataSpec, model_input: InputSpec) -> DataSpec:
    # Its outputs are added to others, so they must be scores and not a mean of probabilities.
    alone = replace(spec, inputs=(model_input,), has_one_class=False)
    return replace(alone, default_model="table" if alone.is_table else None)


def _file_for(spec: DataSpec, model_input: InputSpec) -> ModelFile:
    """What `model=auto` takes for this input alone."""
    return ModelFile(_AUTO).settled(_alone(spec, model_input))


def fusion_recipe(spec: DataSpec, *, encodes_images: bool = False) -> dict[str, Any]:
    """For `model_recipe`. `encodes_images` says that the model is given an `image_encoder`."""
    recipe = {"optimizer.lr": 0.01, "scheduler.warmup": 0.03, "trainer.calibrate": True}
    encoded = [
        model_input
        for model_input in spec.inputs
        if holds_tokens(model_input) or (encodes_images and holds_image(model_input))
    ]
    if encoded and not spec.is_frozen:
        epochs = min(max(round(_SAMPLES_TO_FINE_TUNE_ON / spec.samples), 3), 10)
        return recipe | {"scheduler.warmup": 0.1, "trainer.max_epochs": epochs}
    with_network = [
        other for other in spec.inputs if other not in encoded and not holds_ngrams(other)
    ]
    if not with_network:
        epochs = min(max(round(_SAMPLES_TO_TRAIN_ON / spec.samples), 4), 12)
        return recipe | {"trainer.max_epochs": epochs}
    if all(other.has_columns for other in with_network):
        table = with_network[0]
        of_table = _file_for(spec, table).recipe(_alone(spec, table))
        return {key: value for key, value in of_table.items() if key != "trainer.threads"} | recipe
    return recipe | {"scheduler.warmup": 0.25, "trainer.average_weights": 0.99}
