"""What `dataset.image_size=auto` stands for."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedline.data.fields.image.augmentation.augment import is_much_longer
from feedline.data.fields.image.decoding import Shape

#: Each side here is that of a square with the image's area.
_USUAL_SIDE = 128
#: A pretrained backbone has finer cells on an enlarged image, which gains up to this factor.
_MOST_ENLARGEMENT = 1.5


def usual_size(shapes: Sequence[Shape], *, follows_strips: bool) -> tuple[int, int]:
    height, width = shapes[0][:2]
    if any(shape[:2] != (height, width) for shape in shapes):
        height, width = np.median([shape[:2] for shape in shapes], axis=0).astype(int).tolist()
        if not (follows_strips and is_much_longer(width / height, 1)):
            side = min(int(np.median([min(shape[:2]) for shape in shapes])), _USUAL_SIDE)
            return side, side
    scale = min(_USUAL_SIDE / math.sqrt(height * width), 1)
    return max(round(height * scale), 1), max(round(width * scale), 1)


def size_for_target(
    shapes: Sequence[Shape], needed_side: int | None, of_model: Mapping[str, Any]
) -> tuple[int, int]:
    """For a target that lies in the image, and needs this side to be made out.

    Each image is stretched to it, so a mix of upright and lying photos gets about a square.
    """
    heights, widths = np.log([shape[:2] for shape in shapes]).T
    own_side = math.exp(np.median(heights + widths) / 2)
    least_side = of_model.get("least_side")
    side = max(needed_side or 0, least_side or _USUAL_SIDE)
    side = min(side, own_side * (_MOST_ENLARGEMENT if least_side else 1))
    stretch = math.exp(np.mean(widths - heights) / 2)
    multiple = of_model.get("size_multiple", 1)
    height, width = (
        max(round(length / multiple), 1) for length in (side / stretch, side * stretch)
    )
    return height * multiple, width * multiple
