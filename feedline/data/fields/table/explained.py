"""A table in `feedline explain`: the user's own columns, with their values in the user's units."""

import math
from collections.abc import Mapping

import numpy as np
from torch import Tensor

from feedline.data.columns.rows import Rows
from feedline.data.fields.explained import Cell, ExplainContext, ExplainedInput
from feedline.data.fields.table.codebook import CATEGORIES, NUMBERS, TableCodebook
from feedline.data.spec import InputSpec

_SECONDS_IN_A_DAY = 86400
_FLOAT64_DIGITS = 17


class ExplainedTable(ExplainedInput):
    """In a window, a column goes through all rows, and shows the value of the latest."""

    has_columns = True

    def __init__(self, spec: InputSpec, codebook: TableCodebook, context: ExplainContext) -> None:
        super().__init__(spec)
        self._origins = codebook.origins
        self._categories = [codes.values for codes in codebook.categories]
        self._fields = spec.column_names
        sources = [context.source_columns.get(field, field) for field in self._fields]
        index_of = {name: index for index, name in enumerate(dict.fromkeys(sources))}
        self.names = list(index_of)
        self.columns = [index_of[name] for name in sources]
        self._places: list[list[int]] = [[] for _ in self.names]
        for place, column in enumerate(self.columns):
            self._places[column].append(place)

    def cells(self, row: Rows, sample: Tensor, columns: list[int]) -> list[Cell]:
        return [self.cell(row, column, step=-1) for column in columns]

    def cell(self, row: Rows, column: int, step: int) -> Cell:
        """`step` is the row within a window."""
        name, places = self.names[column], self._places[column]
        number_count = len(self._origins)
        if places[0] >= number_count:
            index = places[0] - number_count
            code = row.columns[CATEGORIES].reshape(-1, len(self._categories))[step, index]
            return Cell(self._categories[index][code] if code >= 0 else "")
        distances = row.columns[NUMBERS].reshape(-1, number_count)[step]
        if np.isnan(distances[places[0]]):
            return Cell("")
        parts = {
            self._fields[place].removeprefix(name): _number(self._origins[place], distances[place])
            for place in places
        }
        return _moment(parts) if len(parts) > 1 else number_cell(*parts.values())


def number_cell(number: float) -> Cell:
    return Cell("") if math.isnan(number) else Cell(f"{number:.15g}", number)


def _number(origin: float, distance: np.float32) -> float:
    """The shortest number that is stored as this distance from the origin."""
    exact = float(origin) + float(distance)
    rounded = (float(f"{exact:.{digits}g}") for digits in range(1, _FLOAT64_DIGITS))
    return next((number for number in rounded if np.float32(number - origin) == distance), exact)


def _moment(parts: Mapping[str, float]) -> Cell:
    """The date or the time of day that these numbers were made from, by their names' endings."""
    seconds = 0
    if " (day sin)" in parts:
        # The angle has the seconds, which a count of days in float32 has lost.
        angle = math.atan2(parts[" (day sin)"], parts[" (day cos)"])
        seconds = round(angle / math.tau * _SECONDS_IN_A_DAY) % _SECONDS_IN_A_DAY
    days = round(parts.get(" (days)", 0) - seconds / _SECONDS_IN_A_DAY)
    total = days * _SECONDS_IN_A_DAY + seconds
    date, clock = str(np.datetime64(total, "s")).split("T")
    clock = clock.removesuffix(":00")
    if " (days)" not in parts:
        return Cell(clock, seconds)
    return Cell(f"{date} {clock}" if " (day sin)" in parts else date, total)
