"""A table on a sheet of a workbook: xlsx, xlsm, xlsb, xls or ods. A file, a folder or a glob."""

from typing import Literal

from feedline import Auto, DatasetConfig, StreamedSource
from feedline.data.formats import (
    TableHints,
    table_kinds_at,
    table_sources,
    with_found_images,
    workbook_tables,
    write_churn_workbook,
)

write_sample = write_churn_workbook


def recognises(config: DatasetConfig) -> bool:
    return "workbook" in table_kinds_at(config)


def sources(
    config: DatasetConfig,
    *,
    sheet: str | None = None,
    header: Auto | bool = "auto",
    skip_rows: Auto | int = "auto",
    decimal: Literal["auto", "point", "comma"] = "auto",
    day_first: Auto | bool = "auto",
    missing: list[str] | None = None,
    numeric: list[str] | None = None,
    categorical: list[str] | None = None,
    root: str | None = None,
    extension: str | None = None,
) -> dict[str, StreamedSource]:
    sheets = workbook_tables(config, sheet=sheet, header=header, skip_rows=skip_rows)
    tables = with_found_images(sheets, config, root=root, extension=extension)
    hints = TableHints(decimal, day_first, missing or (), numeric or (), categorical or ())
    return table_sources(tables, config, hints)
