"""What may be wrong with a true box."""

import numpy as np

from feedline.data.columns.positions import pieces
from feedline.tasks.detection.scoring.matching import overlaps

_SAME_PLACE = 0.9
_LEAST_SIDE = 4
_BOXES_AT_ONCE = 256
#: The first two are mended as the files are read.
FAULTS = {
    "clipped": "partly outside the image, and cut at its edge",
    "dropped": "inverted, without area or outside the image, and left out",
    "duplicated": f"over another box of the same class, with an IoU above {_SAME_PLACE}",
    "conflicting": f"over a box of another class, with an IoU above {_SAME_PLACE}",
    "tiny": f"under {_LEAST_SIDE} pixels wide or high at dataset.image_size, and so hard to find",
}


def faulty_boxes(
    corners: np.ndarray, labels: np.ndarray, is_crowd: np.ndarray
) -> dict[str, np.ndarray]:
    """Which of an image's stored boxes have each fault. Of two in one place, it is the later.

    The corners are in pixels at the training size.
    """
    places = np.arange(len(labels))
    is_duplicated, is_conflicting = np.zeros((2, len(labels)), bool)
    for rows in pieces(len(labels), _BOXES_AT_ONCE):
        is_over = (overlaps(corners[rows], corners) > _SAME_PLACE) & (places < places[rows, None])
        is_over &= ~is_crowd & ~is_crowd[rows, None]
        is_same_class = labels[rows, None] == labels
        is_duplicated[rows] = (is_over & is_same_class).any(axis=1)
        is_conflicting[rows] = (is_over & ~is_same_class).any(axis=1)
    is_tiny = (corners[:, 2:] - corners[:, :2] < _LEAST_SIDE).any(axis=1) & ~is_crowd
    return {"duplicated": is_duplicated, "conflicting": is_conflicting, "tiny": is_tiny}
