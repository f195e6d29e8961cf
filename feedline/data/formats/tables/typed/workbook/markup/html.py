"""The tables of an HTML page, as web sites export them under the name of an xls."""

from dataclasses import dataclass, field
from html.parser import HTMLParser

from feedline.data.formats.tables.typed.workbook.markup.facts import SheetFacts

_TABLE_TAG = "table"
#: HTML's own limit.
_WIDEST_SPAN = 1000


@dataclass
class HtmlSheet:
    #: The text of each cell in a row, by its column.
    rows: list[dict[int, str]] = field(default_factory=list)
    facts: SheetFacts = field(default_factory=SheetFacts)


def html_sheets(page: str) -> dict[str, HtmlSheet]:
    """Each table counts as a sheet. They are named as a spreadsheet names new ones."""
    parser = _Parser()
    parser.feed(page)
    parser.close()
    return {f"Sheet{number}": sheet for number, sheet in enumerate(parser.sheets, 1)}


class _Table:
    """One that is being read."""

    def __init__(self) -> None:
        self.sheet = HtmlSheet()
        self._column = 0
        #: For each column in which a merged cell starts, the row and the column after that cell.
        self._end_of_span: dict[int, tuple[int, int]] = {}
        self._cell_column: int | None = None
        self.texts: list[str] = []

    def start_row(self) -> None:
        self.end_cell()
        self.sheet.rows.append({})
        self._column = 0

    def start_cell(self, rows: int, columns: int) -> None:
        self.end_cell()
        if not self.sheet.rows:
            self.start_row()
        row, facts = len(self.sheet.rows) - 1, self.sheet.facts
        while (end := self._end_of_span.get(self._column)) and row < end[0]:
            self._column = end[1]
        column, columns = self._column, min(columns, _WIDEST_SPAN)
        if rows > 1 or columns > 1:
            self._end_of_span[column] = (row + rows, column + columns)
            facts.merged.append(((row, column), (row + rows - 1, column + columns - 1)))
        self._cell_column, self._column, self.texts = column, column + columns, []
        facts.height, facts.width = row + 1, max(facts.width, column + 1)
        facts.filled += 1

    def end_cell(self) -> None:
        if self._cell_column is not None:
            self.sheet.rows[-1][self._cell_column] = " ".join("".join(self.texts).split())
        self._cell_column = None


class _Parser(HTMLParser):
    """The end tags of cells and rows are optional in HTML, and tables may be nested."""

    def __init__(self) -> None:
        super().__init__()
        self.sheets: list[HtmlSheet] = []
        self._open_tables: list[_Table] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == _TABLE_TAG:
            self._open_tables.append(_Table())
            self.sheets.append(self._open_tables[-1].sheet)
        if not self._open_tables:
            return
        if tag == "tr":
            self._open_tables[-1].start_row()
        elif tag in ("td", "th"):
            spans = dict(attrs)
            self._open_tables[-1].start_cell(_span(spans, "rowspan"), _span(spans, "colspan"))
        elif tag in ("br", "p", "div"):
            self.handle_data(" ")

    def handle_endtag(self, tag: str) -> None:
        if self._open_tables and tag in ("td", "th", "tr", _TABLE_TAG):
            self._open_tables[-1].end_cell()
            if tag == _TABLE_TAG:
                self._open_tables.pop()

    def handle_data(self, data: str) -> None:
        if self._open_tables:
            self._open_tables[-1].texts.append(data)

    def close(self) -> None:
        super().close()
        if self._open_tables:
            raise ValueError("it ends inside a table")


def _span(attributes: dict[str, str | None], name: str) -> int:
    text = (attributes.get(name) or "").strip()
    return max(int(text), 1) if text.isdecimal() else 1
