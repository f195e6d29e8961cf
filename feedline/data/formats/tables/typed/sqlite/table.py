"""The rows of a table, a view or a query, a piece at a time."""

import os
import sqlite3
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from operator import itemgetter, length_hint
from typing import Any, NamedTuple

import pyarrow as pa

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.column_names import made_distinct
from feedline.data.formats.tables.table_file import Cells, Declared
from feedline.data.formats.tables.typed.arrow_types import Holds, Leaf, leaves
from feedline.data.formats.tables.typed.sqlite.database import Database, quoted
from feedline.data.formats.tables.typed.sqlite.queries import Query
from feedline.data.formats.tables.typed.sqlite.values import TextDecoder, as_bytes, as_plain
from feedline.data.formats.tables.typed.table import TypedTable
from feedline.errors import printable

_CELLS_IN_A_PIECE, _BYTES_IN_A_PIECE = 2**17, 2**22
_FEWEST_ROWS_IN_A_PIECE = 256
#: These show which columns hold bytes, and how large a row is.
_ROWS_LOOKED_AT = 256
_ROWID_NAMES = ("rowid", "_rowid_", "oid")
_LOWEST_ROWID, _HIGHEST_ROWID = -(2**63), 2**63 - 1
# sqlite3 gives up the GIL for each row, so threads that fetch at once mostly hand it to and fro.
_FETCHING = threading.Lock()
if sys.platform != "win32":
    os.register_at_fork(
        before=_FETCHING.acquire,
        after_in_parent=_FETCHING.release,
        after_in_child=_FETCHING.release,
    )


class _Shard(NamedTuple):
    first_row: int
    #: The lowest and the highest rowid. Rows that have none are all one shard.
    rowids: tuple[int, ...] = ()


@dataclass
class _Piece:
    first_row: int
    rows: list[tuple[Any, ...]] = field(default_factory=list)
    broken: list[tuple[int, str]] = field(default_factory=list)
    #: The length of its texts and bytes.
    size: int = 0


class DatabaseTable(TypedTable):
    """The table or view of this `name`, in the order of its rowids, or else what `query` gives."""

    def __init__(
        self, database: Database, config: DatasetConfig, *, name: str = "", query: str = ""
    ) -> None:
        self.path, self.side_files = database.path, database.logs
        self._database, self._name = database, name
        self._encoding, self._max_record_bytes = config.encoding, config.max_record_bytes
        self.unit = "row" if query else f"table {printable(name)}, row"
        self._rowid = None if query else _rowid_name(database, name)
        text = query or f"SELECT * FROM {quoted(name)}"
        if self._rowid:
            text += f" WHERE {self._rowid} BETWEEN ? AND ? ORDER BY {self._rowid}"
        self._query = Query(database, text, "dataset.query" if query else printable(name))

        whole = _Shard(1, (_LOWEST_ROWID, _HIGHEST_ROWID) if self._rowid else ())
        decoder = TextDecoder(self._encoding)
        with self._query.run(whole.rowids, decoder.decode) as cursor:
            names = [column[0] for column in cursor.description]
            first = next(self._pieces(cursor, decoder, 1, _ROWS_LOOKED_AT), _Piece(1))
        self._rows_in_a_piece = max(_CELLS_IN_A_PIECE // len(names), _FEWEST_ROWS_IN_A_PIECE)
        fitting = _BYTES_IN_A_PIECE * len(first.rows) // first.size if first.size else 0
        self._rows_in_a_shard = min(self._rows_in_a_piece, fitting or self._rows_in_a_piece)
        columns = [
            self._leaf(Leaf(distinct, position), names[position], first)
            for position, distinct in enumerate(made_distinct(names))
        ]
        self._of_bytes = {leaf.column for leaf in columns if leaf.holds is not Holds.VALUES}
        super().__init__(columns, [], Declared(), config)
        if self._query.draws_numbers:
            self.notes = [*self.notes, "random() is seeded, so that each pass has the same rows."]

    def shards(self) -> Iterator[_Shard]:
        """Rowids may have gaps of any size, so the rows are counted off."""
        if not self._rowid:
            yield _Shard(1)
            return
        rowid, size = self._rowid, self._rows_in_a_shard
        ahead = (
            f"SELECT {rowid} FROM {quoted(self._name)} WHERE {rowid} >= ? "
            f"ORDER BY {rowid} LIMIT 1 OFFSET {size}"
        )
        first_row, lowest = 1, _LOWEST_ROWID
        while following := self._values(ahead, lowest):
            yield _Shard(first_row, (lowest, following[0] - 1))
            first_row, lowest = first_row + size, following[0]
        yield _Shard(first_row, (lowest, _HIGHEST_ROWID))

    def pieces(self, shard: _Shard) -> Iterator[_Piece]:
        decoder = TextDecoder(self._encoding)
        with self._query.run(shard.rowids, decoder.decode) as cursor:
            pieces = self._pieces(cursor, decoder, shard.first_row, self._rows_in_a_piece)
            while True:
                with _FETCHING:
                    piece = next(pieces, None)
                if piece is None:
                    return
                yield piece

    def cells(self, piece: _Piece, names: list[str], numbers: list[str] | None) -> Cells:
        return replace(super().cells(piece, names, numbers), broken=piece.broken)

    def _pieces(
        self, cursor: sqlite3.Cursor, decoder: TextDecoder, first_row: int, most_rows: int
    ) -> Iterator[_Piece]:
        piece = _Piece(first_row)
        for number, row in enumerate(cursor, first_row):
            size = sum(map(length_hint, row))  # Numbers count as 0.
            if decoder.failed or size > self._max_record_bytes:
                piece.broken.append((len(piece.rows), self._damage(number, decoder)))
            else:
                piece.rows.append(row)
                piece.size += size
            if number + 1 - piece.first_row == most_rows or piece.size > _BYTES_IN_A_PIECE:
                if number > self._query.most_rows and not self._rowid:
                    raise self._query.endless()
                yield piece
                piece = _Piece(number + 1)
        if piece.rows or piece.broken:
            yield piece

    def _damage(self, number: int, decoder: TextDecoder) -> str:
        place = f"{self.path}, {self.unit} {number:,}"
        if decoder.failed:
            text, decoder.failed = decoder.failed, b""
            return (
                f"{place}: {text[:60]!r} is not {self._encoding} text. dataset.encoding names "
                "another encoding, such as cp1252."
            )
        return f"{place} has more than dataset.max_record_bytes={self._max_record_bytes}."

    def _row_numbers(self, piece: _Piece) -> Sequence[int]:
        numbers = range(piece.first_row, piece.first_row + len(piece.rows) + len(piece.broken))
        broken = {numbers[row + before] for before, (row, _) in enumerate(piece.broken)}
        return [number for number in numbers if number not in broken] if broken else numbers

    def _column(self, piece: _Piece, position: int) -> pa.Array:
        values = list(map(itemgetter(position), piece.rows))
        return as_bytes(values) if position in self._of_bytes else as_plain(values)

    def _leaf(self, column: Leaf, name: str, first: _Piece) -> Leaf:
        """Any cell may have any type, so the first that are filled say whether they are bytes."""
        filled = [row[column.column] for row in first.rows if row[column.column] not in (None, "")]
        if not filled and self._is_declared_as_blob(name):
            filled = self._values(
                f"SELECT substr({quoted(name)}, 1, 1000) FROM {quoted(self._name)} "
                f"WHERE typeof({quoted(name)}) = 'blob' LIMIT {_ROWS_LOOKED_AT}"
            )
        contents = [value for value in filled if isinstance(value, bytes)]
        if 2 * len(contents) <= len(filled):
            return column
        return next(leaves(column, as_bytes(contents)))

    def _is_declared_as_blob(self, name: str) -> bool:
        declared = "SELECT 1 FROM pragma_table_info(?) WHERE name = ? AND type LIKE '%blob%'"
        return bool(self._rowid and self._values(declared, self._name, name))

    def _values(self, text: str, *parameters: object) -> list[Any]:
        with self._database.connected() as connection:
            return [value for (value,) in connection.execute(text, parameters)]


def _rowid_name(database: Database, table: str) -> str | None:
    """Views, virtual tables and those WITHOUT ROWID have none. A column may have taken a name."""
    is_plain = "SELECT 1 FROM sqlite_master WHERE name = ? AND type = 'table' AND rootpage > 0"
    with database.connected() as connection:
        if not connection.execute(is_plain, [table]).fetchall():
            return None
        columns = connection.execute("SELECT lower(name) FROM pragma_table_xinfo(?)", [table])
        taken = {name for (name,) in columns}
        for name in _ROWID_NAMES:
            if name not in taken:
                with suppress(sqlite3.OperationalError):
                    connection.execute(f"SELECT {name} FROM {quoted(table)} LIMIT 0")
                    return name
    return None
