"""The exhibits of a task's review. They are plain values, which TensorBoard and the page draw.

This file imports no torch, since a sweep's page has charts too.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from PIL import Image

#: The colour of a series that is only there to compare with.
GREY = -1
#: For each class, its scores. The first of them ranks the classes, and the last is a count.
ClassScores = dict[str, dict[str, float | None]]


@dataclass(frozen=True)
class Curve:
    """What a precision-recall curve is drawn from."""

    truth: np.ndarray
    probabilities: np.ndarray
    weights: np.ndarray | None = None
    #: Which samples are predicted as positive. The page marks that point on the curve.
    decisions: np.ndarray | None = None
    #: True for the negative one of two classes, which would add nothing to the page.
    is_negative: bool = False


@dataclass(frozen=True)
class Series:
    #: One without a name is left out of the legend.
    name: str
    x: np.ndarray
    #: NaN breaks a line.
    y: np.ndarray
    style: Literal["line", "dashed", "dots", "bars"] = "line"
    #: A place in the palette, or `GREY`. By default it is the series' own place.
    color: int | None = None
    #: A point that gets a ring.
    mark: tuple[float, float] | None = None
    #: For dots, what each says under the pointer.
    tips: Sequence[str] = ()


@dataclass(frozen=True)
class Chart:
    title: str
    series: Sequence[Series]
    x_title: str = ""
    y_title: str = ""
    note: str = ""
    #: Whether both axes have one range, with a line where x equals y.
    has_diagonal: bool = False
    #: Whether y runs from 0 to 1.
    shows_shares: bool = False
    #: Labels to take the place of the numbers along x, by their positions.
    x_labels: Mapping[float, str] = field(default_factory=dict)
    #: The chart is shaded to the right of this x.
    shaded_from: float | None = None
    is_log_x: bool = False
    is_log_y: bool = False


@dataclass(frozen=True)
class Charts:
    """On the page, those with the same title share a section."""

    title: str
    charts: Sequence[Chart]
    note: str = ""


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    #: Text, counts as int, scores as float, and None where a score is undefined.
    rows: Sequence[Sequence[str | float | None]]
    note: str = ""
    #: Whether the floats lie between 0 and 1. The second column then gets bars.
    shows_shares: bool = False


@dataclass(frozen=True)
class Confusion:
    """Rows are the true classes, and columns the predicted."""

    counts: np.ndarray
    names: Sequence[str]
    note: str = ""
    #: Whether the last row and column stand for all the classes that have none of their own.
    has_others: bool = False


@dataclass(frozen=True)
class Sample:
    #: Its file, or its id.
    name: str
    #: A few words under each title, such as "True" and "Predicted".
    facts: Mapping[str, str]
    #: One picture with no title, or several with one each.
    pictures: Mapping[str, Image.Image] = field(default_factory=dict)
    #: For a row of a table, each column's value.
    cells: Mapping[str, str] = field(default_factory=dict)
    #: Each of its texts, on one line and perhaps shortened.
    texts: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Samples:
    title: str
    samples: Sequence[Sample]
    note: str = ""
    #: What each RGB colour in the pictures stands for.
    legend: Mapping[str, Sequence[int]] = field(default_factory=dict)
    #: Whether the pictures need more room than thumbnails have.
    has_fine_detail: bool = False

    @property
    def has_pictures(self) -> bool:
        return any(sample.pictures for sample in self.samples)

    @property
    def has_texts(self) -> bool:
        return any(sample.texts for sample in self.samples)


Exhibit = str | Image.Image | Curve | Charts | Table | Confusion | Samples


def number_text(value: float | None, within: float | None = None) -> str:
    """With four digits or, beside an error of the size `within`, with enough to show that."""
    if value is None or math.isnan(value):
        return "undefined"
    if isinstance(value, int):
        return f"{value:,}"
    size = abs(10 * within if within and math.isfinite(within) else value)
    if not 1e-4 <= size < 1e15:
        return f"{value:.4g}"
    return f"{value:z,.{max(3 - math.floor(math.log10(size)), 0)}f}"
