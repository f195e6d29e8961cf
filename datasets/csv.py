"""A table: delimited text, plain or gzip, or Parquet. A file, a folder or a glob of shards."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from feedline import DatasetConfig, read_file
from feedline.data.formats.sample_data import write_churn
from feedline.data.formats.tables.infer_types import Hints
from feedline.data.formats.tables.source import TableFile, table_sources
from feedline.data.formats.tables.text.table import TextTable
from feedline.data.source import Source
from feedline.errors import FeedlineError
from feedline.files.listing import files_by_part

write_sample = write_churn
Auto = Literal["auto"]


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
) -> Mapping[str, Source]:
    def table(path: Path) -> TableFile:
        start = read_file(path, 0, 4)
        if start == b"PAR1":
            from feedline.data.formats.tables.parquet import ParquetTable

            return ParquetTable(path)
        if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            raise FeedlineError(f"{path} is a workbook or a zip archive. Save or unpack it as CSV.")
        if path.suffix.lower() in (".bz2", ".xz", ".zst", ".7z"):
            raise FeedlineError(f"{path} is packed in a way other than gzip. Unpack it.")
        return TextTable(path, config, delimiter, header, skip_rows)

    files = files_by_part(config.paths(), (".csv", ".tsv", ".parquet", ".pq"))
    hints = Hints(decimal, day_first, missing or (), numeric or (), categorical or ())
    return table_sources(
        {part: list(map(table, paths)) for part, paths in files.items()}, config, hints
    )
