"""Beside text or images, an empty cell, an empty list or a number may mean something else."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.columns.kinds import (
    MAY_HAVE_NO_LABELS,
    OPTIONAL,
    WITHOUT_ZEROS,
    CategoryColumn,
    Column,
    NumberColumn,
)
from feedline.data.formats.tables.columns.mixed.choice import Decision, reads_mixed_samples
from feedline.data.formats.tables.columns.mixed.target import doubt_about_numbers, mixed_target
from feedline.data.formats.tables.columns.profile import Profile
from feedline.data.formats.tables.table_file import Declared, TableFile
from feedline.data.targets.label_forms import LabelForm, label_form

_POSTAL_CODE = re.compile(r"(?i)(.*[\W_])?(zip([ _.-]?code)?|post(al)?[ _.-]?code)")


def settle_mixed(
    decision: Decision,
    profiles: Mapping[str, Profile],
    declared: Declared,
    config: DatasetConfig,
    *,
    named: Collection[str],
    has_names_beside: bool,
) -> None:
    """`named` are the columns whose kind the user has said."""
    inputs = [column for column in decision.columns if not column.is_target]
    has_one_target = len(decision.columns) == len(inputs) + 1
    is_mixed = reads_mixed_samples(config)
    for at, column in enumerate(decision.columns):
        name, profile = column.name, profiles[column.name]
        if column.holds_images and len(inputs) > 1 and is_mixed:
            decision.columns[at] = replace(column, form=OPTIONAL)
        elif is_mixed and _may_have_no_labels(column, declared, config):
            decision.columns[at] = replace(column, form=MAY_HAVE_NO_LABELS)
        elif name in named:
            continue
        elif column.is_target and has_one_target:
            decision.columns[at] = mixed_target(
                column,
                profile,
                inputs,
                config,
                class_names=declared.class_names.get(name, ()),
                has_names_beside=has_names_beside,
            )
            decision.warnings += doubt_about_numbers(decision.columns[at], profile, config)
        elif is_mixed and _holds_postal_codes(column, profile):
            missing = tuple(sorted({*column.missing, *profile.missing_spellings}))
            decision.columns[at] = CategoryColumn(name, form=WITHOUT_ZEROS, missing=missing)
            decision.notes.append(
                f"{name} holds postal codes, read as categories (dataset.numeric)."
            )


def with_empty_lists_of(tables: Sequence[TableFile], column: Column) -> Column:
    """A trained run's column, for new files. In one without lists, an empty cell is missing."""
    have_lists = all(table.declared.has_empty_lists for table in tables)
    is_lost = column.form == MAY_HAVE_NO_LABELS and not have_lists
    return replace(column, form=Column.form) if is_lost else column


def _may_have_no_labels(column: Column, declared: Declared, config: DatasetConfig) -> bool:
    holds_lists = column.name in declared.label_lists and declared.has_empty_lists
    are_wanted = label_form(config) in (LabelForm.ANY, LabelForm.LABEL_LIST)
    return column.is_target and isinstance(column, CategoryColumn) and holds_lists and are_wanted


def _holds_postal_codes(column: Column, profile: Profile) -> bool:
    is_number_input = isinstance(column, NumberColumn) and not column.is_target
    return is_number_input and bool(_POSTAL_CODE.fullmatch(column.name) and profile.whole_numbers())
