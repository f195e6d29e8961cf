"""The forms in which a task hands its predictions over: files, columns, and marks on an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

#: Columns of a table by their names, each with a value for every row.
Columns = dict[str, Sequence[Any] | np.ndarray]


class FoundBox(NamedTuple):
    """A row of a detector's predictions, in the upright original's pixels."""

    prediction: str
    score: float
    x_min: float
    y_min: float
    x_max: float
    y_max: float


@dataclass(frozen=True)
class Marks:
    """What to paint on an image to show its prediction. Positions are in the original's pixels."""

    lines: Sequence[str] = ()
    #: Each one's name, x and y.
    points: Sequence[tuple[str, float, float]] = ()
    #: The index of each pixel's class.
    mask: np.ndarray | None = None
    boxes: Sequence[FoundBox] = ()


class PredictionFiles:
    """Where `feedline predict` writes. By default, every cell goes into one table."""

    def __init__(self, output: Path) -> None:
        self.table = output

    def write(self, sample: str | int, cells: list[Any]) -> list[Any]:
        """Write whatever does not fit into a cell, and give the sample's cells for the table."""
        return cells

    def describe(self) -> str:
        return str(self.table)


def relative_difference(actual: Tensor, expected: Tensor) -> float:
    """The largest one, relative to the largest expected value if that is over 1."""
    return float((actual - expected).abs().max() / expected.abs().max().clamp(min=1))
