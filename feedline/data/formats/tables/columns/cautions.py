"""Notes and warnings about columns that are used, but may not mean what the user expects."""

from collections.abc import Mapping, Sequence

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.columns.evidence import loses_last_digits
from feedline.data.formats.tables.columns.kinds import CategoryColumn, Column, NumberColumn
from feedline.data.formats.tables.columns.profile import Profile
from feedline.data.targets.stored import MOST_NUMBERS_AS_CLASSES, parse_number
from feedline.errors import listing
from feedline.files.names.parts import parts_of

#: These need no note: an empty target is always missing, and None is always a class.
NEVER_IN_DOUBT = {"", "None", "none"}
_SAYS_TOTAL = r"(?i)^(sub-? ?)?totals?:?$|. total:?$|^(sub-?total|total for) "


def cautions(
    columns: Sequence[Column], profiles: Mapping[str, Profile], config: DatasetConfig
) -> list[str]:
    numbers = [column for column in columns if isinstance(column, NumberColumn)]
    categories = [column.name for column in columns if isinstance(column, CategoryColumn)]
    warnings = []
    if long := [column.name for column in numbers if loses_last_digits(profiles[column.name])]:
        warnings.append(
            f"The whole numbers in {listing(long)} are so long that floats lose their last digits, "
            "and some become equal. dataset.categorical keeps them apart."
        )
    if totals := [name for name in categories if profiles[name].any_example_matches(_SAYS_TOTAL)]:
        warnings.append(
            f"Some rows say Total in {listing(totals)}, and are samples. If they are sums of other "
            "rows, remove them."
        )
    for name in categories:
        if _mentions_parts(profiles[name]) and config.finds_part_column:
            warnings.append(
                f"{name} names parts such as train, but other things too, and so gives no split. "
                "dataset.drop leaves it out."
            )
    for target in numbers:
        if target.is_target and config.task == "auto" and _has_equal_labels(profiles[target.name]):
            warnings.append(
                f"{target.name} is read as numbers, so labels such as 1.1 and 1.10 are one value. "
                "dataset.task=classification keeps them as they are written."
            )
    return warnings


def notes_on_classes(target: Column, profile: Profile) -> list[str]:
    classes = sorted(profile.missing_spellings - NEVER_IN_DOUBT - set(target.missing))
    if not classes:
        return []
    return [f"{listing(classes)} in {target.name} is a class (dataset.missing leaves it out)."]


def notes_on_spelling(columns: list[Column]) -> list[str]:
    notes = []
    with_commas = [column.name for column in columns if column.form == "comma"]
    if with_commas:
        notes.append(f"Decimal commas in {listing(with_commas, 4)} (dataset.decimal).")
    for column in columns:
        if column.holds_dates:
            notes.append(
                f"{column.name} holds dates ({column.form}): time, weekday and season are used."
            )
    return notes


def _mentions_parts(profile: Profile) -> bool:
    if not profile.any_example_matches(r"(?i)^train(ing)?$"):
        return False
    parts = set(parts_of(set(profile.examples)).values())
    return None in parts and len(parts) > 2


def _has_equal_labels(target: Profile) -> bool:
    labels = set(target.examples)
    if len(labels) > MOST_NUMBERS_AS_CLASSES:
        return False
    fractions = [number for number in map(parse_number, labels) if number and number % 1]
    return len(set(fractions)) < len(fractions)
