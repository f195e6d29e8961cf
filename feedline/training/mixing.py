"""MixUp and CutMix: each image of a batch takes a share of its neighbour, and of its target."""

import math
import random

from torch import Tensor

from feedline.config.schema import AugmentConfig


def mixed(images: Tensor, config: AugmentConfig) -> tuple[Tensor, float]:
    """The images, and the neighbour's share. The draws come from the step's seed."""
    cuts = config.cutmix and (not config.mixup or random.random() < 0.5)
    alpha = config.cutmix if cuts else config.mixup
    share = random.betavariate(alpha, alpha)
    share, others = min(share, 1 - share), neighbours(images)
    if not cuts:
        return images.lerp(others, share), share
    height, width = (round(side * math.sqrt(share)) for side in images.shape[2:])
    top, left = (
        random.randint(0, images.shape[2] - height),
        random.randint(0, images.shape[3] - width),
    )
    box = (..., slice(top, top + height), slice(left, left + width))
    images = images.clone()
    images[box] = others[box]
    return images, height * width / math.prod(images.shape[2:])


def neighbours(batch: Tensor) -> Tensor:
    return batch.roll(1, dims=0)
