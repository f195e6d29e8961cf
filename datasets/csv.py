"""A table: delimited text, ARFF or Parquet. A file, a folder or a glob of shards."""

from pathlib import Path
from typing import Literal

from feedline import DatasetConfig, FeedlineError, StreamedSource
from feedline.data.formats import (
    TableHints,
    open_table,
    table_files,
    table_kind,
    table_kinds_at,
    table_sources,
    with_found_images,
    write_churn,
)

write_sample = write_churn
Auto = Literal["auto"]


def recognises(config: DatasetConfig) -> list[str]:
    """This file serves two choices, and so names those that fit."""
    kinds = table_kinds_at(config) - {"json", "feather", "sqlite", "workbook"}
    return sorted({"parquet" if kind == "parquet" else "csv" for kind in kinds})


def sources(
    config: DatasetConfig,
    *,
    header: Auto | bool = "auto",
    skip_rows: Auto | int = "auto",
    delimiter: str = "auto",
    decimal: Literal["auto", "point", "comma"] = "auto",
    day_first: Auto | bool = "auto",
    missing: list[str] | None = None,
    numeric: list[str] | None = None,
    categorical: list[str] | None = None,
    root: str | None = None,
    extension: str | None = None,
) -> dict[str, StreamedSource]:
    tables = {}
    for part, paths in table_files(config, "csv").items():
        # A trained run takes its new data in any container.
        if config.inferred is None:
            _refuse_other_formats(paths[0], config)
        tables[part] = [
            open_table(path, config, delimiter=delimiter, header=header, skip_rows=skip_rows)
            for path in paths
        ]
    hints = TableHints(decimal, day_first, missing or (), numeric or (), categorical or ())
    found = with_found_images(tables, config, root=root, extension=extension)
    return table_sources(found, config, hints)


def _refuse_other_formats(path: Path, config: DatasetConfig) -> None:
    kind = table_kind(path, config)
    if kind == "json":
        raise FeedlineError(f"{path} is JSON. Use dataset=json.")
    if kind == "sqlite":
        raise FeedlineError(f"{path} is an SQLite database. Use dataset=sqlite.")
    if kind == "feather" and path.suffix.lower() == ".csv":
        raise FeedlineError(f"{path} is a Feather file, despite its name. Use dataset=feather.")
