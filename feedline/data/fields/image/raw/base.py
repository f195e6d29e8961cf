"""What is known of an opened image before it is decoded, and the way to its values."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

MOST_BANDS = 512
UPRIGHT = 1
_SIDEWAYS = (5, 6, 7, 8)


class Alpha(Enum):
    """Whether an image's last band is its opacity."""

    NONE = auto()
    #: As in a PNG file.
    CERTAIN = auto()
    #: An array does not say, and many programs call any fourth band of a TIFF file alpha.
    DOUBTFUL = auto()


class Header(NamedTuple):
    """What an image holds. The size is the upright one, and `bands` include alpha."""

    height: int
    width: int
    bands: int
    dtype: np.dtype
    alpha: Alpha
    has_frames: bool
    is_stack: bool

    @property
    def color_bands(self) -> int:
        return self.bands - (self.alpha is not Alpha.NONE)


class RawImage(ABC):
    height: int
    width: int
    bands: int
    dtype: np.dtype
    alpha = Alpha.NONE
    #: Pillow's name for its kind of pixels.
    mode = "other"
    is_jpeg = False
    #: The EXIF or TIFF tag by which the stored pixels are turned upright. It may hold anything.
    orientation: object = UPRIGHT
    #: Whether the file has further frames or pages, which `read` leaves out.
    has_frames = False
    #: Whether its bands are the pages of its file.
    is_stack = False

    @property
    def is_deep(self) -> bool:
        return self.dtype != np.uint8

    def header(self) -> Header:
        """Unlike the image itself, it does not keep the file's content in memory."""
        form = self.height, self.width, self.bands, self.dtype
        return Header(*form, self.alpha, self.has_frames, self.is_stack)

    @abstractmethod
    def read(self, scale: float = 1) -> np.ndarray:
        """Upright, H x W x bands. It may be smaller, but is at least `scale` times the size."""

    def read_inks(self) -> np.ndarray:
        """As `read`, but CMYK keeps its four bands."""
        return self.read()

    def read_indices(self) -> tuple[np.ndarray, np.ndarray | None]:
        """As `read`, but a palette image gives its indices, and beside them its RGB colours."""
        return self.read(), None


class ArrayImage(RawImage):
    def __init__(self, array: np.ndarray) -> None:
        if array.ndim not in (2, 3) or array.dtype.kind not in "iuf":
            raise ValueError(f"an array of {array.dtype} in the shape {array.shape} is no image")
        self._array = array if array.ndim == 3 else array[..., None]
        self.height, self.width, self.bands = self._array.shape
        self.dtype = array.dtype
        if self.bands in (2, 4):
            self.alpha = Alpha.DOUBTFUL
        self.mode = mode_of(self)

    def read(self, scale: float = 1) -> np.ndarray:
        return self._array.copy()


class StackedPages(RawImage):
    """Grey pages of one size as the bands of one image, as microscopes and satellites save them."""

    is_stack = True

    def __init__(self, pages: Sequence[RawImage]) -> None:
        self._pages, self.bands = pages, len(pages)
        self.height, self.width, self.dtype = pages[0].height, pages[0].width, pages[0].dtype
        self.orientation = pages[0].orientation

    @staticmethod
    def fit_together(pages: Sequence[RawImage]) -> bool:
        forms = {(page.height, page.width, page.dtype, page.bands) for page in pages}
        return 1 < len(pages) <= MOST_BANDS and len(forms) == 1 and pages[0].bands == 1

    def read(self, scale: float = 1) -> np.ndarray:
        return np.concatenate([page.read() for page in self._pages], axis=2)


def mode_of(image: RawImage) -> str:
    if not image.is_deep:
        return {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}.get(image.bands, "other")
    if image.bands > 1:
        return "other"
    if image.dtype.kind == "f":
        return "F"
    return "I;16" if image.dtype == np.uint16 else "I"


def upright_size(height: int, width: int, orientation: object) -> tuple[int, int]:
    return (width, height) if orientation in _SIDEWAYS else (height, width)


def turned_upright(values: np.ndarray, orientation: object) -> np.ndarray:
    """`orientation` is the value of that EXIF or TIFF tag."""
    if orientation in _SIDEWAYS:
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    return np.ascontiguousarray(values)
