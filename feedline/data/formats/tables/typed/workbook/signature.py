"""Tells a workbook by its name and first bytes, without the library that reads it."""

import re
from pathlib import Path

from feedline.files.reading import open_file

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ZIP_MAGIC = b"PK\x03\x04"
#: That of Microsoft's compound files: an xls, or any later workbook that has a password.
COMPOUND_MAGIC = b"\xd0\xcf\x11\xe0"
_START_BYTES = 2**16
_MEMBER_OF_A_WORKBOOK = re.compile(rb"xl/(workbook|worksheets/|_rels/)|opendocument\.spreadsheet")
_HTML = re.compile(rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|meta|style|body|div|table)")


def is_named_like_workbook(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(WORKBOOK_SUFFIXES)


def is_workbook(path: Path) -> bool:
    """Many web sites export HTML under the name of an xls, since Excel opens it."""
    with open_file(path) as file:
        start = file.read(_START_BYTES)
    is_named = is_named_like_workbook(path.name)
    if start.startswith(_ZIP_MAGIC):
        return is_named or bool(_MEMBER_OF_A_WORKBOOK.search(start))
    # An xls with NUL bytes may be text in UTF-16. Any other such file is a damaged workbook.
    is_damaged = b"\0" in start and path.suffix.lower() != ".xls"
    return start.startswith(COMPOUND_MAGIC) or (is_named and (is_damaged or is_html(start)))


def is_html(content: bytes) -> bool:
    return _HTML.match(content) is not None
