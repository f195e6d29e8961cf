"""A sample submission, read as text."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from feedline.config.schema import DatasetConfig
from feedline.data.formats.objects.frames import is_frame
from feedline.data.formats.tables.opening import binary_kind, open_table
from feedline.data.formats.tables.table_file import TableFile, unparsed_cells
from feedline.data.formats.tables.typed.sqlite.database import Database
from feedline.data.formats.tables.typed.sqlite.table import DatabaseTable
from feedline.errors import FeedlineError
from feedline.files.listing import existing_path
from feedline.files.locating import unpacked
from feedline.files.system import is_file

_UNNAMED = re.compile(r"Unnamed: \d+")


@dataclass(frozen=True)
class Sample:
    path: Path
    columns: dict[str, list[str]]
    delimiter: str

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    @property
    def header(self) -> list[str]:
        """As it is written, where the reader has named a column that had no name."""
        return ["" if _UNNAMED.fullmatch(name) else name for name in self.columns]


def read_sample(like: Any, dataset: DatasetConfig) -> Sample:
    table = _open(like, replace(dataset, inferred=None, target=None, drop=[], encoding="utf-8"))
    columns: dict[str, list[str]] = {name: [] for name in table.names}
    for cells in unparsed_cells(table, table.names):
        if cells.broken:
            raise FeedlineError(f"like: {cells.broken[0][1]}")
        for name, texts in columns.items():
            # Placeholders repeat, so each is kept once.
            seen: dict[Any, str] = {None: ""}
            texts += [seen.setdefault(cell, str(cell)) for cell in cells.columns[name].tolist()]
    delimiter = table.delimiter if table.delimiter and len(table.delimiter) == 1 else ","
    sample = Sample(table.path, columns, delimiter)
    if not len(sample):
        raise FeedlineError(f"like={table.path} has no rows. It needs one for each id.")
    return sample


def _open(like: Any, config: DatasetConfig) -> TableFile:
    if is_frame(like):
        # This imports pandas, which a file need not wait for.
        from feedline.data.formats.tables.typed.frame import FrameTable

        return FrameTable(like, config)
    if isinstance(like, Path):
        like = unpacked(existing_path(str(like), "like"))
    if not isinstance(like, Path) or not is_file(like):
        raise FeedlineError("like= takes a sample submission: a file, or in Python a DataFrame.")
    if binary_kind(like) == "sqlite":
        return _table_in(Database(like, config), config)
    return open_table(like, config, header=True, skip_rows=0)


def _table_in(database: Database, config: DatasetConfig) -> TableFile:
    names = database.table_names()
    likely = [name for name in names if "submi" in name.lower()] or names
    if len(likely) != 1:
        raise FeedlineError(
            f"like={database.path} needs a single table, or one named like sample_submission."
        )
    return DatabaseTable(database, config, name=likely[0])
