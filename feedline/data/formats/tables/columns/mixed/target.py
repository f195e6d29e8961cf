"""The target of a table with text or images: which column it is, and what its cells mean."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.column_names import is_named_like_label
from feedline.data.formats.tables.columns.evidence import (
    is_named_like_id,
    likely_kind,
    reason_to_leave_out,
)
from feedline.data.formats.tables.columns.images import holds_images
from feedline.data.formats.tables.columns.kinds import CategoryColumn, Column, NumberColumn
from feedline.data.formats.tables.columns.mixed.choice import reads_mixed_samples
from feedline.data.formats.tables.columns.mixed.free_text import holds_text
from feedline.data.formats.tables.columns.profile import Profile
from feedline.data.formats.tables.columns.roles import may_be_label
from feedline.data.formats.tables.table_file import TableFile
from feedline.data.targets.label_forms import LabelForm, label_form
from feedline.data.targets.stored import MOST_NUMBERS_AS_CLASSES

_ENDS_IN_LABEL = re.compile(r"(?i)\w+[ _.-](label|target)")
#: SNLI and OCNLI write this where their annotators did not agree.
_NO_LABEL = "-"


class OtherTarget(NamedTuple):
    name: str
    #: Why it is the target.
    reason: str
    #: Whether another column could be it as well.
    is_guess: bool = False


def texts_and_images_in(
    table: TableFile, profiles: Mapping[str, Profile], categorical: Collection[str]
) -> set[str]:
    """The columns that are no target, for holding free text or images."""
    return {
        name
        for name, profile in profiles.items()
        if name not in categorical
        and name not in table.declared.categorical
        and not is_named_like_label(name)
        and (holds_text(name, profile) or holds_images(profile, table.path))
    }


def other_target(
    last: str,
    table: TableFile,
    profiles: Mapping[str, Profile],
    texts_and_images: Collection[str],
    config: DatasetConfig,
) -> OtherTarget | None:
    """The column that is the target in the place of the last one, if any is."""
    usable = [
        name
        for position, (name, profile) in enumerate(profiles.items())
        if name not in texts_and_images
        and name not in table.declared.passed_over
        and _may_be_predicted(name, profile, position)
    ]
    is_useless = last not in usable and last not in table.declared.passed_over
    has_no_order = table.declared.has_keys or "auto" in (config.text, config.images)
    if not (is_useless or has_no_order) or (is_named_like_label(last) and not is_useless):
        return None
    rules: list[Callable[[str], object]] = [is_named_like_label, _ENDS_IN_LABEL.fullmatch]
    if is_useless:
        rules.append(may_be_label)
    for is_label in rules:
        if named := [name for name in usable if is_label(name)]:
            if last in named:
                return None
            return OtherTarget(named[0], "it is named like a label", is_guess=len(named) > 1)
    if last in texts_and_images and (len(usable) == 1 or (usable and not table.has_names)):
        return OtherTarget(usable[0], "the last column is an input", is_guess=len(usable) > 1)
    return None


def _may_be_predicted(name: str, profile: Profile, position: int) -> bool:
    kind = likely_kind(profile, is_target=False)
    is_id = is_named_like_id(name) and not may_be_label(name)
    if kind.holds_dates or not profile.present or is_id:
        return False
    return reason_to_leave_out(name, profile, kind, position) is None


def mixed_target(
    target: Column,
    profile: Profile,
    inputs: Sequence[Column],
    config: DatasetConfig,
    *,
    class_names: Sequence[str],
    has_names_beside: bool,
) -> Column:
    """The names of its classes may be declared, or stand in another column."""
    if class_names:
        return replace(target, classes=tuple(class_names))
    may_number_classes = _may_number_classes(target, profile, config)
    if not reads_mixed_samples(config):
        return _as_classes(target, profile) if may_number_classes else target
    # As in a map file, one whole number for each image is a class, however many there are.
    numbers_images = all(column.holds_images for column in inputs) and not _mostly_differs(profile)
    are_many = len(profile.example_counts) > MOST_NUMBERS_AS_CLASSES
    if may_number_classes and (numbers_images or (has_names_beside and are_many)):
        target = _as_classes(target, profile)
    return _without_dashes(target, profile, config)


def _mostly_differs(profile: Profile) -> bool:
    """As prices do. As classes, most would have a single sample."""
    return len(profile.example_counts) > MOST_NUMBERS_AS_CLASSES and profile.distinct_share > 0.5


def doubt_about_numbers(target: Column, profile: Profile, config: DatasetConfig) -> list[str]:
    """A warning, where many classes that are numbered from 0 or 1 would be taken for amounts."""
    if config.task != "auto" or not _may_number_classes(target, profile, config):
        return []
    numbers = set(profile.whole_numbers() or ())
    are_many = len(numbers) > MOST_NUMBERS_AS_CLASSES and not _mostly_differs(profile)
    if not are_many or min(numbers) > 1 or max(numbers) > 1.2 * len(numbers):
        return []
    return [
        f"{target.name} is read as an amount, since it has {len(numbers):,} different numbers. If "
        "they stand for classes, set dataset.task=classification."
    ]


def _without_dashes(target: Column, profile: Profile, config: DatasetConfig) -> Column:
    """A dash is no label, unless the labels are signs, or it is one of only two."""
    is_one_label = label_form(config) in (LabelForm.ANY, LabelForm.ONE_LABEL)
    if type(target) is not CategoryColumn or not is_one_label:
        return target
    labels = profile.example_counts
    if "+" in labels or (_NO_LABEL in profile.missing_spellings and len(labels) < 2):
        return target
    return replace(target, missing=tuple(dict.fromkeys([*target.missing, _NO_LABEL])))


def _may_number_classes(target: Column, profile: Profile, config: DatasetConfig) -> bool:
    may_be_classes = label_form(config) in (LabelForm.ANY, LabelForm.ONE_LABEL)
    are_whole = not profile.any_example_matches(r"[^-\d]")
    return isinstance(target, NumberColumn) and are_whole and may_be_classes


def _as_classes(target: Column, profile: Profile) -> Column:
    missing = {*target.missing, *profile.missing_spellings}
    return CategoryColumn(target.name, is_target=True, missing=tuple(sorted(missing)))
