"""Reads a map file's lines, once its layout is known."""

from collections.abc import Iterator
from typing import NamedTuple

from feedline.data.fields.image.decoding import EXTENSIONS
from feedline.data.formats.lists.listed_paths import ListedPaths
from feedline.data.formats.lists.map_layout import MapLayout
from feedline.data.formats.lists.separators import split_lines, without_empty_cells
from feedline.data.formats.tables.text.pieces import TextFile
from feedline.data.formats.tables.text.records import Record
from feedline.errors import FeedlineError


class Line(NamedTuple):
    number: int
    path: str
    #: Its cell in each label column, or one text with commas between its labels.
    labels: list[str]
    #: Its cell in the column of `split.group` or `split.time`.
    split_cell: str | None = None


class MapReader:
    def __init__(self, file: TextFile, layout: MapLayout, paths: ListedPaths) -> None:
        self._file = file
        self._layout = layout
        self._paths = paths
        self._width = len(layout.names)

    def lines(self) -> Iterator[Line]:
        layout = self._layout
        for piece in self._file.pieces(skip_lines=layout.skip_lines):
            for row in split_lines(self._file.decode(piece), layout.separator, piece.line):
                if layout.is_aligned:
                    row = without_empty_cells(row)
                # A line that starts with # is a comment, unless a file really has that name.
                has_mark = row.cells[0].startswith("#")
                if not has_mark or self._paths.has_file(row.cell(layout.path_column)):
                    yield self._line(row)

    def _line(self, row: Record) -> Line:
        layout = self._layout
        cells = self._with_whole_path(row.cells[: row.width])
        if row.last_line > row.line:
            raise FeedlineError(f"{self._place(row)}: a quote runs on into the next line.")
        if layout.lists_labels:
            label_list = ",".join(filter(None, cells[1:]))
            return Line(row.line, self._paths.complete(cells[0]), [label_list])
        # A single label may be left out, but of several label columns none may.
        lacks_columns = len(layout.label_columns) > 1 and len(row.cells) < self._width
        if lacks_columns or not layout.path_column < len(cells) <= self._width:
            raise FeedlineError(
                f"{self._place(row)}: {len(cells)} fields, where the others have {self._width}. "
                "Each line needs a path and as many labels, unless dataset.task=multilabel."
            )
        cells += [""] * (self._width - len(cells))
        labels = [cells[column] for column in layout.label_columns]
        split_cell = None if layout.split_column is None else cells[layout.split_column]
        return Line(row.line, self._paths.complete(cells[layout.path_column]), labels, split_cell)

    def _with_whole_path(self, cells: list[str]) -> list[str]:
        """The cells, with a path that the separator has cut joined again."""
        has_extra_cells = self._width == 2 and len(cells) > 2
        if has_extra_cells and self._layout.path_column == 0 and not self._paths.has_file(cells[0]):
            cells = [self._layout.separator.join(cells[:-1]), cells[-1]]
        # What looks like a label may be the end of a path with a blank, on a line without a label.
        if cells[-1].lower().endswith(EXTENSIONS) and self._paths.has_file(" ".join(cells)):
            return [" ".join(cells)]
        return cells

    def _place(self, row: Record) -> str:
        return f"{self._file.path}, line {row.line:,}"
