"""The three kinds of column, and how each reads its cells."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.data.formats.tables.cells import MISSING, are_missing, to_numbers
from feedline.data.formats.tables.columns import dates
from feedline.data.source import Field, Role

# A spelling of a missing value that a typed column can hold too, such as -999.
_SENTINEL = re.compile(r"-?[\d.]*\d|-?inf")


class ColumnValues(NamedTuple):
    #: The values of each of the column's fields.
    values: dict[str, pa.Array | np.ndarray]
    #: Which cells do not fit the column's kind. None where all must.
    unfit: np.ndarray | None


@dataclass(frozen=True)
class Column(ABC):
    #: What messages and saved runs call this kind of column.
    kind: ClassVar[str]
    holds_dates: ClassVar[bool] = False

    name: str
    is_target: bool = False
    #: For a number its decimal mark, for a date its format.
    form: str = "point"
    #: Whether dates have a time of day.
    has_time: bool = False
    #: More spellings of a missing value.
    missing: tuple[str, ...] = ()

    @property
    def role(self) -> Role:
        return "target" if self.is_target else "input"

    @property
    def is_plain_number(self) -> bool:
        """Whether a CSV parser can turn the cells into floats by itself."""
        return False

    @abstractmethod
    def fields(self) -> list[Field]: ...

    def read(self, cells: pa.Array | np.ndarray) -> ColumnValues:
        """A NumPy array holds numbers that the table has parsed already."""
        if isinstance(cells, np.ndarray):
            if not self.missing:
                return ColumnValues({self.name: cells}, None)
            cells = pa.array(cells)
        return self._read_arrow(cells)

    @abstractmethod
    def _read_arrow(self, cells: pa.Array) -> ColumnValues: ...


class CategoryColumn(Column):
    kind = "category"

    def fields(self) -> list[Field]:
        return [Field(self.name, "categories", self.role)]

    def _read_arrow(self, cells: pa.Array) -> ColumnValues:
        cells = cells.cast(pa.string())
        if self.missing:
            cells = pc.if_else(are_missing(cells, self.missing), None, cells)
        return ColumnValues({self.name: cells}, None)


class _FloatColumn(Column):
    """A column whose cells become floats, with NaN for a missing one."""

    @abstractmethod
    def _parse_text(self, cells: pa.Array) -> np.ndarray: ...

    @abstractmethod
    def _cast_typed(self, cells: pa.Array) -> np.ndarray: ...

    def _read_floats(self, cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """The floats, and which cells do not fit."""
        if pa.types.is_string(cells.type):
            is_missing = are_missing(cells, [*MISSING, *self.missing])
            values = self._parse_text(pc.if_else(is_missing, None, cells))
            return values, ~np.isfinite(values) & ~is_missing
        values = self._cast_typed(cells)
        sentinels = [float(text) for text in self.missing if _SENTINEL.fullmatch(text)]
        if sentinels:
            values = np.where(np.isin(values, sentinels), np.nan, values)
        return values, np.isinf(values)


class NumberColumn(_FloatColumn):
    kind = "number"

    @property
    def is_plain_number(self) -> bool:
        return self.form == "point"

    def fields(self) -> list[Field]:
        return [Field(self.name, "numbers", self.role)]

    def _read_arrow(self, cells: pa.Array) -> ColumnValues:
        values, unfit = self._read_floats(cells)
        return ColumnValues({self.name: values}, unfit)

    def _parse_text(self, cells: pa.Array) -> np.ndarray:
        return to_numbers(cells, "point" if self.is_plain_number else "comma")

    def _cast_typed(self, cells: pa.Array) -> np.ndarray:
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


class DateColumn(_FloatColumn):
    """It becomes several numbers, and is never a target."""

    kind = "date"
    holds_dates = True

    def fields(self) -> list[Field]:
        names = dates.features(self.name, np.empty(0), self.has_time)
        return [Field(name, "numbers") for name in names]

    def _read_arrow(self, cells: pa.Array) -> ColumnValues:
        seconds, unfit = self._read_floats(cells)
        return ColumnValues(dates.features(self.name, seconds, self.has_time), unfit)

    def _parse_text(self, cells: pa.Array) -> np.ndarray:
        return dates.to_seconds(cells, self.form)

    def _cast_typed(self, cells: pa.Array) -> np.ndarray:
        return dates.timestamps_to_seconds(cells)
