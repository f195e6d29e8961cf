"""A delimited text file: Arrow splits the regular pieces, Python's csv module the others."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.cells import flags
from feedline.data.formats.tables.source import Cells
from feedline.data.formats.tables.text.dialect import Auto, sniff
from feedline.data.formats.tables.text.pieces import BLANKS, Piece, Span, TextFile, count_lines
from feedline.data.formats.tables.text.records import Record, records

log = logging.getLogger(__name__)
# Arrow builds a large table of these for each column. The rarer spellings are read as text.
_USUALLY_MISSING = ["", "NA", "?"]


class TextTable:
    unit = "line"

    def __init__(
        self,
        path: Path,
        config: DatasetConfig,
        delimiter: str = "auto",
        header: Auto | bool = "auto",
        skip_rows: Auto | int = "auto",
    ) -> None:
        self.path = path
        self._file = TextFile(path, config.encoding, config.max_record_bytes)
        known = (
            config.inferred["names"]
            if config.inferred
            else [config.target if config.target and config.has_target else "0", *config.drop]
        )
        self._dialect = sniff(self._file, delimiter, header, skip_rows, known)
        self.names, self.has_names = list(self._dialect.names), self._dialect.has_header
        self._file = replace(self._file, columns=len(self.names))
        self.delimiter: str | None = self._dialect.delimiter
        self.notes = [self._dialect.describe()]
        self._has_warned = False
        self._index = {name: index for index, name in enumerate(self.names)}

    def shards(self) -> Iterable[Span | None]:
        if not self._file.is_seekable:
            return [None]
        return self._file.spans(self.delimiter, self._dialect.skip_lines)

    def pieces(self, shard: Span | None) -> Iterable[Piece]:
        if shard is None:
            return self._file.pieces(self.delimiter, self._dialect.skip_lines)
        return [self._file.piece_at(shard)]

    def cells(self, piece: Piece, names: list[str], numbers: list[str] | None) -> Cells:
        if not piece.content.isascii() or b"\0" in piece.content:
            self._file.text(piece)
        if numbers is not None and self._is_regular(piece):
            for parsed in [numbers, []] if numbers else [[]]:
                if (cells := self._split_fast(piece, names, parsed)) is not None:
                    return cells
        return self._split_carefully(piece, names)

    def _is_regular(self, piece: Piece) -> bool:
        # Arrow takes a quote after a blank as text, and an unclosed one as closed.
        content = piece.content
        odd_quotes = b'"' in content and (b' "' in content or content.count(b'"') % 2)
        return self.delimiter != BLANKS and not odd_quotes

    def _split_fast(self, piece: Piece, names: list[str], numbers: list[str]) -> Cells | None:
        """None where a row needs a closer look."""
        keys = [str(index) for index in range(self._dialect.cells)]
        key_of = {name: keys[self._index[name]] for name in names}
        unnamed, has_quotes = keys[len(self.names) :], b'"' in piece.content
        types = dict.fromkeys([*key_of.values(), *unnamed], pa.string())
        types |= dict.fromkeys(map(key_of.__getitem__, numbers), pa.float64())
        try:
            table = csv.read_csv(
                pa.py_buffer(piece.content),
                csv.ReadOptions(
                    column_names=keys, use_threads=False, block_size=len(piece.content) + 1
                ),
                csv.ParseOptions(
                    delimiter=self.delimiter,
                    quote_char=has_quotes and '"',
                    newlines_in_values=has_quotes,
                ),
                csv.ConvertOptions(
                    column_types=types, include_columns=list(types), null_values=_USUALLY_MISSING
                ),
            )
        except pa.ArrowInvalid:
            return None
        if has_quotes and self.delimiter != "," and count_lines(piece.content) > len(table):
            return None

        def text(key: str) -> Any:
            return pc.utf8_trim_whitespace(table[key].combine_chunks())

        if any(not _are_empty(text(key)).all() for key in unnamed):
            return None
        matrix = _matrix(table.select([key_of[name] for name in numbers]))
        is_complete = np.isfinite(matrix).all()
        if not is_complete and np.isinf(matrix).any():
            return None
        parsed = dict(zip(numbers, matrix.T, strict=True))
        columns = {name: text(key) for name, key in key_of.items() if name not in parsed}
        # A row of separators alone, or a header repeated where two files were joined.
        suspects = np.isnan(matrix[:, :1] if is_complete else matrix).all(axis=1)
        for name, array in columns.items():
            if suspects.any():
                suspects &= _are_empty(array) | flags(pc.equal(array, name))
        return None if suspects.any() else Cells(columns | parsed, len(table), None, matrix=matrix)

    def _split_carefully(self, piece: Piece, names: list[str]) -> Cells:
        rows: list[Record] = []
        broken = []
        text, width = self._file.text(piece), len(self.names)
        for record in records(text, self._dialect.delimiter, piece.line):
            if self.has_names and record.cells[:width] == self.names:
                continue
            if record.width <= width <= len(record.cells) and not _is_unclosed(record, text):
                rows.append(record)
                self._warn_of_stray_quotes(record)
            elif not _is_comment(record):
                broken.append((len(rows), self._ragged(record)))
        columns = {
            name: pa.array([row.cells[self._index[name]] for row in rows], pa.string())
            for name in names
        }
        return Cells(columns, len(rows), [row.line for row in rows], broken)

    def _warn_of_stray_quotes(self, record: Record) -> None:
        breaks, delimiter = record.last_line - record.line, self._dialect.delimiter
        if breaks and delimiter != "," and not self._has_warned:
            inside = sum(cell.count(delimiter) for cell in record.cells)
            if self._dialect.cells > 1 and inside >= breaks * (self._dialect.cells - 1):
                self._has_warned = True
                log.warning(
                    f"{self.path}, lines {record.line:,} to {record.last_line:,} look like rows, "
                    "but are read as one, since a quote opens on the first. Is it a stray one?"
                )

    def _ragged(self, record: Record) -> str:
        place = f"{self.path}, line {record.line:,}"
        if record.last_line > record.line:
            return (
                f"{place}: a quote opens here and runs to line {record.last_line:,}. Is it closed?"
            )
        return f"{place}: {len(record.cells)} fields, where the table has {len(self.names)}."


def _is_comment(record: Record) -> bool:
    """Also the mark with which DOS ends a file. #ff0010 is a colour."""
    first = record.cells[0]
    return first.startswith("# ") or (record.width == 1 and first.startswith(("#", "\x1a")))


def _is_unclosed(record: Record, text: str) -> bool:
    """Whether the last cell's quote was never closed, and took in the rest of the file."""
    if record.last_line == record.line:
        return False
    ending = record.cells[-1][-40:].replace('"', '""')
    return bool(ending) and text.rstrip()[-len(ending) :] == ending and text.count('"') % 2 == 1


def _are_empty(array: Any) -> Any:
    return flags(pc.equal(array, ""))


def _matrix(table: Any) -> np.ndarray:
    """In one call, since each call hands the GIL to another thread."""
    if not table.num_columns or not len(table):
        return np.empty((len(table), table.num_columns))
    (batch,) = table.combine_chunks().to_batches()
    return batch.to_tensor(null_to_nan=True).to_numpy()
