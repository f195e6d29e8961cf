"""A table: delimited text, ARFF or Parquet. A file, a folder or a glob of shards."""

from typing import Literal

from feedline import DatasetConfig, FeedlineError, StreamedSource
from feedline.data.formats import (
    TableHints,
    files_by_part,
    open_table,
    table_kind,
    table_kinds_at,
    table_sources,
    with_found_images,
    write_churn,
)

write_sample = write_churn
Auto = Literal["auto"]
_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", ".arff")


def recognises(config: DatasetConfig) -> list[str]:
    """This file serves two choices, and so names those that fit."""
    kinds = table_kinds_at(config) - {"json", "workbook"}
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
    for part, paths in files_by_part(config.paths(), _SUFFIXES).items():
        # A trained run takes its new data in any container.
        if config.inferred is None and table_kind(paths[0], config) == "json":
            raise FeedlineError(f"{paths[0]} is JSON. Use dataset=json.")
        tables[part] = [
            open_table(path, config, delimiter=delimiter, header=header, skip_rows=skip_rows)
            for path in paths
        ]
    hints = TableHints(decimal, day_first, missing or (), numeric or (), categorical or ())
    found = with_found_images(tables, config, root=root, extension=extension)
    return table_sources(found, config, hints)
