"""Tries a user's transform on made-up images, to see that the target stays on what it marks."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from feedline.data.fields.image.augmentation.marks import GRID, Marks, Masks, Size, followed
from feedline.data.fields.image.decoding import Shape
from feedline.data.fields.image.values.transforms import Transform
from feedline.errors import FeedlineError
from feedline.runtime.randomness import PrivateRandom, key, seed_globals, shuffled_order

_TRIALS = 12
_SMALL_SIDE = 200
#: Half of the cells are light, in no pattern that a flip or a shift would keep.
_IS_LIGHT = shuffled_order(key("trial"), np.arange(GRID**2)) % 2 == 0
#: Neither inverting nor solarising turns one into the other.
_DARK, _LIGHT = 64, 160
#: A pixel with less than this share of the largest contrast is blurred, erased or filled.
_CLEAR_CONTRAST = 0.75
#: The share of marks that may miss their cell. torchvision moves them to within a pixel.
_MISSES_IF_MOVED, _MISSES_IF_FIXED = 0.15, 0.01
_MISSES_BY_CHANCE = 2


def check_on_small_images(check: Callable[[Shape], None], shape: Shape) -> None:
    """Large ones would take long. They are tried only where small ones fail, as a crop may."""
    step = max(shape[:2]) // _SMALL_SIDE
    with PrivateRandom():
        if step > 1:
            with suppress(FeedlineError):
                return check((math.ceil(shape[0] / step), math.ceil(shape[1] / step), shape[2]))
        return check(shape)


def check_stays_in_place(transform: Transform, shape: Shape) -> None:
    """Scores and predictions are in the original's pixels, so only a resize can be undone."""
    height, width, channels = shape
    # A crop or a pad may leave these images as they are, but not those of a later prediction.
    sizes = [(height, width), (height * 3 // 2, width), (height, width * 3 // 2)]
    for seed in range(_TRIALS):
        size, outputs = sizes[seed % len(sizes)], []
        for image in _opposite_images(size, channels):
            seed_globals(seed)
            outputs.append(transform(image))
        first, second = outputs
        resized = Masks.whole(Masks.on_grid(size).values, first.shape[:2])
        if _are_misplaced(resized, first, second, _MISSES_IF_FIXED):
            raise FeedlineError(
                f"{transform.key} crops, pads, flips or warps the image, and scores and "
                "predictions cannot follow that back to the original's pixels. It may change "
                "colours, and resize the whole image. Give the rest as augment.transform."
            )


def check_moves_together(transform: Transform, kind: type[Marks], shape: Shape) -> None:
    height, width, channels = shape
    marks, images = kind.on_grid((height, width)), _opposite_images((height, width), channels)
    for seed in range(_TRIALS):
        outputs = []
        for image in images:
            seed_globals(seed)
            outputs.append(followed(transform, image, marks))
        (first, moved), (second, moved_again) = outputs
        if not np.array_equal(moved.cells()[0], moved_again.cells()[0]):
            continue  # It goes by the pixels, or by a generator of its own, so nothing compares.
        if _are_misplaced(moved, first, second, _MISSES_IF_MOVED):
            raise FeedlineError(
                f"The {kind.name} cannot follow {transform.key}: after it, they no longer lie on "
                "what they marked. Each step that moves pixels must be one of "
                f"torchvision.transforms.v2 other than Lambda, or move target['{kind.name}'] too."
            )


def _opposite_images(size: Size, channels: int) -> list[np.ndarray]:
    """One has its light cells where the other has its dark ones."""
    cells = Masks.on_grid(size).values.repeat(channels, axis=2)
    return [
        np.where(is_light, _LIGHT, _DARK).astype(np.uint8)[cells]
        for is_light in (_IS_LIGHT, ~_IS_LIGHT)
    ]


def _are_misplaced(marks: Marks, first: np.ndarray, second: np.ndarray, tolerance: float) -> bool:
    """Under the same draws, the outputs differ only by the cells, whatever befell the colours."""
    if first.shape != second.shape:
        return True
    shares, cells = marks.cells()
    is_in_sight = ((shares >= 0) & (shares < 1)).all(axis=1)
    x, y = (shares[is_in_sight] * first.shape[1::-1]).astype(int).T
    contrast = first[y, x].mean(axis=1) - second[y, x].mean(axis=1)
    is_clear = np.abs(contrast) > _CLEAR_CONTRAST * np.abs(contrast).max(initial=0)
    agrees = ((contrast > 0) == _IS_LIGHT[cells[is_in_sight]])[is_clear]
    # The transform may invert the image, and then all of them disagree.
    misses = min(agrees.sum(), (~agrees).sum())
    return bool(misses > max(tolerance * len(agrees), _MISSES_BY_CHANCE))
