"""Which kind of field some values are, and which of several is the target."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from feedline.config.schema import DatasetConfig
from feedline.data.fields.image.decoding import EXTENSIONS
from feedline.data.formats.tables.column_names import dropped_columns, find_targets
from feedline.data.source import Field
from feedline.errors import FeedlineError

_TARGET_NAMES = (r"(.*[\W_])?(labels?|targets?)|y", r"(.*[\W_])?class(es)?")
_SMALLEST_SIDE = 4


def choose_columns(names: Sequence[str], config: DatasetConfig) -> tuple[list[str], str | None]:
    """The names to use and the target: by default one that is named like it, else the last."""
    dropped = dropped_columns(names, config, keeps_time=False)
    kept = [name for name in names if name not in dropped]
    if config.target is None and len(kept) < 2:
        return kept, None
    usual = (
        name for form in _TARGET_NAMES for name in kept[::-1] if re.fullmatch(form, name, re.I)
    )
    targets = find_targets(config.target, names, next(usual, (kept or names)[-1]))
    target = targets[0] if targets else None
    if len(targets) > 1:
        raise FeedlineError(
            f"In dataset={config.format}, several targets are one field with a row of numbers. "
            "Name that field in dataset.target."
        )
    return [name for name in names if name in kept or name == target], target


def input_field(name: str, example: Any) -> Field:
    if isinstance(example, str):
        return Field(name, "image" if example.lower().endswith(EXTENSIONS) else "categories")
    if isinstance(example, Image.Image | bytes) or hasattr(example, "__fspath__"):
        return Field(name, "image")
    return Field(name, "image" if _is_pixels(example) else "array")


def target_field(name: str, examples: Sequence[Any], names: Sequence[str] = ()) -> Field:
    """Text and integers are labels."""
    arrays = [np.asarray(example) for example in examples if example is not None]
    if any(array.squeeze().ndim > 1 or array.dtype.hasobject for array in arrays):
        return Field(name, "array", "target")
    if any(array.size != 1 or array.dtype.kind == "f" for array in arrays):
        return Field(name, "numbers", "target")
    return Field(name, "categories", "target", tuple(names))


def as_array(value: Any) -> Any:
    """A tensor as a NumPy array; anything else as it is."""
    if not isinstance(value, torch.Tensor):
        return value
    value = value.detach().cpu().to_dense()
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy()


def channels_last(pixels: np.ndarray) -> np.ndarray:
    """For an image, or a batch of them, that has three axes each."""
    is_first = pixels.shape[-3] in (1, 3, 4) and pixels.shape[-1] not in (1, 3)
    is_first &= pixels.shape[-3] != 4 or pixels.shape[-1] != 4
    return np.moveaxis(pixels, -3, -1) if is_first else pixels


def _is_pixels(example: Any) -> bool:
    if (
        not isinstance(example, np.ndarray)
        or example.dtype != np.uint8
        or example.ndim not in (2, 3)
    ):
        return False
    shape = channels_last(example).shape if example.ndim == 3 else (*example.shape, 1)
    return min(shape[:2]) >= _SMALLEST_SIDE and shape[2] in (1, 3, 4)
