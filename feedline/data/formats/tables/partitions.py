"""Folders such as `region=north`, which give the files below them a column."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.columns import saved
from feedline.data.formats.tables.table_file import Cells, TableFile, WrappedTable

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def with_partition_columns(
    parts: Mapping[str, Sequence[TableFile]], config: DatasetConfig
) -> dict[str, list[TableFile]]:
    """A folder above all of the data is no partition, unless the settings or a run ask for it."""
    tables = [table for part in parts.values() for table in part]
    all_values = [_partition_values(table) for table in tables]
    wanted = {config.target, config.series, *config.split_columns, *config.drop}
    if config.inferred:
        wanted |= set(saved.read_names(config.inferred))
    keys = [
        key
        for key in all_values[0]
        if key in wanted or len({values.get(key) for values in all_values}) > 1
    ]
    return {
        part: [_Partition(table, keys) if keys else table for table in tables]
        for part, tables in parts.items()
    }


class _Partition(WrappedTable):
    def __init__(self, table: TableFile, keys: list[str]) -> None:
        super().__init__(table)
        values = _partition_values(table)
        self._values = {
            key: values[key] for key in keys if key in values and key not in table.names
        }
        self.names = [*table.names, *self._values]
        passed_over = table.declared.passed_over | set(self._values)
        self.declared = replace(table.declared, passed_over=passed_over)

    def cells(self, piece: Any, names: list[str], numbers: list[str] | None) -> Cells:
        in_file = [name for name in names if name not in self._values]
        if numbers is not None:
            numbers = [name for name in numbers if name not in self._values]
        # One column is read in any case, to count the rows.
        cells = self._table.cells(piece, in_file or self.names[:1], numbers)
        constant = {
            name: pa.repeat(self._values[name], cells.count)
            for name in names
            if name in self._values
        }
        return replace(cells, columns=cells.columns | constant)


def _partition_values(table: TableFile) -> dict[str, str]:
    """From the outermost folder to the file's own."""
    folders = list(takewhile(lambda name: "=" in name[1:], reversed(table.path.parent.parts)))
    pairs = (map(unquote, folder.split("=", 1)) for folder in reversed(folders))
    return {key: "" if value == _NO_VALUE else value for key, value in pairs}
