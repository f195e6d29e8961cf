"""What models share. The names here are public, for the files in `models/`."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from feedline.data.fields.text.tokens import Pretrained
from feedline.nn import conventional, dense, graphs
from feedline.nn.fusion.encoders import holds_image, holds_ngrams, holds_tokens
from feedline.nn.fusion.model import Fusion, fusion_recipe
from feedline.nn.heads import last_layer
from feedline.nn.pretrained.checks import check_images, fetching, import_extra
from feedline.nn.pretrained.fused import fused_around, image_alone
from feedline.nn.pretrained.text_encoder import TextEncoder
from feedline.nn.pretrained.timm_names import registry_name
from feedline.nn.row_noise import RowNoise

if TYPE_CHECKING:
    from feedline.nn.pretrained import hub

__all__ = [
    "Fusion",
    "Pretrained",
    "RowNoise",
    "TextEncoder",
    "check_images",
    "conventional",
    "dense",
    "fetching",
    "fused_around",
    "fusion_recipe",
    "graphs",
    "holds_image",
    "holds_ngrams",
    "holds_tokens",
    "hub",
    "image_alone",
    "import_extra",
    "last_layer",
    "registry_name",
]


def __getattr__(name: str) -> ModuleType:
    """`hub` needs an extra, so it is imported on use."""
    if name == "hub":
        return importlib.import_module("feedline.nn.pretrained.hub")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
