"""Small grey and RGB PNGs. Pillow reads a header in Python, which costs more than their pixels."""

import io
import re
import struct
from typing import Self

import cv2
import numpy as np
from zlib_ng.zlib_ng import crc32

from feedline.data.fields.image.raw.base import RawImage
from feedline.data.fields.image.raw.opening import open_image
from feedline.data.fields.image.raw.pillow import PillowImage

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
#: The header chunk of a grey or RGB image of 8 bits that is not interlaced.
_PLAIN_HEADER = re.compile(
    rb"\0\0\0\x0dIHDR(?P<width>.{4})(?P<height>.{4})\x08(?P<color_type>[\x00\x02])\0\0\0", re.DOTALL
)
_MODE_AND_BANDS = {b"\x00": ("L", 1), b"\x02": ("RGB", 3)}
#: Any other chunk may turn an image, or add transparency or frames.
_PLAIN_CHUNKS = re.compile(rb"IHDR(IDAT)+IEND")
_LENGTH_AND_TYPE = struct.Struct(">I4s")
_LENGTH_BYTES = _CRC_BYTES = 4
#: Beyond this side, decoding takes nearly all the time, and OpenCV is no faster.
_LONGEST_SIDE = 256


class PlainPng(RawImage):
    """It gives what a `PillowImage` of the same file would."""

    dtype = np.dtype(np.uint8)

    def __init__(self, content: bytes, height: int, width: int, color_type: bytes) -> None:
        self._content, self.height, self.width = content, height, width
        self.mode, self.bands = _MODE_AND_BANDS[color_type]

    @classmethod
    def of(cls, content: bytes) -> Self | None:
        """None for any other file, and for a PNG with anything unusual in it."""
        header = content.startswith(_SIGNATURE) and _PLAIN_HEADER.match(content, len(_SIGNATURE))
        if not header:
            return None
        height, width = int.from_bytes(header["height"]), int.from_bytes(header["width"])
        is_small = 0 < height <= _LONGEST_SIDE and 0 < width <= _LONGEST_SIDE
        if is_small and _has_plain_and_intact_chunks(content):
            return cls(content, height, width, header["color_type"])
        return None

    def read(self, scale: float = 1) -> np.ndarray:
        values = cv2.imdecode(np.frombuffer(self._content, np.uint8), cv2.IMREAD_UNCHANGED)
        if values is None:  # Pillow says what is wrong.
            return PillowImage(open_image(io.BytesIO(self._content))).read(scale)
        return values[..., None] if self.bands == 1 else cv2.cvtColor(values, cv2.COLOR_BGR2RGB)


def _has_plain_and_intact_chunks(content: bytes) -> bool:
    """OpenCV would print its own message about a damaged file, without the file's name."""
    start, chunk_types = len(_SIGNATURE), []
    while start + _LENGTH_AND_TYPE.size <= len(content):
        length, chunk_type = _LENGTH_AND_TYPE.unpack_from(content, start)
        end = start + _LENGTH_AND_TYPE.size + length
        crc = crc32(content[start + _LENGTH_BYTES : end])
        if crc.to_bytes(_CRC_BYTES) != content[end : end + _CRC_BYTES]:
            return False
        chunk_types.append(chunk_type)
        start = end + _CRC_BYTES
    return _PLAIN_CHUNKS.fullmatch(b"".join(chunk_types)) is not None
