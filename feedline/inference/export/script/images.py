"""Images, decoded and resized as in validation."""

import io
import math
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from feedline.inference.export.script.batches import (
    About,
    Batch,
    InputError,
    files_below,
    in_batches,
)

IMAGES_AT_ONCE = 16
# No other format is tried: Pillow would start Ghostscript for an EPS file.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM")
IMAGE_NAME = r"(?is).*\.(jp[e]?g|jpe|jf?if|pjpeg|a?png|webp|tiff?|bmp|dib|gif|p[pgbn]m)"


def image_reader(about: About) -> Callable[[Any], Iterator[Batch]]:
    return lambda source: image_batches(source, about["inputs"][0])


def image_batches(source: Any, wanted: About) -> Iterator[Batch]:
    """`source` is a folder, an image's path or its bytes, or a list of paths or bytes."""
    if isinstance(source, str | os.PathLike):
        source = images_below(Path(source)) if Path(source).is_dir() else [Path(source)]
    elif isinstance(source, bytes):
        source = [source]
    for batch in in_batches(enumerate(source), IMAGES_AT_ONCE):
        pixels, sizes = load_images([image for _, image in batch], wanted)
        keys = [[at if isinstance(image, bytes) else os.fspath(image)] for at, image in batch]
        yield Batch(keys, [pixels], sizes)


def images_below(folder: Path) -> Iterator[Path]:
    return files_below(folder, IMAGE_NAME)


def load_images(images: Sequence[Any], wanted: About) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """N x C x H x W floats from 0 to 1, and the height and width of each original."""
    batch, sizes = [], []
    for image in images:
        if not isinstance(image, str | os.PathLike | bytes):
            raise InputError(f"Give an image's path or its bytes, not a {type(image).__name__}.")
        try:
            content = image if isinstance(image, bytes) else Path(image).read_bytes()
            pixels, size = decode(content, wanted)
            batch.append(framed(pixels, wanted))
            sizes.append(size)
        except Exception as error:  # The decoders have no common error type.
            name = "An image" if isinstance(image, bytes) else image
            is_unknown = isinstance(error, Image.UnidentifiedImageError)
            why = f"it is no ordinary {', '.join(FORMATS)}" if is_unknown else error
            raise InputError(f"{name} cannot be read as an image: {why}.") from None
    return np.stack(batch).transpose(0, 3, 1, 2).astype(np.float32, order="C") / 255, sizes


def decode(content: bytes, wanted: About) -> tuple[np.ndarray, tuple[int, int]]:
    """Upright grey or RGB bytes that just cover `cover`, and the size of the upright original."""
    image = Image.open(io.BytesIO(content), formats=FORMATS)
    if image.height * image.width > wanted["max_pixels"]:
        raise ValueError(f"it has more than {wanted['max_pixels']:,} pixels")
    is_sideways = orientation_of(image) in (5, 6, 7, 8)
    height, width = image.size if is_sideways else image.size[::-1]
    cover = wanted["cover"] or (height, width)
    scale = min(max(cover[0] / height, cover[1] / width), 1)
    if scale <= 0.5:
        # A JPEG is decoded at a half, a quarter or an eighth of its size.
        image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
    values = bands_of(image, content, wanted)
    if values.shape[2] in (2, 4):
        values = without_alpha(values, wanted)
    if values.dtype != np.uint8:
        values = np.rint(values * (255 / 65535)).astype(np.uint8)
    shrunk = resized(values, max(round(height * scale), 1), max(round(width * scale), 1))
    return shrunk, (height, width)


def orientation_of(image: Image.Image) -> object:
    # Pillow turns a TIFF by itself.
    if "exif" not in image.info or image.format == "TIFF":
        return 1
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def bands_of(image: Any, content: bytes, wanted: About) -> np.ndarray:
    """H x W x C of 8 or 16 bits: grey or RGB, and then alpha if there is any."""
    refuse_unusual(image)
    is_deep_color = image.format == "PNG" and image.tile[0][3] in ("LA;16B", "RGB;16B", "RGBA;16B")
    if is_deep_color and wanted["reading_version"] > 1:
        # Pillow would keep only the upper 8 bits. OpenCV has blue first.
        values: Any = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
        if values is None or orientation_of(image) != 1:
            raise ValueError("it is damaged, or has both 16 bits and an EXIF orientation")
        is_grey = image.tile[0][3] == "LA;16B"
        return values[..., [0, 3] if is_grey else [2, 1, 0, 3][: values.shape[2]]]
    has_alpha = image.has_transparency_data
    palette = (image.getpalette() or []) if image.mode == "P" else []
    has_grey_palette = bool(palette) and palette[::3] == palette[1::3] == palette[2::3]
    image.load()
    if orientation_of(image) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        return np.asarray(image).astype(np.uint16)[..., None]
    mode = "L" if image.mode in ("1", "L", "LA") or has_grey_palette else "RGB"
    image = image.convert("RGBA").convert(f"{mode}A") if has_alpha else image.convert(mode)
    return np.atleast_3d(np.asarray(image))


def refuse_unusual(image: Any) -> None:
    """feedline has a reader of its own for scientific images."""
    is_usual = image.mode not in ("I", "F")
    if image.format == "TIFF":
        bits, tags = image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,)), image.tag_v2
        has_its_bands = tags.get(ExifTags.Base.SamplesPerPixel, 1) == len(image.getbands())
        is_unsigned = tags.get(ExifTags.Base.SampleFormat, (1,))[0] == 1
        is_usual = max(bits) <= 8 and has_its_bands and is_unsigned
    elif image.format == "PPM" and isinstance(stored_as := image.tile[0][3], tuple):
        is_usual = is_usual and not (image.mode == "RGB" and stored_as[1] > 255)
    if not is_usual:
        raise ValueError("its depth or its bands need feedline predict")


def without_alpha(values: np.ndarray, wanted: About) -> np.ndarray:
    """The image, laid over the run's background."""
    colors, alpha, background = values[..., :-1], values[..., -1:], wanted["background"]
    # Some programs write a picture, and leave its alpha at zero.
    is_unset = not alpha.any() and (colors != colors[0, 0]).any() and wanted["reading_version"] > 1
    if is_unset or alpha.min() == np.iinfo(values.dtype).max:
        return colors
    if values.dtype != np.uint8:
        level = background * 65535 / 255
        return level + (colors - level) * (alpha / 65535)
    picture = Image.fromarray(values).convert("RGBA")
    flat = Image.alpha_composite(Image.new("RGBA", picture.size, (background,) * 3), picture)
    return np.atleast_3d(np.asarray(flat.convert("L" if colors.shape[2] == 1 else "RGB")))


def framed(pixels: np.ndarray, wanted: About) -> np.ndarray:
    """With the model's channels and size: the largest centred crop, or the whole, stretched."""
    _, channels, out_height, out_width = wanted["shape"]
    height, width = pixels.shape[:2]
    if wanted["size"] is None and (height, width) != (out_height, out_width):
        raise ValueError(
            f"this export takes only a height of {out_height} and width of {out_width}"
        )
    if pixels.shape[2] != channels:
        conversion = cv2.COLOR_GRAY2RGB if channels == 3 else cv2.COLOR_RGB2GRAY
        pixels = np.atleast_3d(cv2.cvtColor(pixels, conversion))
    own_aspect, aspect = width / height, out_width / out_height
    limit = wanted["stretch_beyond"]
    if limit is not None and max(own_aspect / aspect, aspect / own_aspect) > limit:
        aspect = own_aspect
    exact_height = min(height, width / aspect, math.sqrt(height * width / aspect))
    crop_height = min(max(round(exact_height), 1), height)
    crop_width = min(max(round(exact_height * aspect), 1), width)
    top, left = round((height - crop_height) / 2), round((width - crop_width) / 2)
    return resized(pixels[top : top + crop_height, left : left + crop_width], out_height, out_width)


def resized(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    factors = (pixels.shape[0] / height, pixels.shape[1] / width)
    # Linear interpolation skips pixels once it shrinks by more than half.
    method = cv2.INTER_AREA if max(factors) > 2 and min(factors) >= 1 else cv2.INTER_LINEAR
    return np.atleast_3d(cv2.resize(pixels, (width, height), interpolation=method))
