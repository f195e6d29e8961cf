"""Heat maps: where in a picture a model looks, drawn beside that picture."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image
from torch import Tensor

from feedline.data.columns.rows import Rows
from feedline.data.fields.explained import ExplainedInput, Heat, Probe
from feedline.data.fields.saliency import SMALL_PIXELS, activation_map, occlusion
from feedline.data.spec import InputSpec

#: The top, left, bottom and right of what the model sees, as shares of the picture.
Box = tuple[float, float, float, float]
WHOLE: Box = (0, 0, 1, 1)
_SHORTEST_DRAWN, _LONGEST_DRAWN = 320, 1024
_RAISES, _LOWERS = (255, 40, 0), (0, 110, 255)
_MOST_OPACITY = 0.75
_UNSEEN_BRIGHTNESS = 0.35
#: The width of the line between the picture and its heat map.
_DIVIDER = 2


class ExplainedPicture(ExplainedInput):
    """An array with a height, a width and perhaps channels."""

    has_heat_map = True

    def __init__(self, spec: InputSpec, *, has_channels_last: bool = False) -> None:
        super().__init__(spec)
        self._channel_axis = -1 if has_channels_last else -3

    def _as_image(self, sample: Tensor) -> Tensor:
        """C x H x W floats."""
        return sample.float().reshape(-1, *sample.shape[-2:]).movedim(self._channel_axis, -3)

    def heat(self, sample: Tensor, probe: Probe) -> Heat:
        image = self._as_image(sample)

        def score(images: Tensor) -> Tensor:
            return probe.score(images.movedim(-3, self._channel_axis).reshape(-1, *sample.shape))

        if probe.has_slope and image[0].numel() > SMALL_PIXELS:
            heat = activation_map(image, score, probe.model)
            if heat is not None:
                return Heat(heat, "activations")
        return Heat(occlusion(image, score), "occlusion")

    def picture(self, row: Rows, sample: Tensor) -> tuple[np.ndarray, Box]:
        """H x W x C pixels of 8 bits, and the part of them that the sample is."""
        bands = self._as_image(sample).cpu().numpy()
        bands = bands[: 3 if len(bands) >= 3 else 1] - bands.min()
        return (255 * bands / (bands.max() or 1)).astype(np.uint8).transpose(1, 2, 0), WHOLE

    def draw_heat(self, row: Rows, sample: Tensor, heats: Sequence[np.ndarray]) -> Image.Image:
        """The picture and, beside it, the heat on a grey copy, so that no colour is in doubt."""
        pixels, (top, left, bottom, right) = self.picture(row, sample)
        picture = _at_drawn_size(Image.fromarray(pixels.repeat(3 // pixels.shape[2], axis=2)))
        width, height = picture.size
        seen = np.s_[
            round(top * height) : round(bottom * height), round(left * width) : round(right * width)
        ]
        grey = np.asarray(picture.convert("L").convert("RGB"), np.float32)
        # The runs of an ensemble count alike, though their methods may differ.
        size = grey[seen].shape[1::-1]
        resized = [cv2.resize(heat, size, interpolation=cv2.INTER_LINEAR) for heat in heats]
        heat = _scaled(np.mean(list(map(_scaled, resized)), axis=0))[..., None]
        opacity = _MOST_OPACITY * np.abs(heat)
        painted = _UNSEEN_BRIGHTNESS * grey
        painted[seen] = (1 - opacity) * grey[seen] + opacity * np.where(heat > 0, _RAISES, _LOWERS)
        painted[:, :_DIVIDER] = 255
        return Image.fromarray(np.hstack([np.asarray(picture), painted.round().astype(np.uint8)]))


def _scaled(heat: np.ndarray) -> np.ndarray:
    return heat / (np.abs(heat).max() or 1)


def _at_drawn_size(picture: Image.Image) -> Image.Image:
    longest = max(picture.size)
    factor = min(max(longest, _SHORTEST_DRAWN), _LONGEST_DRAWN) / longest
    width, height = (max(round(side * factor), 1) for side in picture.size)
    # A thumbnail keeps its sharp pixels.
    resampling = Image.Resampling.NEAREST if factor >= 3 else Image.Resampling.BICUBIC
    return picture.resize((width, height), resampling)
