"""The lines of a list as a table, whose labels are what the list has found them to be."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.data.formats.infer.labels import Target, label_field
from feedline.data.formats.lists.columns import Columns
from feedline.data.formats.lists.gathered import ListedImages
from feedline.data.formats.lists.image_list import ImageList
from feedline.data.formats.tables.column_names import made_distinct
from feedline.data.formats.tables.table_file import Cells, Declared, TableFile
from feedline.data.targets.label_forms import LABEL_SEPARATOR
from feedline.data.targets.stored import holds_numbers

_ROWS_IN_A_PIECE = 2**13
#: What may stand between two labels, in the order in which the multilabel task looks for it.
_JOINING_MARKS = (LABEL_SEPARATOR, ",", ";", "|", " ")


def with_all_cells(columns: Columns) -> Columns:
    """So that each line is gathered with every cell that it has."""
    names = made_distinct(columns.names, tidy=False)
    for_split = {name: column for column, name in enumerate(names)}
    return replace(columns, names=list(names), for_split=for_split, are_inputs=True)


class ListTable(TableFile):
    """A shard is a piece, and is the number of its first row."""

    def __init__(
        self, image_list: ImageList, columns: Columns, lines: ListedImages, target: Target | None
    ) -> None:
        self.path, self.unit = image_list.file, image_list.unit
        self.has_names, self.delimiter = columns.has_names, image_list.delimiter
        #: The column whose cells the list has found its images by.
        self.path_name = columns.names[columns.path]
        self._numbers = lines.numbers.to_numpy()
        cells = {name: _with_nulls(texts) for name, texts in lines.columns.items()}
        labels = _label_columns(columns.label_names, cells, target) if target else {}
        kept = {name for name in cells if name in labels or name not in columns.label_names}
        self._cells = {name: cells[name] for name in cells if name in kept} | labels
        self.names = list(self._cells)
        paths = image_list.head.paths.for_all_lines()
        are_lists = target is not None and _holds_label_lists(target)
        self.declared = Declared(
            targets=list(labels),
            label_lists=frozenset(labels if are_lists else ()),
            image_finders={self.path_name: paths.complete},
        )

    def shards(self) -> range:
        return range(0, len(self._numbers), _ROWS_IN_A_PIECE)

    def pieces(self, shard: Any) -> list[int]:
        return [shard]

    def cells(self, piece: Any, names: list[str], numbers: list[str] | None) -> Cells:
        rows = slice(piece, piece + _ROWS_IN_A_PIECE)
        line_numbers = self._numbers[rows].tolist()
        columns = {name: self._cells[name][rows] for name in names}
        return Cells(columns, len(line_numbers), line_numbers)


def _holds_label_lists(target: Target) -> bool:
    """The labels of a line are one class, some numbers, or else a list."""
    return not holds_numbers(target.field) and target.field != label_field(target.labels)


def _with_nulls(texts: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(texts, ""), None, texts)


def _label_columns(
    names: list[str], cells: dict[str, pa.Array], target: Target
) -> dict[str, pa.Array]:
    labels = target.labels
    if isinstance(labels, np.ndarray) and labels.ndim == 2:
        members = target.field.names or [f"{names[0]}.{index}" for index in range(labels.shape[1])]
        columns = (pa.array(column, from_pandas=True) for column in labels.T)
        return dict(zip(members, columns, strict=True))
    if not _holds_label_lists(target):
        return {names[0]: cells[names[0]]}
    marks = (mark for mark in _JOINING_MARKS if pc.any(pc.match_substring(labels, mark)).as_py())
    return {names[0]: pc.replace_substring(labels, next(marks, " "), LABEL_SEPARATOR)}
