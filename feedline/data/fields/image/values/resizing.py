"""The one way in which pixels are brought to another size."""

import cv2
import numpy as np

#: OpenCV takes no more in some of its functions.
MOST_CHANNELS = 4


def resize(image: np.ndarray, out: np.ndarray, exact: bool = False, averages: bool = False) -> None:
    """Write `image` into `out` at the size of `out`.

    With `exact`, no value is interpolated. With `averages`, even a slight shrink averages areas.
    """
    if image.shape == out.shape:
        out[:] = image
        return
    if image.shape[2] > MOST_CHANNELS:
        for start in range(0, image.shape[2], MOST_CHANNELS):
            bands = slice(start, start + MOST_CHANNELS)
            resized = np.empty_like(out[..., bands], order="C")
            resize(np.ascontiguousarray(image[..., bands]), resized, exact, averages)
            out[..., bands] = resized
        return
    out_height, out_width = out.shape[:2]
    shrink_factors = (image.shape[0] / out_height, image.shape[1] / out_width)
    if exact:
        interpolation = cv2.INTER_NEAREST_EXACT
    elif (averages or max(shrink_factors) > 2) and min(shrink_factors) >= 1:
        # Linear interpolation skips pixels once it shrinks by more than half, so areas are
        # averaged instead. That is only right if neither axis grows, or it shifts the image.
        interpolation = cv2.INTER_AREA
    else:
        interpolation = cv2.INTER_LINEAR
    cv2.resize(image, (out_width, out_height), dst=out, interpolation=interpolation)
