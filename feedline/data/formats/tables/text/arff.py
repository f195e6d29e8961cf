"""An ARFF file, as Weka and OpenML write it: the attributes, and then rows with commas."""

import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.column_names import made_distinct
from feedline.data.formats.tables.table_file import Cells, Declared, TableFile
from feedline.data.formats.tables.text.pieces import Piece, TextFile
from feedline.errors import FeedlineError

_VALUE = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_VALUE}|[^\s{{]+)\s*(.*)")
_CELL = re.compile(rf"(?:^|,)\s*+({_VALUE}|[^,]*+)")


class ArffTable(TableFile):
    """The whole file is one shard."""

    unit = "line"
    delimiter = ","

    def __init__(self, path: Path, config: DatasetConfig) -> None:
        self.path = path
        self._file = TextFile.from_config(path, config)
        self._most_columns = config.max_columns
        attributes, self._header_lines = self._read_header()
        self.names = list(made_distinct([name for name, _ in attributes]))
        kinds = zip(self.names, attributes, strict=True)
        nominal = frozenset(name for name, (_, kind) in kinds if kind.startswith("{"))
        self.declared = Declared(categorical=nominal)

    def shards(self) -> list[None]:
        return [None]

    def pieces(self, shard: None) -> Iterator[Piece]:
        return self._file.pieces(skip_lines=self._header_lines)

    def cells(self, piece: Piece, names: list[str], numbers: list[str] | None) -> Cells:
        rows, row_numbers, broken = [], [], []
        for number, line in self._file.lines(piece):
            if line.startswith("%"):
                continue
            if line.startswith("{"):
                raise FeedlineError(f"{self.path} is a sparse ARFF file. Save it with all values.")
            cells = _CELL.findall(line) if line.count(",") <= self._most_columns else []
            if len(cells) == len(self.names):
                rows.append(cells)
                row_numbers.append(number)
            else:
                problem = f"its fields do not match the {len(self.names)} attributes."
                broken.append((len(rows), f"{self.path}, line {number:,}: {problem}"))
        position_of = {name: position for position, name in enumerate(self.names)}
        columns = {
            name: pa.array([_unquoted(row[position_of[name]]) for row in rows], pa.string())
            for name in names
        }
        return Cells(columns, len(rows), row_numbers, broken)

    def _read_header(self) -> tuple[list[tuple[str, str]], int]:
        """Each attribute's name and type, and the line that says @data."""
        attributes = []
        for piece in self._file.pieces():
            for number, line in self._file.lines(piece):
                if match := _ATTRIBUTE.fullmatch(line):
                    attributes.append((_unquoted(match[1]), match[2]))
                elif line.casefold().startswith("@data") and attributes:
                    return attributes, number
        raise FeedlineError(f"{self.path} is an ARFF file without @attribute lines and @data.")


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "'\"":
        return re.sub(r"\\(.)", r"\1", cell[1:-1]).strip()
    return "" if cell == "?" else cell
