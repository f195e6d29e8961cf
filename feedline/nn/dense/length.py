"""How a dense model trains by default."""

import math
from typing import Any

from feedline.data.spec import DataSpec

#: A pretrained backbone sees too little in a smaller image.
LEAST_SIDE = 288
#: About this many pixels pass through a head in training.
_PIXELS = 1.2e9
_FEWEST_EPOCHS, _MOST_EPOCHS = 10, 60


def batch_size(samples: int) -> int:
    """Each image has thousands of cells to learn from, so more steps gain more than large ones."""
    if samples < 1000:
        return 4
    return 8 if samples < 10_000 else 16


def recipe(spec: DataSpec) -> dict[str, Any]:
    epochs = round(_PIXELS / (spec.samples * math.prod(spec.shape[1:])))
    return {
        "optimizer.name": "MuonAdamW",
        "optimizer.lr": 5e-3,
        "scheduler.warmup": 0.1,
        "trainer.dice": 1.0,
        "trainer.max_epochs": min(max(epochs, _FEWEST_EPOCHS), _MOST_EPOCHS),
    }
