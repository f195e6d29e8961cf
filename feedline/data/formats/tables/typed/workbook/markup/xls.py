"""Walks the records of an xls, which lie in one stream of a compound file ([MS-XLS], [MS-CFB])."""

import struct
from collections.abc import Iterator

import numpy as np

from feedline.data.formats.tables.typed.workbook.markup.facts import SheetFacts, padded_digits

_BEGIN, _END, _PASSWORD, _SHEET, _FORMAT, _STYLE = 0x809, 0x0A, 0x2F, 0x85, 0x41E, 0xE0
_FORMULA, _SEVERAL_NUMBERS = 0x06, 0xBD
#: Each of these starts with its row, its column and its style. Blank cells have others.
_CELLS = {_FORMULA, 0x203, 0x27E, 0xFD, 0x204, 0x205, 0xD6}
_EMPTY_TEXT_RESULT = b"\x03\0\0\0\0\0\xff\xff"
_LAST_SECTOR = 0xFFFFFFFA
_SMALL_SECTOR_BYTES, _LARGEST_SMALL_STREAM, _ENTRY_BYTES = 64, 4095, 128


class Encrypted(Exception):
    """The workbook has a password."""


def xls_facts(content: bytes) -> dict[str, SheetFacts]:
    """For each sheet, by its name."""
    file = _CompoundFile(content)
    if "encryptedpackage" in file.streams:
        raise Encrypted
    # xlwt gives each formula an empty text. Unlike a spreadsheet, it writes no summary.
    is_calculated = "\x05summaryinformation" in file.streams
    name_at: dict[int, str] = {}
    digits_of_format: dict[int, int] = {}
    digits_of_style: list[int] = []
    sheets: dict[str, SheetFacts] = {}
    # A chart's records come inside those of its sheet.
    open_sheets = [SheetFacts()]
    for offset, kind, record in _records(file.workbook_stream()):
        if kind in _CELLS or kind == _SEVERAL_NUMBERS:
            _add_cells(open_sheets[-1], kind, record, digits_of_style)
            if kind == _FORMULA and record[6:14] == _EMPTY_TEXT_RESULT and not is_calculated:
                open_sheets[-1].unsaved.append(struct.unpack_from("<2H", record))
        elif kind == _BEGIN:
            open_sheets.append(SheetFacts())
            if offset in name_at:
                sheets[name_at[offset]] = open_sheets[-1]
        elif kind == _END and len(open_sheets) > 1:
            open_sheets.pop()
        elif kind == _PASSWORD:
            raise Encrypted
        elif kind == _SHEET:
            name_at[int.from_bytes(record[:4], "little")] = _text(record[7:])
        elif kind == _FORMAT:
            digits_of_format[int.from_bytes(record[:2], "little")] = padded_digits(
                _text(record[4:])
            )
        elif kind == _STYLE:
            digits_of_style.append(digits_of_format.get(int.from_bytes(record[2:4], "little"), 0))
    return sheets


def _records(stream: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Each one's offset, kind and content."""
    offset = 0
    while offset + 4 <= len(stream):
        kind, size = struct.unpack_from("<2H", stream, offset)
        yield offset, kind, stream[offset + 4 : offset + 4 + size]
        offset += 4 + size


def _add_cells(facts: SheetFacts, kind: int, record: bytes, digits_of_style: list[int]) -> None:
    row, first_column = struct.unpack_from("<2H", record)
    style_offsets = range(4, len(record) - 2, 6) if kind == _SEVERAL_NUMBERS else range(4, 5)
    facts.height = max(facts.height, row + 1)
    facts.width = max(facts.width, first_column + len(style_offsets))
    facts.filled += len(style_offsets)
    for column, offset in enumerate(style_offsets, first_column):
        style = int.from_bytes(record[offset : offset + 2], "little")
        if style < len(digits_of_style) and digits_of_style[style]:
            facts.padded[row, column] = digits_of_style[style]


def _text(content: bytes) -> str:
    """Since Excel 97, a first byte says whether each character has two."""
    if content.startswith(b"\x01"):
        return content[1:].decode("utf-16-le", "replace")
    return content.removeprefix(b"\0").decode("latin-1")


class _CompoundFile:
    """A small file system: each stream is a chain of sectors, which a table links."""

    def __init__(self, content: bytes) -> None:
        (shift,) = struct.unpack_from("<H", content, 30)
        if shift not in (9, 12):
            raise ValueError("its header is wrong")
        self._sector_bytes = 2**shift
        self._sectors = memoryview(content)[self._sector_bytes :]
        self._links = self._read_links(content)
        first_of_folder, self._first_small_link = struct.unpack_from("<I8xI", content, 48)
        folder = self._large_stream(first_of_folder)
        #: The first sector and the size of each, by its name in lower case. The root comes first.
        self.streams: dict[str, tuple[int, int]] = {}
        for start in range(0, len(folder), _ENTRY_BYTES):
            name = folder[start : start + 64].decode("utf-16-le", "replace").partition("\0")[0]
            self.streams.setdefault(name.lower(), struct.unpack_from("<2I", folder, start + 116))

    def workbook_stream(self) -> bytes:
        if not (entry := self.streams.get("workbook") or self.streams.get("book")):
            raise ValueError("it has no sheets, and may be another document of Office")
        first, size = entry
        if size > _LARGEST_SMALL_STREAM:
            return self._large_stream(first)[:size]
        sectors = memoryview(self._large_stream(next(iter(self.streams.values()))[0]))
        links = np.frombuffer(self._large_stream(self._first_small_link), "<u4")
        return _chain(sectors, _SMALL_SECTOR_BYTES, links, first)[:size]

    def _read_links(self, content: bytes) -> np.ndarray:
        """The header lists the first 109 of the table's sectors, and further lists follow it."""
        size = self._sector_bytes
        next_list, *listed = struct.unpack_from("<I4x109I", content, 68)
        while next_list <= _LAST_SECTOR and len(listed) * size < len(content):
            *more, next_list = struct.unpack_from(f"<{size // 4}I", self._sectors, next_list * size)
            listed += more
        table = b"".join(self._sectors[at * size : (at + 1) * size] for at in listed)
        return np.frombuffer(table, "<u4")

    def _large_stream(self, first: int) -> bytes:
        return _chain(self._sectors, self._sector_bytes, self._links, first)


def _chain(sectors: memoryview, size: int, links: np.ndarray, sector: int) -> bytes:
    parts: list[memoryview] = []
    while sector <= _LAST_SECTOR:
        if max(sector, len(parts)) * size >= len(sectors) or sector >= len(links):
            raise ValueError("some of its sectors are missing")
        parts.append(sectors[sector * size : (sector + 1) * size])
        sector = int(links[sector])
    return b"".join(parts)
