"""Writes the same sheets as xlsx, xls or ods, each with a library of its own."""

import struct
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import openpyxl
import xlwt
from odf import opendocument, table, text
from odf.style import Style, TableProperties
from openpyxl.utils.cell import range_boundaries
from openpyxl.utils.datetime import CALENDAR_MAC_1904

SUFFIXES = ("xlsx", "xls", "ods")
_XLS_FORMATS = {date: "YYYY-MM-DD", datetime: "YYYY-MM-DD hh:mm:ss", time: "hh:mm:ss"}


@dataclass
class Sheet:
    rows: list
    #: Areas such as A1:B2.
    merged: tuple = ()
    hidden: bool = False
    #: A number format for each of some columns, by position.
    formats: dict = field(default_factory=dict)

    def cells(self):
        for row, values in enumerate(self.rows):
            for column, value in enumerate(values):
                if value is not None:
                    yield row, column, value

    def areas(self):
        """The first and last row, and the first and last column, from 0."""
        for area in self.merged:
            left, top, right, bottom = (number - 1 for number in range_boundaries(area))
            yield top, bottom, left, right


def write_workbook(path, sheets, *overrides, from_1904=False):
    """`sheets` is one sheet, its rows, or a dict of either. It returns the overrides."""
    named = sheets if isinstance(sheets, dict) else {"Data": sheets}
    named = {name: one if isinstance(one, Sheet) else Sheet(one) for name, one in named.items()}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    write = {".xlsx": _write_xlsx, ".xls": _write_xls, ".ods": _write_ods}[Path(path).suffix]
    write(str(path), named, from_1904)
    return ["dataset=excel", f"dataset.path={path}", *overrides]


def edit_member(path, member, change):
    """Passes one member of the zip through `change`, to give it what no library writes."""
    with ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    changed = change(members[member].decode()).encode()
    assert changed != members[member]
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for name, content in (members | {member: changed}).items():
            archive.writestr(name, content)


def write_xlsb(path, rows):
    """Numbers and texts on one sheet, record by record, since no library writes this format."""

    def record(kind, content=b""):
        head = bytes([kind]) if kind < 128 else bytes([kind & 127 | 128, kind >> 7])
        return head + bytes([len(content)]) + content

    def wide(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    sheet = record(129) + record(148, struct.pack("<4I", 0, len(rows) - 1, 0, len(rows[0]) - 1))
    sheet += record(145)
    for row, values in enumerate(rows):
        sheet += record(0, struct.pack("<I13x", row))
        for column, value in enumerate(values):
            place = struct.pack("<I4x", column)
            if isinstance(value, float):
                sheet += record(5, place + struct.pack("<d", value))
            else:
                sheet += record(6, place + wide(str(value)))
    entry = record(156, struct.pack("<2I", 0, 1) + wide("rId1") + wide("Data"))
    relation = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    relations = '<Relationships><Relationship Id="rId1" Type="{}" Target="{}"/></Relationships>'
    with ZipFile(path, "w") as archive:
        archive.writestr(
            "_rels/.rels", relations.format(f"{relation}/officeDocument", "xl/workbook.bin")
        )
        archive.writestr(
            "xl/workbook.bin", record(131) + record(143) + entry + record(144) + record(132)
        )
        archive.writestr(
            "xl/_rels/workbook.bin.rels",
            relations.format(f"{relation}/worksheet", "worksheets/sheet1.bin"),
        )
        archive.writestr("xl/worksheets/sheet1.bin", sheet + record(146) + record(130))


def _write_xlsx(path, sheets, from_1904):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    if from_1904:
        workbook.epoch = CALENDAR_MAC_1904
    for name, sheet in sheets.items():
        written = workbook.create_sheet(name)
        written.sheet_state = "hidden" if sheet.hidden else "visible"
        for row, column, value in sheet.cells():
            cell = written.cell(row + 1, column + 1, value)
            cell.number_format = sheet.formats.get(column, cell.number_format)
        for area in sheet.merged:
            written.merge_cells(area)
    workbook.save(path)


def _write_xls(path, sheets, from_1904):
    workbook = xlwt.Workbook(style_compression=2)
    workbook.dates_1904 = from_1904
    for name, sheet in sheets.items():
        written = workbook.add_sheet(name, cell_overwrite_ok=True)
        written.visibility = int(sheet.hidden)
        for area in sheet.areas():
            written.merge(*area)
        for row, column, value in sheet.cells():
            style, stored = xlwt.XFStyle(), value
            style.num_format_str = sheet.formats.get(column) or _XLS_FORMATS.get(
                type(value), "General"
            )
            if isinstance(value, timedelta):
                style.num_format_str, stored = "[h]:mm:ss", value / timedelta(1)
            if str(value).startswith("#"):
                written.row(row).set_cell_error(column, value.replace("#N/A", "#N/A!"))
            elif str(value).startswith("="):
                written.write(row, column, xlwt.Formula(value[1:]))
            else:
                written.write(row, column, stored, style)
    workbook.save(path)


def _write_ods(path, sheets, _):
    document = opendocument.OpenDocumentSpreadsheet()
    hidden = Style(name="hidden", family="table")
    hidden.addElement(TableProperties(display="false"))
    document.automaticstyles.addElement(hidden)
    for name, sheet in sheets.items():
        written = table.Table(name=name, **({"stylename": hidden} if sheet.hidden else {}))
        spans = {
            (top, left): {"numberrowsspanned": bottom - top + 1}
            | {"numbercolumnsspanned": right - left + 1}
            for top, bottom, left, right in sheet.areas()
        }
        for row, values in enumerate(sheet.rows):
            written.addElement(element := table.TableRow())
            for column, value in enumerate(values or [None]):
                span = spans.get((row, column), {})
                element.addElement(_ods_cell(value, sheet.formats.get(column, ""), span))
        document.spreadsheet.addElement(written)
    document.save(path)


def _ods_cell(value, number_format, span):
    if value is None:
        return table.TableCell()
    if str(value).startswith("="):
        return table.TableCell(formula=f"of:{value}")
    if isinstance(value, time):
        value = timedelta(hours=value.hour, minutes=value.minute, seconds=value.second)
    if isinstance(value, bool):
        typed = {"valuetype": "boolean", "booleanvalue": str(value).lower()}
    elif isinstance(value, int | float):
        typed = {"valuetype": "percentage" if "%" in number_format else "float", "value": value}
    elif isinstance(value, date):
        typed = {"valuetype": "date", "datevalue": value.isoformat()}
    elif isinstance(value, timedelta):
        minutes, seconds = divmod(int(value.total_seconds()), 60)
        spelled = f"PT{minutes // 60:02}H{minutes % 60:02}M{seconds:02}S"
        typed = {"valuetype": "time", "timevalue": spelled}
    else:
        typed = {"valuetype": "string"}
    cell = table.TableCell(**typed, **span)
    digits = number_format.count("0") if isinstance(value, int) else 0
    cell.addElement(text.P(text=str(value).zfill(digits)))
    return cell
