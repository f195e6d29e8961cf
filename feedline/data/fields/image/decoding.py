"""The one way from an image in any form to upright uint8 pixels, H x W x 1 or H x W x 3."""

import io
import math
import os
import struct
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from feedline.data.columns.rows import Rows
from feedline.data.fields.image.augment import resize
from feedline.errors import DamagedSample
from feedline.files.reading import read_file

# Only these are tried: Pillow would start Ghostscript for an EPS file.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM")
EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg", ".png", ".apng", ".webp"),
    *(".tif", ".tiff", ".bmp", ".dib", ".gif", ".ppm", ".pgm", ".pbm", ".pnm"),
)
_GREY_MODES = ("1", "L", "LA", "I", "F", "I;16", "I;16B", "I;16L")
_DECODER_ERRORS = (OSError, SyntaxError, ValueError, EOFError, struct.error, IndexError, TypeError)
MODES = ("other", "RGB", "RGBA", "P", "PA", "CMYK", *_GREY_MODES)
# Beside an image column: each original's height, width and index in MODES.
ORIGINALS = ".originals"

# dataset.max_pixels is the limit here, and its message names the key that raises it.
Image.MAX_IMAGE_PIXELS = None
warnings.filterwarnings("ignore", module=r"PIL\.(TiffImagePlugin|JpegImagePlugin)")


@dataclass(frozen=True)
class Decoder:
    #: Larger images are shrunk until they just cover this height and width.
    cover: tuple[int, int] | None
    max_pixels: int

    def decode_rows(self, rows: Rows, keys: list[str], locate: Callable[[int], str]) -> Rows:
        """The rows with their images decoded, and each image's original size beside it."""
        if not len(rows) or not keys:
            return rows
        decoded = Rows(rows.ids, dict(rows.columns), dict(rows.damaged))
        for key in keys:
            values = rows.columns[key]
            if isinstance(values, np.ndarray) and self._needs_nothing(values):
                images: Any = values.reshape(*values.shape[:3], -1)
                original = (*values.shape[1:3], MODES.index("RGB" if images.shape[3] == 3 else "L"))
                sizes = np.tile(np.array(original, np.int32), (len(rows), 1))
            else:
                images, sizes = [None] * len(rows), np.zeros((len(rows), 3), np.int32)
                for row, value in enumerate(values):
                    try:
                        images[row], sizes[row] = self.decode(value)
                    except DamagedSample as error:
                        position = int(rows.ids[row])
                        place = "" if is_path(value) else f"{locate(position)}: "
                        decoded.damaged[position] = f"{place}{error}"
            decoded.columns |= {key: images, key + ORIGINALS: sizes}
        return decoded

    def _needs_nothing(self, batch: np.ndarray) -> bool:
        is_pixels = (
            batch.dtype == np.uint8 and batch.ndim > 2 and batch.shape[3:] in ((), (1,), (3,))
        )
        return is_pixels and self._scale(*batch.shape[1:3]) == 1

    def decode(self, value: Any) -> tuple[np.ndarray, tuple[int, int, int]]:
        """The pixels, and the height, width and mode of the original."""
        pixels, (height, width, mode) = self.with_image(value, self._pixels)
        pixels = pixels.reshape(*pixels.shape[:2], -1)
        if (scale := self._scale(height, width)) < 1:
            size = (max(round(height * scale), 1), max(round(width * scale), 1))
            whole, pixels = pixels, np.empty((*size, pixels.shape[2]), np.uint8)
            resize(whole, pixels)
        return pixels, (height, width, mode)

    def header(self, value: Any) -> tuple[int, int, str]:
        """The upright height and width, and the mode, without decoding."""
        return self.with_image(value, lambda image: (*_upright_size(image), _mode(image)))

    def _scale(self, height: int, width: int) -> float:
        return min(max(self.cover[0] / height, self.cover[1] / width), 1) if self.cover else 1

    def with_image(self, value: Any, use: Callable[[Image.Image], Any]) -> Any:
        place = f"{os.fspath(value)}: " if is_path(value) else ""
        if place:
            value = read_file(value)
        try:
            if isinstance(value, bytes):
                image: Image.Image = Image.open(io.BytesIO(value), formats=FORMATS)
            elif isinstance(value, Image.Image):
                image = value.copy()
            else:
                array = np.asarray(value)
                image = Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
            if not 0 < image.width * image.height <= self.max_pixels:
                raise DamagedSample(
                    f"{place}{image.width:,} x {image.height:,} pixels is outside the limit, "
                    f"dataset.max_pixels={self.max_pixels}."
                )
            return use(image)
        except UnidentifiedImageError:
            why = "not a JPEG, PNG, WebP, TIFF, BMP, GIF or PPM image" if value else "an empty file"
            raise DamagedSample(f"{place}{why}.") from None
        except _DECODER_ERRORS as error:
            raise DamagedSample(f"{place}the image cannot be decoded: {error}.") from None

    def _pixels(self, image: Image.Image) -> tuple[np.ndarray, tuple[int, int, int]]:
        size, mode = _upright_size(image), MODES.index(image.mode) if image.mode in MODES else 0
        if (scale := self._scale(*size)) <= 0.5:
            image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
        if (pixels := _plain_jpeg(image)) is not None:
            return pixels, (*size, mode)
        image.load()
        if orientation(image) != 1:
            image = ImageOps.exif_transpose(image)
        return _eight_bits(image), (*size, mode)


def with_channels(image: np.ndarray, channels: int) -> np.ndarray:
    if image.shape[2] == channels:
        return image
    conversion = cv2.COLOR_GRAY2RGB if channels == 3 else cv2.COLOR_RGB2GRAY
    return cv2.cvtColor(image, conversion).reshape(*image.shape[:2], channels)


def is_grey(mode: str) -> bool:
    return mode in _GREY_MODES


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _mode(image: Image.Image) -> str:
    if image.mode == "P" and (palette := image.getpalette()):
        return "L" if palette[::3] == palette[1::3] == palette[2::3] else "P"
    return image.mode


def orientation(image: Image.Image) -> Any:
    # Asking a PNG that has none would decode it. Pillow turns a TIFF by itself.
    if "exif" not in image.info or image.format == "TIFF":
        return 1
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _upright_size(image: Image.Image) -> tuple[int, int]:
    return image.size if orientation(image) in (5, 6, 7, 8) else (image.height, image.width)


def _plain_jpeg(image: Any) -> np.ndarray | None:
    """Pillow's pixels at the drafted size, in one call that leaves the GIL free throughout."""
    if image.format != "JPEG" or image.mode not in ("L", "RGB") or orientation(image) != 1:
        return None
    if max(image.size) <= 8:
        return None  # Several scales would give this size.
    try:
        return simplejpeg.decode_jpeg(
            image.fp.getvalue(),
            "RGB" if image.mode == "RGB" else "GRAY",
            min_height=image.height,
            min_width=image.width,
        )
    except ValueError:
        return None  # It stops at any oddity. Pillow tells the harmless ones from damage.


def _eight_bits(image: Image.Image) -> np.ndarray:
    if image.mode in ("L", "RGB") and "transparency" not in image.info:
        return np.asarray(image)
    if image.mode.startswith(("I", "F")):
        values, white = np.asarray(image), 1 if image.mode == "F" else 65535
        if not (values.min() >= 0 and values.max() <= white):
            raise ValueError(f"its values are outside 0 to {white}")
        return np.rint(values * (255 / white)).astype(np.uint8)
    grey = is_grey(_mode(image))
    if image.has_transparency_data:
        # What lies under a transparent pixel is often black, like the drawing on top of it.
        page = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(page, image.convert("RGBA"))
    return np.asarray(image.convert("L" if grey else "RGB"))
