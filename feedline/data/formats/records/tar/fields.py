"""Which members are inputs and which is the target."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from feedline.config.schema import DatasetConfig
from feedline.data.fields.registry import codec_for
from feedline.data.formats.infer.features import (
    FeatureReader,
    infer_features,
    lost_digits_warnings,
)
from feedline.data.formats.infer.profiles import texts_among
from feedline.data.formats.infer.targets import ColumnChoice, choose_columns
from feedline.data.formats.infer.values import (
    infer_input,
)
from feedline.data.formats.records.tar.contents import ARRAY, IMAGE, UNREAD, MemberKind, member_kind
from feedline.data.formats.records.tar.profiles import MemberProfile
from feedline.data.formats.records.tar.readers import input_reader, target_reader
from feedline.data.source import Field
from feedline.errors import FeedlineError, listing, printable
from feedline.files.listing import natural_key

Profiles = Mapping[str, MemberProfile]
_LABEL_MEMBER = re.compile(r"cls|class|label|(cls|class|labels?|targets?|y|output)\.\w+|.*\.cls")
_MASK_MEMBER = re.compile(
    r"(.*[\W_])?(masks?|segs?|segm|segmentation|trimap|labels?|target|gt|ann|annotation)[\W_].*"
)


@dataclass(frozen=True)
class ChosenFields:
    columns: ColumnChoice
    readers: list[FeatureReader]
    notes: list[str]
    doubts: list[str]


def choose_fields(profiles: Profiles, config: DatasetConfig) -> ChosenFields:
    config = _with_full_names(profiles, config)
    images = [name for name in _in_order(profiles) if _holds_pixels(name, profiles[name])]
    masks = _masks_among(images, profiles)
    if config.target is None:
        config = replace(config, target=_conventional_target(profiles, masks, config))
    # A member that is not read may be named, so that the refusal can say why it is not.
    named = {config.target, *config.drop}
    offered = [
        name for name in _in_order(profiles) if profiles[name].form != UNREAD or name in named
    ]
    columns = choose_columns(
        {name: profiles[name].preview() for name in offered}, config, has_order=False
    )
    target = columns.target
    inputs = [name for name in columns.names if name != target]
    _check_usable(inputs, target, profiles, config)
    pictures = [name for name in inputs if name in images]
    pictures = [name for name in pictures if name not in masks] or pictures
    # As in TFRecords, what lies beside an image mostly describes it, and is no input.
    arrays = [name for name in inputs if profiles[name].form == ARRAY and not pictures]
    readers = [input_reader(name, profiles[name]) for name in pictures or arrays]
    readers += _single_readers(profiles, columns, config, is_beside_image=bool(pictures))
    if target and profiles[target].form != "single":
        is_mask = target in images or (target in masks and bool(pictures))
        readers.append(target_reader(target, profiles[target], is_mask=is_mask))
    fields = [reader.field for reader in readers]
    singles = {field.name: profiles[field.name].as_feature() for field in fields}
    doubts = [*columns.doubts, *lost_digits_warnings(singles, fields)]
    return ChosenFields(columns, readers, _notes(profiles, columns, fields, config), doubts)


def full_name(wanted: str, profiles: Profiles) -> str:
    """A key of a JSON member may be given with that member's suffix, or without."""
    if wanted in profiles:
        return wanted
    fitting = [
        name
        for name, profile in profiles.items()
        if f"{profile.suffix}.{wanted}" == name or f"{profile.suffix}.{name}" == wanted
    ]
    return fitting[0] if len(fitting) == 1 else wanted


def _with_full_names(profiles: Profiles, config: DatasetConfig) -> DatasetConfig:
    drop = [full_name(name, profiles) for name in config.drop]
    if not config.has_target:
        # New data need not have what the run left out.
        drop = [name for name in drop if any(known.startswith(name) for known in profiles)]
    return replace(config, target=config.target and full_name(config.target, profiles), drop=drop)


def _in_order(profiles: Profiles) -> list[str]:
    """The likelier inputs are first, since the target is by default the last."""

    def rank(name: str) -> tuple[bool, bool, object]:
        profile = profiles[name]
        is_whole_member = name == profile.suffix and member_kind(name) is not MemberKind.JSON
        return profile.form != IMAGE, not is_whole_member, natural_key(name)

    return sorted(profiles, key=rank)


def _holds_pixels(name: str, profile: MemberProfile) -> bool:
    if profile.form == ARRAY:
        return codec_for(infer_input(name, profile.array).field.kind).has_pixels
    return profile.form == IMAGE


def _masks_among(images: list[str], profiles: Profiles) -> list[str]:
    grids = [name for name, profile in profiles.items() if np.ndim(profile.array) == 2]  # type: ignore[arg-type]
    masks = [name for name in dict.fromkeys([*images, *grids]) if _MASK_MEMBER.fullmatch(name)]
    if not masks and sorted(images) in (["jpg", "png"], ["jpeg", "png"]):
        return ["png"]
    return masks if set(images) - set(masks) else []


def _conventional_target(profiles: Profiles, masks: list[str], config: DatasetConfig) -> str | None:
    """The one that a member's suffix declares. None leaves the choice to the rules of records."""
    labels = [
        name
        for name, profile in profiles.items()
        if name == profile.suffix and _LABEL_MEMBER.fullmatch(name) and name not in masks
    ]
    labels.sort(key=lambda name: name != "cls")
    candidates = masks + labels if "mask" in config.target_kinds else labels + masks
    return next((name for name in candidates if name not in config.drop), None)


def _single_readers(
    profiles: Profiles, columns: ColumnChoice, config: DatasetConfig, *, is_beside_image: bool
) -> list[FeatureReader]:
    """For the numbers and texts, which are inferred as those of TFRecords are."""
    features = {name: profile.as_feature() for name, profile in profiles.items()}
    names = [name for name in columns.names if profiles[name].form == "single"]
    inputs = [name for name in names if name != columns.target]
    text_members = [name for name in inputs if _is_text_member(name, profiles)]
    if config.text == "auto" or (config.text is None and text_members and not is_beside_image):
        # However short it is, a .txt member is a text.
        found = texts_among(inputs, features, config) if config.text else []
        config = replace(config, text=list(dict.fromkeys([*text_members, *found])))
    if is_beside_image:
        texts = texts_among(inputs, features, config) if config.text else []
        names = [name for name in names if name in (*texts, columns.target)]
    target = columns.target if columns.target in names else None
    return infer_features(features, names, target, config)


def _is_text_member(name: str, profiles: Profiles) -> bool:
    return name == profiles[name].suffix and member_kind(name) is MemberKind.TEXT


def _check_usable(
    inputs: list[str], target: str | None, profiles: Profiles, config: DatasetConfig
) -> None:
    unread = [name for name in profiles if profiles[name].form == UNREAD]
    if target in unread:
        raise FeedlineError(f"The target {target} is not read. {_why_unread([target], profiles)}")
    if not inputs or (unread and config.has_target and target is None):
        remedy = _why_unread(unread, profiles) if unread else "See dataset.target and dataset.drop."
        raise FeedlineError(
            f"The samples have {listing(list(map(printable, profiles)))}, which leaves no "
            f"{'target' if inputs else 'input'}. {remedy}"
        )


def _why_unread(names: list[str], profiles: Profiles) -> str:
    if any(member_kind(profiles[name].suffix) is MemberKind.PICKLE for name in names):
        return "A pickle could run any code, and is never loaded. Save such values as npy or json."
    if damage := next(filter(None, (profiles[name].damage for name in names)), None):
        return damage
    return "Images, cls, txt, json and arrays of numbers are read."


def _notes(
    profiles: Profiles, columns: ColumnChoice, fields: list[Field], config: DatasetConfig
) -> list[str]:
    used = {field.name for field in fields}
    unread = [name for name in profiles if profiles[name].form == UNREAD]
    left_out = [name for name in columns.names if name not in used]
    notes = [f"Left out: {listing(list(map(printable, left_out)))}."] if left_out else []
    if unread := [name for name in unread if name not in config.drop]:
        names = listing(list(map(printable, unread)))
        notes.append(f"Not read: {names}. {_why_unread(unread, profiles)}")
    features = {name: profile.as_feature() for name, profile in profiles.items()}
    if config.text is None and (texts := texts_among(left_out, features, config)):
        notes.append(f"dataset.text=auto learns from the text in {listing(texts)} too.")
    return notes
