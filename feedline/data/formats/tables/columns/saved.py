"""A table's columns as a run saves them: the plain values of `Source.inferred`.

Checkpoints hold these keys, in this order, so neither may change without a migration.
"""

from collections.abc import Sequence
from typing import Any

from feedline.data.formats.tables.columns.kinds import (
    CategoryColumn,
    ClockColumn,
    Column,
    DateColumn,
    ImageColumn,
    LabelListColumn,
    NumberColumn,
    TextColumn,
)

Inferred = dict[str, Any]
_COLUMN_OF_KIND: dict[str, type[Column]] = {
    column.kind: column
    for column in (
        NumberColumn,
        DateColumn,
        ClockColumn,
        CategoryColumn,
        LabelListColumn,
        ImageColumn,
        TextColumn,
    )
}


def write_inferred(
    names: Sequence[str],
    columns: Sequence[Column],
    part_column: str | None,
    target_alias: str | None,
) -> Inferred:
    """`names` are all that the training file has, and `columns` are those that are used."""
    roles = {"part_column": part_column, "target_alias": target_alias}
    return {
        "names": list(names),
        "columns": [_write_column(column) for column in columns],
        **{role: name for role, name in roles.items() if name},
    }


def read_roles(inferred: Inferred) -> tuple[str | None, str | None]:
    """The column that gave the parts, and another name of the target."""
    return inferred.get("part_column"), inferred.get("target_alias")


def read_names(inferred: Inferred) -> list[str]:
    return list(inferred["names"])


def read_columns(inferred: Inferred) -> list[Column]:
    return [_read_column(saved) for saved in inferred["columns"]]


def with_target_named(inferred: Inferred | None, name: object) -> Inferred | None:
    """The saved columns, for a new file that has another name for the target.

    They stay as they are without a name, for a run on no table, and for several targets.
    """
    if not inferred or not is_of_a_table(inferred) or name is None:
        return inferred
    if sum(saved["is_target"] for saved in inferred["columns"]) > 1:
        return inferred
    columns = [
        saved | {"name": str(name)} if saved["is_target"] else saved
        for saved in inferred["columns"]
    ]
    return inferred | {"columns": columns}


def has_dates(inferred: Inferred | None) -> bool:
    """Whether a run was trained on a table with a column of dates."""
    if not inferred:
        return False
    return any(saved["kind"] == DateColumn.kind for saved in inferred.get("columns", ()))


def is_of_a_table(inferred: object) -> bool:
    """A user's format may save anything else."""
    return isinstance(inferred, dict) and {"names", "columns"} <= inferred.keys()


def has_image_input(inferred: Inferred) -> bool:
    return any(saved["kind"] == ImageColumn.kind for saved in inferred["columns"])


def lone_text_input(inferred: Inferred) -> str | None:
    """The name of a run's only input, if that is a text."""
    inputs = [saved for saved in inferred["columns"] if not saved["is_target"]]
    return inputs[0]["name"] if [saved["kind"] for saved in inputs] == [TextColumn.kind] else None


def _write_column(column: Column) -> dict[str, Any]:
    return {
        "name": column.name,
        "kind": column.kind,
        "is_target": column.is_target,
        "form": column.form,
        "has_time": column.has_time,
        "missing": list(column.missing),
        **({"classes": list(column.classes)} if column.classes else {}),
    }


def _read_column(saved: dict[str, Any]) -> Column:
    return _COLUMN_OF_KIND[saved["kind"]](
        name=saved["name"],
        is_target=saved["is_target"],
        form=saved["form"],
        has_time=saved["has_time"],
        missing=tuple(saved["missing"]),
        classes=tuple(saved.get("classes", ())),
    )
