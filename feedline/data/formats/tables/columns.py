"""A column of a known kind, and how its cells are read."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.data.formats.tables import dates
from feedline.data.formats.tables.cells import MISSING, are_missing, to_numbers
from feedline.data.source import Field


@dataclass
class Column:
    name: str
    kind: Literal["number", "date", "category"]
    is_target: bool = False
    #: For a number its decimal mark, for a date its format.
    form: str = "point"
    has_time: bool = False
    missing: list[str] = field(default_factory=list)

    def fields(self) -> list[Field]:
        if self.kind == "date":
            return [
                Field(one, "numbers")
                for one in dates.features(self.name, np.empty(0), self.has_time)
            ]
        role: Any = "target" if self.is_target else "input"
        return [Field(self.name, "numbers" if self.kind == "number" else "categories", role)]

    def read(self, cells: Any) -> tuple[dict[str, Any], np.ndarray | None]:
        """The values of its fields, and which cells do not fit."""
        if isinstance(cells, np.ndarray):
            if not self.missing:
                return {self.name: cells}, None
            cells = pa.array(cells)
        is_text = pa.types.is_string(cells.type)
        if self.kind == "category":
            cells = cells.cast(pa.string())
            if self.missing:
                cells = pc.if_else(are_missing(cells, self.missing), None, cells)
            return {self.name: cells}, None
        if not is_text and self.kind == "date":
            values = cells.cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6
        elif not is_text:
            values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        if not is_text:
            unfit = np.isinf(values)
            if sentinels := [
                float(one) for one in self.missing if re.fullmatch(r"-?[\d.]*\d|-?inf", one)
            ]:
                unfit &= ~np.isin(values, sentinels)
                values = np.where(np.isin(values, sentinels), np.nan, values)
        else:
            is_missing = are_missing(cells, [*MISSING, *self.missing])
            cells = pc.if_else(is_missing, None, cells)
            read: Any = dates.to_seconds if self.kind == "date" else to_numbers
            values = read(cells, self.form)
            unfit = ~np.isfinite(values) & ~is_missing
        if self.kind == "date":
            return dates.features(self.name, values, self.has_time), unfit
        return {self.name: values}, unfit
