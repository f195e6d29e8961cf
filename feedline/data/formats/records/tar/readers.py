"""Readers for what TFRecords lack: arrays with a shape, masks, and lists of labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.data.formats.infer.features import (
    Example,
    FeatureReader,
)
from feedline.data.formats.infer.values import (
    Converter,
    LabelListConverter,
    infer_input,
    infer_target,
)
from feedline.data.formats.records.tar.contents import EMPTY, IMAGE, LABELS
from feedline.data.formats.records.tar.profiles import MemberProfile
from feedline.data.source import Field
from feedline.data.targets.label_forms import LABEL_SEPARATOR
from feedline.data.targets.stored import holds_numbers
from feedline.errors import DamagedSample, counted


class _WholeReader(FeatureReader):
    """It gives the value as it is, such as an image or a mask for the engine to decode."""

    def read(self, example: Example, place: object) -> Any:
        _, values = example.get(self.field.name, (EMPTY, ()))
        if not values:
            raise DamagedSample(f"{place} has no {self.field.name}.")
        return values[0]


@dataclass(frozen=True)
class _ArrayReader(_WholeReader):
    converter: Converter

    def read(self, example: Example, place: object) -> Any:
        return self.converter.convert(super().read(example, place), str(place))


@dataclass(frozen=True)
class _ArrayTargetReader(_ArrayReader):
    #: How many values it has in the first sample.
    size: int

    def read(self, example: Example, place: object) -> Any:
        _, values = example.get(self.field.name, (EMPTY, ()))
        if not values:
            is_row = holds_numbers(self.field) and self.size > 1
            return np.full(self.size, np.nan) if is_row else None
        if np.size(values[0]) != self.size:
            raise DamagedSample(
                f"{place}: {self.field.name} has {counted(np.size(values[0]), 'value')}, and "
                f"{self.size:,} in the first sample."
            )
        return super().read(example, place)


class _LabelListReader(FeatureReader):
    def read(self, example: Example, place: object) -> str | None:
        if self.field.name not in example:
            return None
        _, values = example[self.field.name]
        labels = _as_labels(values[0]) if values else []
        # An empty list says that no label applies, where an empty text would be missing.
        return LabelListConverter(self.field).convert(labels, str(place)) or LABEL_SEPARATOR


def input_reader(name: str, profile: MemberProfile) -> FeatureReader:
    if profile.form == IMAGE:
        return _WholeReader(Field(name, "image"))
    converter = infer_input(name, profile.array)
    return _ArrayReader(converter.field, converter)


def target_reader(name: str, profile: MemberProfile, *, is_mask: bool) -> FeatureReader:
    if is_mask:
        return _WholeReader(Field(name, "mask", "target"))
    array = profile.array
    # Rows of 0 and 1 have one length. Lists of classes' numbers mostly differ in theirs.
    are_indices = array is not None and array.ndim == 1 and array.dtype.kind in "iu"
    if profile.form == LABELS or (are_indices and profile.has_several_shapes):
        return _LabelListReader(Field(name, "labels", "target"))
    assert array is not None
    converter = infer_target(name, [array])
    return _ArrayTargetReader(converter.field, converter, array.size)


def _as_labels(value: Any) -> list[object]:
    if isinstance(value, bytes):
        return [value.decode(errors="backslashreplace")]
    if isinstance(value, list):
        # JSON can spell half of a surrogate pair, which Arrow refuses.
        return [label.encode(errors="backslashreplace").decode() for label in value]
    return np.ravel(value).tolist()
