"""Headers that are numbers or dates: pandas' 0, 1, 2, years, wavelengths or days."""

from itertools import pairwise

import numpy as np

from feedline.data.formats.tables.cells import MISSING, is_number, is_value
from feedline.data.formats.tables.text.header import is_heading
from feedline.data.formats.tables.text.records import Record

_MOST_COLUMNS_COMPARED = 200
_MOST_ROWS_COMPARED = 50
#: So many numbers in equal steps, or so many rows of another sort below them, are no chance.
_ENOUGH = 5


def is_numbered_header(first: Record, below: list[Record], *, are_known: bool = False) -> bool:
    """Whether the row's values are names: in order or known to a run, and unlike those below."""
    below = [row for row in below if not is_heading(row, first.cells[: first.width])][
        :_MOST_ROWS_COMPARED
    ]
    cells = dict(enumerate(first.cells[:_MOST_COLUMNS_COMPARED]))
    values = {column: cell for column, cell in cells.items() if is_value(cell)}
    words = {column: cell for column, cell in cells.items() if cell and column not in values}
    recurs = any(row.cell(column) == word for row in below for column, word in words.items())
    if len(values) < 2 or not below or recurs:
        return False
    if len(values) >= _ENOUGH and len(below) > 2 and _rise_evenly(list(values.values())):
        return not any(_rise_evenly([row.cell(column) for column in values]) for row in below)
    unlike = [
        _is_unlike(cell, [row.cell(column) for row in below]) for column, cell in values.items()
    ]
    if are_known and all(unlike):
        return True
    if are_positions(first) and first.cells != ["0", "0"]:
        # A column of 0 and 1 may well lie under its number.
        return sum(unlike) >= (len(unlike) / 2 if len(below) >= _ENOUGH else len(unlike))
    are_dates = not any(
        is_number(cell, "point") or is_number(cell, "comma") for cell in values.values()
    )
    # Any two numbers rise evenly, so two must be years.
    are_enough = len(values) > 2 or all(
        len(cell) == 4 and cell.isdecimal() for cell in values.values()
    )
    is_in_order = are_dates or (are_enough and _rise_evenly(list(values.values())))
    return is_in_order and all(unlike) and len(below) >= _ENOUGH


def are_positions(row: Record) -> bool:
    """Whether the numbers are 0, 1, 2 and so on, which start again where frames were joined."""
    numbers = [cell for cell in row.cells if is_value(cell)]
    if numbers[:2] != ["0", "1"] and numbers != ["0", "0"]:
        return False
    return all(after in ("0", str(int(before) + 1)) for before, after in pairwise(numbers))


def _rise_evenly(cells: list[str]) -> bool:
    try:
        steps = np.diff([float(cell.replace(",", ".")) for cell in cells])
    except ValueError:
        return False
    return bool(0 < steps.min() < np.inf and np.allclose(steps, steps[0], rtol=0.05, atol=0))


def _is_unlike(cell: str, column: list[str]) -> bool:
    sorts = [_sort_of(other) for other in column if other not in MISSING]
    return bool(sorts) and sorts.count(_sort_of(cell)) <= len(sorts) / 50


def _sort_of(cell: str) -> str:
    if cell.removeprefix("-").isdecimal():
        return "whole number"
    if not is_value(cell):
        return "word"
    return "number" if is_number(cell, "point") or is_number(cell, "comma") else "date"
