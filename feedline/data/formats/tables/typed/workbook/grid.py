"""A sheet's cells, each spelled as it would be in a clean CSV file."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from enum import IntEnum
from itertools import islice, repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.data.formats.tables.cells import to_mask
from feedline.data.formats.tables.typed.workbook.markup.facts import Area, Place, SheetFacts

_ROWS_AT_ONCE = 1024
#: A spreadsheet shows this many digits.
_DIGITS_SHOWN = 15


class Kind(IntEnum):
    BLANK = 0
    TEXT = 1
    NUMBER = 2
    #: A date, a time, a duration, or true or false.
    OTHER_VALUE = 3
    #: Such as #N/A. It is read as a blank.
    ERROR = 4
    #: A formula that was saved without its value.
    UNSAVED = 5


class _Unsaved:
    """It stands for the value of a formula that has none."""


@dataclass(frozen=True)
class Grid:
    """The rows and the columns of a sheet that hold anything."""

    #: Where each row and column is on the sheet, from 0.
    rows: np.ndarray
    columns: np.ndarray
    #: Each cell's index into `texts` and `kinds`. Blanks have 0, and merged cells share theirs.
    cells: np.ndarray
    texts: pa.Array
    kinds: np.ndarray

    def select(self, rows: np.ndarray | slice, columns: np.ndarray | slice) -> "Grid":
        cells = self.cells[rows][:, columns]
        return Grid(self.rows[rows], self.columns[columns], cells, self.texts, self.kinds)

    def texts_of(self, cells: np.ndarray) -> list[str]:
        return self.texts.take(np.ascontiguousarray(cells)).to_pylist()


def read_grid(
    rows: Iterable[Sequence[Any]], first_column: int, facts: SheetFacts, merged: Iterable[Area]
) -> Grid:
    """`rows` start with the sheet's first, and have None for a blank."""
    places = [np.empty((0, 2), np.int32)]
    texts, kinds = [pa.array([""], pa.large_string())], [bytes([Kind.BLANK])]
    filled_rows = ((at, row) for at, row in enumerate(rows) if row.count(None) < len(row))
    while block := list(islice(filled_rows, _ROWS_AT_ONCE)):
        is_filled = np.array([[value is not None for value in row] for _, row in block])
        in_block, columns = np.nonzero(is_filled)
        row_numbers = np.array([at for at, _ in block])[in_block]
        places.append(np.column_stack([row_numbers, columns + first_column]).astype(np.int32))
        values = [value for _, row in block for value in row if value is not None]
        texts.append(_spelled(values, places[-1], facts.padded))
        kinds.append(_kinds_of(values))
    # These come last, and so take the place of whatever was read there.
    values = [*facts.corrected.values(), *[_Unsaved()] * len(facts.unsaved)]
    places.append(np.array([*facts.corrected, *facts.unsaved], np.int32).reshape(-1, 2))
    texts.append(_spelled(values, places[-1], {}))
    kinds.append(_kinds_of(values))
    all_kinds = np.frombuffer(b"".join(kinds), np.uint8)
    grid = _laid_out(np.concatenate(places), pa.concat_arrays(texts), all_kinds)
    _fill_merged(grid, merged)
    return grid


def _spelled(values: list[Any], places: np.ndarray, padded: dict[Place, int]) -> pa.Array:
    texts = [_SPELLING.get(type(value), _as_blank)(value) for value in values]
    for at, (row, column) in enumerate(places.tolist() if padded else ()):
        if type(values[at]) is not str and texts[at].isdecimal():
            texts[at] = texts[at].zfill(padded.get((row, column), 0))
    return pa.array(texts, pa.large_string())


def _kinds_of(values: list[Any]) -> bytes:
    return bytes(map(_KINDS.get, map(type, values), repeat(Kind.ERROR)))


def _laid_out(places: np.ndarray, texts: pa.Array, kinds: np.ndarray) -> Grid:
    is_blank_text = (kinds == Kind.TEXT) & to_mask(pc.equal(texts, ""))
    indices = np.flatnonzero(~is_blank_text)[1:]
    rows, columns = places[indices - 1].T
    used_rows, used_columns = (np.flatnonzero(np.bincount(axis)) for axis in (rows, columns))
    cells = np.zeros((len(used_rows), len(used_columns)), np.int32)
    cells[used_rows.searchsorted(rows), used_columns.searchsorted(columns)] = indices
    return Grid(used_rows, used_columns, cells, texts, kinds)


def _fill_merged(grid: Grid, merged: Iterable[Area]) -> None:
    """Only the first of merged cells holds their value."""

    def position(place: Place, side: Any) -> tuple[int, int]:
        row, column = place
        return int(grid.rows.searchsorted(row, side)), int(grid.columns.searchsorted(column, side))

    # Some programs list an area twice, but without a limit the work could be endless.
    room = 4 * grid.cells.size
    for first, last in merged:
        (top, left), (bottom, right) = position(first, "left"), position(last, "right")
        area = grid.cells[top:bottom, left:right]
        if (room := room - area.size) < 0:
            raise ValueError("its merged cells overlap")
        if area.size and area[0, 0]:
            area[:] = area[0, 0]


def _spell_number(number: float) -> str:
    if number.is_integer() and abs(number) < 1e21:
        return str(int(number))
    exact = repr(number)
    if len(exact) <= _DIGITS_SHOWN + 2:
        return exact
    # A formula may give 0.30000000000000004, where the sheet shows 0.3.
    shown = format(number, f".{_DIGITS_SHOWN}g")
    return shown if len(shown) < _DIGITS_SHOWN - 3 else exact


def _spell_duration(duration: timedelta) -> str:
    """With its days, even if there are none, so that it is not taken for a time of day."""
    return f"{duration.days} days {(datetime.min + duration % timedelta(1)).time()}"


def _as_blank(_: object) -> str:
    return ""


_SPELLING: dict[type, Callable[[Any], str]] = {
    str: str.strip,
    float: _spell_number,
    timedelta: _spell_duration,
    **dict.fromkeys((int, bool, date, datetime, time), str),
}
_KINDS: dict[type, Kind] = {
    **dict.fromkeys(_SPELLING, Kind.OTHER_VALUE),
    str: Kind.TEXT,
    float: Kind.NUMBER,
    int: Kind.NUMBER,
    _Unsaved: Kind.UNSAVED,
}
