"""Opens an encoded image under `dataset.max_pixels`, and leaves Pillow's own limit as it is.

That limit is global, and guards whatever else the user's program opens.
"""

import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from PIL import (  # noqa: F401 (importing a plug-in registers its format)
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    TiffImagePlugin,
    UnidentifiedImageError,
    WebPImagePlugin,
)

# Only these are tried: Pillow would start Ghostscript for an EPS file.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM")
SIGNATURE_BYTES = 16
#: With these, a plug-in says that a file is not of its format after all.
_NOT_THIS_FORMAT = (SyntaxError, IndexError, TypeError, struct.error)
_raising_the_limit = threading.Lock()

# Pillow warns of odd EXIF data in ordinary photos. Any filter of the caller's comes first.
warnings.filterwarnings("ignore", module=r"PIL\.(TiffImagePlugin|JpegImagePlugin)", append=True)


def open_image(file: BinaryIO) -> Image.Image:
    """As `Image.open`, which reads only the header, but without its check of the size."""
    file.seek(0)
    signature = file.read(SIGNATURE_BYTES)
    file.seek(0)
    for name in _FORMATS:
        factory, accepts = Image.OPEN[name]
        if accepts and accepts(signature) is True:
            try:
                return factory(file, "")
            except _NOT_THIS_FORMAT:
                break
    raise UnidentifiedImageError


def exceeds_pillows_limit(pixels: int) -> bool:
    limit = Image.MAX_IMAGE_PIXELS
    # While another thread has raised the limit, its value says nothing.
    return _raising_the_limit.locked() or (limit is not None and pixels > limit)


@contextmanager
def pillows_limit_raised_to(pixels: int) -> Iterator[None]:
    """For one giant image that the user has allowed. Pillow checks a TIFF again as it decodes."""
    with _raising_the_limit:
        limit = Image.MAX_IMAGE_PIXELS
        if limit is not None:
            Image.MAX_IMAGE_PIXELS = max(limit, pixels)
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit
