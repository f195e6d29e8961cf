"""A text among the columns of `feedline explain`, where it is swapped as a whole."""

from collections.abc import Callable

from torch import Tensor

from feedline.data.columns.rows import Rows
from feedline.data.fields.explained import Cell, ExplainedInput
from feedline.data.fields.text.words import excerpt
from feedline.data.spec import InputSpec

_LONGEST_CELL = 200


class SwappedText(ExplainedInput):
    def __init__(self, spec: InputSpec, texts_in: Callable[[Rows], list[str]]) -> None:
        super().__init__(spec)
        self.padding, self._texts_in = spec.details["padding"], texts_in

    def cells(self, row: Rows, sample: Tensor, columns: list[int]) -> list[Cell]:
        return [Cell(excerpt(self._texts_in(row)[0], _LONGEST_CELL)) for _ in columns]
