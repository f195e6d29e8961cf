"""Which picture the boxes were drawn on, where that may not be the upright image as it is."""

import numpy as np

from feedline.data.fields.image.raw.base import UPRIGHT, upright_size
from feedline.errors import DamagedSample

#: A height and a width.
Size = tuple[int, int]
#: A box may reach beyond its picture by this share. One that goes further was not drawn on it.
_MOST_OVERHANG = 0.05


def upright_shares(
    corners: np.ndarray, labelled: Size | None, size: Size, orientation: int, *, in_shares: bool
) -> np.ndarray:
    """The corners as shares of the upright image, whose size is `size`.

    `labelled` is the size that the annotation states, and `orientation` the image's EXIF tag.
    """
    if labelled is None or not len(corners) or _is_same(labelled, size):
        return corners if in_shares else _shares(corners, size)
    stored = upright_size(*size, orientation)
    if not in_shares:
        labelled = stored if _is_same(labelled, stored) else _frame(corners, labelled, size, stored)
        corners = _shares(corners, labelled)
    is_as_stored = _has_same_shape(labelled, stored) and not _has_same_shape(labelled, size)
    return turned(corners, orientation if is_as_stored or labelled == stored != size else UPRIGHT)


def turned(shares: np.ndarray, orientation: int) -> np.ndarray:
    """Moves boxes as `turned_upright` moves the pixels. An inverted box stays inverted."""
    left, top, right, bottom = shares.T
    if orientation in (5, 6, 7, 8):
        left, top, right, bottom = top, left, bottom, right
    if orientation in (2, 3, 6, 7):
        left, right = 1 - right, 1 - left
    if orientation in (3, 4, 7, 8):
        top, bottom = 1 - bottom, 1 - top
    return np.column_stack([left, top, right, bottom])


def _frame(corners: np.ndarray, labelled: Size, size: Size, stored: Size) -> Size:
    """Either the stated size is wrong, or the image was changed after it was labelled."""
    fits_labelled, fits_image = _fits(corners, labelled), _fits(corners, size)
    if fits_image and not fits_labelled and (stored == size or not _fits(corners, stored)):
        return size
    was_resized = _has_same_shape(labelled, size) or _has_same_shape(labelled, stored)
    if fits_labelled and not fits_image and was_resized:
        return labelled
    if fits_image:
        cause = "Either that size is wrong, or the image was changed after it was labelled"
    elif not fits_labelled:
        cause = "The boxes fit neither, and may be another image's"
    elif _has_same_shape(labelled, size[::-1]):
        cause = "The image was turned after it was labelled, or has lost its EXIF orientation"
    else:
        cause = "The image was cropped or stretched after it was labelled"
    raise DamagedSample(
        f"the image is {size[1]} wide and {size[0]} high, but its labels say {labelled[1]} and "
        f"{labelled[0]}. {cause}. Use the image that was labelled or, if the boxes are in this "
        "one's pixels, correct the size in the labels."
    )


def _shares(corners: np.ndarray, size: Size) -> np.ndarray:
    height, width = size
    return corners / (width, height, width, height)


def _fits(corners: np.ndarray, size: Size) -> bool:
    return bool(_shares(corners, size).max() <= 1 + _MOST_OVERHANG)


def _is_same(one: Size, other: Size) -> bool:
    """Some programs state the last pixel's index as the size."""
    return abs(one[0] - other[0]) <= 1 and abs(one[1] - other[1]) <= 1


def _has_same_shape(one: Size, other: Size) -> bool:
    """Whether the smaller is the larger, shrunk and rounded to whole pixels."""
    small, large = sorted((one, other), key=sum)
    return abs(small[0] * large[1] - small[1] * large[0]) <= sum(large)
