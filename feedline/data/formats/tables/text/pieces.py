"""Cuts a text file into pieces of whole records, so that they can be parsed apart."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from feedline.errors import DamagedSample, FeedlineError
from feedline.files.reading import is_gzip, opened, read_file

PIECE_BYTES = 2**20
BLANKS = "blanks"


@dataclass(frozen=True)
class Piece:
    #: UTF-8, if the file is what `dataset.encoding` says.
    content: bytes
    #: The number of its first line.
    line: int


@dataclass(frozen=True)
class Span:
    start: int
    size: int
    line: int


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    most_record_bytes: int
    #: Pieces of a wide table are larger, since each column of each has a cost of its own.
    columns: int = 1

    @cached_property
    def is_seekable(self) -> bool:
        """Whether a piece can be read without those before it."""
        return self._is_utf8 and not is_gzip(self.path)

    @property
    def _is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")

    def head(self, size: int = PIECE_BYTES) -> str:
        """The first lines, without a byte-order mark."""
        content, end = bytearray(), 0
        for block in self._blocks():
            if last := max(block.rfind(b"\n"), block.rfind(b"\r")) + 1:
                end = len(content) + last
            content += block
            if len(content) >= size and end:
                return self.text(Piece(bytes(content[:end]), 1))
            self._check_length(len(content) - end, 1)
        return self.text(Piece(bytes(content), 1))

    def whole(self) -> str:
        return "".join(map(self.text, self.pieces(None, 0)))

    def text(self, piece: Piece) -> str:
        try:
            text = piece.content.decode()
        except UnicodeDecodeError as error:
            line = piece.line + count_lines(piece.content[: error.start])
            raise self._undecodable(f", line {line:,},") from None
        if "\0" in text:
            raise self._undecodable(" has NUL bytes, so it")
        return text.removeprefix("\ufeff") if piece.line == 1 else text

    def spans(self, delimiter: str | None, skip_lines: int) -> Iterator[Span]:
        for start, piece in self._cut(delimiter, skip_lines):
            yield Span(start, len(piece.content), piece.line)

    def piece_at(self, span: Span) -> Piece:
        try:
            return Piece(read_file(self.path, span.start, span.size), span.line)
        except DamagedSample as error:
            raise FeedlineError(str(error)) from None

    def pieces(self, delimiter: str | None, skip_lines: int) -> Iterator[Piece]:
        """With a delimiter, a line break inside quotes ends no record."""
        return (piece for _, piece in self._cut(delimiter, skip_lines))

    def _cut(self, delimiter: str | None, skip_lines: int) -> Iterator[tuple[int, Piece]]:
        records = _whole_records(delimiter)
        # Half a block short, so that the lines above the data do not cost the first piece another.
        size = PIECE_BYTES * min(self.columns // 256 + 1, 32) - PIECE_BYTES // 2
        rest, start, line, wanted = bytearray(), 0, 1, size
        for block in self._blocks():
            rest += block
            if not start and rest.startswith(codecs.BOM_UTF8):
                rest, start = rest[3:], 3
            while line <= skip_lines and (match := _LINE.match(rest)):
                rest, start, line = rest[match.end() :], start + match.end(), line + 1
            if len(rest) < wanted:
                continue
            if records and b'"' in rest:
                end = records.match(rest).end()  # type: ignore[union-attr]
            else:
                end = max(rest.rfind(b"\n"), rest.rfind(b"\r", 0, -1)) + 1
            if end:
                yield start, (piece := Piece(bytes(memoryview(rest)[:end]), line))
                rest, start, line = rest[end:], start + end, line + count_lines(piece.content)
            self._check_length(len(rest), line)
            # Doubling keeps the search through one long record linear.
            wanted = min(max(size, 2 * len(rest)), self.most_record_bytes + 1)
        if rest and line > skip_lines:
            yield start, Piece(bytes(rest), line)

    def _blocks(self) -> Iterator[bytes]:
        decoder = codecs.getincrementaldecoder(self.encoding)()
        with opened(self.path) as file:
            try:
                while block := file.read(PIECE_BYTES):
                    yield block if self._is_utf8 else decoder.decode(block).encode()
                yield decoder.decode(b"", final=True).encode()
            except UnicodeError:
                raise self._undecodable("") from None

    def _check_length(self, length: int, line: int) -> None:
        if length > self.most_record_bytes:
            raise FeedlineError(
                f"{self.path}, line {line:,}: a record is longer than dataset.max_record_bytes="
                f"{self.most_record_bytes}. Look for a quote that is never closed, or raise it."
            )

    def _undecodable(self, place: str) -> FeedlineError:
        return FeedlineError(
            f"{self.path}{place} is not {self.encoding} text. Name its encoding, such as "
            "dataset.encoding=cp1252 or dataset.encoding=utf-16, or save it as UTF-8 CSV."
        )


# A carriage return at the very end may be the first half of a CRLF.
_LINE_END = rb"(?:\r\n|\n|\r(?!\Z))"
_LINE = re.compile(rb"[^\r\n]*+" + _LINE_END)


def count_lines(content: bytes | bytearray) -> int:
    lone_returns = content.count(b"\r") - content.count(b"\r\n") if b"\r" in content else 0
    # Three times as fast as bytes.count.
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n"))) + lone_returns


def _whole_records(delimiter: str | None) -> re.Pattern[bytes] | None:
    if delimiter is None:
        return None
    between = rb" \t" if delimiter == BLANKS else re.escape(delimiter.encode())
    # A quote opens only at the start of a field, so 5'11" is plain text.
    field = rb' *+(?:"(?:[^"]++|"")*+"|(?!"))[^%b\r\n]*+' % between
    return re.compile(rb"(?:%b(?:[%b]%b)*+%b)*+" % (field, between, field, _LINE_END))
