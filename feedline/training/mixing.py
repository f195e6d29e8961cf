"""MixUp and CutMix: each image of a batch takes a share of its neighbour, and of its target."""

import math
import random

from torch import Tensor

from feedline.config.schema import AugmentConfig

# Where both are turned on, this share of the batches gets CutMix, and the rest gets MixUp.
_CUTMIX_PROBABILITY = 0.5


def mix_batch(images: Tensor, config: AugmentConfig) -> tuple[Tensor, float]:
    """The mixed N x C x H x W images, and the share of each that comes from its neighbour.

    The draws come from Python's global generator, which is seeded for each step.
    """
    if _picks_cutmix(config):
        return _cutmix(images, _draw_share(config.cutmix))
    share = _draw_share(config.mixup)
    return images.lerp(neighbours(images), share), share


def neighbours(batch: Tensor) -> Tensor:
    """For each sample of a batch, the sample that is mixed into it."""
    return batch.roll(1, dims=0)


def _picks_cutmix(config: AugmentConfig) -> bool:
    if config.cutmix and config.mixup:
        return random.random() < _CUTMIX_PROBABILITY
    return bool(config.cutmix)


def _draw_share(alpha: float) -> float:
    """A draw from Beta(alpha, alpha), folded so that an image keeps at least half of itself."""
    share = random.betavariate(alpha, alpha)
    return min(share, 1 - share)


def _cutmix(images: Tensor, share: float) -> tuple[Tensor, float]:
    """Paste in a box of about this share from each neighbour. Also returns its exact share."""
    height, width = images.shape[2:]
    box_height = round(height * math.sqrt(share))
    box_width = round(width * math.sqrt(share))
    top = random.randint(0, height - box_height)
    left = random.randint(0, width - box_width)
    rows = slice(top, top + box_height)
    columns = slice(left, left + box_width)
    mixed_images = images.clone()
    mixed_images[..., rows, columns] = neighbours(images)[..., rows, columns]
    return mixed_images, box_height * box_width / (height * width)
