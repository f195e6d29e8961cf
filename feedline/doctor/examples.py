"""Made-up data for every bundled task and kind of input, from the codecs' own examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np
import torch

from feedline import api
from feedline.config import groups
from feedline.data.columns.rows import Column
from feedline.data.fields.base import FieldCodec
from feedline.data.source import Chunk, Field, IndexedSource
from feedline.errors import FeedlineError
from feedline.plugins.classes import FIELD_CODECS, TASKS
from feedline.plugins.search import bundled_files
from feedline.runtime.distributed.ranks import Ranks
from feedline.tasks.base import Task
from feedline.training.setup.build import set_up

_SAMPLES_TO_TRY_A_MODEL = 32
_FORECAST = ("dataset.window=6", "dataset.steps=2", "dataset.season=2")


class ExampleSource(IndexedSource):
    worth_storing = False

    def __init__(self, columns: dict[Field, Column], count: int) -> None:
        self.fields = list(columns)
        self._columns, self._count = columns, count

    def __len__(self) -> int:
        return self._count

    def read(self, positions: np.ndarray) -> Chunk:
        return {field.name: _at(column, positions) for field, column in self._columns.items()}


def _at(column: Column, positions: np.ndarray) -> Column:
    return column[positions] if isinstance(column, np.ndarray) else [column[at] for at in positions]


@dataclass(frozen=True)
class Example:
    task: str
    kind: str
    #: Whether the rows are one series, whose next steps are forecast.
    is_forecast: bool = False

    def __str__(self) -> str:
        return f"{'a forecast' if self.is_forecast else self.task} from {self.kind}"

    @property
    def overrides(self) -> list[str]:
        return [f"dataset.task={self.task}", *(_FORECAST if self.is_forecast else ())]

    def source(self, count: int) -> ExampleSource:
        random = np.random.default_rng(0)
        inputs = FIELD_CODECS.bundled(FieldCodec)[self.kind].example(count, random)
        targets = TASKS.bundled(Task)[self.task].target_codec.example(count, random)
        return ExampleSource(inputs | targets, count)


def examples() -> list[Example]:
    """Each task and each kind of input comes at least once, and so does a forecast."""
    codecs, tasks = FIELD_CODECS.bundled(FieldCodec), TASKS.bundled(Task)
    spatial = [name for name, task in tasks.items() if task.target_codec.is_spatial]
    others = [name for name in tasks if name not in spatial]
    pairs = islice(zip(cycle(others), cycle(codecs)), max(len(others), len(codecs)))
    image = next(kind for kind, codec in codecs.items() if codec.has_pixels)
    numeric = next(name for name, task in tasks.items() if task.target_codec.can_be_forecast)
    table = next(kind for kind, codec in codecs.items() if codec.supports_windows)
    return [
        *(Example(*pair) for pair in pairs),
        *(Example(task, image) for task in spatial),
        Example(numeric, table, is_forecast=True),
    ]


def bundled_models() -> list[str]:
    choices = [name for name in groups.choices("model") if name != "auto"]
    return [name for name in choices if f"conf/model/{name}.yaml" in bundled_files()]


def example_for(model_overrides: Sequence[str]) -> Example:
    """The first that this model takes."""
    for example in examples():
        source = example.source(_SAMPLES_TO_TRY_A_MODEL)
        try:
            with api.load([*example.overrides, *model_overrides], dataset=source) as data:
                set_up(data, torch.device("cpu"), Ranks(), saved=None, may_split=True)
        except FeedlineError as error:
            refusal = error
        else:
            return example
    raise refusal
