"""What the samples so far have shown of each member, and of each key in their JSON."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from feedline.config.schema import DatasetConfig
from feedline.data.formats.infer.profiles import FeatureProfile
from feedline.data.formats.infer.targets import Preview, check_field_count
from feedline.data.formats.records.tar.contents import (
    ARRAY,
    IMAGE,
    LABELS,
    UNREAD,
    Feature,
    MemberKind,
    features_of,
    member_kind,
)
from feedline.data.formats.records.tar.samples import TarSample
from feedline.errors import DamagedSample, FeedlineError

_SINGLE_TYPES = {"bytes", "int", "float"}


@dataclass
class MemberProfile:
    #: That of the member which it is, or lies in.
    suffix: str
    types: set[str] = field(default_factory=set)
    #: Of its single numbers and texts.
    singles: FeatureProfile = field(default_factory=FeatureProfile)
    #: The first array that it held, and whether others had another shape.
    array: np.ndarray | None = None
    has_several_shapes: bool = False
    #: For a member that could be read in no sample, why the first could not.
    damage: str | None = None

    def add(self, feature: Feature) -> None:
        value_type, values = feature
        self.types.add(value_type)
        if value_type in _SINGLE_TYPES:
            self.singles.add(value_type, values)
        elif value_type == ARRAY:
            self.array = values[0] if self.array is None else self.array
            self.has_several_shapes |= values[0].shape != self.array.shape

    @property
    def form(self) -> str:
        """`single`, or one of the types that records lack."""
        for form in (IMAGE, LABELS, ARRAY):
            if form in self.types:
                return form
        return "single" if self.singles.types else UNREAD

    def as_feature(self) -> FeatureProfile:
        """Numbers among texts are texts, as the label 7 is beside the label J."""
        if "bytes" not in self.singles.types:
            return self.singles
        examples = [
            value if isinstance(value, bytes) else str(value).encode()
            for value in self.singles.examples
        ]
        return replace(self.singles, types={"bytes"}, examples=examples)

    def preview(self) -> Preview:
        if self.form == "single":
            return self.as_feature().preview()
        return Preview(is_single=False, is_class=False, is_regular=not self.has_several_shapes)


def profile_samples(
    samples: Iterable[TarSample], config: DatasetConfig
) -> dict[str, MemberProfile]:
    profiles: dict[str, MemberProfile] = {}
    damage_of_suffix: dict[str, str] = {}
    first_damage = None
    for sample in samples:
        first_damage = first_damage or sample.damage
        for suffix in () if sample.damage else sample.members:
            try:
                features = features_of(sample, [suffix], config)
            except DamagedSample as error:
                damage_of_suffix.setdefault(suffix, str(error))
                continue
            for name, feature in features.items():
                if name not in profiles:
                    if feature[0] == IMAGE and image_stands_for(name, profiles, sample):
                        continue
                    profiles[name] = MemberProfile(suffix)
                    check_field_count(len(profiles), config, sample.path)
                profiles[name].add(feature)
    for suffix in sorted(damage_of_suffix.keys() - {one.suffix for one in profiles.values()}):
        profiles[suffix] = MemberProfile(suffix, damage=damage_of_suffix[suffix])
    if not profiles:
        raise FeedlineError(
            first_damage
            or f"{config.path} holds no samples, which are files such as 001.jpg and 001.cls."
        )
    return profiles


def image_stands_for(suffix: str, known: Iterable[str], sample: TarSample) -> str | None:
    """The known image that the sample has in another format, as `png` in the place of `jpg`."""
    if member_kind(suffix) is not MemberKind.IMAGE:
        return None
    role = suffix.rpartition(".")[0]
    lacking = (name for name in known if name not in sample.members)
    alike = (name for name in lacking if name.rpartition(".")[0] == role)
    return next((name for name in alike if member_kind(name) is MemberKind.IMAGE), None)
