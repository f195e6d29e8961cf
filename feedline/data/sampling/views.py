"""A sample view turns a position into the rows that its sample needs."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from feedline.config.schema import DatasetConfig
from feedline.data.columns.rows import Group, Rows
from feedline.data.targets.stored import TARGET
from feedline.errors import FeedlineError


class RowReader(Protocol):
    def load(self, group: Group, seed: int = 0) -> Rows:
        """Decoded rows. `seed` stands for the run's seed and the epoch."""


@dataclass(frozen=True)
class SampleView:
    """Each row is a sample. Other views are subclasses, and are named in `view_for`."""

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
    def target_offset(self) -> int:
        """How far a sample's target lies after its position."""
        return 0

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


@dataclass(frozen=True)
class WindowView(SampleView):
    """Sliding windows over a table. A window is named by its first row, and is never copied."""

    length: int
    #: How many rows after a window's last row its target lies.
    horizon: int

    @property
    def window(self) -> int:
        return self.length

    @property
    def spans_rows(self) -> bool:
        return True

    @property
    def is_ordered(self) -> bool:
        return True

    @property
    def uses_past_targets(self) -> bool:
        return self.horizon > 0

    @property
    def target_offset(self) -> int:
        return self.length - 1 + self.horizon

    def samples(
        self, rows: np.ndarray, is_intact: np.ndarray, has_target: np.ndarray, split: str
    ) -> np.ndarray:
        if not len(rows):
            return rows
        starts = np.arange(rows[0], rows[-1] + 1 - self.target_offset)
        ends = starts + self.target_offset
        gaps_before = np.concatenate([[0], np.cumsum(~is_intact)])
        has_no_gap = gaps_before[ends + 1] == gaps_before[starts]
        starts = starts[has_no_gap & has_target[ends]]
        if not len(starts):
            raise FeedlineError(
                f"The {len(rows):,} {split} rows hold no window of {self.length} rows with a "
                f"target {self.horizon} after it. Lower dataset.window or dataset.horizon, or "
                "change split.val."
            )
        return starts

    def reader(self, rows: RowReader) -> RowReader:
        return _WindowReader(rows, np.append(np.arange(self.length), self.target_offset))

    def for_prediction(self) -> Self:
        return replace(self, horizon=0)


@dataclass(frozen=True)
class _WindowReader:
    rows: RowReader
    #: From a window's position to each of its rows, and last to its target's row.
    offsets: np.ndarray

    def load(self, group: Group, seed: int = 0) -> Rows:
        assert isinstance(group, np.ndarray)
        flat = self.rows.load((group[:, None] + self.offsets).reshape(-1), seed)
        columns = {}
        for name, values in flat.columns.items():
            by_window = values.reshape(len(group), len(self.offsets), *values.shape[1:])
            columns[name] = by_window[:, -1] if name == TARGET else by_window[:, :-1]
        return Rows(group, columns)


def view_for(config: DatasetConfig) -> SampleView:
    if config.window:
        return WindowView(config.window, config.horizon)
    return SampleView()
