"""How a dense model trains by default."""

import math
from typing import Any, NamedTuple

from feedline.data.spec import DataSpec

#: A pretrained backbone sees too little in a smaller image.
LEAST_SIDE = 288
#: The epochs are this over the root of the samples. Any longer, a head learns them by heart.
_EPOCHS_FOR_ONE_SAMPLE = 220
#: Without a backbone, there is more to learn.
_LONGER_FROM_SCRATCH = 1.7
_FEWEST_EPOCHS, _MOST_EPOCHS = 4, 60
#: A run on up to this many images should take under ten minutes on two cores.
_FEW_IMAGES = 500


class _Budget(NamedTuple):
    #: How many pixels a head can learn from in such a run, over all its epochs.
    pixels: float
    #: A backbone's one pass over the images takes as long as so many of the head's epochs.
    backbone_epochs: int


#: The finer a head's outputs, the more a pixel costs.
_BUDGETS = {"box": _Budget(1.45e9, 5), "point": _Budget(1.1e9, 4), "pixel": _Budget(0.6e9, 2)}


def batch_size(samples: int) -> int:
    """Each image has thousands of cells to learn from, so more steps gain more than large ones."""
    if samples < 1000:
        return 4
    return 8 if samples < 10_000 else 16


def recipe(spec: DataSpec, *, backbone: str | None = None) -> dict[str, Any]:
    return {
        "optimizer.with_muon": True,
        "optimizer.lr": 5e-3,
        "scheduler.warmup": 0.1,
        "trainer.dice": 1.0,
        "trainer.max_epochs": _epochs(spec, has_backbone=backbone is not None),
    }


def _epochs(spec: DataSpec, *, has_backbone: bool) -> int:
    images, budget = min(spec.samples, _FEW_IMAGES), _BUDGETS[spec.outputs_per]
    wanted = _EPOCHS_FOR_ONE_SAMPLE / math.sqrt(images)
    affordable = budget.pixels / (images * math.prod(spec.shape[1:]))
    if has_backbone:
        affordable -= budget.backbone_epochs
    else:
        wanted *= _LONGER_FROM_SCRATCH
    epochs = min(math.ceil(wanted), round(affordable), _MOST_EPOCHS)
    return max(epochs, _FEWEST_EPOCHS)
