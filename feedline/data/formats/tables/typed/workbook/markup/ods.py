"""Follows the XML of an ods, in which one element may stand for any number of rows and cells."""

from xml.parsers import expat

from feedline.data.formats.tables.typed.workbook.markup.facts import SheetFacts

_CELLS = ("table:table-cell", "table:covered-table-cell")
_NO_VALUE = ("", "void")
_BOOLEANS = {"of:=TRUE()": True, "of:=FALSE()": False}
#: So that the search itself stays small, whatever the counts of repeats are.
_MOST_REPEATS_NOTED = 2**20


def ods_facts(content: bytes) -> dict[str, SheetFacts]:
    """For each sheet, by its name."""
    reader = _Reader()
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = reader.start
    parser.EndElementHandler = reader.end
    parser.CharacterDataHandler = reader.add_text
    parser.Parse(content, True)
    return reader.sheets


class _Reader:
    def __init__(self) -> None:
        self.sheets: dict[str, SheetFacts] = {}
        self._facts = SheetFacts()
        self._row = self._column = self._repeats_noted = 0
        self._rows_repeated = 1
        self._cell: dict[str, str] = {}
        #: What the cell shows, and how many more blanks it holds as a count.
        self._shown: list[str] = []
        self._blanks = 0
        self._has_paragraph = False

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag in _CELLS:
            self._cell, self._shown, self._blanks = attributes, [], 0
            self._has_paragraph = False
        elif tag == "text:p":
            self._has_paragraph = True
        elif tag == "table:table-row":
            self._column = 0
            self._rows_repeated = _count(attributes, "table:number-rows-repeated")
        elif tag == "text:s":
            self._blanks += _count(attributes, "text:c")
        elif tag == "table:table":
            self._row = 0
            self._facts = self.sheets.setdefault(attributes.get("table:name", ""), SheetFacts())

    def add_text(self, text: str) -> None:
        self._shown.append(text)

    def end(self, tag: str) -> None:
        if tag in _CELLS:
            columns = _count(self._cell, "table:number-columns-repeated")
            self._add_cell(columns)
            self._column += columns
        elif tag == "table:table-row":
            self._row += self._rows_repeated

    def _add_cell(self, columns: int) -> None:
        cell, facts, shown = self._cell, self._facts, "".join(self._shown)
        row, column, count = self._row, self._column, self._rows_repeated * columns
        has_value = cell.get("office:value-type", "") not in _NO_VALUE
        if not (has_value or shown or "table:formula" in cell):
            return
        facts.height = max(facts.height, row + self._rows_repeated)
        facts.width = max(facts.width, column + columns)
        facts.filled += 1
        characters = max(len(shown), len(cell.get("office:string-value", "")))
        facts.repeated_characters += (count - 1) * characters + count * self._blanks
        if "table:number-rows-spanned" in cell or "table:number-columns-spanned" in cell:
            last_row = row + _count(cell, "table:number-rows-spanned") - 1
            last_column = column + _count(cell, "table:number-columns-spanned") - 1
            facts.merged.append(((row, column), (last_row, last_column)))
        is_error = cell.get("calcext:value-type") == "error"
        is_padded = "office:value" in cell and shown.isdecimal() and shown != shown.lstrip("0")
        is_unsaved = "table:formula" in cell and self._lacks_result()
        # LibreOffice stores those of an xlsx that it converts as formulas that give 1 and 0.
        boolean = _BOOLEANS.get(cell.get("table:formula", ""))
        if not (is_error or is_padded or is_unsaved) and boolean is None:
            return
        self._repeats_noted += count - 1
        if count > 1 and self._repeats_noted > _MOST_REPEATS_NOTED:
            return
        for offset in range(count):
            place = (row + offset // columns, column + offset % columns)
            if is_error or boolean is not None:
                facts.corrected[place] = boolean
            elif is_padded:
                facts.padded[place] = len(shown)
            else:
                facts.unsaved.append(place)

    def _lacks_result(self) -> bool:
        """LibreOffice saves an empty text as an empty paragraph, with a type or without one."""
        has_value = any(
            name.startswith("office:") and name.endswith("value") for name in self._cell
        )
        return not (has_value or self._has_paragraph)


def _count(attributes: dict[str, str], name: str) -> int:
    return max(int(attributes[name]), 1) if name in attributes else 1
