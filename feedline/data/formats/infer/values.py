"""The field that arrays or Python values make, together with the way to convert each value."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import torch
from PIL import Image

from feedline.config.schema import DatasetConfig
from feedline.data.fields.image.decoding import EXTENSIONS
from feedline.data.formats.infer.targets import Preview, holds_classes, says_parts, target_field
from feedline.data.source import Field
from feedline.data.targets.label_forms import LABEL_SEPARATOR, LabelForm, label_form
from feedline.errors import DamagedSample, FeedlineError

#: The `dtype.kind` of booleans, integers and floats.
NUMERIC_KINDS = "biuf"
#: How deep the tuples, lists and dicts of one sample may be nested.
MOST_NESTING = 32
_MOST_VALUES_IN_LISTS = 2**25
_PLAIN_TYPES = frozenset((int, float, bool, str))
_SMALLEST_IMAGE_SIDE = 4
_CHANNEL_COUNTS = (1, 3, 4)


@dataclass(frozen=True)
class Converter:
    """A field of plain values: a text, a number, or a row of numbers."""

    field: Field

    def convert(self, value: Any, place: str) -> Any:
        """One sample's value as the field has it.

        Arrays are copied, since a generator may fill one buffer again and again.
        """
        if not isinstance(value, np.ndarray | np.generic | list | tuple):
            return value
        array = _copied(value, self.field.name, place)
        return array.item() if array.size == 1 else array.reshape(-1)

    def order_axes(self, array: np.ndarray, *, is_batch: bool) -> np.ndarray:
        """A view of the array, with its axes in the order that the field has."""
        return array


class _ClassConverter(Converter):
    def convert(self, value: Any, place: str) -> Any:
        label = super().convert(value, place)
        if not isinstance(label, float):
            if isinstance(label, np.ndarray):
                raise DamagedSample(f"{place} has {label.size} targets, and the others have one.")
            return label
        if math.isnan(label):
            return None
        if not label.is_integer():
            raise FeedlineError(
                f"{place} has the target {label}, but the first samples have whole numbers, "
                "which are read as classes. For regression, make every target a float."
            )
        return int(label)


class TextConverter(Converter):
    def convert(self, value: Any, place: str) -> str | None:
        if is_missing(value):
            return None
        if not isinstance(value, str):
            raise DamagedSample(
                f"{place}: {self.field.name} is a {type(value).__name__}, not text."
            )
        return value


class LabelListConverter(Converter):
    def convert(self, value: Any, place: str) -> str | None:
        if is_missing(value):
            return None
        labels = [value] if isinstance(value, str) else value
        if not isinstance(labels, list | set):
            raise DamagedSample(f"{place}: {self.field.name} is no list of labels.")
        return "".join(f"{label}{LABEL_SEPARATOR}" for label in sorted(map(str, labels)))


def are_label_lists(examples: Sequence[object], config: DatasetConfig) -> bool:
    """Lists of one name each are single labels, unless the task wants lists."""
    lists = [example for example in examples if isinstance(example, list | set)]
    labels = [label for labels in lists for label in labels]
    if not labels or not all(isinstance(label, str) for label in labels):
        return False
    return set(map(len, lists)) != {1} or label_form(config) is LabelForm.LABEL_LIST


class _ArrayConverter(Converter):
    def convert(self, value: Any, place: str) -> np.ndarray:
        array = _copied(value, self.field.name, place)
        if array.dtype.hasobject and are_numbers(array):
            array = array.astype(np.float64)
        if array.dtype.kind not in NUMERIC_KINDS:
            raise DamagedSample(
                f"{place}: {self.field.name} is a {type(value).__name__}, not numbers. A "
                "loader.collate_fn can make a tensor of it."
            )
        return array


class _ImageConverter(Converter):
    def convert(self, value: Any, place: str) -> Any:
        if isinstance(value, np.ndarray):
            return self.order_axes(value, is_batch=False).copy()
        if value is None:
            raise DamagedSample(f"{place}: {self.field.name} is None, not an image.")
        return value

    def order_axes(self, array: np.ndarray, *, is_batch: bool) -> np.ndarray:
        axes_with_channels = 4 if is_batch else 3
        return _channels_last(array) if array.ndim == axes_with_channels else array


def infer_input(name: str, example: object) -> Converter:
    if _is_image(example):
        return _ImageConverter(Field(name, "image"))
    if isinstance(example, str):
        return Converter(Field(name, "categories"))
    return _ArrayConverter(Field(name, "array"))


def infer_target(name: str, examples: Sequence[object], classes: Sequence[str] = ()) -> Converter:
    """`classes` are the names of integer labels."""
    arrays = [np.asarray(example) for example in examples if example is not None]
    if any(array.squeeze().ndim > 1 or array.dtype.hasobject for array in arrays):
        return _ArrayConverter(Field(name, "array", "target"))
    is_class = holds_classes(
        has_floats=any(array.dtype.kind == "f" for array in arrays),
        has_rows=any(array.size != 1 for array in arrays),
    )
    field = target_field(name, is_class=is_class, classes=classes)
    return _ClassConverter(field) if is_class else Converter(field)


def preview_of(examples: Sequence[object]) -> Preview:
    """From one field's value in some samples."""
    present = [example for example in examples if not is_missing(example)]
    singles = [value for value in map(single_value, present) if value is not None]
    is_single = len(singles) == len(present)
    return Preview(
        is_single=is_single,
        is_class=is_single and not any(isinstance(value, float) for value in singles),
        says_parts=is_single and says_parts(singles),
    )


def single_value(value: object) -> object:
    """The one number or text that the value holds. None if it is anything else."""
    value = as_array(value)
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    return value if isinstance(value, str | int | float) else None


def is_missing(value: object) -> bool:
    return value is None or (isinstance(value, float | np.floating) and math.isnan(value))


def are_numbers(objects: np.ndarray) -> bool:
    """Whether an array of Python objects holds only numbers and booleans."""
    return all(issubclass(kind, Real | Decimal | np.bool_) for kind in set(map(type, objects.flat)))


def as_array(value: Any) -> Any:
    """A tensor or a SciPy matrix as a dense NumPy array; anything else as it is."""
    if not isinstance(value, torch.Tensor):
        return value.toarray() if hasattr(value, "toarray") else value
    tensor = value.detach().cpu().to_dense()
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.float()  # NumPy has no bfloat16.
    return tensor.numpy()


def check_lists(value: object, place: str) -> int:
    """Counts the values in nested lists, and refuses those that NumPy would never finish with."""
    total = _count_values(value, 1, {}, place) if isinstance(value, list | tuple) else 0
    if total > _MOST_VALUES_IN_LISTS:
        raise DamagedSample(
            f"{place} has more than {_MOST_VALUES_IN_LISTS:,} values in lists. Make them an array."
        )
    return total


def _count_values(items: list | tuple, depth: int, counts: dict[int, int], place: str) -> int:
    """`counts` has the lists that were walked, by id, since one may occur many times."""
    if depth > MOST_NESTING:
        raise nested_too_deep(place)
    if id(items) not in counts:
        count = len(items)
        if not _PLAIN_TYPES.issuperset(map(type, items)):
            inner = (item for item in items if isinstance(item, list | tuple))
            count += sum(_count_values(item, depth + 1, counts, place) for item in inner)
        counts[id(items)] = count
    return counts[id(items)]


def nested_too_deep(place: str) -> DamagedSample:
    return DamagedSample(
        f"{place} is nested more than {MOST_NESTING} levels deep, or contains itself."
    )


def _copied(value: object, name: str, place: str) -> np.ndarray:
    try:
        return np.array(value)
    except ValueError:
        raise DamagedSample(f"{place}: {name} is a list whose items differ in shape.") from None


def _is_image(example: object) -> bool:
    if isinstance(example, str):
        return example.lower().endswith(EXTENSIONS)
    if isinstance(example, Image.Image | bytes) or hasattr(example, "__fspath__"):
        return True
    return isinstance(example, np.ndarray) and _holds_pixels(example)


def _holds_pixels(array: np.ndarray) -> bool:
    if array.dtype != np.uint8 or array.ndim not in (2, 3):
        return False
    height, width, channels = _channels_last(array).shape if array.ndim == 3 else (*array.shape, 1)
    return min(height, width) >= _SMALLEST_IMAGE_SIDE and channels in _CHANNEL_COUNTS


def _channels_last(pixels: np.ndarray) -> np.ndarray:
    """For an image of three axes, or a batch of them. In doubt, the channels are last already."""
    first, last = pixels.shape[-3], pixels.shape[-1]
    if first not in _CHANNEL_COUNTS or last in (1, 3) or first == last == 4:
        return pixels
    return np.moveaxis(pixels, -3, -1)
