"""A table as Feather, or as an Arrow file or stream. A file, a folder or a glob of shards."""

import re
from pathlib import Path
from typing import Literal

from feedline import Auto, DatasetConfig, StreamedSource
from feedline.data.formats import (
    TableHints,
    open_table,
    table_files,
    table_kinds_at,
    table_sources,
    with_found_images,
    write_churn,
)

#: Hugging Face keeps what each `map` or `shuffle` gave beside the data, under such a name.
_CACHED = re.compile(r"cache-[0-9a-f]{16}.*\.arrow")


def recognises(config: DatasetConfig) -> bool:
    return "feather" in table_kinds_at(config)


def write_sample(folder: Path) -> Path:
    import pandas as pd

    pd.read_csv(write_churn(folder)).to_feather(folder / "churn.feather")
    return folder / "churn.feather"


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
    tables = {}
    for part, paths in table_files(config, "feather").items():
        data = [path for path in paths if not _CACHED.fullmatch(path.name)]
        tables[part] = [open_table(path, config) for path in data or paths]
    return table_sources(
        with_found_images(tables, config, root=root, extension=extension),
        config,
        TableHints(decimal, day_first, missing or (), numeric or (), categorical or ()),
    )
