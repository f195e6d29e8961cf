"""From a mask's file to its values or colours, and to what it holds."""

import numpy as np

from feedline.data.fields.image.raw.base import Alpha, RawImage
from feedline.data.targets.mask_values.colors import COLOR, TOLERANCE, packed
from feedline.data.targets.mask_values.contents import Contents
from feedline.data.targets.mask_values.edges import examined, sharpened, value_counts

VALUES = 2**16
_WHITE = 255
_MOST_COLORS = 1024


def read_mask(image: RawImage) -> tuple[np.ndarray, Contents]:
    """uint16, H x W x 1 or, for a mask in colours, H x W x 3."""
    if image.has_frames or image.is_stack or image.bands > 4:
        raise ValueError("a mask has one class for each pixel, and this has several pages or bands")
    stored, palette = image.read_indices()
    if palette is not None:
        indices = value_counts(stored)[0].tolist()
        colors = dict(zip(indices, packed(palette[indices]).tolist(), strict=True))
        return stored.astype(np.uint16), Contents(indices, palette=colors)
    if stored.shape[2] in (2, 4):
        stored = image.read() if image.alpha is Alpha.NONE else _without_alpha(stored)
    if stored.shape[2] == 3 and _is_grey(stored):
        stored = stored[..., :1]
    mask = _whole(stored)
    if mask.shape[2] > 1 and (mask.shape[2] != 3 or mask.max() > _WHITE):
        raise ValueError("a mask has one band, or RGB colours of 8 bits")
    if image.is_jpeg and 0 < mask.max() <= TOLERANCE:
        raise ValueError("JPEG has blurred this mask's small values. Save the masks as PNG")
    contents = examined(mask, is_jpeg=image.is_jpeg)
    if len(contents.values) > _MOST_COLORS and contents.values[0] >= COLOR:
        raise ValueError(
            f"a mask has at most {_MOST_COLORS:,} colours, and this looks like a photo"
        )
    if contents.is_smoothed:
        mask = sharpened(mask.astype(np.uint8), contents.values).astype(np.uint16)
    return mask, contents


def read_version_1_mask(image: RawImage) -> tuple[np.ndarray, Contents]:
    """Every value is a class, and alpha counts for nothing."""
    stored, _ = image.read_indices()
    if image.is_jpeg or (stored.shape[2] > 2 and not _is_grey(stored[..., :3])):
        raise ValueError("dataset.reading_version=1 takes no mask as JPEG or in RGB colours")
    mask = _whole(stored[..., :1])
    return mask, Contents(value_counts(mask)[0].tolist())


def _without_alpha(stored: np.ndarray) -> np.ndarray:
    """What is transparent is background. A black drawing on it becomes white."""
    colors, alpha = stored[..., :-1], stored[..., -1:]
    if not alpha.any():
        is_blank = (colors == colors[0, 0]).all()
        return np.zeros_like(colors) if is_blank else colors
    is_visible = alpha > alpha.max() / 2
    if is_visible.all():
        return colors
    visible = colors * is_visible
    return visible if visible.any() else is_visible * np.uint8(_WHITE)


def _is_grey(colors: np.ndarray) -> bool:
    red, green, blue = np.moveaxis(colors, 2, 0)
    return np.array_equal(red, green) and np.array_equal(red, blue)


def _whole(values: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        whole = values.astype(np.uint16)
    if values.dtype != np.uint8 and (whole != values).any():
        raise ValueError(
            f"a mask holds whole numbers from 0 to {VALUES - 1}. Round it if its edges are smoothed"
        )
    return whole
