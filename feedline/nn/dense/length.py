"""How a dense model trains by default."""

import math
from typing import Any

from feedline.data.spec import DataSpec

#: A pretrained backbone sees too little in a smaller image.
LEAST_SIDE = 288
#: The epochs are this over the root of the samples. Any longer, a head learns them by heart.
_EPOCHS_FOR_ONE_SAMPLE = 220
#: With up to so many images, at most so many pixels pass through a head. A mask costs more.
_FEW_IMAGES, _MOST_PIXELS = 500, {"box": 1.1e9, "point": 1e9, "pixel": 0.7e9}
_MOST_EPOCHS = 60


def batch_size(samples: int) -> int:
    """Each image has thousands of cells to learn from, so more steps gain more than large ones."""
    if samples < 1000:
        return 4
    return 8 if samples < 10_000 else 16


def recipe(spec: DataSpec, *, backbone: str | None = None) -> dict[str, Any]:
    few = min(spec.samples, _FEW_IMAGES)
    affordable = _MOST_PIXELS[spec.outputs_per] / (few * math.prod(spec.shape[1:]))
    epochs = min(_EPOCHS_FOR_ONE_SAMPLE / math.sqrt(few), affordable)
    if backbone is None:
        epochs *= 1.7  # There is more to learn, and no time goes into a backbone.
    return {
        "optimizer.with_muon": True,
        "optimizer.lr": 5e-3,
        "scheduler.warmup": 0.1,
        "trainer.dice": 1.0,
        "trainer.max_epochs": min(math.ceil(epochs), _MOST_EPOCHS),
    }
