"""An image classifier as the part of a fused model that all of a sample's images share."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor, nn

from feedline.data.spec import DataSpec
from feedline.errors import FeedlineError, listing
from feedline.nn.fusion.encoders import holds_image, image_vectors
from feedline.nn.fusion.model import Fusion


def image_alone(spec: DataSpec, family: str, *, any_size: bool = True) -> DataSpec:
    """Of mixed samples, what the model for their images is built for."""
    images = list(filter(holds_image, spec.inputs))
    if not images:
        names = dict.fromkeys(model_input.field for model_input in spec.inputs)
        raise FeedlineError(
            f"model={family} takes images, but the data has none among {listing(list(names))}. "
            "Try model=auto or model=transformers, or name the columns of images in dataset.images."
        )
    if len({image.shape[:1] if any_size else image.shape for image in images}) > 1:
        shapes = [f"{image.name} {image.shape}" for image in images]
        raise FeedlineError(
            f"With model={family} all images share one encoder, but their shapes differ: "
            f"{listing(shapes)}. Set dataset.channels and dataset.image_size."
        )
    return replace(spec, inputs=(images[0],))


def without_head(model: nn.Module, head: Iterable[nn.Module]) -> nn.Module:
    """The same model, which now gives what its head took."""
    layers = set(head)
    for name, layer in list(model.named_modules()):
        if layer in layers:
            model.set_submodule(name, nn.Identity())
    return model


def fused_around(
    spec: DataSpec, image_model: nn.Module, head: Iterable[nn.Module] = (), *, pretrained: bool
) -> Fusion:
    """Without its `head`, the model gives a vector for each image. Texts are taken as n-grams."""
    image_encoder = without_head(image_model, head)
    if pretrained:
        return Fusion(spec, image_encoder=image_encoder)
    # An untrained encoder has no vectors to weigh, and must learn at the full rate. So it takes
    # the place of the network that each image would get.
    return Fusion(
        spec, image_network=lambda image: _ImageNetwork(image_encoder, image.shape, spec.outputs)
    )


class _ImageNetwork(nn.Module):
    def __init__(self, encoder: nn.Module, shape: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        self.encoder = encoder
        with torch.no_grad():
            width = image_vectors(encoder.eval(), torch.ones(1, *shape)).shape[1]
        self.head = nn.Linear(width, outputs)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(image_vectors(self.encoder, images))
