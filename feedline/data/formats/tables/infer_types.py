"""Decides what each column of a table is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from feedline.data.formats.tables import dates
from feedline.data.formats.tables.cells import Mark, looks_like_a_value
from feedline.data.formats.tables.columns import Column
from feedline.data.formats.tables.profile import Profile
from feedline.errors import FeedlineError, listing

# With this share of numbers or dates, the other cells of a column are mistakes.
_MOSTLY = 0.9
_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid|idx)|(row.?)?index|(row.?)?(n[or]|num|number)?\.?|row|#)"
)
_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|.*[a-z](Id|ID)")
_FEWEST_TO_JUDGE = 20


class NeedsAllRows(FeedlineError):
    """The rows so far leave a choice open. If all of them do, it is the user's."""


@dataclass(frozen=True)
class Hints:
    """What the user said."""

    decimal: Literal["auto", "point", "comma"] = "auto"
    day_first: Literal["auto"] | bool = "auto"
    missing: Sequence[str] = ()
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()


def in_order(name: str, chunks: Sequence[Any], hints: Hints) -> np.ndarray:
    """A column of dates or numbers as values to sort by; NaN where one is missing."""
    profile = Profile(list(hints.missing))
    for chunk in chunks:
        profile.add(chunk)
    kind: Any = _kind(name, profile, is_target=False)
    column = Column(name, "number" if _is_numbers(profile) and kind == "category" else kind)
    if column.kind == "category":
        raise FeedlineError(f"split.time: {name} holds neither dates nor numbers.")
    column, pieces = refit(column, {name: profile}, hints, ","), []
    for chunk in chunks:
        values, unfit = column.read(chunk)
        if unfit is not None and unfit.any():
            raise FeedlineError(
                f"split.time: {chunk[int(unfit.argmax())]} in {name} is not a {column.kind} like "
                "the rest. dataset.missing can name it."
            )
        pieces.append(next(iter(values.values())))
    return np.concatenate(pieces)


def decide(
    profiles: dict[str, Profile], targets: list[str], hints: Hints, delimiter: str | None
) -> tuple[list[Column], list[str]]:
    """The columns to use, and notes on what was inferred."""
    forced = dict.fromkeys(hints.numeric, "number") | dict.fromkeys(hints.categorical, "category")
    kinds = {
        name: forced.get(name) or _kind(name, one, name in targets)
        for name, one in profiles.items()
    }
    numbers = {name: profiles[name] for name, kind in kinds.items() if kind == "number"}
    columns, left_out, notes = [], {}, []
    for position, (name, profile) in enumerate(profiles.items()):
        kind: Any = kinds[name]
        column = Column(name, kind, name in targets, missing=list(hints.missing))
        if kind == "category" and name not in forced and (unit := _unit(profile)):
            raise FeedlineError(
                f"{name} holds numbers with a unit, such as {profile.first[0]}. Remove "
                f"{unit.strip()} from the cells, or name the column in dataset.drop or "
                "dataset.categorical."
            )
        why = None if name in forced or name in targets else _useless(name, profile, kind, position)
        if why:
            left_out[name] = (why, column)
            continue
        if kind == "number":
            column.form = _decimal_mark(name, numbers, hints, delimiter)
        elif kind == "date":
            column.form, column.has_time = _date_form(name, profile, hints), profile.has_time
        elif name in targets:
            # NA may be North America. It is missing if the file's numbers are missing that way.
            in_use = {one for other in numbers.values() for one in other.spellings}
            in_use |= {"NaN", "nan", "<NA>", "#N/A", "NULL", "\\N"}
            column.missing += sorted((profile.spellings & in_use) - {"", "None", "none", "-"})
            if kept := sorted(profile.spellings - {"", "None", "none", *column.missing}):
                notes.append(
                    f"{listing(kept)} in {name} is a class (dataset.missing leaves it out)."
                )
        columns.append(column)
    if all(column.is_target for column in columns):
        columns += [column for why, column in left_out.values() if column.kind == "number"]
    elif left_out:
        reasons = listing([f"{name} ({why})" for name, (why, _) in left_out.items()])
        notes.append(f"Left out: {reasons}. dataset.numeric or dataset.categorical keeps one.")
    if commas := [column.name for column in columns if column.form == "comma"]:
        notes.append(f"Decimal commas in {listing(commas, 4)} (dataset.decimal).")
    for column in columns:
        if column.kind == "date":
            notes.append(
                f"{column.name} holds dates ({column.form}): time, weekday and season are used."
            )
    return columns, notes


def refit(
    column: Column, profiles: dict[str, Profile], hints: Hints, delimiter: str | None
) -> Column:
    """A trained run's column, as a new file spells it. Where that is in doubt, as the run's did."""
    profile = profiles[column.name]
    column = replace(column, missing=list(dict.fromkeys([*column.missing, *hints.missing])))
    if (
        column.kind == "number"
        and (hints.decimal != "auto" or profile.with_point != profile.with_comma)
    ) or (column.kind == "number" and column.form == "comma" and delimiter == ","):
        column.form = _decimal_mark(column.name, profiles, hints, delimiter)
    counts = profile.dates or {}
    if (
        column.kind == "date"
        and counts
        and (counts.get(column.form, 0) < max(counts.values()) or hints.day_first != "auto")
    ):
        column.form = _date_form(column.name, profile, hints)
    return column


def _kind(name: str, profile: Profile, is_target: bool) -> str:
    if profile.given_kind:
        return "category" if is_target and profile.given_kind == "date" else profile.given_kind
    if not profile.present:
        return "category" if profile.spellings & {"None", "none"} and is_target else "number"
    if is_target and any(len(cell) > 15 and cell.isdecimal() for cell in profile.first):
        return "category"  # As floats, such labels would fall together.
    if _is_numbers(profile):
        length, share = profile.usual_length() if profile.zero_padded else (0, 0)
        # 00501 is a code. 07 is more likely an hour.
        is_code = share > _MOSTLY and (length > 2 or is_target)
        return "category" if is_code else "number"
    if (
        max((profile.dates or {}).values(), default=0) >= _MOSTLY * profile.present
        and not is_target
    ):
        return "date"
    return "category"


def _is_numbers(profile: Profile) -> bool:
    others = profile.present - profile.numbers
    if others <= (1 - _MOSTLY) * profile.present or (others == 1 and profile.numbers > 2):
        return True
    if others > profile.numbers:
        return False
    # Many different numbers, and one or two words that stand for a missing one.
    distinct = set(profile.first)
    words = sum(not looks_like_a_value(cell) for cell in distinct)
    return words <= 2 and len(distinct) > _FEWEST_TO_JUDGE


def _unit(profile: Profile) -> str:
    """What follows the number in every cell, as in 12.5 kg."""
    match = profile.first and re.fullmatch(
        r"[-+]?[\d.,]+( ?[^\d\s.,][^\d.,]{0,7})", profile.first[0]
    )
    if not match or len(set(profile.first)) <= _FEWEST_TO_JUDGE:
        return ""
    return (
        match[1]
        if all(
            cell.endswith(match[1]) and looks_like_a_value(cell[: -len(match[1])])
            for cell in profile.first
        )
        else ""
    )


def _useless(name: str, profile: Profile, kind: str, position: int) -> str | None:
    if kind == "date" or not profile.present:
        return None
    has_id_name = bool(_ID_NAME.fullmatch(name) or _INDEX_NAME.fullmatch(name))
    is_enough = profile.present >= _FEWEST_TO_JUDGE
    if kind == "number":
        if not (has_id_name or position == 0) or not (whole := profile.whole_numbers()):
            return None
        is_unique = profile.distinct_share > 0.99
        counts = (
            is_enough and whole[0] < 2 and whole == list(range(whole[0], whole[0] + len(whole)))
        )
        return "a row id" if (has_id_name and is_unique) or counts else None
    if profile.distinct_share > 0.5 and is_enough and profile.words > 3:
        return "free text"
    if profile.distinct_share > (0.5 if has_id_name else 0.9) and (is_enough or has_id_name):
        return "a row id" if has_id_name or profile.words < 1.5 else "free text"
    return None


def _decimal_mark(
    name: str, numbers: dict[str, Profile], hints: Hints, delimiter: str | None
) -> Mark:
    own = numbers[name]
    if hints.decimal != "auto":
        return hints.decimal
    if own.with_point != own.with_comma:
        return "point" if own.with_point > own.with_comma else "comma"
    if not own.has_separator:
        return "point"
    # Only cells such as 1,234 or 1.234, which can be read both ways.
    others = {
        one.with_point > one.with_comma
        for one in numbers.values()
        if one.with_point != one.with_comma
    }
    if len(others) == 1:
        return "point" if others.pop() else "comma"
    example = next((cell for cell in own.first if "," in cell or "." in cell), "1,234")
    if delimiter == "," or ("," not in example and "€" not in example and delimiter != ";"):
        return "point"
    raise NeedsAllRows(
        f"In {name}, {example} may have a decimal mark or a thousands separator. "
        "Say which mark is decimal: dataset.decimal=point or dataset.decimal=comma"
    )


def _date_form(name: str, profile: Profile, hints: Hints) -> str:
    if profile.given_kind:
        return dates.ISO
    counts = profile.dates or {}
    if hints.day_first != "auto":
        agreed = {
            form: n
            for form, n in counts.items()
            if dates.is_day_first(form) in (None, hints.day_first)
        }
        counts = agreed or counts
    best = [form for form, count in counts.items() if count == max(counts.values())]
    if {dates.is_day_first(form) for form in best} >= {True, False}:
        raise NeedsAllRows(
            f"In {name}, day and month cannot be told apart, as in {profile.first[0]}. "
            "Say which is first: dataset.day_first=true or dataset.day_first=false"
        )
    return best[0]
