"""A table's columns as a run saves them: the plain values of `Source.inferred`.

Checkpoints hold these keys, in this order, so neither may change without a migration.
"""

from collections.abc import Sequence
from typing import Any

from feedline.data.formats.tables.columns.kinds import (
    CategoryColumn,
    Column,
    DateColumn,
    NumberColumn,
)

Inferred = dict[str, Any]
_COLUMN_OF_KIND: dict[str, type[Column]] = {
    "number": NumberColumn,
    "date": DateColumn,
    "category": CategoryColumn,
}


def write_inferred(names: Sequence[str], columns: Sequence[Column]) -> Inferred:
    """`names` are all that the training file has, and `columns` are those that are used."""
    return {"names": list(names), "columns": [_write_column(column) for column in columns]}


def read_names(inferred: Inferred) -> list[str]:
    return list(inferred["names"])


def read_columns(inferred: Inferred) -> list[Column]:
    return [_read_column(saved) for saved in inferred["columns"]]


def with_target_named(inferred: Inferred | None, name: object) -> Inferred | None:
    """The saved columns, for a new file that has another name for the target.

    They stay as they are without a name, for a run on no table, and for several targets.
    """
    if not inferred or name is None:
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


def _write_column(column: Column) -> dict[str, Any]:
    return {
        "name": column.name,
        "kind": column.kind,
        "is_target": column.is_target,
        "form": column.form,
        "has_time": column.has_time,
        "missing": list(column.missing),
    }


def _read_column(saved: dict[str, Any]) -> Column:
    return _COLUMN_OF_KIND[saved["kind"]](
        name=saved["name"],
        is_target=saved["is_target"],
        form=saved["form"],
        has_time=saved["has_time"],
        missing=tuple(saved["missing"]),
    )
