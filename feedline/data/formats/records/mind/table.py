"""A MindRecord file of scalars alone, as CsvToMR writes it, is a table like any other."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from feedline.config.schema import DatasetConfig
from feedline.data.formats.records.mind.blocks import Block, blocks, read_block
from feedline.data.formats.records.mind.header import Header
from feedline.data.formats.records.mind.values import ScalarParser
from feedline.data.formats.tables.table_file import Cells, Declared
from feedline.data.formats.tables.typed.arrow_types import Leaf
from feedline.data.formats.tables.typed.table import TypedTable
from feedline.errors import DamagedSample

_ARROW_TYPES = {
    "int32": pa.int64(),
    "int64": pa.int64(),
    "float32": pa.float64(),
    "float64": pa.float64(),
    "string": pa.string(),
}


class _Piece(NamedTuple):
    numbers: list[int]
    rows: list[dict[str, object]]
    #: As `Cells.broken`.
    broken: list[tuple[int, str]]


class MindTable(TypedTable):
    """A shard, which has one piece, is a block."""

    def __init__(self, header: Header, names: list[str], config: DatasetConfig) -> None:
        """`names` are the scalar fields, in the order that the table is to have them."""
        self.path = header.path
        self._header = replace(header, schema=header.schema.model_copy(update={"blob_fields": ()}))
        self._parser = ScalarParser(header.schema)
        self._fields = names
        self._max_record_bytes = config.max_record_bytes
        leaves = [Leaf(name, position) for position, name in enumerate(names)]
        super().__init__(leaves, [], Declared(), config)

    def shards(self) -> Iterator[Block]:
        return blocks(self._header, self._max_record_bytes)

    def pieces(self, shard: Block) -> list[_Piece]:
        piece = _Piece([], [], [])
        for position, raw, _ in read_block(shard):
            try:
                piece.rows.append(self._parser.parse(raw, position))
                piece.numbers.append(position.number)
            except DamagedSample as damage:
                piece.broken.append((len(piece.rows), str(damage)))
        return [piece]

    def cells(self, piece: _Piece, names: list[str], numbers: list[str] | None) -> Cells:
        cells = super().cells(piece, names, numbers)
        return replace(cells, row_numbers=piece.numbers, broken=piece.broken)

    def _row_numbers(self, piece: _Piece) -> range:
        return range(len(piece.rows))

    def _column(self, piece: _Piece, position: int) -> pa.Array:
        name = self._fields[position]
        arrow_type = _ARROW_TYPES[self._header.schema.columns[name].type]
        return pa.array([row[name] for row in piece.rows], arrow_type)
