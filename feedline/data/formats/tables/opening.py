"""Opens a table with the reader that its first bytes call for."""

from pathlib import Path

from feedline.config.schema import Auto, DatasetConfig
from feedline.data.formats.tables.table_file import TableFile
from feedline.data.formats.tables.text.table import TextTable
from feedline.errors import FeedlineError
from feedline.files.reading import read_file

_PARQUET_MAGIC = b"PAR1"
# A .xlsx workbook is a zip archive. The second is the start of an older .xls.
_WORKBOOK_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_OTHER_COMPRESSIONS = (".bz2", ".xz", ".zst", ".7z")


def open_table(
    path: Path,
    config: DatasetConfig,
    *,
    delimiter: str = "auto",
    header: Auto | bool = "auto",
    skip_rows: Auto | int = "auto",
) -> TableFile:
    """A Parquet file, or delimited text that is plain or gzip. The keywords are for text."""
    magic = read_file(path, 0, 4)
    if magic == _PARQUET_MAGIC:
        # A text table need not wait for the Parquet library to load.
        from feedline.data.formats.tables.parquet import ParquetTable

        return ParquetTable(path)
    if magic in _WORKBOOK_MAGICS:
        raise FeedlineError(f"{path} is a workbook or a zip archive. Save or unpack it as CSV.")
    if path.suffix.lower() in _OTHER_COMPRESSIONS:
        raise FeedlineError(f"{path} is packed in a way other than gzip. Unpack it.")
    return TextTable(path, config, delimiter, header, skip_rows)
