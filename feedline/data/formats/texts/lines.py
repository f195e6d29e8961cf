"""Files with a sample on each line, as tables. Only LF and CR end a line, even in quotes."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from feedline.data.formats.tables.table_file import Cells, TableFile
from feedline.data.formats.tables.text.pieces import Piece, Span, TextFile
from feedline.data.formats.tables.text.records import further_fields_note
from feedline.data.targets.label_forms import LABEL_SEPARATOR
from feedline.errors import DamagedSample, counted

_LINE_END = re.compile(r"\r\n|\r|\n")
_DOS_END_OF_FILE = "\x1a"
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)[ \t]*")
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')
#: With this share of its lines in one form, a file's other lines are mistakes.
_MOSTLY = 0.6


def split_lines(text: str) -> list[str]:
    """A line break at the end begins no further line."""
    lines = _LINE_END.split(text.removesuffix(_DOS_END_OF_FILE))
    if not lines[-1]:
        lines.pop()
    # Files that were joined have a byte-order mark where each began.
    return [line.removeprefix("\ufeff") for line in lines]


def have_fasttext_labels(lines: Sequence[str]) -> bool:
    return sum(bool(_FASTTEXT_LABEL.search(line)) for line in lines) > (1 - _MOSTLY) * len(lines)


def have_tabs(lines: Sequence[str]) -> bool:
    """A tab that only indents a line, or trails it, parts no columns."""
    return sum("\t" in line.strip() for line in lines) > _MOSTLY * len(lines)


class LineTable(TableFile):
    """A shard is the span of one piece, or None for the whole of a file that cannot seek."""

    unit = "line"

    def __init__(self, file: TextFile, names: Sequence[str]) -> None:
        self.path, self.names, self._file = file.path, list(names), file

    @abstractmethod
    def row(self, line: str, number: int) -> Sequence[str] | None:
        """A cell for each name, or None if the line is no sample. It may raise `DamagedSample`."""

    def shards(self) -> Iterable[Span | None]:
        return self._file.spans(None, 0) if self._file.is_seekable else [None]

    def pieces(self, shard: Span | None) -> Iterable[Piece]:
        return self._file.pieces() if shard is None else [self._file.piece_at(shard)]

    def cells(self, piece: Piece, names: list[str], numbers: list[str] | None) -> Cells:
        rows: list[Sequence[str]] = []
        line_numbers, broken = [], []
        for number, line in self._numbered_lines(piece):
            try:
                row = self.row(line, number)
            except DamagedSample as damage:
                broken.append((len(rows), str(damage)))
                continue
            if row is not None:
                rows.append(row)
                line_numbers.append(number)
        places = {name: self.names.index(name) for name in names}
        columns = {
            name: pa.array([row[place] for row in rows], pa.string())
            for name, place in places.items()
        }
        return Cells(columns, len(rows), line_numbers, broken)

    def all_lines(self) -> Iterator[tuple[int, str]]:
        for piece in self._file.pieces():
            yield from self._numbered_lines(piece)

    def place(self, number: int) -> str:
        return f"{self.path}, line {number:,}"

    def _numbered_lines(self, piece: Piece) -> Iterator[tuple[int, str]]:
        return enumerate(split_lines(self._file.decode(piece)), piece.line)


class PlainLines(LineTable):
    """A blank line is an empty text, so that the rows of predictions match the lines."""

    def __init__(self, file: TextFile, name: str, *, has_header: bool) -> None:
        super().__init__(file, [name])
        self._has_header = has_header
        self.notes = ["Each line is a text."]

    def row(self, line: str, number: int) -> list[str] | None:
        return None if self._has_header and number == 1 else [line.strip()]


class FastTextLines(LineTable):
    """`__label__a __label__b text`. As in fastText, a label may stand anywhere in the line."""

    def __init__(self, file: TextFile, label: str, text: str) -> None:
        super().__init__(file, [label, text])
        self.notes = ["Each line is a text with its __label__."]

    def row(self, line: str, number: int) -> list[str] | None:
        if not line.strip():
            return None
        return [LABEL_SEPARATOR.join(_labels_in(line)), _FASTTEXT_LABEL.sub("", line).strip()]

    def has_several_labels(self) -> bool:
        """Whether any line has. The first that does may be the file's last."""
        lines = (line for _, line in self.all_lines() if line.count("__label__") > 1)
        return any(len(_labels_in(line)) > 1 for line in lines)


def _labels_in(line: str) -> list[str]:
    return list(dict.fromkeys(_FASTTEXT_LABEL.findall(line)))


class TabbedLines(LineTable):
    """Cells with tabs between them. Where there is one text, it may have tabs of its own."""

    delimiter = "\t"

    def __init__(
        self,
        file: TextFile,
        names: Sequence[str],
        texts: Sequence[str],
        headings: Sequence[list[str]] = (),
        *,
        is_quoted: bool = False,
        may_have_further_fields: bool = False,
    ) -> None:
        """`headings` are the rows above the data. Files that were joined repeat them."""
        super().__init__(file, names)
        self._headings, self._is_quoted = headings, is_quoted
        self._text_place = self.names.index(texts[0]) if len(texts) == 1 else None
        self._form = "<TAB>".join(names)
        below = f", below {counted(len(headings), 'line')} of header" if headings else ""
        self.notes = [f"Each line is {self._form}{below}."]
        #: Whether fields after the last text are ignored. The first megabyte must show some.
        self._is_open_ended = False
        if may_have_further_fields:
            lines = enumerate(split_lines(file.head()), 1)
            longer = (number for number, line in lines if line.rstrip().count("\t") >= len(names))
            if first_longer := next(longer, None):
                self._is_open_ended = True
                self.notes = [*self.notes, further_fields_note(len(names), first_longer)]

    def row(self, line: str, number: int) -> list[str] | None:
        if not line.strip():
            return None
        cells, width = line.split("\t"), len(self.names)
        while len(cells) > width and not cells[-1].strip():
            cells.pop()
        if len(cells) > width and self._text_place is not None:
            text = slice(self._text_place, self._text_place + len(cells) - width + 1)
            cells[text] = ["\t".join(cells[text])]
        if self._is_open_ended:
            cells = cells[:width]
        if len(cells) != width:
            raise DamagedSample(f"{self.place(number)}, is not {self._form}: {line[:60]!r}.")
        cells = [unquoted(cell) if self._is_quoted else cell.strip() for cell in cells]
        return None if cells in self._headings else cells


def quoted_cells(lines: Sequence[str]) -> list[str]:
    return [cell.strip() for line in lines for cell in line.split("\t") if cell.startswith('"')]


def have_stray_quotes(lines: Sequence[str]) -> bool:
    return not all(map(_QUOTED_CELL.fullmatch, quoted_cells(lines)))


def are_quoted(lines: Sequence[str]) -> bool:
    """Whether a CSV writer put the quotes there: around every cell, or doubled inside one."""
    quoted = quoted_cells(lines)
    is_evident = len(quoted) >= len(lines) or any('""' in cell[1:-1] for cell in quoted)
    return is_evident and not have_stray_quotes(lines)


def unquoted(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1].replace('""', '"').strip() if _QUOTED_CELL.fullmatch(cell) else cell
