"""Tables as new data for a run whose texts came from no table, and so have made-up names."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from feedline.data.formats.tables.columns import saved
from feedline.data.formats.tables.columns.kinds import Column
from feedline.data.formats.tables.table_file import Cells, TableFile, WrappedTable, unparsed_cells
from feedline.data.formats.texts.roles import Roles, names_as_trained

log = logging.getLogger(__name__)
#: In what a source infers, this says that new data need not have the same names.
ANY_NAMES = {"takes_any_names": True}
_ROWS_LOOKED_AT = 1000


def inferred_from(columns: Sequence[Column]) -> saved.Inferred:
    """What a table with just these columns would have inferred."""
    names = [column.name for column in columns]
    return saved.write_inferred(names, columns, None, None) | ANY_NAMES


def as_trained(table: TableFile, inferred: saved.Inferred) -> TableFile:
    """The table, with the run's names for the columns that evidently hold the texts and labels."""
    trained = Roles.of_run(inferred)
    if trained is None or not ANY_NAMES.items() <= inferred.items():
        return table
    first = next((cells for cells in unparsed_cells(table, table.names) if cells.count), None)
    if first is None:
        return table
    columns = [
        ["" if cell is None else str(cell) for cell in cells[:_ROWS_LOOKED_AT].tolist()]
        for cells in first.columns.values()
    ]
    has_names = table.has_names and not table.declared.is_numbered
    names = names_as_trained(table.names if has_names else None, columns, trained, table.path)
    for old, new in zip(table.names, names, strict=True):
        if has_names and old != new and new in trained.texts:
            log.info(f"The run's {new} is read from the column {old}.")
    return table if names == table.names else _RenamedTable(table, names)


class _RenamedTable(WrappedTable):
    """The old names can still be read, as `keep=` does."""

    def __init__(self, table: TableFile, names: list[str]) -> None:
        super().__init__(table)
        self.names, self.has_names = names, True
        self._old_name = dict(zip(names, table.names, strict=True))
        new_name = dict(zip(table.names, names, strict=True))
        self.declared = replace(
            table.declared,
            index=[*table.declared.index, *(name for name in table.names if name not in names)],
            targets=[new_name[name] for name in table.declared.targets],
            is_numbered=False,
        )

    def cells(self, piece: Any, names: list[str], numbers: list[str] | None) -> Cells:
        old_name = {name: self._old_name.get(name, name) for name in names}
        old_names = list(dict.fromkeys(old_name.values()))
        cells = self._table.cells(piece, old_names, None if numbers is None else [])
        columns = {name: cells.columns[old] for name, old in old_name.items()}
        return replace(cells, columns=columns, matrix=None)
