"""A light dense detector: on a pretrained backbone, or as a small network of its own."""

from typing import Any

from torch import nn

from feedline import Auto, Count, DataSpec, FeedlineError
from feedline.nn import dense

model_for_outputs = dense.model_for_outputs
model_recipe = dense.recipe


def image_defaults(*, backbone: str | None, **_: object) -> dict[str, Any]:
    return dense.image_defaults(backbone)


def settle(
    spec: DataSpec, *, backbone: str | None, architecture: str | None, **_: object
) -> dict[str, Any]:
    if len(spec.inputs) > 1 or spec.outputs_per != "box":
        raise FeedlineError(
            f"model=detector finds boxes in one image, and this is {spec.task}. Try model=auto."
        )
    return dense.settle(backbone, architecture)


def build(
    spec: DataSpec,
    *,
    backbone: str | None = None,
    pretrained: bool,
    architecture: str | None,
    width: Count,
    mirror: Auto | bool,
) -> nn.Module:
    return dense.build(
        spec, backbone, architecture, pretrained=pretrained, width=width, mirror=mirror
    )
