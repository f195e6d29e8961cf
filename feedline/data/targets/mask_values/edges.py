"""Tells the values that a mask was painted in from those that resizing or JPEG has added.

A blend lies between its neighbours' values. A class, however thin, mostly does not.
"""

import cv2
import numpy as np

from feedline.data.targets.mask_values.colors import (
    COLOR,
    TOLERANCE,
    is_near,
    nearest,
    packed,
    rgb_of,
)
from feedline.data.targets.mask_values.contents import Contents

_WHITE = 255
_NEIGHBOURS = np.ones((3, 3), np.uint8)
#: How far from an area its smoothed edge is looked for.
_EDGE_REACH = np.ones((7, 7), np.uint8)
#: A value is a blend if this share of its pixels is, and a mask is smoothed by the same measure.
_SHARE_OF_BLENDS = 0.25
#: One value between two others may well be a border that was drawn.
_FEWEST_BLENDS = 2
#: The share of the other values that may fill an area, as a JPEG's black that is off by one does,
#: and the share that may do so far from every painted value.
_MOST_SOLID, _MOST_SOLID_AND_FAR = 0.5, 0.1
_MOST_CANDIDATES, _MOST_MEASURED = 64, 1024
#: JPEG returns a channel of 0 or 255 this close to it.
_ROUNDING = 8


def value_counts(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `np.unique` with counts, but quick where long runs are equal."""
    flat = values.reshape(-1)
    if not len(flat):
        return flat, flat
    starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
    distinct, runs = np.unique(flat[starts], return_inverse=True)
    return distinct, np.bincount(runs, np.diff(starts, append=len(flat)))


def examined(mask: np.ndarray, *, is_jpeg: bool) -> Contents:
    """`mask` is H x W x 1 or H x W x 3."""
    pixels = packed(mask)
    values, counts = value_counts(pixels)
    if not (is_jpeg or _may_be_smoothed(values)):
        return Contents(values.tolist())
    mask = mask.astype(np.uint8)
    lowest = cv2.erode(mask, _NEIGHBOURS).reshape(mask.shape)
    highest = cv2.dilate(mask, _NEIGHBOURS).reshape(mask.shape)
    between, between_counts = value_counts(pixels[((lowest < mask) & (mask < highest)).any(axis=2)])
    is_blend = np.zeros(len(values), bool)
    places = np.searchsorted(values, between)
    is_blend[places] = between_counts >= _SHARE_OF_BLENDS * counts[places]
    is_solid = np.isin(values, _in_squares(pixels))
    if is_jpeg or is_blend.sum() >= _FEWEST_BLENDS:
        commonest_first = np.argsort(-counts, kind="stable")
        painted = _painted(mask, values[commonest_first[~is_blend[commonest_first]]])
        if is_jpeg or _explains(painted, values, counts, is_blend, is_solid):
            return Contents(sorted(painted), is_smoothed=True)
    return Contents(values.tolist(), thin=set(values[~is_solid].tolist()))


def sharpened(mask: np.ndarray, painted: list[int]) -> np.ndarray:
    """Where two areas meet, each pixel joins one of them, even if it looks like a third class."""
    if len(painted) < 3:
        return mask
    best = np.full(mask.shape[:2], np.inf, np.float32)
    sharp, areas_in_reach = mask.copy(), np.zeros(mask.shape[:2], np.uint16)
    for color in rgb_of(painted)[:, : mask.shape[2]]:
        is_in_reach = cv2.dilate(_inside(mask, color), _EDGE_REACH) > 0
        distance = np.square(mask - color, dtype=np.float32).sum(axis=2)
        is_better = is_in_reach & (distance < best)
        best[is_better], sharp[is_better] = distance[is_better], color
        areas_in_reach += is_in_reach
    return np.where(areas_in_reach[..., None] > 1, sharp, mask)


def _may_be_smoothed(values: np.ndarray) -> bool:
    """Small indices and a 255 for borders, which most masks hold, need no closer look."""
    if len(values) < 3:
        return False
    return values[-1] >= COLOR or (values[-2] > TOLERANCE and 2 * TOLERANCE < values[-1] <= _WHITE)


def _in_squares(pixels: np.ndarray) -> np.ndarray:
    """The values that fill two by two pixels somewhere."""
    corner = pixels[:-1, :-1]
    is_square = (corner == pixels[1:, :-1]) & (corner == pixels[:-1, 1:])
    return value_counts(corner[is_square & (corner == pixels[1:, 1:])])[0]


def _painted(mask: np.ndarray, candidates: np.ndarray) -> list[int]:
    """Those that fill an area, and are not just a commoner one's noise."""
    painted: list[int] = []
    for _ in range(_MOST_CANDIDATES):
        if not len(candidates):
            break
        first = rgb_of(candidates[:1])
        area = mask[_inside(mask, first[0, : mask.shape[2]]) > 0]
        # A value that is alike would find the same area, or none either.
        reach = TOLERANCE if len(area) else _ROUNDING
        candidates = candidates[np.abs(rgb_of(candidates) - first).max(axis=1) > reach]
        if len(area):
            color = np.median(area[:: len(area) // _MOST_MEASURED + 1], axis=0).astype(int)
            is_extreme = [color <= _ROUNDING, color >= _WHITE - _ROUNDING]
            rounded = np.select(is_extreme, [0, _WHITE], color)
            if not is_near(typical := int(packed(rounded)), painted):
                painted.append(typical)
    # A thin line, such as a vessel, fills no area and may never reach full white.
    if painted == [0] and mask.max() > _WHITE / 2:
        return [0, _WHITE]
    if painted == [_WHITE] and mask.min() < _WHITE / 2:
        return [0, _WHITE]
    return painted


def _inside(mask: np.ndarray, color: np.ndarray) -> np.ndarray:
    """Not 0 where a pixel and all its neighbours are near this colour."""
    lowest, highest = (tuple((color + step).tolist()) for step in (-TOLERANCE, TOLERANCE))
    return cv2.erode(cv2.inRange(mask, lowest, highest), _NEIGHBOURS)  # type: ignore[call-overload]


def _explains(
    painted: list[int],
    values: np.ndarray,
    counts: np.ndarray,
    is_blend: np.ndarray,
    is_solid: np.ndarray,
) -> bool:
    """Whether the other values are edges between the painted ones, and no classes of their own."""
    is_other = ~np.isin(values, painted)
    if len(painted) < 2 or counts[is_blend].sum() < _SHARE_OF_BLENDS * counts[is_other].sum():
        return False
    others = values[is_other]
    closest = nearest(others, painted)
    is_far = np.abs(rgb_of(others) - rgb_of(painted)[closest]).max(axis=1) > _ROUNDING
    is_solid = is_solid[is_other]
    if is_solid.mean() > _MOST_SOLID or (is_solid & is_far).mean() > _MOST_SOLID_AND_FAR:
        return False
    return len(np.unique(closest)) > 1
