"""An input in `feedline explain`.

An input may be explained in two ways at once. Its columns, which all samples have, are swapped
with those of other samples. What only one sample has is taken out of it: a region of an image,
which gives a heat map, or a word of a text.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor, nn

from feedline.data.columns.rows import Rows
from feedline.data.spec import InputSpec


@dataclass(frozen=True)
class Probe:
    """One run's answer for one sample as a single number, while one input is altered."""

    #: Given a batch of altered copies of that input, the number for each.
    score: Callable[[Tensor], Tensor]
    model: nn.Module
    #: False where the number is a closeness to the sample's own answers, and so is at its peak.
    has_slope: bool


class Heat(NamedTuple):
    #: How much each region adds to the probe's number.
    values: np.ndarray
    #: How that was found, in words.
    method: str


@dataclass(frozen=True)
class ExplainContext:
    #: For each field of a table, the user's column that it was made from. A date makes several.
    source_columns: Mapping[str, str]


class Cell(NamedTuple):
    """One sample's value in one column."""

    text: str
    #: Its place on an axis, if it has one.
    number: float | None = None


class ExplainedInput:
    """This one is swapped as a whole, which gives its share beside a sample's other inputs."""

    has_columns = False
    has_heat_map = False
    #: What fills a sample up to its batch's longest, if samples differ in length.
    padding: int | None = None

    def __init__(self, spec: InputSpec) -> None:
        self.spec = spec
        self.names = [spec.field]
        #: For each place on the last axis, its index in `names`. A single entry covers them all.
        self.columns = [0]

    def cells(self, row: Rows, sample: Tensor, columns: list[int]) -> list[Cell]:
        """One sample's values in these columns. It comes both as stored and as the model has it."""
        return [Cell("") for _ in columns]

    def heat(self, sample: Tensor, probe: Probe) -> Heat:
        raise NotImplementedError

    def draw_heat(self, row: Rows, sample: Tensor, heats: Sequence[np.ndarray]) -> Image.Image:
        """`heats` has the values of `heat` for each run that is explained."""
        raise NotImplementedError


class ExplainedArray(ExplainedInput):
    """Each place on the last axis is a column. Those of a sequence go through all its steps."""

    has_columns = True

    def __init__(self, spec: InputSpec) -> None:
        super().__init__(spec)
        if spec.shape:
            steps = ":, " * (len(spec.shape) - 1)
            self.columns = list(range(spec.shape[-1]))
            self.names = [f"{spec.name}[{steps}{place}]" for place in self.columns]

    def cells(self, row: Rows, sample: Tensor, columns: list[int]) -> list[Cell]:
        by_step = sample.reshape(-1, len(self.columns))
        means = by_step[:, columns].cpu().double().mean(0).tolist()
        title = "mean " if len(by_step) > 1 else ""
        return [Cell(f"{title}{mean:.7g}", mean) for mean in means]
