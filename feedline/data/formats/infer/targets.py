"""Which of several named values is the target, and whether it holds classes or numbers."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.column_names import (
    dropped_columns,
    find_optional_column,
    find_targets,
)
from feedline.data.source import Field, Source
from feedline.errors import FeedlineError, listing
from feedline.files.names.parts import are_part_names

# The likelier pattern is first.
_TARGET_NAMES = (
    re.compile(r"(?i)(.*[\W_])?(labels?|targets?)|y"),
    re.compile(r"(?i)(.*[\W_])?class(es)?"),
)
_PLAIN_TARGET_NAME = re.compile(r"(?i)(.*[/.])?(labels?|targets?|class(es)?)|y")
# Such a name never decides, but it casts doubt on a target that was taken for being the last.
_HINT_AT_A_TARGET = re.compile(
    r"(?i)label|target|(^|[\W_])(class|category|outcome|answer|lbl|gt|y)(?![a-z])"
)
_BOOKKEEPING_NAME = re.compile(r"(?i)(.*[\W_])?(id|idx|index|key|filename|path|width|height|fold)")
# Such as image/class/label beside image/class/text, or label beside label_name.
_FORM_OF_A_LABEL = re.compile(r"(?i)(.*?(?:class|label))(?:[/_](?:label|text|synset|name|id))?")
_OF_ONE_OBJECT = re.compile(r"(?i)(^|[\W_])(objects?|b?box(es)?)[/.]")


@dataclass(frozen=True)
class Preview:
    """What some samples show of one named value."""

    #: Whether it is one number or one text.
    is_single: bool
    #: Whether it is one integer or one text.
    is_class: bool
    #: Whether all samples have equally many values, as a target must.
    is_regular: bool = True
    #: Whether it is text that says only `train`, `val` or `test`.
    says_parts: bool = False


@dataclass(frozen=True)
class ColumnChoice:
    #: The inputs and the target, in the source's order.
    names: list[str]
    target: str | None
    #: The value that gives each sample's part without having been named.
    part_column: str | None
    #: For each column that the split may ask for, as it spells it, the value's own name.
    for_split: dict[str, str]
    #: A warning, if another value could be the target.
    doubts: list[str]


class InferredSource(Source):
    """A source whose fields are guessed from names and values."""

    #: Warnings about the guesses. Those of the training part are printed when a run begins.
    doubts: Sequence[str] = ()


def choose_columns(
    previews: Mapping[str, Preview], config: DatasetConfig, *, has_order: bool = True
) -> ColumnChoice:
    """By default the target is named like one, or else it is the last.

    `has_order` says whether the user put the values in this order.
    """
    names = list(previews)
    check_field_count(len(names), config, "The data")
    dropped = dropped_columns(names, config, keeps_time=False)
    target = _named_target(names, config)
    part_columns = [
        name for name in _part_columns(previews, config) if name not in dropped and name != target
    ]
    dropped.update(part_columns)
    kept = {name: preview for name, preview in previews.items() if name not in dropped}
    doubts = []
    if config.target is None and len(kept) > 1:
        target = _default_target(kept, config)
        if rivals := _rivals(target, kept, has_order):
            doubts.append(
                f"The target is {target}, but it could be {listing(rivals, 4)}. Say which: "
                f"dataset.target={rivals[0]} or dataset.target={target}"
            )
    part_column = part_columns[0] if part_columns and config.finds_part_column else None
    for_split = {
        wanted: name
        for wanted in [*config.split_columns, part_column]
        if wanted and (name := find_optional_column(wanted, names))
    }
    used = [name for name in names if name in kept or name == target]
    return ColumnChoice(used, target, part_column, for_split, doubts)


def check_field_count(count: int, config: DatasetConfig, place: object) -> None:
    if count > config.max_columns:
        raise FeedlineError(
            f"{place} has more fields than dataset.max_columns={config.max_columns}."
        )


def says_parts(values: Collection[object]) -> bool:
    texts = [value for value in values if isinstance(value, str)]
    return len(texts) == len(values) and are_part_names(texts)


def repeats_target(name: str, target: str) -> bool:
    """Whether it is named as the target in another form, or as the labels of a sample's boxes."""
    form, target_form = _FORM_OF_A_LABEL.fullmatch(name), _FORM_OF_A_LABEL.fullmatch(target)
    if not (form and target_form):
        return False
    return form[1] == target_form[1] or bool(_OF_ONE_OBJECT.search(name))


def holds_classes(*, has_floats: bool, has_rows: bool) -> bool:
    """One integer or text for each sample is a class. Floats, and rows of values, are numbers."""
    return not has_floats and not has_rows


def target_field(name: str, *, is_class: bool, classes: Sequence[str] = ()) -> Field:
    if is_class:
        return Field(name, "categories", "target", tuple(classes))
    return Field(name, "numbers", "target")


def _named_target(names: Sequence[str], config: DatasetConfig) -> str | None:
    if config.target is None:
        return None
    targets = find_targets(config.target, names, default="")
    if len(targets) > 1:
        raise FeedlineError(
            f"In dataset={config.format}, several targets are one field with a row of numbers. "
            "Name that field in dataset.target."
        )
    return targets[0] if targets else None


def _part_columns(previews: Mapping[str, Preview], config: DatasetConfig) -> list[str]:
    # In (X, y), and under a name such as label, train is a class: a vehicle, say.
    is_pair = list(previews) == ["0", "1"]
    if is_pair or config.reads_as_version_1:
        return []
    return [
        name
        for name, preview in previews.items()
        if preview.says_parts and not _PLAIN_TARGET_NAME.fullmatch(name)
    ]


def _default_target(previews: Mapping[str, Preview], config: DatasetConfig) -> str:
    likely = _named_like_a_target(previews)
    fitting = [name for name in likely if previews[name].is_regular]
    if not config.reads_as_version_1:
        # The label of a box in the image is not the image's.
        fitting.sort(key=lambda name: bool(_OF_ONE_OBJECT.search(name)))
    candidates = fitting or likely
    return candidates[0] if candidates else list(previews)[-1]


def _named_like_a_target(names: Collection[str]) -> list[str]:
    """The likeliest is first."""
    backwards = list(names)[::-1]
    return [name for pattern in _TARGET_NAMES for name in backwards if pattern.fullmatch(name)]


def _rivals(target: str, previews: Mapping[str, Preview], has_order: bool) -> list[str]:
    """The other values that the user may well mean."""
    likely = _named_like_a_target(previews)
    if target in likely:
        return [name for name in likely if name != target and _competes(name, target, previews)]
    if _HINT_AT_A_TARGET.search(target):
        return []
    others = {name: preview for name, preview in previews.items() if name != target}
    if hinted := [name for name in others if _HINT_AT_A_TARGET.search(name)]:
        return hinted
    # As in (label, features), where the features would be learnt from the label.
    is_only_array = not previews[target].is_single and all(
        preview.is_single for preview in others.values()
    )
    if has_order and not is_only_array and not _BOOKKEEPING_NAME.fullmatch(target):
        return []
    return [
        name
        for name, preview in others.items()
        if preview.is_class and not _BOOKKEEPING_NAME.fullmatch(name)
    ]


def _competes(name: str, target: str, previews: Mapping[str, Preview]) -> bool:
    """Both are named like a target."""
    if _OF_ONE_OBJECT.search(name):
        return previews[name].is_single
    # Beside a label, y is a coordinate if there is an x, and ticket_class is an input.
    if name == "y" and "x" in previews:
        return not previews["x"].is_single
    is_some_class = _TARGET_NAMES[1].fullmatch(name) and not _PLAIN_TARGET_NAME.fullmatch(name)
    return not (is_some_class and _TARGET_NAMES[0].fullmatch(target))
