"""A sample view turns a position into the rows that its sample needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from feedline.config.schema import Config, SplitConfig
from feedline.data.columns.rows import Group, Rows
from feedline.data.sampling.index import SampleIndex
from feedline.data.source import Source
from feedline.data.spec import ForecastSpec


class RowReader(Protocol):
    def load(self, group: Group, seed: int = 0) -> Rows:
        """Decoded rows. `seed` stands for the run's seed and the epoch."""


@dataclass(frozen=True)
class SampleView:
    """Each row is a sample. Other views are subclasses, and are named in `choice.py`."""

    @property
    def window(self) -> int | None:
        """How many rows are stacked in each sample's inputs, if several are."""
        return None

    @property
    def spans_rows(self) -> bool:
        """Whether a sample reads other rows than its own. All are then read by position."""
        return False

    @property
    def is_ordered(self) -> bool:
        """Whether the rows are a sequence, which is split in its order, unlabelled rows and all."""
        return False

    @property
    def uses_past_targets(self) -> bool:
        """Whether the targets of a sample's other rows are among its inputs."""
        return False

    @property
    def needs_numbers(self) -> bool:
        """Whether the targets must be numbers, however few different ones there are."""
        return False

    @property
    def notes(self) -> list[str]:
        return []

    def over(
        self,
        sources: Mapping[str, Source],
        index: SampleIndex,
        config: Config,
        trained: ForecastSpec | None,
    ) -> Self:
        """The view, once it knows the rows that the scan has found."""
        return self

    def divided(self, rows: np.ndarray, asked: SplitConfig) -> dict[str, np.ndarray] | None:
        """Those of these rows that are `train` and `val`. None leaves that to the `split` keys."""
        return None

    def trainable(self, rows: dict[str, np.ndarray]) -> np.ndarray:
        """Those rows of `train` that give nothing away about the rows of the other splits."""
        return rows["train"]

    def target_rows(self, positions: np.ndarray) -> np.ndarray:
        """The row that has each sample's target."""
        return positions

    @property
    def key_columns(self) -> list[str]:
        """The first columns of a table of predictions, which say what a row is about."""
        return ["id"]

    def keys(self, positions: np.ndarray) -> list[list[Any]]:
        """The cells in those columns, for each row that these samples' predictions take."""
        return positions[:, None].tolist()

    def samples(
        self, rows: np.ndarray, is_intact: np.ndarray, has_target: np.ndarray, split: str
    ) -> np.ndarray:
        """The positions of the samples that lie within these rows of one split."""
        return rows[is_intact[rows] & has_target[rows]]

    def reader(self, rows: RowReader) -> RowReader:
        """Loads samples by their positions, given a reader of single rows."""
        return rows

    def for_prediction(self) -> Self:
        """The same samples' inputs, where no target need exist."""
        return self
