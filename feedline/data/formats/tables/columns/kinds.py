"""The kinds of column, and how each reads its cells."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.data.columns import arrow
from feedline.data.formats.tables.cells import MISSING, are_missing, to_mask, to_numbers, without
from feedline.data.formats.tables.columns.temporal import clocks, dates
from feedline.data.source import Field, Role
from feedline.data.targets.label_forms import LABEL_SEPARATOR, ending_in_separator

# A spelling of a missing value that a typed column can hold too, such as -999.
_SENTINEL = re.compile(r"-?[\d.]*\d|-?inf")
#: The form of an input in which 7.0 is the category 7, as pandas writes it in a column with a gap.
WITHOUT_ZEROS = "without .0"
#: The form of a column of images in which an empty cell is a missing image, and no damage.
OPTIONAL = "optional"
#: The form of a target in which an empty list says that no label applies. Only null is missing.
MAY_HAVE_NO_LABELS = "may have no labels"
#: A list that is not blank, and so not missing, but holds no label.
_NO_LABELS = f"[]{LABEL_SEPARATOR}"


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
    holds_images: ClassVar[bool] = False
    #: Whether it is an input of its own, and not one of the table's numbers and categories.
    stands_alone: ClassVar[bool] = False

    name: str
    is_target: bool = False
    #: For a number its decimal mark, for a date its format.
    form: str = "point"
    #: Whether dates have a time of day, or clocks are one.
    has_time: bool = False
    #: More spellings of a missing value.
    missing: tuple[str, ...] = ()
    #: For a target of class numbers, the name of each.
    classes: tuple[str, ...] = ()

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
        return [Field(self.name, "categories", self.role, self.classes)]

    def _read_arrow(self, cells: pa.Array) -> ColumnValues:
        cells = arrow.as_strings(cells)
        if self.missing:
            cells = without(cells, are_missing(cells, self.missing))
        if self.form == MAY_HAVE_NO_LABELS:
            cells = pc.if_else(pc.equal(cells, ""), _NO_LABELS, cells)
        if self.form == WITHOUT_ZEROS and pc.any(pc.ends_with(cells, ".0")).as_py():
            cells = pc.replace_substring_regex(cells, r"^(-?\d+)\.0$", r"\1")
        return ColumnValues({self.name: cells}, None)


class LabelListColumn(CategoryColumn):
    """A target that the container holds as a list of labels."""

    kind = "list of labels"

    def fields(self) -> list[Field]:
        return [Field(self.name, "labels", self.role)]

    def _read_arrow(self, cells: pa.Array) -> ColumnValues:
        lists = super()._read_arrow(cells).values[self.name]
        return ColumnValues({self.name: ending_in_separator(lists)}, None)


class TextColumn(Column):
    """Free text. It is never a target."""

    kind = "free text"
    stands_alone = True

    def fields(self) -> list[Field]:
        return [Field(self.name, "text")]

    def _read_arrow(self, cells: pa.Array) -> ColumnValues:
        """NA and None are words here. Only what the user calls missing is."""
        texts = _as_text(cells)
        if self.missing:
            texts = without(texts, are_missing(texts, self.missing))
        # A list of words or of sentences comes as a list of labels does.
        return ColumnValues({self.name: pc.replace_substring(texts, LABEL_SEPARATOR, " ")}, None)


class ImageColumn(Column):
    """Each cell has an image's bytes or its path."""

    kind = "picture"
    holds_images = True
    stands_alone = True

    def fields(self) -> list[Field]:
        return [Field(self.name, "image")]

    def _read_arrow(self, cells: pa.Array) -> ColumnValues:
        if not pa.types.is_large_binary(cells.type):
            cells = _as_text(cells)
        is_empty = ~to_mask(pc.greater(pc.binary_length(cells), 0))
        images = np.array(cells.to_pylist(), object)
        if self.form != OPTIONAL:
            return ColumnValues({self.name: images}, is_empty)
        if pa.types.is_string(cells.type):
            is_empty |= are_missing(cells, [*MISSING, *self.missing])
        images[is_empty] = None
        return ColumnValues({self.name: images}, None)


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
            values = self._parse_text(without(cells, is_missing))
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
        if pa.types.is_temporal(cells.type):
            cells = cells.cast(pa.int64())
        if pa.types.is_large_binary(cells.type):
            return _missing_or_unfit(cells)
        is_float = pa.types.is_float64(cells.type)
        return arrow.to_numpy(cells if is_float else cells.cast(pa.float64(), safe=False))


class ClockColumn(_FloatColumn):
    """A duration in seconds or, with `has_time`, a time of day. It is never a target."""

    kind = "time"

    def fields(self) -> list[Field]:
        return [Field(name, "numbers") for name in self._features(np.empty(0))]

    def _read_arrow(self, cells: pa.Array) -> ColumnValues:
        seconds, unfit = self._read_floats(cells)
        return ColumnValues(self._features(seconds), unfit)

    def _features(self, seconds: np.ndarray) -> dict[str, pa.Array | np.ndarray]:
        if not self.has_time:
            return {self.name: seconds}
        angle = 2 * np.pi * seconds / dates.SECONDS_IN_A_DAY
        return {
            f"{self.name} (hours)": seconds / 3600,
            f"{self.name} (day sin)": np.sin(angle),
            f"{self.name} (day cos)": np.cos(angle),
        }

    def _parse_text(self, cells: pa.Array) -> np.ndarray:
        return clocks.to_seconds(cells)

    def _cast_typed(self, cells: pa.Array) -> np.ndarray:
        if pa.types.is_duration(cells.type):
            return clocks.durations_to_seconds(cells)
        return _missing_or_unfit(cells)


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

    def timestamps(self, cells: pa.Array) -> pa.Array:
        """Null where a cell is missing or does not fit."""
        seconds, _ = self._read_floats(cells)
        microseconds = pa.array(np.rint(seconds * 1e6), from_pandas=True)
        return microseconds.cast(pa.int64(), safe=False).cast(pa.timestamp("us"))

    def _parse_text(self, cells: pa.Array) -> np.ndarray:
        return dates.to_seconds(cells, self.form)

    def _cast_typed(self, cells: pa.Array) -> np.ndarray:
        if pa.types.is_timestamp(cells.type):
            return dates.timestamps_to_seconds(cells)
        return _missing_or_unfit(cells)


def _as_text(cells: pa.Array) -> pa.Array:
    """A column without any value may come as floats that are all NaN."""
    return pc.if_else(pc.is_null(cells, nan_is_null=True), None, cells.cast(pa.string()))


def _missing_or_unfit(cells: pa.Array) -> np.ndarray:
    """For cells of another type. A column without any value may come as floats."""
    return np.where(to_mask(pc.is_null(cells, nan_is_null=True)), np.nan, np.inf)
