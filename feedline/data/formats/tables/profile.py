"""Counts what a column's cells look like, so that its type can be decided."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.data.formats.tables import dates
from feedline.data.formats.tables.cells import MISSING, are_missing, are_numbers, flags, is_number

# Whether values repeat is judged on this many.
_REMEMBERED = 20_000


@dataclass
class Profile:
    #: More spellings of a missing value.
    missing: list[str]
    #: Cells that are not missing.
    present: int = 0
    #: Cells that are numbers with a decimal point, with a decimal comma, and with either.
    with_point: int = 0
    with_comma: int = 0
    numbers: int = 0
    #: For each date format still possible, the cells that are in it.
    dates: dict[str, int] | None = None
    has_time: bool = False
    is_newest_first: bool = False
    has_separator: bool = False
    zero_padded: int = 0
    #: How the missing cells were spelled.
    spellings: set[str] = field(default_factory=set)
    _remembered: list[Any] = field(default_factory=list)
    #: The type of a column that came with one, as in Parquet.
    given_kind: str | None = None

    def add(self, cells: Any) -> None:
        if not pa.types.is_string(cells.type):
            self._add_typed(cells)
            return
        is_missing = are_missing(cells, [*MISSING, *self.missing])
        self.spellings |= set(pc.unique(cells.filter(is_missing)).drop_null().to_pylist())
        cells = cells.filter(~is_missing)
        if not len(cells):
            return
        self.present += len(cells)
        self._remember(cells)
        if self._add_plain_numbers(cells):
            return
        point, comma = are_numbers(cells, "point"), are_numbers(cells, "comma")
        self.with_point += int(point.sum())
        self.with_comma += int(comma.sum())
        self.numbers += int((point | comma).sum())
        self.has_separator |= bool(
            flags(pc.match_substring_regex(cells, "[.,]"))[point & comma].any()
        )
        self.zero_padded += int(flags(pc.match_substring_regex(cells, r"^0\d+$")).sum())
        if self.dates is None and not (point | comma).all():
            examples = cells.filter(~(point | comma))[:3].to_pylist()
            self.dates = {form: 0 for cell in examples for form in dates.spellings_of(cell)}
        for form in self.dates or ():
            seconds = dates.to_seconds(cells, form)
            self.dates[form] += int((~np.isnan(seconds)).sum())  # type: ignore[index]
            self._add_moments(seconds)

    def _add_plain_numbers(self, cells: Any) -> bool:
        """The usual column needs no regular expression, which counts where there are thousands."""
        is_whole = pc.all(pc.ascii_is_decimal(cells)).as_py()
        if is_whole:
            self.with_comma += len(cells)
            is_padded = flags(pc.starts_with(cells, "0")) & ~flags(pc.equal(cells, "0"))
            self.zero_padded += int(is_padded.sum())
        elif all(is_number(cell, "comma") for cell in cells[:16].to_pylist()):
            return False
        else:
            try:
                cells.cast(pa.float64())
            except pa.ArrowInvalid:
                return False
        self.with_point += len(cells)
        self.numbers += len(cells)
        return True

    def _add_moments(self, seconds: np.ndarray) -> None:
        self.has_time |= bool((seconds % 86400 > 0).any())
        steps = np.diff(seconds)
        self.is_newest_first |= bool((steps <= 0).all() and (steps < 0).any())

    def _remember(self, cells: Any) -> None:
        if (room := _REMEMBERED - sum(map(len, self._remembered))) > 0:
            self._remembered.append(cells[:room])

    @cached_property
    def first(self) -> list[str]:
        """The first cells that are not missing. For use once all have been added."""
        return [cell for cells in self._remembered for cell in cells.to_pylist()]

    def _add_typed(self, cells: Any) -> None:
        present = cells.drop_null()
        self.present += len(present)
        if pa.types.is_timestamp(cells.type):
            self.given_kind = "date"
            self._add_moments(present.cast(pa.int64()).to_numpy() / 1e6)
        else:
            self.given_kind = "number"
            self._remember(present[:_REMEMBERED].cast(pa.string()))

    @property
    def distinct_share(self) -> float:
        return len(set(self.first)) / max(len(self.first), 1)

    @property
    def words(self) -> float:
        return float(np.mean([cell.count(" ") + 1 for cell in self.first[:1000]] or [0]))

    def whole_numbers(self) -> list[int] | None:
        digits = [re.sub(r"[.,]0{1,2}$", "", cell) for cell in self.first]
        return (
            list(map(int, digits))
            if all(one.isdecimal() and len(one) < 100 for one in digits)
            else None
        )

    def usual_length(self) -> tuple[int, float]:
        """The most common number of characters, and the share of cells that have it."""
        length, count = Counter(map(len, self.first)).most_common(1)[0]
        return length, count / len(self.first)
