"""MindSpore's MindRecord: one shard of a set, a folder or a glob."""

from typing import Literal

from feedline import Auto, DatasetConfig, StreamedSource
from feedline.data.formats import (
    TableHints,
    holds_mindrecord,
    mindrecord_sources,
    write_shape_records,
)

write_sample = write_shape_records


def recognises(config: DatasetConfig) -> bool:
    return holds_mindrecord(config)


def sources(
    config: DatasetConfig,
    *,
    decimal: Literal["auto", "point", "comma"] = "auto",
    day_first: Auto | bool = "auto",
    missing: list[str] | None = None,
    numeric: list[str] | None = None,
    categorical: list[str] | None = None,
) -> dict[str, StreamedSource]:
    hints = TableHints(decimal, day_first, missing or (), numeric or (), categorical or ())
    return mindrecord_sources(config, hints)
