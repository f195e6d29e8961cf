"""What the target's cells mean in a table with text or images."""

import re
from collections.abc import Sequence
from dataclasses import replace

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.columns.kinds import CategoryColumn, Column, NumberColumn
from feedline.data.formats.tables.columns.mixed.choice import reads_mixed_samples
from feedline.data.formats.tables.columns.profile import Profile
from feedline.data.targets.label_forms import LabelForm, label_form
from feedline.data.targets.stored import MOST_NUMBERS_AS_CLASSES

_NAMES_CLASSES = re.compile(r"(?i)label|class|categor|intent|topic")
#: As in `label_count` and `topic_score`.
_NAMES_AN_AMOUNT = re.compile(
    r"(?i)^(n|num|number)[ _.-]|(?<![a-z])(count|size|score|rating|price|total|length)s?$"
)
#: SNLI and OCNLI write this where their annotators did not agree.
_NO_LABEL = "-"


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
    is_named_so = _is_named_like_classes(target.name) and not _mostly_differs(profile)
    if may_number_classes and (numbers_images or is_named_so or (has_names_beside and are_many)):
        target = _as_classes(target, profile)
    return _without_dashes(target, profile, config)


def _is_named_like_classes(name: str) -> bool:
    return bool(_NAMES_CLASSES.search(name)) and not _NAMES_AN_AMOUNT.search(name)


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
