"""What models share. The names here are public, for the files in `models/`."""

from feedline.data.fields.text.tokens import Pretrained
from feedline.nn.fusion.model import Fusion, fusion_recipe
from feedline.nn.heads import last_layer
from feedline.nn.pretrained import check_images, fetching, import_extra
from feedline.nn.row_noise import RowNoise
from feedline.nn.text_encoder import TextEncoder

__all__ = [
    "Fusion",
    "Pretrained",
    "RowNoise",
    "TextEncoder",
    "check_images",
    "fetching",
    "fusion_recipe",
    "import_extra",
    "last_layer",
]
