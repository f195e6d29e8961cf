"""A table, a view or a query of an SQLite database. A file, a folder or a glob of them."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Literal

from feedline import Auto, DatasetConfig, StreamedSource
from feedline.data.formats import (
    TableHints,
    database_tables,
    table_files,
    table_kinds_at,
    table_sources,
    with_found_images,
    write_churn,
)


def recognises(config: DatasetConfig) -> bool:
    return "sqlite" in table_kinds_at(config)


def write_sample(folder: Path) -> Path:
    import pandas as pd

    path, frame = folder / "churn.sqlite", pd.read_csv(write_churn(folder))
    with closing(sqlite3.connect(path)) as database:
        frame.to_sql("subscribers", database, index=False, if_exists="replace")
    return path


def sources(
    config: DatasetConfig,
    *,
    table: str | None = None,
    query: str | None = None,
    decimal: Literal["auto", "point", "comma"] = "auto",
    day_first: Auto | bool = "auto",
    missing: list[str] | None = None,
    numeric: list[str] | None = None,
    categorical: list[str] | None = None,
    root: str | None = None,
    extension: str | None = None,
) -> dict[str, StreamedSource]:
    files = table_files(config, "sqlite")
    tables = database_tables(files, config, table=table, query=query)
    return table_sources(
        with_found_images(tables, config, root=root, extension=extension),
        config,
        TableHints(decimal, day_first, missing or (), numeric or (), categorical or ()),
    )
