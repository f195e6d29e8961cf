"""Alpha: what it holds, and a background on which the picture stays visible.

Throughout, an image is H x W x 2 or H x W x 4, with alpha last.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from feedline.data.fields.image.values.format import WHITE, white_of

#: In the order of preference. Grey is for data with both white and black drawings.
BACKGROUNDS = {WHITE: "white", 0: "black", 128: "grey"}
#: A colour this close to the background, on the scale of 255, cannot be told from it.
_LEAST_CONTRAST = 24
#: A drawing is hidden if more than this share of its outline is.
_MOST_HIDDEN = 0.25


def laid_over(image: np.ndarray, background: int) -> np.ndarray:
    """Without alpha. What lies under a transparent pixel is often black, like the drawing on it."""
    colors, alpha, white = image[..., :-1], image[..., -1:], white_of(image)
    if image.dtype != np.uint8:
        level = background * white / WHITE
        return level + (colors - level) * (alpha / white).clip(0, 1)
    picture = Image.fromarray(image).convert("RGBA")
    page = Image.new("RGBA", picture.size, (background,) * 3)
    flat = Image.alpha_composite(page, picture).convert("L" if image.shape[2] == 2 else "RGB")
    return np.asarray(flat).reshape(colors.shape)


def has_unset_alpha(image: np.ndarray) -> bool:
    """Some programs write a picture, and leave its alpha at zero."""
    return not image[..., -1].any() and _varies(image[..., :-1])


def is_erased(image: np.ndarray, flat: np.ndarray) -> bool:
    """Whether `laid_over` has left one colour of a shape that alpha held."""
    return not _varies(flat) and _varies(image[..., -1:])


def best_background(images: Sequence[np.ndarray]) -> int:
    outlines = [outline for outline in map(_outline, images) if len(outline)]

    def hidden_drawings(background: int) -> int:
        contrasts = (np.abs(outline - background).max(axis=1) for outline in outlines)
        return sum((contrast < _LEAST_CONTRAST).mean() > _MOST_HIDDEN for contrast in contrasts)

    return min(BACKGROUNDS, key=hidden_drawings)


def is_mostly_partial(images: Sequence[np.ndarray]) -> bool:
    """Opacity is none or full, except at edges. A measurement, such as infrared, seldom is."""
    shares = [
        ((image[..., -1] != 0) & (image[..., -1] != white_of(image))).mean() for image in images
    ]
    return bool(np.mean(shares) > 0.5)


def has_both_colors_and_alpha(image: np.ndarray) -> bool:
    """Whether each varies, so that no background can keep the two apart."""
    return _varies(image[..., :-1]) and _varies(image[..., -1:])


def covers_colors(image: np.ndarray) -> bool:
    """Whether there is a picture under the fully transparent pixels."""
    covered = image[image[..., -1] == 0][None, :, :-1]
    return covered.size > 0 and _varies(covered) and not has_unset_alpha(image)


def _outline(image: np.ndarray) -> np.ndarray:
    """The colours, from 0 to 255, of the visible pixels that the background touches."""
    alpha, white = image[..., -1], white_of(image)
    is_near_background = cv2.dilate((alpha < white).astype(np.uint8), np.ones((3, 3), np.uint8))
    # The colour of a pixel that is all but transparent is often arbitrary.
    is_visible = alpha > alpha.max() / 4
    return image[is_visible & (is_near_background > 0), :-1] * np.float32(WHITE / white)


def _varies(values: np.ndarray) -> bool:
    return bool((values != values[0, 0]).any())
