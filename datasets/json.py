"""A table as JSON: a record on each line, or an array of them. A file, a folder or a glob."""

from typing import Literal

from feedline import Auto, DatasetConfig, StreamedSource
from feedline.data.formats import (
    TableHints,
    open_table,
    table_files,
    table_kinds_at,
    table_sources,
    with_found_images,
)


def recognises(config: DatasetConfig) -> bool:
    return "json" in table_kinds_at(config)


def sources(
    config: DatasetConfig,
    *,
    decimal: Literal["auto", "point", "comma"] = "auto",
    day_first: Auto | bool = "auto",
    missing: list[str] | None = None,
    numeric: list[str] | None = None,
    categorical: list[str] | None = None,
    root: str | None = None,
    extension: str | None = None,
) -> dict[str, StreamedSource]:
    tables = {
        part: [open_table(path, config) for path in paths]
        for part, paths in table_files(config, "json").items()
    }
    return table_sources(
        with_found_images(tables, config, root=root, extension=extension),
        config,
        TableHints(decimal, day_first, missing or (), numeric or (), categorical or ()),
    )
