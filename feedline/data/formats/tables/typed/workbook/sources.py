"""Opens the sheets of each part, for `dataset=excel`."""

from feedline.config.schema import Auto, DatasetConfig
from feedline.data.formats.tables.opening import open_table, table_kind
from feedline.data.formats.tables.table_file import TableFile
from feedline.data.formats.tables.typed.workbook.signature import WORKBOOK_SUFFIXES
from feedline.files.listing import files_by_part


def workbook_tables(
    config: DatasetConfig,
    *,
    sheet: str | None = None,
    header: Auto | bool = "auto",
    skip_rows: Auto | int = "auto",
) -> dict[str, list[TableFile]]:
    """The tables of each part. The names of folders, files or sheets say which part is which."""
    # Recognising another format need not wait for the library to load.
    from feedline.data.formats.tables.typed.workbook.sheets import Sheets

    files = files_by_part(config.paths(), WORKBOOK_SUFFIXES)
    # New data for a trained run is one table. A part that has files of its own takes no sheets.
    open_parts = {"val", "test"} - files.keys() if config.inferred is None else set()
    tables: dict[str, list[TableFile]] = {part: [] for part in files}
    for part, paths in files.items():
        for path in paths:
            if table_kind(path, config) != "workbook":
                tables[part].append(open_table(path, config, header=header, skip_rows=skip_rows))
                continue
            sheets = Sheets(path, config, header, skip_rows)
            if sheet is not None:
                tables[part] += sheets.named(sheet)
            elif part == "train" and open_parts and (by_part := sheets.by_part()):
                for own_part in by_part.keys() & {"train", *open_parts}:
                    tables.setdefault(own_part, []).extend(by_part[own_part])
            else:
                tables[part].append(sheets.likeliest(part))
    return {part: tables[part] for part in ("train", "val", "test") if part in tables}
