"""One affine resampling of an image or a mask."""

import cv2
import numpy as np

from feedline.data.fields.image.values.resizing import MOST_CHANNELS, resize

#: Linear interpolation aliases where it shrinks by more, so areas are averaged first.
_MOST_LINEAR_SHRINK = 1.5


def warp(
    image: np.ndarray, out: np.ndarray, matrix: np.ndarray, fill: np.ndarray, exact: bool
) -> None:
    """Write `image` into `out`, and `fill`, a value for each band, where the image has ended.

    The 2 x 3 `matrix` takes x and y as shares of the image to pixels from the corner of `out`.
    With `exact`, no value is interpolated.
    """
    linear, origin = matrix[:, :2], matrix[:, 2]
    if not exact:
        image = _without_fine_detail(image, *np.hypot(*linear))
    per_pixel = linear / image.shape[1::-1]
    # OpenCV counts from the centre of the first pixel, in both images.
    between_centres = np.column_stack([per_pixel, origin + per_pixel.sum(axis=1) / 2 - 0.5])
    for start in range(0, image.shape[2], MOST_CHANNELS):
        bands = slice(start, start + MOST_CHANNELS)
        out[..., bands] = cv2.warpAffine(
            np.ascontiguousarray(image[..., bands]),
            between_centres,
            out.shape[1::-1],
            flags=cv2.INTER_NEAREST if exact else cv2.INTER_LINEAR,
            borderValue=fill[bands].tolist(),
        ).reshape(*out.shape[:2], -1)


def _without_fine_detail(image: np.ndarray, new_width: float, new_height: float) -> np.ndarray:
    """Each side that is about to shrink much is averaged down to its new length."""
    height, width = (
        max(round(new), 1) if old > _MOST_LINEAR_SHRINK * new else old
        for old, new in zip(image.shape[:2], (new_height, new_width), strict=True)
    )
    if (height, width) == image.shape[:2]:
        return image
    shrunk = np.empty((height, width, image.shape[2]), image.dtype)
    resize(image, shrunk, averages=True)
    return shrunk
