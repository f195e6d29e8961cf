"""A Parquet file as the entries that the same list would have in JSON lines."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.table_file import unparsed_cells
from feedline.data.formats.tables.typed.parquet import ParquetTable
from feedline.data.targets.label_forms import LABEL_SEPARATOR


def parquet_entries(path: Path, config: DatasetConfig) -> Iterator[dict[str, Any]]:
    table = ParquetTable(path, config)
    for cells in unparsed_cells(table, table.names):
        rows = pa.table(cells.columns)
        # A file that holds the images themselves is a table, whatever lies beside it.
        if any(map(pa.types.is_large_binary, rows.schema.types)):
            return
        for batch in rows.to_batches(max_chunksize=1024):
            for entry in batch.to_pylist():
                for name in table.declared.label_lists:
                    entry[name] = entry[name].split(LABEL_SEPARATOR) if entry[name] else []
                yield entry
