"""Where in a picture a model looks: integrated gradients, from a blurred copy to the picture.

The method needs nothing but the model's input and output, so it needs no layer to be named, and
no layer can move the heat off its pixels.
"""

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from feedline.data.columns.rows import Rows
from feedline.data.fields.explained import ExplainedInput, Probe

#: The top, left, bottom and right of what the model sees, as shares of the picture.
Box = tuple[float, float, float, float]
WHOLE: Box = (0, 0, 1, 1)
#: These are shares of the picture's side. The gradient of a single pixel is mostly noise.
_BLANK_BLUR, _HEAT_BLUR = 1 / 9, 1 / 20
#: Small pictures are cheap, so they get more steps.
_STEPS, _STEPS_IF_SMALL, _SMALL_PIXELS = 8, 32, 96 * 96
#: A backward pass keeps every layer's output, so it takes only this many pixels.
_PIXELS_AT_ONCE = 2**18
#: Without gradients, each square of two by two cells of such a grid is hidden in turn.
_GRID = 8
_SHORTEST_DRAWN, _LONGEST_DRAWN = 320, 1024
_RAISES, _LOWERS = (255, 40, 0), (0, 110, 255)
_MOST_OPACITY = 0.75
_UNSEEN_BRIGHTNESS = 0.35


class ExplainedPicture(ExplainedInput):
    """An array of H x W or C x H x W values."""

    has_heat_map = True

    def heat(self, sample: Tensor, probe: Probe) -> np.ndarray:
        image = sample.float().reshape(-1, *sample.shape[-2:])
        pixels = image.cpu().numpy()
        blurred = np.stack([_blurred(band, _BLANK_BLUR) for band in pixels])
        # Blurring alone would leave the colour of a large object in its place.
        blank = image.new_tensor((blurred + pixels.mean((1, 2), keepdims=True)) / 2)

        def on_images(images: Tensor) -> Tensor:
            return probe(images.reshape(-1, *sample.shape))

        heat = _integrated_gradients(image, blank, on_images)
        if heat is None:
            return _occlusion(image, blank, on_images)
        return _blurred(heat, _HEAT_BLUR)

    def picture(self, row: Rows, sample: Tensor) -> tuple[np.ndarray, Box]:
        """H x W x C pixels of 8 bits, and the part of them that the sample is."""
        bands = sample.float().reshape(-1, *sample.shape[-2:]).cpu().numpy()
        bands = bands[: 3 if len(bands) >= 3 else 1] - bands.min()
        return (255 * bands / (bands.max() or 1)).astype(np.uint8).transpose(1, 2, 0), WHOLE

    def draw_heat(self, row: Rows, sample: Tensor, heat: np.ndarray) -> Image.Image:
        """The picture and, beside it, the heat on a grey copy, so that no colour is in doubt."""
        pixels, (top, left, bottom, right) = self.picture(row, sample)
        picture = _at_drawn_size(Image.fromarray(pixels.repeat(3 // pixels.shape[2], axis=2)))
        width, height = picture.size
        seen = np.s_[
            round(top * height) : round(bottom * height), round(left * width) : round(right * width)
        ]
        grey = np.asarray(picture.convert("L").convert("RGB"), np.float32)
        heat = cv2.resize(heat / (np.abs(heat).max() or 1), grey[seen].shape[1::-1])[..., None]
        opacity = _MOST_OPACITY * np.abs(heat)
        painted = _UNSEEN_BRIGHTNESS * grey
        painted[seen] = (1 - opacity) * grey[seen] + opacity * np.where(heat > 0, _RAISES, _LOWERS)
        return Image.fromarray(np.hstack([np.asarray(picture), painted.round().astype(np.uint8)]))


def _integrated_gradients(image: Tensor, blank: Tensor, probe: Probe) -> np.ndarray | None:
    """None if no gradient reaches the pixels, as when a module runs its backbone in `no_grad`."""
    pixel_count = image[0].numel()
    steps = _STEPS_IF_SMALL if pixel_count <= _SMALL_PIXELS else _STEPS
    shares = (torch.arange(steps, device=image.device) + 0.5) / steps
    total = torch.zeros_like(image)
    for part in shares.split(max(_PIXELS_AT_ONCE // pixel_count, 1)):
        with torch.enable_grad():
            between = (blank + part.view(-1, 1, 1, 1) * (image - blank)).requires_grad_()
            try:
                # The model gets a copy, since it may change its input in place.
                (gradients,) = torch.autograd.grad(probe(between.clone()).sum(), between)
            except RuntimeError:
                return None  # Any other fault of the model's comes up again in the occlusion.
        total += gradients.sum(0)
    if not (total.any() and total.isfinite().all()):
        return None
    return (total / steps * (image - blank)).sum(0).cpu().numpy()


@torch.no_grad()
def _occlusion(image: Tensor, blank: Tensor, probe: Probe) -> np.ndarray:
    """For each pixel, the mean fall of the probe's number when a square around it is hidden."""
    whole = probe(image[None].clone()).item()
    total, cover = torch.zeros_like(image[0]), torch.zeros_like(image[0])
    for top, left in np.ndindex(_GRID - 1, _GRID - 1):
        cells = image.new_zeros(1, 1, _GRID, _GRID)
        cells[..., top : top + 2, left : left + 2] = 1
        mask = functional.interpolate(cells, image.shape[1:], mode="bilinear")[0, 0]
        total += mask * (whole - probe(torch.lerp(image, blank, mask)[None]).item())
        cover += mask
    return (total / cover).cpu().numpy()


def _blurred(values: np.ndarray, share: float) -> np.ndarray:
    return cv2.GaussianBlur(np.ascontiguousarray(values), (0, 0), share * values.size**0.5)


def _at_drawn_size(picture: Image.Image) -> Image.Image:
    longest = max(picture.size)
    factor = min(max(longest, _SHORTEST_DRAWN), _LONGEST_DRAWN) / longest
    width, height = (max(round(side * factor), 1) for side in picture.size)
    # A thumbnail keeps its sharp pixels.
    resampling = Image.Resampling.NEAREST if factor >= 3 else Image.Resampling.BICUBIC
    return picture.resize((width, height), resampling)
