"""Decides what each column of a table is, from its profile and from what the user said."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from feedline.config.schema import Auto
from feedline.data.formats.tables.cells import DecimalMark
from feedline.data.formats.tables.columns.evidence import (
    holds_numbers,
    likely_kind,
    reason_to_leave_out,
    shared_unit,
)
from feedline.data.formats.tables.columns.kinds import (
    CategoryColumn,
    Column,
    DateColumn,
    NumberColumn,
)
from feedline.data.formats.tables.columns.profile import Profile
from feedline.data.formats.tables.columns.spelling import date_form, decimal_mark, evident_mark
from feedline.errors import FeedlineError, listing

# No class has one of these names, so they are missing in a target too.
_NEVER_A_CLASS = {"NaN", "nan", "<NA>", "#N/A", "NULL", "\\N"}
# These need no note: an empty target is always missing, and None is always a class.
_NEVER_IN_DOUBT = {"", "None", "none"}


@dataclass(frozen=True)
class TableHints:
    """What the user said about a table's cells."""

    decimal: Auto | DecimalMark = "auto"
    day_first: Auto | bool = "auto"
    missing: Sequence[str] = ()
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()


def infer_columns(
    profiles: dict[str, Profile], targets: list[str], hints: TableHints, delimiter: str | None
) -> tuple[list[Column], list[str]]:
    """The columns to use, and notes on what was inferred."""
    forced = _forced_kinds(hints)
    kinds = {
        name: forced.get(name) or likely_kind(profile, is_target=name in targets)
        for name, profile in profiles.items()
    }
    number_profiles = {name: profiles[name] for name in kinds if kinds[name] is NumberColumn}
    columns = []
    left_out: dict[Column, str] = {}
    notes = []
    for position, (name, profile) in enumerate(profiles.items()):
        kind = kinds[name]
        column = kind(name, is_target=name in targets, missing=tuple(hints.missing))
        if kind is CategoryColumn and name not in forced:
            _refuse_units(name, profile)
        must_stay = name in forced or column.is_target
        reason = None if must_stay else reason_to_leave_out(name, profile, kind, position)
        if reason:
            left_out[column] = reason
            continue
        if kind is NumberColumn:
            mark = decimal_mark(name, number_profiles, hints.decimal, delimiter)
            column = replace(column, form=mark)
        elif kind is DateColumn:
            form = date_form(name, profile, hints.day_first)
            column = replace(column, form=form, has_time=profile.has_time)
        elif column.is_target:
            column = _with_missing_labels(column, profile, number_profiles.values())
            notes += _notes_on_classes(column, profile)
        columns.append(column)
    if all(column.is_target for column in columns):
        # With no other input, numbers that look like a row id are better than nothing.
        columns += [column for column in left_out if isinstance(column, NumberColumn)]
    elif left_out:
        reasons = listing([f"{column.name} ({reason})" for column, reason in left_out.items()])
        notes.append(f"Left out: {reasons}. dataset.numeric or dataset.categorical keeps one.")
    return columns, notes + _notes_on_spelling(columns)


def respell(
    column: Column, profiles: dict[str, Profile], hints: TableHints, delimiter: str | None
) -> Column:
    """A trained run's column, as a new file spells it. Where that is in doubt, as the run's did."""
    profile = profiles[column.name]
    form = column.form
    if isinstance(column, NumberColumn):
        is_evident = hints.decimal != "auto" or evident_mark(profile) is not None
        clashes_with_delimiter = form == "comma" and delimiter == ","
        if is_evident or clashes_with_delimiter:
            form = decimal_mark(column.name, profiles, hints.decimal, delimiter)
    elif isinstance(column, DateColumn) and profile.date_counts:
        another_fits_better = profile.date_counts.get(form, 0) < max(profile.date_counts.values())
        if another_fits_better or hints.day_first != "auto":
            form = date_form(column.name, profile, hints.day_first)
    missing = tuple(dict.fromkeys([*column.missing, *hints.missing]))
    return replace(column, form=form, missing=missing)


def sortable_values(name: str, chunks: Sequence[pa.Array], hints: TableHints) -> np.ndarray:
    """A column of dates or numbers as values to sort by; NaN where one is missing."""
    profile = Profile(hints.missing)
    for chunk in chunks:
        profile.add(chunk)
    kind = likely_kind(profile, is_target=False)
    if kind is CategoryColumn:
        if not holds_numbers(profile):
            raise FeedlineError(f"split.time: {name} holds neither dates nor numbers.")
        kind = NumberColumn  # Codes such as 0042 have an order too.
    column = respell(kind(name), {name: profile}, hints, ",")
    pieces = []
    for chunk in chunks:
        values, unfit = column.read(chunk)
        if unfit is not None and unfit.any():
            raise FeedlineError(
                f"split.time: {chunk[int(unfit.argmax())]} in {name} is not a {column.kind} like "
                "the rest. dataset.missing can name it."
            )
        # The first field of a date is the days since 1970.
        pieces.append(next(iter(values.values())))
    return np.concatenate(pieces)


def _forced_kinds(hints: TableHints) -> dict[str, type[Column]]:
    kinds: dict[str, type[Column]] = dict.fromkeys(hints.numeric, NumberColumn)
    kinds.update(dict.fromkeys(hints.categorical, CategoryColumn))
    return kinds


def _refuse_units(name: str, profile: Profile) -> None:
    if unit := shared_unit(profile):
        raise FeedlineError(
            f"{name} holds numbers with a unit, such as {profile.examples[0]}. Remove "
            f"{unit.strip()} from the cells, or name the column in dataset.drop or "
            "dataset.categorical."
        )


def _with_missing_labels(
    target: Column, profile: Profile, number_profiles: Iterable[Profile]
) -> Column:
    """NA may be North America. It is missing only if the file's numbers are missing that way."""
    means_missing = _NEVER_A_CLASS.union(*(other.missing_spellings for other in number_profiles))
    missing = (profile.missing_spellings & means_missing) - _NEVER_IN_DOUBT - {"-"}
    return replace(target, missing=(*target.missing, *sorted(missing)))


def _notes_on_classes(target: Column, profile: Profile) -> list[str]:
    classes = sorted(profile.missing_spellings - _NEVER_IN_DOUBT - set(target.missing))
    if not classes:
        return []
    return [f"{listing(classes)} in {target.name} is a class (dataset.missing leaves it out)."]


def _notes_on_spelling(columns: list[Column]) -> list[str]:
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
