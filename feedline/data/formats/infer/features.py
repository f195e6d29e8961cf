"""The field that a feature of `tf.train.Example` records makes, together with its reader."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from feedline.config.schema import DatasetConfig
from feedline.data.formats.infer.digits import lost_digits_warning
from feedline.data.formats.infer.profiles import FeatureProfile, texts_among
from feedline.data.formats.infer.targets import (
    holds_classes,
    repeats_target,
    target_field,
)
from feedline.data.formats.tables.cells import IMAGE_MAGIC
from feedline.data.source import Field
from feedline.errors import DamagedSample, FeedlineError

#: For each feature that has values: their type, which is `bytes`, `float` or `int`, and the values.
Example = dict[str, tuple[str, Any]]
_ABSENT = ("", ())
_ID_NAME = re.compile(r"(?i)(.*[\W_])?(id|index|key|filename)")
_MASK_NAME = re.compile(r"(?i)(?<![a-z])(mask|segmentation|trimap|label)s?(?![a-z])")


@dataclass(frozen=True)
class FeatureReader(ABC):
    field: Field

    @property
    def reads_images(self) -> bool:
        return False

    @property
    def filled_values(self) -> int:
        """How many values it makes up for a record that lacks the feature."""
        return 1

    @abstractmethod
    def read(self, example: Example, place: object) -> Any:
        """The field's value in one record. `place` is printed in a message."""


class _ImageReader(FeatureReader):
    @property
    def reads_images(self) -> bool:
        return True

    def read(self, example: Example, place: object) -> bytes | np.ndarray:
        _, values = example.get(self.field.name, _ABSENT)
        if not values:
            raise DamagedSample(f"{place} has no {self.field.name}.")
        content = values[0]
        return content if IMAGE_MAGIC.match(content) else _raw_pixels(content, example, place)


@dataclass(frozen=True)
class _TextReader(FeatureReader):
    encoding: str

    def read(self, example: Example, place: object) -> str | None:
        return first_value_as_text(example, self.field.name, self.encoding)


class _NumberReader(FeatureReader):
    def read(self, example: Example, place: object) -> float:
        _, values = example.get(self.field.name, _ABSENT)
        return values[0] if values else np.nan


@dataclass(frozen=True)
class _RowReader(FeatureReader):
    dtype: type
    #: An absent feature becomes this many times `filler`.
    length_if_absent: int
    filler: float

    @property
    def filled_values(self) -> int:
        return self.length_if_absent

    def read(self, example: Example, place: object) -> np.ndarray:
        _, values = example.get(self.field.name, _ABSENT)
        if not values:
            return np.full(self.length_if_absent, self.filler, self.dtype)
        return np.array(values, self.dtype)


def infer_features(
    profiles: Mapping[str, FeatureProfile],
    names: Sequence[str],
    target: str | None,
    config: DatasetConfig,
) -> list[FeatureReader]:
    """A reader for each of `names` that is of use."""
    inputs = [name for name in names if name != target]
    texts = texts_among(inputs, profiles, config)
    images = _images_among([name for name in inputs if name not in texts], profiles)
    # Beside an image there is mostly its size, its file name or its label as text.
    inputs = images or inputs
    if target is not None and not config.reads_as_version_1:
        inputs = _without_answers(inputs, target, are_images=bool(images))
    others = [name for name in inputs if name not in texts]
    if config.text is None and (images or any(_is_of_use(name, profiles[name]) for name in others)):
        # Released shapes stay: beside other inputs, a text is one only if it was refused before.
        texts = [name for name in texts if not (images or profiles[name].is_printable)]
    used = {*inputs, *texts, target}
    readers = []
    for name in names:
        if name not in used:
            continue
        profile = profiles[name]
        if "bytes" in profile.types and len(profile.types) > 1:
            raise FeedlineError(
                f"The feature {name} is bytes in some records and numbers in others."
            )
        reader: FeatureReader | None
        if name == target:
            reader = _infer_target(name, profile, config.encoding)
        elif name in texts:
            reader = _TextReader(Field(name, "text"), config.encoding)
        elif images:
            reader = _ImageReader(Field(name, "image"))
        elif "bytes" in profile.types:
            reader = _infer_bytes_input(name, profile, config.encoding)
        else:
            reader = _infer_number_input(name, profile)
        if reader:
            readers.append(reader)
    return readers


def readers_by_kind(field: Field, encoding: str, *, has_numbers: bool) -> dict[str, FeatureReader]:
    """The ways to read a feature of one number or one string, for a field whose kind is known."""
    as_text, as_image = _TextReader(field, encoding), _ImageReader(field)
    if has_numbers:
        return {"numbers": _NumberReader(field), "categories": as_text}
    return {"image": as_image, "mask": as_image, "text": as_text, "categories": as_text}


def lost_digits_warnings(
    profiles: Mapping[str, FeatureProfile], fields: Sequence[Field]
) -> list[str]:
    """A single integer is read as a float64. Lists of them are judged as any array is."""
    inputs = {field.name: profiles[field.name] for field in fields if field.role == "input"}
    warnings = [
        lost_digits_warning(name, np.array(profile.examples), np.float64)
        for name, profile in inputs.items()
        if profile.is_scalar and profile.types == {"int"}
    ]
    return [warning for warning in warnings if warning]


def first_value_as_text(example: Example, name: str, encoding: str) -> str | None:
    value_type, values = example.get(name, _ABSENT)
    if value_type == "bytes":
        return values[0].decode(encoding, "backslashreplace")
    return str(values[0]) if values else None


def _is_of_use(name: str, profile: FeatureProfile) -> bool:
    if "bytes" not in profile.types:
        return _infer_number_input(name, profile) is not None
    return profile.is_scalar and not profile.is_unique


def _images_among(names: Sequence[str], profiles: Mapping[str, FeatureProfile]) -> list[str]:
    """The features that hold an encoded image, or raw pixels."""
    has_image_size = {"height", "width"} <= set(map(_last_word, profiles))
    pixel_bytes = _lengths_of_raw_pixels(profiles)
    images: list[str] = []
    other_bytes: list[str] = []
    for name in names:
        profile = profiles[name]
        if not (profile.is_scalar and profile.types == {"bytes"}):
            continue
        if any(map(IMAGE_MAGIC.match, profile.examples)):
            images.append(name)
        elif has_image_size and not profile.is_printable:
            is_image = not pixel_bytes.isdisjoint(map(len, profile.examples))
            (images if is_image else other_bytes).append(name)
    # Beside an image, bytes of another length are a hash, or a text in another encoding. Without
    # one they are meant as pixels, and each record is reported as damaged.
    return images or other_bytes


def _lengths_of_raw_pixels(profiles: Mapping[str, FeatureProfile]) -> set[int]:
    """The bytes that a grey or an RGB image would take, at the sizes that the records give."""
    integers = {
        _last_word(name): set(profile.examples)
        for name, profile in profiles.items()
        if profile.types == {"int"}
    }
    sizes = product(integers.get("height", ()), integers.get("width", ()))
    return {height * width * channels for height, width in sizes for channels in (1, 3)}


def _without_answers(inputs: list[str], target: str, *, are_images: bool) -> list[str]:
    """Without the annotations, from which a model would read the target off."""
    if are_images:
        return [name for name in inputs if not _MASK_NAME.search(name)] or inputs
    return [name for name in inputs if not repeats_target(name, target)]


def _infer_target(name: str, profile: FeatureProfile, encoding: str) -> FeatureReader:
    if len(profile.lengths) > 1 or ("bytes" in profile.types and not profile.is_scalar):
        raise FeedlineError(f"The target {name} has several labels in a record. Choose another.")
    is_class = holds_classes(has_floats="float" in profile.types, has_rows=not profile.is_scalar)
    target = target_field(name, is_class=is_class)
    if is_class:
        return _TextReader(target, encoding)
    if profile.is_scalar:
        return _NumberReader(target)
    return _RowReader(target, np.float32, min(profile.lengths), np.nan)


def _infer_number_input(name: str, profile: FeatureProfile) -> FeatureReader | None:
    if profile.is_scalar:
        is_id = profile.never_repeats and _ID_NAME.fullmatch(name)
        return None if is_id else _NumberReader(Field(name, "numbers"))
    dtype = np.float32 if "float" in profile.types else np.int64
    length_if_absent = min(profile.lengths) if len(profile.lengths) == 1 else 0
    return _RowReader(Field(name, "array"), dtype, length_if_absent, 0)


def _infer_bytes_input(name: str, profile: FeatureProfile, encoding: str) -> FeatureReader | None:
    if not profile.is_scalar:
        return None
    if profile.is_printable:
        return None if profile.is_unique else _TextReader(Field(name, "categories"), encoding)
    raise FeedlineError(
        f"The feature {name} holds raw bytes, and no height and width say what they are. "
        f"Leave it out with dataset.drop={name}, or decode it through dataset=python."
    )


def _raw_pixels(content: bytes, example: Example, place: object) -> np.ndarray:
    integers = {
        _last_word(name): values[0]
        for name, (value_type, values) in example.items()
        if value_type == "int"
    }
    height, width = integers.get("height", 0), integers.get("width", 0)
    if min(height, width) < 1 or len(content) not in (height * width, 3 * height * width):
        raise DamagedSample(
            f"{place}: the image is neither encoded nor height x width bytes of pixels."
        )
    return np.frombuffer(content, np.uint8).reshape(height, width, -1)


def _last_word(name: str) -> str:
    """`height`, for `image/height`."""
    return name.rpartition("/")[2]
