"""The one way from an image in any form to upright uint8 pixels, H x W x 1 or H x W x 3."""

import math
import os
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import cv2
import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from feedline.data.fields.image.augment import resize
from feedline.data.fields.image.opening import (
    exceeds_pillows_limit,
    open_image,
    pillows_limit_raised_to,
)
from feedline.errors import DamagedSample
from feedline.files.reading import read_file

EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg", ".png", ".apng", ".webp"),
    *(".tif", ".tiff", ".bmp", ".dib", ".gif", ".ppm", ".pgm", ".pbm", ".pnm"),
)
_GREY_MODES = ("1", "L", "LA", "I", "F", "I;16", "I;16B", "I;16L")
MODES = ("other", "RGB", "RGBA", "P", "PA", "CMYK", *_GREY_MODES)
#: The name of a column beside an image's ends so. It has an `Original` for each sample.
ORIGINALS = ".originals"
_DECODER_ERRORS = (
    *(OSError, SyntaxError, ValueError, EOFError, struct.error, IndexError, TypeError),
    Image.DecompressionBombError,
)
_UPRIGHT = 1
_SIDEWAYS = (5, 6, 7, 8)

#: A path, encoded bytes, a PIL image, or an array of pixels.
ImageValue = str | os.PathLike | bytes | Image.Image | np.ndarray
#: Height, width and channels.
Shape = tuple[int, ...]
Outcome = TypeVar("Outcome")


class Original(NamedTuple):
    """An image before it was shrunk."""

    height: int
    width: int
    #: An index into `MODES`.
    mode: int


@dataclass(frozen=True)
class Decoder:
    #: Larger images are shrunk until they just cover this height and width.
    cover: tuple[int, int] | None
    max_pixels: int

    def decode(self, value: ImageValue) -> tuple[np.ndarray, Original]:
        pixels, original = self.with_image(value, self._pixels)
        pixels = pixels.reshape(*pixels.shape[:2], -1)
        scale = self._scale(original.height, original.width)
        if scale == 1:
            return pixels, original
        height = max(round(original.height * scale), 1)
        width = max(round(original.width * scale), 1)
        shrunk = np.empty((height, width, pixels.shape[2]), np.uint8)
        resize(pixels, shrunk)
        return shrunk, original

    def shape_of(self, value: ImageValue) -> Shape:
        """The upright shape of the original, without decoding it."""
        return self.with_image(value, _shape)

    def needs_nothing(self, batch: np.ndarray) -> bool:
        """Whether a dense batch holds pixels already, and is small enough."""
        if batch.dtype != np.uint8 or batch.ndim < 3 or batch.shape[3:] not in ((), (1,), (3,)):
            return False
        return self._scale(*batch.shape[1:3]) == 1

    def with_image(self, value: ImageValue, use: Callable[[Image.Image], Outcome]) -> Outcome:
        """Open the image for `use`. Any failure to read it is a damaged sample."""
        place = ""
        if isinstance(value, str | os.PathLike):
            place = f"{os.fspath(value)}: "
            value = read_file(value)
        try:
            image = _as_pillow(value)
            pixels = image.width * image.height
            if not 0 < pixels <= self.max_pixels:
                raise DamagedSample(
                    f"{place}{image.width:,} x {image.height:,} pixels is outside the limit, "
                    f"dataset.max_pixels={self.max_pixels}."
                )
            if exceeds_pillows_limit(pixels):
                with pillows_limit_raised_to(pixels):
                    return use(image)
            return use(image)
        except UnidentifiedImageError:
            why = "not a JPEG, PNG, WebP, TIFF, BMP, GIF or PPM image" if value else "an empty file"
            raise DamagedSample(f"{place}{why}.") from None
        except _DECODER_ERRORS as error:
            raise DamagedSample(f"{place}the image cannot be decoded: {error}.") from None

    def _scale(self, height: int, width: int) -> float:
        if self.cover is None:
            return 1
        return min(max(self.cover[0] / height, self.cover[1] / width), 1)

    def _pixels(self, image: Image.Image) -> tuple[np.ndarray, Original]:
        height, width = _upright_size(image)
        original = Original(height, width, MODES.index(image.mode) if image.mode in MODES else 0)
        scale = self._scale(height, width)
        if scale <= 0.5:
            # A JPEG can be decoded at a half, a quarter or an eighth of its size, which is faster.
            image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
        pixels = _plain_jpeg(image)
        if pixels is None:
            pixels = _eight_bits(upright(image))
        return pixels, original


def upright(image: Image.Image) -> Image.Image:
    """The decoded image, turned as its EXIF data says."""
    image.load()
    return image if _orientation(image) == _UPRIGHT else ImageOps.exif_transpose(image)


def with_channels(image: np.ndarray, channels: int) -> np.ndarray:
    if image.shape[2] == channels:
        return image
    conversion = cv2.COLOR_GRAY2RGB if channels == 3 else cv2.COLOR_RGB2GRAY
    return cv2.cvtColor(image, conversion).reshape(*image.shape[:2], channels)


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _as_pillow(value: bytes | Image.Image | np.ndarray) -> Image.Image:
    if isinstance(value, bytes):
        return open_image(value)
    if isinstance(value, Image.Image):
        return value.copy()
    array = np.asarray(value)
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _shape(image: Image.Image) -> Shape:
    return (*_upright_size(image), 1 if _is_grey(image) else 3)


def _is_grey(image: Image.Image) -> bool:
    if image.mode == "P" and (palette := image.getpalette()):
        return palette[::3] == palette[1::3] == palette[2::3]
    return image.mode in _GREY_MODES


def _orientation(image: Image.Image) -> object:
    # Asking a PNG that has no EXIF data would decode it. Pillow turns a TIFF by itself.
    if "exif" not in image.info or image.format == "TIFF":
        return _UPRIGHT
    return image.getexif().get(ExifTags.Base.Orientation, _UPRIGHT)


def _upright_size(image: Image.Image) -> tuple[int, int]:
    if _orientation(image) in _SIDEWAYS:
        return image.width, image.height
    return image.height, image.width


def _plain_jpeg(image: Any) -> np.ndarray | None:
    """Pillow's pixels at the drafted size, in one call that leaves the GIL free throughout."""
    if image.format != "JPEG" or image.mode not in ("L", "RGB") or _orientation(image) != _UPRIGHT:
        return None
    if max(image.size) <= 8:
        return None  # Several scales would give this size, and simplejpeg may choose another.
    try:
        return simplejpeg.decode_jpeg(
            image.fp.getvalue(),
            "RGB" if image.mode == "RGB" else "GRAY",
            min_height=image.height,
            min_width=image.width,
        )
    except ValueError:
        return None  # simplejpeg stops at any oddity. Pillow tells harmless ones from damage.


def _eight_bits(image: Image.Image) -> np.ndarray:
    if image.mode in ("L", "RGB") and "transparency" not in image.info:
        return np.asarray(image)
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        white = 1 if image.mode == "F" else 65535
        if not (values.min() >= 0 and values.max() <= white):
            raise ValueError(f"its values are outside 0 to {white}")
        return np.rint(values * (255 / white)).astype(np.uint8)
    mode = "L" if _is_grey(image) else "RGB"
    if image.has_transparency_data:
        # What lies under a transparent pixel is often black, like the drawing on top of it.
        page = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(page, image.convert("RGBA"))
    return np.asarray(image.convert(mode))
