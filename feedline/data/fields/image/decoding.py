"""The one way from an image in any form to upright pixels, H x W x C."""

import io
import math
import os
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple, Self, TypeVar

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError

from feedline.data.fields.image.raw.base import MOST_BANDS, UPRIGHT, ArrayImage, RawImage
from feedline.data.fields.image.raw.jpeg import PlainJpeg
from feedline.data.fields.image.raw.opening import SIGNATURE_BYTES, open_image
from feedline.data.fields.image.raw.pillow import (
    GREY_MODES,
    DeepColorImage,
    PillowImage,
    deep_color_bands,
)
from feedline.data.fields.image.raw.png import PlainPng
from feedline.data.fields.image.raw.tiff import is_tiff, open_tiff
from feedline.data.fields.image.values.conversion import Conversion
from feedline.data.fields.image.values.format import PixelFormat
from feedline.data.fields.image.values.resizing import resize
from feedline.errors import DamagedSample
from feedline.files.reading import read_file
from feedline.files.system import open_binary, stamp

EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg", ".png", ".apng", ".webp"),
    *(".tif", ".tiff", ".bmp", ".dib", ".gif", ".ppm", ".pgm", ".pbm", ".pnm"),
)
MODES = ("other", "RGB", "RGBA", "P", "PA", "CMYK", *GREY_MODES)
#: The name of a column beside an image's ends so. It has an `Original` for each sample.
ORIGINALS = ".originals"
_DECODER_ERRORS = (
    *(OSError, SyntaxError, ValueError, EOFError, struct.error, LookupError, TypeError),
    *(OverflowError, MemoryError, cv2.error, Image.DecompressionBombError),
)
#: The header of a larger file is checked before the rest is read.
_LARGE_FILE_BYTES = 2**26
#: `dataset.max_pixels` is for up to this many bands. An image with more counts several times.
_BANDS_OF_A_PIXEL = 4
_ORIENTATIONS = range(UPRIGHT, 9)

#: A path, encoded bytes, a PIL image, or an array of pixels.
ImageValue = str | os.PathLike | bytes | Image.Image | np.ndarray
#: Height, width and channels.
Shape = tuple[int, ...]
Outcome = TypeVar("Outcome")


class Original(NamedTuple):
    """An image before it was shrunk. All is 0 for one that the sample lacks."""

    height: int
    width: int
    #: An index into `MODES`.
    mode: int
    #: Whether it has more than 8 bits.
    is_deep: int = False
    #: The EXIF orientation, from 1 to 8, by which it was turned upright.
    orientation: int = UPRIGHT


@dataclass(frozen=True)
class Decoder:
    #: Larger images are shrunk until they just cover this height and width.
    cover: tuple[int, int] | None
    max_pixels: int
    conversion: Conversion = field(default_factory=Conversion)

    @classmethod
    def of(cls, form: PixelFormat, max_pixels: int) -> Self:
        """One that shrinks nothing."""
        return cls(None, max_pixels, Conversion(form))

    def decode(self, value: ImageValue) -> tuple[np.ndarray, Original]:
        name = name_of(value)

        def read(image: RawImage) -> tuple[np.ndarray, Original]:
            mode = MODES.index(image.mode) if image.mode in MODES else 0
            self.conversion.check(image.header(), name)
            pixels = self.conversion.pixels(image, self._scale(image.height, image.width), name)
            orientation = next((tag for tag in _ORIENTATIONS if tag == image.orientation), UPRIGHT)
            return pixels, Original(image.height, image.width, mode, image.is_deep, orientation)

        pixels, original = self.with_image(value, read)
        scale = self._scale(original.height, original.width)
        if scale == 1:
            return pixels, original
        height = max(round(original.height * scale), 1)
        width = max(round(original.width * scale), 1)
        return _shrunk(pixels, height, width), original

    def needs_nothing(self, batch: np.ndarray) -> bool:
        """Whether a dense batch holds pixels already, and is small enough."""
        form = self.conversion.format
        if batch.dtype != np.uint8 or form.is_deep or batch.ndim not in (3, 4):
            return False
        bands = math.prod(batch.shape[3:])
        has_its_bands = bands == form.bands if form.bands else bands in (1, 3)
        return has_its_bands and self._scale(*batch.shape[1:3]) == 1

    def with_image(self, value: ImageValue | None, use: Callable[[RawImage], Outcome]) -> Outcome:
        """Open the image for `use`. Any failure to read it is a damaged sample."""
        if value is None:
            raise DamagedSample("there is no image.")
        place = ""
        if isinstance(value, str | os.PathLike):
            place = f"{os.fspath(value)}: "
            if stamp(value).size > _LARGE_FILE_BYTES:
                # Any other fault shows again below, where a failing disk is told from damage.
                with suppress(*_DECODER_ERRORS), open_binary(value) as file:
                    self._check_size(self._open_file(file), place)
            value = read_file(value)
        try:
            image = self._open(value)
            self._check_size(image, place)
            return use(image)
        except UnidentifiedImageError:
            why = "not a JPEG, PNG, WebP, TIFF, BMP, GIF or PPM image" if value else "an empty file"
            raise DamagedSample(f"{place}{why}.") from None
        except _DECODER_ERRORS as error:
            raise DamagedSample(f"{place}the image cannot be decoded: {error}.") from None

    def _open(self, value: bytes | Image.Image | np.ndarray) -> RawImage:
        if isinstance(value, bytes):
            return PlainJpeg.of(value) or PlainPng.of(value) or self._open_file(io.BytesIO(value))
        if isinstance(value, Image.Image):
            return PillowImage(value, is_callers=True)
        array = np.asarray(value)
        if array.dtype == bool or self.conversion.format.is_version_1:
            return PillowImage(Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array))
        return ArrayImage(array)

    def _open_file(self, file: BinaryIO) -> RawImage:
        form = self.conversion.format
        if form.is_version_1:
            return PillowImage(open_image(file))
        if is_tiff(file.read(SIGNATURE_BYTES)):
            return open_tiff(file, stacks_pages=form.stacks_pages)
        image = open_image(file)
        return DeepColorImage(image, file) if deep_color_bands(image) else PillowImage(image)

    def _check_size(self, image: RawImage, place: str) -> None:
        pixels, about_bands = image.width * image.height, ""
        if 0 < pixels <= self.max_pixels:
            bands = image.bands
            if not 0 < bands <= MOST_BANDS:
                raise DamagedSample(f"{place}{bands:,} bands is outside the limit, {MOST_BANDS}.")
            times = math.ceil(bands / _BANDS_OF_A_PIXEL)
            if pixels * times <= self.max_pixels:
                return
            about_bands = f" in {bands} bands, which count {times} times,"
        raise DamagedSample(
            f"{place}{image.width:,} x {image.height:,} pixels{about_bands} is outside the limit, "
            f"dataset.max_pixels={self.max_pixels}."
        )

    def _scale(self, height: int, width: int) -> float:
        if self.cover is None:
            return 1
        return min(max(self.cover[0] / height, self.cover[1] / width), 1)


def with_channels(image: np.ndarray, channels: int) -> np.ndarray:
    """Between grey and RGB. Of any other number of bands, the first stand for those."""
    if image.shape[2] == channels:
        return image
    if image.shape[2] not in (1, 3):
        first = image[..., : 3 if image.shape[2] > 3 else 1]
        return with_channels(np.ascontiguousarray(first), channels)
    conversion = cv2.COLOR_GRAY2RGB if channels == 3 else cv2.COLOR_RGB2GRAY
    return cv2.cvtColor(image, conversion).reshape(*image.shape[:2], channels)


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def name_of(value: ImageValue) -> str:
    return os.fspath(value) if isinstance(value, str | os.PathLike) else "an image"


def _shrunk(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    shrunk = np.empty((height, width, pixels.shape[2]), pixels.dtype)
    if pixels.dtype == np.uint8 or not (is_missing := np.isnan(pixels)).any():
        resize(pixels, shrunk)
        return shrunk
    # Each new pixel is the mean of the values that there are, or one NaN would blot out its area.
    weights = np.empty_like(shrunk)
    resize(np.where(is_missing, 0, pixels), shrunk)
    resize((~is_missing).astype(pixels.dtype), weights)
    return np.divide(shrunk, weights, out=np.full_like(shrunk, np.nan), where=weights > 0)
