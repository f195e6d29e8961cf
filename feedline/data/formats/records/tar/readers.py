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
from feedline.data.formats.records.tar.contents import IMAGE, LABELS, UNREAD
from feedline.data.formats.records.tar.profiles import MemberProfile
from feedline.data.source import Field
from feedline.data.targets.label_forms import LABEL_SEPARATOR
from feedline.errors import DamagedSample


@dataclass(frozen=True)
class _WholeReader(FeatureReader):
    """For an image, an array or a list of labels."""

    converter: Converter
    #: What a target becomes in a sample that lacks it.
    if_absent: Any = None

    def read(self, example: Example, place: object) -> Any:
        name = self.field.name
        if name not in example:
            if self.field.role == "input" or self.field.kind == "mask":
                raise DamagedSample(f"{place} has no {name}.")
            return self.if_absent
        value_type, values = example[name]
        if value_type == IMAGE:
            return values[0]
        if value_type == UNREAD:
            raise DamagedSample(f"{place}: {name} is not what it is in the other samples.")
        value = values[0] if values else []
        if self.field.kind == "labels":
            # An empty list says that no label applies, where an empty text would be missing.
            return self.converter.convert(_as_labels(value), str(place)) or LABEL_SEPARATOR
        if self.field.kind == "mask":
            return value
        if self.if_absent is not None and np.size(value) != np.size(self.if_absent):
            raise DamagedSample(
                f"{place}: {name} has {np.size(value)} values, and {np.size(self.if_absent)} in "
                "the first sample."
            )
        return self.converter.convert(value, str(place))


def input_reader(name: str, profile: MemberProfile) -> FeatureReader:
    converter = infer_input(name, b"" if profile.form == IMAGE else profile.array)
    return _WholeReader(converter.field, converter)


def target_reader(name: str, profile: MemberProfile, *, is_mask: bool) -> FeatureReader:
    if is_mask:
        converter = Converter(Field(name, "mask", "target"))
        return _WholeReader(converter.field, converter)
    array = profile.array
    are_indices = array is not None and array.ndim == 1 and array.dtype.kind in "iu"
    # Rows of 0 and 1 have one length. Lists of classes' numbers mostly differ in theirs.
    if profile.form == LABELS or (are_indices and profile.has_several_shapes):
        converter = LabelListConverter(Field(name, "labels", "target"))
        return _WholeReader(converter.field, converter)
    assert array is not None
    converter = infer_target(name, [array])
    is_row = converter.field.kind == "numbers" and array.size > 1
    if_absent = np.full(array.size, np.nan) if is_row else None
    return _WholeReader(converter.field, converter, if_absent)


def _as_labels(value: Any) -> list[object]:
    if isinstance(value, bytes):
        return [value.decode(errors="backslashreplace")]
    if isinstance(value, list):
        # JSON can spell half of a surrogate pair, which Arrow refuses.
        return [label.encode(errors="backslashreplace").decode() for label in value]
    return np.ravel(value).tolist()
