"""Searches the XML of an xlsx for its extent, for formulas without values, and for padded numbers.

It uses regular expressions, since an XML parser's calls into Python would take several times as
long as calamine takes for the cells.
"""

import posixpath
import re
from collections.abc import Iterator
from xml.etree import ElementTree
from zipfile import ZipFile

from feedline.data.formats.tables.typed.workbook.markup.facts import (
    Place,
    SheetFacts,
    column_of,
    padded_digits,
)

_WINDOW_BYTES = 2**22
#: Shorter texts cannot take much more memory than the XML of the cells that refer to them.
_LONG_TEXT_BYTES = 500
_PREFIX = rb"(?:\w{1,20}:)?"
# Each pattern starts at a cell's address, which is quick to find. A row's has no letters.
_ADDRESS = rb' r="([A-Z]{1,7})(\d{1,10})"'
_FILLED_CELL = re.compile(_ADDRESS + rb"[^<>]{0,500}+(?<!/)>\s*+<(?!/)")
_FORMULA = re.compile(
    rb"<%bc\b([^<>]*+)>\s*+<%bf\b[^<>]*+>(?:[^<]*+</%bf>)?\s*+(?:<%b(v|is)\b[^<>]*+>([^<]*+))?"
    % ((_PREFIX,) * 4)
)
_SHARED_TEXT = re.compile(rb' t="s"[^<>]{0,500}+>\s*+<%bv>(\d{1,10})<' % _PREFIX)


class XlsxMarkup:
    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._member_named = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
        workbook = self._tree("xl/workbook.xml")
        self._member_of_sheet = self._sheet_members(workbook)
        self._awaits_calculation = any(
            element.get("fullCalcOnLoad") in ("1", "true")
            for element in workbook.iterfind("{*}calcPr")
        )
        self._digits_of_style = self._padded_styles()
        texts = re.split(rb"<%bsi\b" % _PREFIX, self._content("xl/sharedstrings.xml"))
        self._text_sizes = list(map(len, texts[1:]))

    def facts(self, sheet: str) -> SheetFacts:
        facts = SheetFacts()
        has_long_texts = max(self._text_sizes, default=0) > _LONG_TEXT_BYTES
        zeros: list[bytes] = []
        are_placeholders = self._awaits_calculation
        for xml in _windows(self._content(self._member_of_sheet.get(sheet, ""))):
            _add_extent(facts, xml)
            facts.padded.update(self._padded_cells(xml))
            for attributes, result in _formula_results(xml):
                if result is None:
                    facts.unsaved.append(_place_in(attributes))
                elif result != b"0":
                    are_placeholders = False
                elif are_placeholders:
                    zeros.append(attributes)
            if has_long_texts:
                indices = map(int, _SHARED_TEXT.findall(xml))
                facts.repeated_characters += sum(map(self._text_sizes.__getitem__, indices))
        # XlsxWriter stores 0 for each formula, and asks the spreadsheet to calculate on opening.
        if are_placeholders:
            facts.unsaved += map(_place_in, zeros)
        return facts

    def _content(self, name: str) -> bytes:
        member = self._member_named.get(name.lower())
        return self._archive.read(member) if member else b""

    def _tree(self, name: str) -> ElementTree.Element:
        return ElementTree.fromstring(self._content(name) or b"<empty/>")

    def _sheet_members(self, workbook: ElementTree.Element) -> dict[str, str]:
        targets = {
            relation.get("Id"): posixpath.join("/xl", relation.get("Target", ""))
            for relation in self._tree("xl/_rels/workbook.xml.rels")
        }
        return {
            sheet.get("name", ""): posixpath.normpath(targets[value]).lstrip("/")
            for sheet in workbook.iterfind("{*}sheets/{*}sheet")
            for attribute, value in sheet.items()
            if attribute.endswith("}id") and value in targets
        }

    def _padded_styles(self) -> dict[bytes, int]:
        styles = self._tree("xl/styles.xml")
        digits_of_format = {
            element.get("numFmtId"): padded_digits(element.get("formatCode", ""))
            for element in styles.iterfind("{*}numFmts/{*}numFmt")
        }
        return {
            b"%d" % index: digits
            for index, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
            if (digits := digits_of_format.get(style.get("numFmtId")))
        }

    def _padded_cells(self, xml: bytes) -> Iterator[tuple[Place, int]]:
        if not self._digits_of_style:
            return
        for letters, row, style in re.findall(_ADDRESS + rb'[^<>]{0,500}? s="(\d+)"', xml):
            if digits := self._digits_of_style.get(style):
                yield _place(letters, row), digits


def _windows(xml: bytes) -> Iterator[bytes]:
    """Whole rows, a few at a time, so that the matches of one search take little memory."""
    start = 0
    while start < len(xml):
        end = xml.find(b"row>", start + _WINDOW_BYTES)
        end = len(xml) if end < 0 else end
        yield xml[start:end]
        start = end


def _add_extent(facts: SheetFacts, xml: bytes) -> None:
    addresses = _FILLED_CELL.findall(xml)
    if not addresses:
        return
    last_row = max(map(int, {row for _, row in addresses}))
    last_column = max(map(column_of, map(bytes.decode, {letters for letters, _ in addresses})))
    facts.height, facts.width = max(facts.height, last_row), max(facts.width, last_column + 1)
    facts.filled += len(addresses)


def _formula_results(xml: bytes) -> Iterator[tuple[bytes, bytes | None]]:
    """The attributes of each formula's cell, and its value or None. An empty text is a value."""
    if b"<f" not in xml and b":f" not in xml:
        return
    for attributes, tag, value in _FORMULA.findall(xml):
        has_value = bool(value) or tag == b"is" or (tag == b"v" and b't="str"' in attributes)
        yield attributes, value if has_value else None


def _place_in(attributes: bytes) -> Place:
    """A cell need not have an address."""
    if address := re.search(_ADDRESS, attributes):
        return _place(*address.groups())
    raise ValueError("a formula has no saved value")


def _place(letters: bytes, row: bytes) -> Place:
    return int(row) - 1, column_of(letters.decode())
