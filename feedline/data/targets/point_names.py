"""What the names of keypoint columns tell."""

import re
from collections.abc import Sequence

_SIDES = {"left": "right", "l": "r"}


def are_point_names(names: Sequence[str]) -> bool:
    """Whether they come in pairs such as nose_x, nose_y or x1, y1."""
    return (
        len(names) >= 2
        and all(
            [(a, b) for a, b in zip(x.casefold(), y.casefold(), strict=False) if a != b]
            == [("x", "y")]
            and not re.search(r"(?i)min|max", x)  # A box's corners do not survive a flip.
            for x, y in zip(names[::2], names[1::2], strict=False)
        )
    )


def mirrored_pairs(names: Sequence[str]) -> list[list[int]]:
    """The points whose names differ only in left and right."""
    words = [tuple(re.split(r"(left|right|\b[lr]\b)", _spaced(name))) for name in names[::2]]
    mirrored = [tuple(_SIDES.get(word, word) for word in name) for name in words]
    return [
        [index, words.index(other)]
        for index, other in enumerate(mirrored)
        if other != words[index] and other in words
    ]


def _spaced(name: str) -> str:
    return name.casefold().replace("_", " ")
