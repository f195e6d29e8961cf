"""Opens the sheets of one workbook, for `dataset=excel`."""

from pathlib import Path

from feedline.config.schema import Auto, DatasetConfig
from feedline.data.formats.tables.table_file import TableFile


def open_sheets(
    path: Path,
    config: DatasetConfig,
    part: str = "train",
    *,
    sheet: str | None = None,
    header: Auto | bool = "auto",
    skip_rows: Auto | int = "auto",
) -> dict[str, list[TableFile]]:
    """The tables for `part`. The names of a training file's sheets may give further parts."""
    # Recognising another format need not wait for the library to load.
    from feedline.data.formats.tables.typed.workbook.sheets import Sheets

    sheets = Sheets(path, config, header, skip_rows)
    if sheet is not None:
        return {part: sheets.named(sheet)}
    # New data for a trained run is one table.
    may_have_parts = part == "train" and config.inferred is None
    return (sheets.by_part() if may_have_parts else {}) or {part: [sheets.likeliest(part)]}
