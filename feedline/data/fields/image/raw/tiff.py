"""TIFF files: their pages, and the depths and numbers of bands that Pillow has no mode for.

Pillow still parses the tags and unpacks the data. For that, the strips or tiles of a page are
handed to it as one grey image with a pixel for each byte.
"""

import io
import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, islice
from typing import Any, BinaryIO

import numpy as np
from PIL import TiffImagePlugin
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2 as Directory

from feedline.data.fields.image.raw.base import (
    MOST_BANDS,
    Alpha,
    RawImage,
    StackedPages,
    mode_of,
    turned_upright,
    upright_size,
)
from feedline.data.fields.image.raw.opening import open_image
from feedline.data.fields.image.raw.pillow import PillowImage

_BIG_TIFF = 43
#: Flags of NewSubfileType: a preview or an overview, and a mask.
_NOT_A_PAGE = 0b101
_GDAL_NO_DATA = 42113
_BLACK_IS_ZERO, _RGB = 1, 2
_UNCOMPRESSED = 1
#: None, LZW, Deflate under two numbers, PackBits, LZMA and Zstandard: they pack plain bytes.
_BYTE_COMPRESSIONS = (_UNCOMPRESSED, 5, 8, 32946, 32773, 34925, 50000)
_TYPE_CODES = {1: "u", 2: "i", 3: "f"}
_SEPARATE_PLANES = 2
_DIFFERENCES, _FLOAT_DIFFERENCES = 2, 3
#: A tile may always have this many pixels, however small the image is.
_LARGE_TILE = 4096**2


def is_tiff(start: bytes) -> bool:
    return start.startswith(tuple(TiffImagePlugin.PREFIXES))


def open_tiff(file: BinaryIO, *, stacks_pages: bool) -> RawImage:
    directories = [
        (index, tags)
        for index, tags in enumerate(islice(_directories(file), MOST_BANDS + 1))
        if not (index and tags.get(Tag.NewSubfileType, 0) & _NOT_A_PAGE)
    ]
    if not directories:
        raise ValueError("it has no pages")
    # A further page that is smaller is a preview too, whether or not it says so.
    width = directories[0][1].get(Tag.ImageWidth, 0)
    has_frames = any(2 * tags.get(Tag.ImageWidth, 0) > width for _, tags in directories[1:])
    first = _page(file, *directories[0])
    first.has_frames = has_frames
    # Pillow would decode a palette's page to count its bands, before its size has been checked.
    if stacks_pages and has_frames and not any(Tag.ColorMap in tags for _, tags in directories):
        others = [_page(file, *directory) for directory in directories[1:]]
        if StackedPages.fit_together([first, *others]):
            return StackedPages([first, *others])
    return first


def _directories(file: BinaryIO) -> Iterator[Directory]:
    file.seek(0)
    header = file.read(16)
    header = header if header[2] == _BIG_TIFF else header[:8]
    offset, seen = Directory(header).next, set()
    while offset and offset < 2**63 and offset not in seen:
        seen.add(offset)
        tags = Directory(header)
        tags.next = 0  # It stays so if the directory is cut short.
        file.seek(offset)
        tags.load(file)
        if Tag.ImageWidth not in tags or Tag.ImageLength not in tags:
            return
        yield tags
        offset = tags.next


def _page(file: BinaryIO, index: int, tags: Directory) -> RawImage:
    tile = tags.get(Tag.TileWidth, 0), tags.get(Tag.TileLength, 0)
    size = tags[Tag.ImageWidth], tags[Tag.ImageLength]
    if all(tile) and math.prod(_whole_tiles(size, tile)) > max(4 * math.prod(size), _LARGE_TILE):
        raise ValueError(f"its tiles of {tile[0]:,} x {tile[1]:,} are far larger than the image")
    if _is_beyond_pillow(tags):
        page: RawImage = _BandedPage(file, tags)
    else:
        image = open_image(file)
        image.seek(index)
        page = PillowImage(image)
    page.orientation = tags.get(Tag.Orientation)
    return page


def _whole_tiles(size: tuple[int, int], tile: tuple[int, int]) -> list[int]:
    """The size with the padding of the last tiles."""
    return [math.ceil(side / step) * step for side, step in zip(size, tile, strict=True)]


def _is_beyond_pillow(tags: Directory) -> bool:
    bits = set(tags.get(Tag.BitsPerSample, (1,)))
    colors = tags.get(Tag.PhotometricInterpretation, _BLACK_IS_ZERO)
    is_readable = (
        bits in ({8}, {16}, {32}, {64})
        and colors <= _RGB
        and tags.get(Tag.Compression, _UNCOMPRESSED) in _BYTE_COMPRESSIONS
        and _type_code(tags) is not None
    )
    usual_bands = (3 if colors == _RGB else 1) + _has_alpha(tags)
    is_usual = bits == {8} and _type_code(tags) == "u" and _bands(tags) == usual_bands
    return is_readable and not is_usual


def _bands(tags: Directory) -> int:
    return tags.get(Tag.SamplesPerPixel, 1)


def _type_code(tags: Directory) -> str | None:
    return _TYPE_CODES.get(tags.get(Tag.SampleFormat, (1,))[0])


def _has_alpha(tags: Directory) -> bool:
    is_rgb = tags.get(Tag.PhotometricInterpretation) == _RGB
    says_alpha = any(tags.get(Tag.ExtraSamples, (is_rgb,)))
    return says_alpha and _bands(tags) == (4 if is_rgb else 2)


class _BandedPage(RawImage):
    def __init__(self, file: BinaryIO, tags: Directory) -> None:
        self._file, self._tags = file, tags
        self._stored_size = height, width = int(tags[Tag.ImageLength]), int(tags[Tag.ImageWidth])
        self.height, self.width = upright_size(height, width, tags.get(Tag.Orientation))
        self.bands = _bands(tags)
        self.dtype = np.dtype(f"{_type_code(tags)}{tags[Tag.BitsPerSample][0] // 8}")
        if _has_alpha(tags):
            self.alpha = Alpha.DOUBTFUL
        self.mode = mode_of(self)

    def read(self, scale: float = 1) -> np.ndarray:
        tags = self._tags
        offsets = tags.get(Tag.TileOffsets) or tags.get(Tag.StripOffsets, ())
        sizes = tags.get(Tag.TileByteCounts) or tags.get(Tag.StripByteCounts, ())
        blocks = list(zip(offsets, sizes, strict=True))
        if not 0 < sum(sizes) <= self._file.seek(0, io.SEEK_END):
            raise ValueError("the file is truncated")
        plane_count = self.bands if tags.get(Tag.PlanarConfiguration) == _SEPARATE_PLANES else 1
        step = len(blocks) // plane_count
        planes = [
            self._plane(blocks[plane * step : (plane + 1) * step], self.bands // plane_count)
            for plane in range(plane_count)
        ]
        values = planes[0] if plane_count == 1 else np.concatenate(planes, axis=2)
        return turned_upright(self._without_no_data(values), tags.get(Tag.Orientation))

    def _plane(self, blocks: list[tuple[int, int]], bands: int) -> np.ndarray:
        """Strips are tiles that are as wide as the image, except that the last is not padded."""
        (height, width), tags = self._stored_size, self._tags
        if Tag.TileOffsets not in tags:
            strip_height = min(tags.get(Tag.RowsPerStrip, height), height)
            return self._rows(blocks, strip_height, (height, width, bands))
        tile_height, tile_width = tile = tags.get(Tag.TileLength, 0), tags.get(Tag.TileWidth, 0)
        if not all(tile):
            raise ValueError("its tiles have no size")
        padded_height, padded_width = _whole_tiles((height, width), tile)
        across = padded_width // tile_width
        rows = self._rows(blocks, tile_height, (padded_height * across, tile_width, bands))
        tiles = rows.reshape(-1, across, tile_height, tile_width, bands).swapaxes(1, 2)
        return tiles.reshape(padded_height, padded_width, bands)[:height, :width]

    def _rows(
        self, blocks: list[tuple[int, int]], block_height: int, shape: tuple[int, int, int]
    ) -> np.ndarray:
        """The values of these blocks, one block below the other."""
        height, width, bands = shape
        item_size, predictor = self.dtype.itemsize, self._tags.get(Tag.Predictor)
        packed = []
        for offset, size in blocks:
            self._file.seek(offset)
            packed.append(self._file.read(size))
        compression = self._tags.get(Tag.Compression, _UNCOMPRESSED)
        content = _unpacked(packed, compression, block_height, height, width * bands * item_size)
        if compression == _UNCOMPRESSED:
            predictor = None
        if predictor == _FLOAT_DIFFERENCES:
            # A row has all first bytes, then all second ones, and so on, each as a difference.
            content = content.reshape(height, -1, bands).cumsum(axis=1, dtype=np.uint8)
            content = content.reshape(height, item_size, -1).swapaxes(1, 2)
        is_big_endian = self._tags.prefix == b"MM" or predictor == _FLOAT_DIFFERENCES
        stored_type = f"{'>' if is_big_endian else '<'}u{item_size}"
        bits = np.ascontiguousarray(content).view(stored_type).reshape(shape)
        bits = bits.astype(f"u{item_size}", copy=False)
        if predictor == _DIFFERENCES:
            bits = bits.cumsum(axis=1, dtype=bits.dtype)
        return bits.view(self.dtype)

    def _without_no_data(self, values: np.ndarray) -> np.ndarray:
        """A map names a value, such as -9999, that stands for a missing one."""
        marker = 0.0
        with suppress(ValueError, TypeError):
            marker = float(self._tags.get(_GDAL_NO_DATA, 0))
        # Zero is black as it is. A marker beyond the type's range is in no pixel.
        with np.errstate(over="ignore"):
            if not (marker and self.is_deep and (is_missing := values == marker).any()):
                return values
        return np.where(is_missing, np.float32(np.nan), values)

    def read_indices(self) -> tuple[np.ndarray, np.ndarray | None]:
        self._tags.pop(_GDAL_NO_DATA, None)  # In a mask, it is a value like any other.
        return self.read(), None


def _unpacked(
    blocks: list[bytes], compression: int, block_height: int, height: int, row_bytes: int
) -> np.ndarray:
    """`height` rows of bytes."""
    if len(blocks) * block_height < height:
        raise ValueError("it has too few strips or tiles")
    tags: Any = Directory()
    tags[Tag.ImageWidth], tags[Tag.ImageLength] = row_bytes, height
    tags[Tag.BitsPerSample], tags[Tag.PhotometricInterpretation] = 8, _BLACK_IS_ZERO
    tags[Tag.Compression], tags[Tag.RowsPerStrip] = compression, block_height
    # Pillow counts the offsets from the end of the directory.
    tags[Tag.StripOffsets] = tuple(accumulate(map(len, blocks[:-1]), initial=0))
    tags[Tag.StripByteCounts] = tuple(map(len, blocks))
    file = io.BytesIO()
    tags.save(file)
    file.writelines(blocks)
    return PillowImage(open_image(file)).read()[..., 0]
