"""A list of images as delimited text: reads its lines, once its layout is known."""

import re
from collections.abc import Iterator

from feedline.data.formats.images.names import is_image_name
from feedline.data.formats.lists.columns import Columns, ListHead
from feedline.data.formats.lists.image_list import ImageList, Line, line_from
from feedline.data.formats.lists.list_text import ListText
from feedline.data.formats.lists.listed_paths import ListedPaths
from feedline.data.formats.lists.text.map_layout import MapLayout
from feedline.data.formats.lists.text.separators import split_lines, without_empty_cells
from feedline.data.formats.tables.text.pieces import BLANKS
from feedline.data.formats.tables.text.records import Record
from feedline.errors import FeedlineError

_LINE_BREAK = re.compile(r"[\r\n]")
#: A comment starts so, and so does the fence around a list that was copied from a chat.
_REMARKS = ("#", "```")


class MapFile(ImageList):
    def __init__(self, text: ListText, layout: MapLayout) -> None:
        self._text = text
        self._layout = layout
        self.delimiter = layout.separator
        names = layout.names
        self._may_have_line_breaks = len(names or ()) > 2 and len(layout.separator) == 1
        is_bare = names is None and layout.path_column == 0
        head = ListHead(
            names=names or [str(column) for column in range(layout.width)],
            has_names=names is not None,
            path_column=layout.path_column,
            samples=layout.samples,
            paths=layout.paths,
            all_rows=self._rows,
            may_list_labels=is_bare,
            # After a path and a blank comes the class, and then whatever else is known.
            likeliest_label=1 if is_bare and layout.separator == BLANKS else None,
        )
        super().__init__(text.path, head)

    def lines(self, columns: Columns) -> Iterator[Line]:
        paths = self._layout.paths.for_all_lines()
        for row in self._rows():
            yield self._line(row, columns, paths)

    def _rows(self) -> Iterator[Record]:
        layout = self._layout
        skip_lines = layout.heading[-1].last_line if layout.heading else 0
        header_starts = {row.cells[0] for row in layout.heading} if layout.skips_headers else set()
        delimiter = layout.separator if self._may_have_line_breaks else None
        for piece in self._text.pieces(delimiter, skip_lines):
            for row in split_lines(self._text.decode(piece), layout.separator, piece.line):
                if layout.is_aligned:
                    row = without_empty_cells(row)
                start = row.cells[0]
                may_be_no_sample = start in header_starts or start.startswith((*_REMARKS, "\ufeff"))
                if not may_be_no_sample or self._is_sample(row):
                    yield row

    def _is_sample(self, row: Record) -> bool:
        """Neither a comment, nor the header of a further file that was joined to this one."""
        layout = self._layout
        if layout.paths.has_file(row.cell(layout.path_column)):
            return True
        cells = [row.cells[0].removeprefix("\ufeff").strip('"'), *row.cells[1 : row.width]]
        is_header = any(cells == header.cells[: header.width] for header in layout.heading)
        return not row.cells[0].startswith(_REMARKS) and not (is_header and layout.skips_headers)

    def _line(self, row: Record, columns: Columns, paths: ListedPaths) -> Line:
        width = self._layout.width
        cells = self._with_whole_path(row.cells[: row.width], columns, paths)
        if row.last_line > row.line and not self._is_text_of_several_lines(row, columns, paths):
            raise FeedlineError(f"{self._place(row)}: a quote runs on into the next line.")
        if columns.lists_labels:
            return Line(row.line, paths.complete(cells[0]), ",".join(filter(None, cells[1:])))
        # A single label may be left out, but of several label columns none may.
        lacks_columns = len(columns.labels) > 1 and len(row.cells) < width
        # Beside other inputs, a blank cell is a missing image.
        has_path = columns.path < len(row.cells if columns.are_inputs else cells)
        if lacks_columns or not has_path or len(cells) > width:
            raise FeedlineError(
                f"{self._place(row)}: {len(cells)} fields, where the others have {width}. "
                "Each line needs a path and as many labels, unless dataset.task=multilabel."
            )
        cells += [""] * (width - len(cells))
        return line_from(row.line, cells, columns, paths)

    def _is_text_of_several_lines(self, row: Record, columns: Columns, paths: ListedPaths) -> bool:
        """Such as a caption. A quote that was left open has swallowed other images' lines."""
        broken = {column: cell for column, cell in enumerate(row.cells) if _LINE_BREAK.search(cell)}
        if not self._may_have_line_breaks or broken.keys() & {columns.path, *columns.labels}:
            return False
        lines = [line for cell in broken.values() for line in _LINE_BREAK.split(cell)[1:]]
        cells = (cell for line in lines for cell in line.split(self._layout.separator))
        return not any(paths.has_file(cell.strip(' "')) for cell in cells)

    def _with_whole_path(self, cells: list[str], columns: Columns, paths: ListedPaths) -> list[str]:
        """The cells, with a path that the separator has cut joined again."""
        layout = self._layout
        extra = len(cells) - layout.width
        if extra > 0 and layout.path_column == 0 and not paths.has_file(cells[0]):
            if layout.separator == BLANKS:
                cells = [" ".join(cells[: extra + 1]), *cells[extra + 1 :]]
            elif layout.width == 2:
                cells = [layout.separator.join(cells[:-1]), cells[-1]]
        # What looks like a label may be the end of a path with a blank, on a line without a label.
        may_be_one_path = cells and columns.mask is None and is_image_name(cells[-1])
        if may_be_one_path and paths.has_file(joined := " ".join(cells)):
            # A search by name finds the same file, whatever is written before its folder.
            own = cells[-1]
            if not paths.has_file(own) or paths.example(own) != paths.example(joined):
                return [joined]
        return cells

    def _place(self, row: Record) -> str:
        return f"{self.file}, line {row.line:,}"
