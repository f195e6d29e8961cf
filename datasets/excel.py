"""A table on a sheet of a workbook: xlsx, xlsm, xlsb, xls or ods. A file, a folder or a glob."""

from typing import Any, Literal

from feedline import Auto, DatasetConfig, StreamedSource
from feedline.data.formats import (
    TableHints,
    open_sheets,
    open_table,
    table_files,
    table_kind,
    table_kinds_at,
    table_sources,
    with_found_images,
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
    files = table_files(config, "excel")
    tables: dict[str, list[Any]] = {}
    for part, paths in files.items():
        for path in paths:
            if table_kind(path, config) == "workbook":
                opened = open_sheets(
                    path, config, part, sheet=sheet, header=header, skip_rows=skip_rows
                )
            else:
                opened = {part: [open_table(path, config, header=header, skip_rows=skip_rows)]}
            for name, sheets in opened.items():
                # A part that has files of its own takes no sheets from another's.
                if name == part or name not in files:
                    tables.setdefault(name, []).extend(sheets)
    found = with_found_images(tables, config, root=root, extension=extension)
    hints = TableHints(decimal, day_first, missing or (), numeric or (), categorical or ())
    return table_sources(found, config, hints)
