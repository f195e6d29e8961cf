"""A list of images in a workbook, as the CSV text that holds the same table."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from feedline.config.schema import Auto, DatasetConfig
from feedline.data.formats.lists.list_text import ListText
from feedline.data.formats.tables.opening import open_table
from feedline.data.formats.tables.table_file import TableFile, unparsed_cells
from feedline.errors import FeedlineError


@dataclass(frozen=True)
class SheetText(ListText):
    table: TableFile = field(kw_only=True)

    @classmethod
    def of_workbook(cls, path: Path, config: DatasetConfig, header: Auto | bool) -> "SheetText":
        table = open_table(path, config, header=header)
        return cls(path, "utf-8", config.max_record_bytes, table=table)

    def _blocks(self) -> Iterator[bytes]:
        """Empty lines keep each row at its number, so that a message leads to it."""
        names, last_row = self.table.names, 0
        for cells in unparsed_cells(self.table, names):
            if cells.broken:
                raise FeedlineError(cells.broken[0][1])
            text = io.StringIO()
            writer = csv.writer(text, lineterminator="\n")
            if self.table.has_names and not last_row:
                writer.writerow(names)
                last_row = 1
            rows = zip(*(column.tolist() for column in cells.columns.values()), strict=True)
            for number, row in zip(cells.row_numbers or (), rows, strict=True):
                text.write("\n" * (number - last_row - 1))
                writer.writerow(row)
                last_row = number
            yield text.getvalue().encode()
