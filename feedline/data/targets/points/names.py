"""Recognises keypoints, and their mirror images, from the names of the target columns."""

import re
from collections.abc import Sequence

# Only one direction is listed, so that each mirrored pair is found once.
_LEFT_TO_RIGHT = {"left": "right", "l": "r"}
_LEFT_OR_RIGHT = re.compile(r"(left|right|\b[lr]\b)")
_BOX_CORNER = re.compile(r"min|max", re.IGNORECASE)


def are_point_names(names: Sequence[str]) -> bool:
    """Whether the names come in pairs such as nose_x, nose_y or x1, y1."""
    if len(names) < 2:
        return False
    pairs = zip(names[::2], names[1::2], strict=False)
    return all(_is_point(x_name, y_name) for x_name, y_name in pairs)


def mirrored_pairs(names: Sequence[str]) -> list[list[int]]:
    """The indices of the points whose names differ only in left and right, as [left, right]."""
    points = [_name_parts(x_name) for x_name in names[::2]]
    pairs = []
    for index, parts in enumerate(points):
        mirrored_parts = [_LEFT_TO_RIGHT.get(part, part) for part in parts]
        if mirrored_parts != parts and mirrored_parts in points:
            pairs.append([index, points.index(mirrored_parts)])
    return pairs


def _is_point(x_name: str, y_name: str) -> bool:
    # The corners of a box are not keypoints, because a flip would turn x_min into x_max.
    if _BOX_CORNER.search(x_name):
        return False
    letter_pairs = zip(x_name.casefold(), y_name.casefold(), strict=False)
    differences = [(first, second) for first, second in letter_pairs if first != second]
    return differences == [("x", "y")]


def _name_parts(name: str) -> list[str]:
    """The name cut around its words for left and right: eye_l_x gives "eye ", "l" and " x"."""
    return _LEFT_OR_RIGHT.split(name.casefold().replace("_", " "))
