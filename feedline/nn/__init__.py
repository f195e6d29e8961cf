"""What models share. The names here are public, for the files in `models/`."""

from feedline.nn.heads import last_layer
from feedline.nn.pretrained import check_images, fetching, import_extra
from feedline.nn.row_noise import RowNoise

__all__ = ["RowNoise", "check_images", "fetching", "import_extra", "last_layer"]
