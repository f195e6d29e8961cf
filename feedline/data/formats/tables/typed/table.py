"""What all tables with typed columns share: those are read as plain ones."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.cells import to_mask
from feedline.data.formats.tables.column_names import is_named_like_label, made_distinct
from feedline.data.formats.tables.table_file import Cells, Declared, TableFile
from feedline.data.formats.tables.typed.arrow_types import Holds, Leaf
from feedline.errors import FeedlineError, listing


class TypedTable(TableFile):
    def __init__(
        self,
        leaves: Sequence[Leaf],
        index: Sequence[Leaf],
        declared: Declared,
        config: DatasetConfig,
    ) -> None:
        """The leaves' names are distinct within the container's own columns."""
        unusable = [leaf.name for leaf in leaves if leaf.holds is Holds.NOTHING_USABLE]
        usable = [leaf for leaf in leaves if leaf.holds is not Holds.NOTHING_USABLE]
        if not usable:
            raise FeedlineError(f"{self.path} has no column of numbers, text, dates or images.")
        names = [leaf.name for leaf in usable]
        self.names = (
            list(made_distinct(names, tidy=False)) if len(set(names)) < len(names) else names
        )
        self._leaves = dict(zip(self.names, usable, strict=True))
        index = [leaf for leaf in index if leaf.name not in self._leaves]
        self._leaves |= {leaf.name: leaf for leaf in index}
        self._finds_headers = not config.reads_as_version_1
        self.notes = [f"Left out: {listing(unusable)} (lists or bytes)."] if unusable else []
        label_lists = {leaf.name for leaf in usable if leaf.holds is Holds.LABEL_LISTS}
        compound = {
            leaf.name
            for leaf in usable
            if leaf.is_part_of_a_column or leaf.holds not in (Holds.VALUES, Holds.TEXT_BYTES)
        }
        self.declared = replace(
            declared,
            index=[leaf.name for leaf in index],
            label_lists=frozenset(label_lists),
            has_empty_lists=bool(label_lists),
            passed_over=declared.passed_over
            | {name for name in compound if not is_named_like_label(name)},
        )

    @abstractmethod
    def _column(self, piece: Any, position: int) -> pa.Array:
        """One of the container's own columns."""

    @abstractmethod
    def _row_numbers(self, piece: Any) -> Sequence[int]: ...

    def cells(self, piece: Any, names: list[str], numbers: list[str] | None) -> Cells:
        columns = self._read(piece, names)
        if self._finds_headers and names and (is_header := self._headers(piece, columns)).any():
            # The row keeps its place, so that predictions still line up with the table.
            columns = {name: pc.if_else(is_header, None, cells) for name, cells in columns.items()}
        rows = self._row_numbers(piece)
        return Cells(columns, len(rows), rows)

    def _read(self, piece: Any, names: Sequence[str]) -> dict[str, pa.Array]:
        leaves = {name: self._leaves[name] for name in names}
        positions = {leaf.column for leaf in leaves.values()}
        arrays = {position: self._column(piece, position) for position in positions}
        return {name: leaf.read(arrays[leaf.column], self.path) for name, leaf in leaves.items()}

    def _headers(self, piece: Any, columns: dict[str, pa.Array]) -> np.ndarray:
        """The rows that repeat the names, as those of joined CSV files do."""
        is_header = _spell_their_names(columns)
        if is_header.any():
            is_header &= _spell_their_names(self._read(piece, self.names))
        return is_header


def _spell_their_names(columns: dict[str, pa.Array]) -> np.ndarray:
    matches = np.ones(1, bool)
    for name, cells in columns.items():
        if not pa.types.is_string(cells.type):
            return np.zeros(1, bool)
        matches = matches & to_mask(pc.equal(cells, name))
        if not matches.any():
            break
    return matches
