"""Opens a workbook, and loads a sheet of it within the limits on memory."""

import logging
import re
import struct
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import ExpatError
from zipfile import BadZipFile, ZipFile

import python_calamine as calamine

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.text.pieces import TextFile
from feedline.data.formats.tables.typed.workbook.grid import Grid, read_grid
from feedline.data.formats.tables.typed.workbook.markup.facts import SheetFacts, cell_name
from feedline.data.formats.tables.typed.workbook.markup.html import html_sheets
from feedline.data.formats.tables.typed.workbook.markup.ods import ods_facts
from feedline.data.formats.tables.typed.workbook.markup.xls import Encrypted, xls_facts
from feedline.data.formats.tables.typed.workbook.markup.xlsx import XlsxMarkup
from feedline.data.formats.tables.typed.workbook.signature import COMPOUND_MAGIC, is_html
from feedline.errors import FeedlineError, first_line
from feedline.files.reading import check_gzip_ratio, check_unpacked_size, open_file
from feedline.files.system import Stamp, stamp

log = logging.getLogger(__name__)
#: calamine keeps so much for each cell between the first and the last, filled or not.
_BYTES_FOR_A_CELL = 32
#: A large sheet is still data if one cell in so many is filled.
_MOST_CELLS_FOR_EACH_FILLED = 50
_ISO_DURATION = re.compile(r"(-?)PT(\d{1,9})H(\d\d)M(\d\d(?:\.\d+)?)S")
_DAMAGE = (
    *(calamine.CalamineError, BadZipFile, zlib.error, struct.error, ParseError, ExpatError),
    *(ValueError, LookupError, OverflowError, EOFError, OSError, RuntimeError),
)


class Workbook(ABC):
    #: All sheets in their order, charts too.
    names: list[str]
    hidden: frozenset[str] = frozenset()

    def __init__(self, path: Path, max_record_bytes: int) -> None:
        self.path, self._max_record_bytes = path, max_record_bytes
        self._grids: dict[str, Grid] = {}
        self._warnings: set[str] = set()

    def grid(self, sheet: str) -> Grid:
        if sheet not in self._grids:
            with _reporting_damage(self.path):
                self._grids[sheet] = self._load(sheet)
        return self._grids[sheet]

    def warn_once(self, sheet: str, problem: str) -> None:
        warning = f"{self.path}, sheet {sheet}: {problem}"
        if warning not in self._warnings:
            self._warnings.add(warning)
            log.warning(warning)

    @abstractmethod
    def _load(self, sheet: str) -> Grid: ...


def open_workbook(path: Path, config: DatasetConfig) -> Workbook:
    return _open_version(TextFile(path, config.encoding, config.max_record_bytes), stamp(path))


# Recognising a path may ask about one workbook several times, and reading it comes next.
@lru_cache(maxsize=1)
def _open_version(source: TextFile, _: Stamp) -> Workbook:
    path = source.path
    check_gzip_ratio(path, source.max_record_bytes)
    with open_file(path) as file:
        content = file.read()
    with _reporting_damage(path):
        if is_html(content):
            return _WebPage(source)
        return _Spreadsheet(path, content, source.max_record_bytes)


class _Spreadsheet(Workbook):
    def __init__(self, path: Path, content: bytes, max_record_bytes: int) -> None:
        super().__init__(path, max_record_bytes)
        self._xlsx: XlsxMarkup | None = None
        self._facts: dict[str, SheetFacts] = {}
        self._is_ods = False
        if content.startswith(COMPOUND_MAGIC):
            self._facts = xls_facts(content)
        else:
            self._read_markup(ZipFile(BytesIO(content)))
        # calamine loads all sheets of an xls or an ods as soon as it opens it.
        room = max_record_bytes
        for sheet, facts in self._facts.items():
            room -= _check_size(path, sheet, facts, room)
        self._book = calamine.CalamineWorkbook.from_filelike(BytesIO(content))
        sheets = self._book.sheets_metadata
        self.names = [sheet.name for sheet in sheets]
        visible, cells = calamine.SheetVisibleEnum.Visible, calamine.SheetTypeEnum.WorkSheet
        self.hidden = frozenset(sheet.name for sheet in sheets if sheet.visible != visible)
        self._without_cells = {sheet.name for sheet in sheets if sheet.typ != cells}

    def _read_markup(self, archive: ZipFile) -> None:
        members = {member.filename: member for member in archive.infolist()}
        unpacked_bytes = sum(member.file_size for member in members.values())
        check_unpacked_size(self.path, unpacked_bytes, self._max_record_bytes)
        self._is_ods = "META-INF/manifest.xml" in members
        if self._is_ods:
            if b"encryption-data" in archive.read("META-INF/manifest.xml"):
                raise Encrypted
            self._facts = ods_facts(archive.read("content.xml"))
        elif "xl/workbook.bin" not in members:
            self._xlsx = XlsxMarkup(archive)

    def _load(self, sheet: str) -> Grid:
        if sheet in self._without_cells:
            return read_grid([], 0, SheetFacts(), [])
        facts = self._facts.get(sheet, SheetFacts())
        if self._xlsx:
            facts = self._xlsx.facts(sheet)
            _check_size(self.path, sheet, facts, self._max_record_bytes)
        loaded = self._book.get_sheet_by_name(sheet, load_merged_cells=not self._is_ods)
        if loaded.start is None:
            return read_grid([], 0, facts, [])
        # They start at the sheet's first row, but at the first column that is used.
        rows: Iterator[list[Any]] = loaded.iter_rows(preserve_errors=True, empty_as_none=True)
        if self._is_ods:
            return read_grid(map(_with_durations, rows), loaded.start[1], facts, facts.merged)
        return read_grid(rows, loaded.start[1], facts, loaded.merged_cell_ranges)


class _WebPage(Workbook):
    def __init__(self, source: TextFile) -> None:
        super().__init__(source.path, source.max_record_bytes)
        self._sheets = html_sheets("".join(source.texts()))
        self.names = list(self._sheets)
        if not self.names:
            raise FeedlineError(
                f"{self.path} is no workbook, but a web page without a table. If it was "
                "downloaded, the site may have asked for a login."
            )

    def _load(self, sheet: str) -> Grid:
        facts = self._sheets[sheet].facts
        _check_size(self.path, sheet, facts, self._max_record_bytes)
        rows = (list(map(row.get, range(facts.width))) for row in self._sheets[sheet].rows)
        return read_grid(rows, 0, facts, facts.merged)


def _with_durations(row: list[Any]) -> list[Any]:
    """In an ods, calamine leaves a duration of a day or more as it is written."""
    for column, value in enumerate(row):
        if type(value) is str and (match := _ISO_DURATION.fullmatch(value)):
            sign, hours, minutes, seconds = match.groups()
            duration = timedelta(hours=int(hours), minutes=int(minutes), seconds=float(seconds))
            row[column] = -duration if sign else duration
    return row


def _check_size(path: Path, sheet: str, facts: SheetFacts, room: int) -> int:
    """Refuses a sheet that takes far more memory than its file accounts for. Gives the excess."""
    excess_cells = facts.height * facts.width - _MOST_CELLS_FOR_EACH_FILLED * facts.filled
    excess = _BYTES_FOR_A_CELL * max(excess_cells, 0) + facts.repeated_characters
    if excess <= room:
        return excess
    if facts.repeated_characters > room:
        cause = f"its repeated texts have {facts.repeated_characters:,} characters. If that is"
    else:
        cause = (
            f"it reaches to {cell_name(facts.height - 1, facts.width - 1)}, though it stores "
            f"only {facts.filled:,} cells. Delete stray cells, to which Ctrl+End leads. If it is"
        )
    raise FeedlineError(
        f"{path}, sheet {sheet} would take {excess / 2**20:,.0f} MiB, since {cause} as it should "
        "be, raise dataset.max_record_bytes."
    )


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (Encrypted, calamine.PasswordError):
        raise FeedlineError(
            f"{path} is protected by a password. Save a copy without one."
        ) from None
    except BaseException as error:
        # A panic in Rust is no Exception, and its class cannot be imported.
        if not isinstance(error, _DAMAGE) and type(error).__name__ != "PanicException":
            raise
        if "limit exceeded" in str(error):
            advice = "Delete stray cells far from the table, to which Ctrl+End leads."
        else:
            advice = "It may be damaged or cut short. Copy it again, or save it anew."
        raise FeedlineError(
            f"{path} cannot be read as a workbook: {first_line(error)[:200]}. {advice}"
        ) from None
