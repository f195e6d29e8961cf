"""The form that every image of one input is decoded to. A run keeps it for new images."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

WHITE = 255
_FLOATS = "floats"


@dataclass(frozen=True)
class PixelFormat:
    #: How many bands are kept, alpha among them. None keeps grey or RGB, whichever an image is.
    bands: int | None = None
    #: Whether an image without alpha gets an opaque one, since that is what the last band is.
    adds_alpha: bool = False
    #: Whether the pages of a TIFF file are its bands.
    stacks_pages: bool = False
    #: Images of more than 8 bits keep their values, as floats.
    dtype: str = "uint8"
    #: What most of the images hold, as `depth_of` says it.
    depth: str = "8-bit values"
    #: The grey that shows through transparent pixels.
    background: int = WHITE
    #: Reads 16-bit colours, alpha and masks as the first release did, and warns of nothing.
    is_version_1: bool = False

    @property
    def is_deep(self) -> bool:
        return self.dtype != "uint8"

    @property
    def holds_floats(self) -> bool:
        return self.depth == _FLOATS

    def state(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_state(cls, state: dict[str, Any] | None) -> Self:
        return cls(is_version_1=True) if state is None else cls(**state)


def depth_of(dtype: np.dtype) -> str:
    if dtype == np.uint8:
        return PixelFormat.depth
    return _FLOATS if dtype.kind == "f" else "integers of more than 8 bits"


def usual_white(is_float: bool) -> int:
    """Of an image with more than 8 bits."""
    return 1 if is_float else 65535


def white_of(values: np.ndarray) -> int:
    return WHITE if values.dtype == np.uint8 else usual_white(values.dtype.kind == "f")
