"""What the user asks to have explained, and how much work that gets by default."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from feedline.data.spec import DataSpec, InputSpec
from feedline.nn.fusion.encoders import holds_ngrams, holds_tokens

#: A sample with more values than this is slow to pass through a model, so fewer are explained.
_MOST_VALUES_OF_A_SMALL_SAMPLE = 512
#: The samples that are held at once have about this many values, within the two limits.
_HELD_VALUES = 2**20
_FEWEST_HELD, _MOST_HELD = 64, 1000
#: A text's shape says only where it is cut, so it counts as this many values in each form.
_VALUES_OF_NGRAMS, _VALUES_OF_TOKENS = 200, 4096


@dataclass(frozen=True)
class Request:
    run: Path
    input: str | None = None
    #: Other data to compare the input with than the run's training samples.
    background: str | None = None
    #: The class, target or step to explain, in place of the task's choice.
    answer: str | None = None
    samples: int | None = None
    background_rows: int | None = None
    #: The most columns that are told apart. The others count as one.
    columns: int = 40
    overrides: Sequence[str] = ()


@dataclass(frozen=True)
class Effort:
    """It follows from the data's shape and never from a clock, so that results repeat."""

    samples: int
    background_rows: int
    #: How many samples are scored, and how many the background is chosen from.
    held: int

    @classmethod
    def of(cls, request: Request, spec: DataSpec) -> Self:
        values = values_in_a_sample(spec)
        samples, background_rows = (
            (100, 32) if values <= _MOST_VALUES_OF_A_SMALL_SAMPLE else (24, 16)
        )
        held = min(max(_HELD_VALUES // values, _FEWEST_HELD), _MOST_HELD)
        return cls(request.samples or samples, request.background_rows or background_rows, held)


def values_in_a_sample(spec: DataSpec) -> int:
    return max(sum(map(_values_in, spec.inputs)), 1)


def _values_in(spec: InputSpec) -> int:
    if holds_ngrams(spec):
        return _VALUES_OF_NGRAMS
    return _VALUES_OF_TOKENS if holds_tokens(spec) else math.prod(spec.shape)
