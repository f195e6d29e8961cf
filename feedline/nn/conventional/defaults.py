"""What a model for boxes is given, where its file does not say."""

from typing import Any

#: AdamW's rates for new weights, and for pretrained ones.
LEARNING_RATE, FINE_TUNING_RATE = 1e-3, 1e-4


def image_defaults() -> dict[str, Any]:
    """The convention is pixels from 0 to 1, which the model normalises itself."""
    return {"mean": 0.0, "std": 1.0, "size_multiple": 32, "batch_size": _batch_size}


def _batch_size(samples: int) -> int:
    return 4 if samples < 1000 else 8


def recipe(learning_rate: float) -> dict[str, Any]:
    # torchvision makes its anchors in the features' type, and bf16 cannot count beyond 256 pixels.
    return {"optimizer.lr": learning_rate, "scheduler.warmup": 0.1, "trainer.precision": "fp32"}
