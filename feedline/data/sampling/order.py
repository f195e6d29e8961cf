"""The order of an epoch, as a pure function of (seed, epoch, position) and the order plan."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from torch.utils.data import SubsetRandomSampler

from feedline.data.columns.rows import Group, positions_of
from feedline.runtime import machine
from feedline.runtime.randomness import hashed, key, shuffled_order

BLOCK_BYTES = 2**20
STREAM_WINDOW_BYTES = 48 * 2**20
STORE_WINDOW_BYTES = 512 * 2**20
# One permutation of more samples would take too much memory.
MOST_SHUFFLED = 2**22
_LEAST_ROW_BYTES = 512


@dataclass(frozen=True)
class OrderPlan:
    """Chosen once and saved, so that free disk and memory change only the speed.

    - `indexed`: one permutation of all samples.
    - `blocked`: for very large data. Blocks are dealt to windows, and each window is shuffled.
    - `streamed`: the same, with a stream's shards as the blocks.
    """

    method: Literal["indexed", "blocked", "streamed"]
    #: The samples in a block, and in a window.
    block: int = 0
    window: int = 0

    @classmethod
    def blocked(cls, row_bytes: float) -> Self:
        block = _rows_in(BLOCK_BYTES, max(row_bytes, _LEAST_ROW_BYTES))
        window = _rows_in(min(STORE_WINDOW_BYTES, machine.memory() // 8), row_bytes)
        return cls("blocked", block, min(window, MOST_SHUFFLED // 2))

    @classmethod
    def streamed(cls, row_bytes: float) -> Self:
        return cls("streamed", 0, _rows_in(STREAM_WINDOW_BYTES, row_bytes))

    @property
    def is_streamed(self) -> bool:
        return self.method == "streamed"

    def window_count(self, samples: int) -> int:
        return max(ceil_div(samples, self.window), 1)

    def window_size(self, samples: int) -> int:
        """All windows are about as large, so that the last is no sliver."""
        return max(ceil_div(samples, self.window_count(samples)), 1)


class Sampler(SubsetRandomSampler, ABC):
    """The positions of one split, in the order of the epoch that `set_epoch` named."""

    def __init__(self, positions: np.ndarray) -> None:
        super().__init__(positions)  # type: ignore[arg-type]
        self.positions, self._epoch = positions, 0

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __iter__(self) -> Iterator[int]:
        for group in self.groups(self._epoch, 0, len(self), 4096):
            yield from positions_of(group).tolist()

    @abstractmethod
    def groups(self, epoch: int, start: int, stop: int, size: int) -> Iterator[Group]:
        """The epoch's samples from number `start` to before `stop`, `size` at a time."""


class EpochSampler(Sampler):
    """Each sample once, for data that can be read by position."""

    def __init__(self, positions: np.ndarray, plan: OrderPlan, seed: int | None) -> None:
        """Without a seed, the order is the source's."""
        super().__init__(positions)
        self._plan, self._seed = plan, seed

    def groups(self, epoch: int, start: int, stop: int, size: int) -> Iterator[np.ndarray]:
        return in_groups(self._stretches(epoch, start), size, stop - start)

    def _stretches(self, epoch: int, start: int) -> Iterable[np.ndarray]:
        """The order from `start` on, in arrays of any length."""
        if self._seed is None or not len(self.positions):
            return [self.positions[start:]]
        epoch_key = order_key(self._seed, epoch)
        if self._plan.method == "indexed":
            return [self.positions[shuffled_order(epoch_key, self.positions)[start:]]]
        return self._shuffled_windows(epoch_key, start)

    def _shuffled_windows(self, epoch_key: int, start: int) -> Iterator[np.ndarray]:
        """Only one window exists at a time."""
        plan, samples = self._plan, len(self.positions)
        order = deal(ceil_div(samples, plan.block), plan.window_count(samples), epoch_key)
        block_starts = (order * plan.block).tolist()
        blocks = (self.positions[first : first + plan.block] for first in block_starts)
        to_skip = start
        for window in in_groups(blocks, plan.window_size(samples), samples):
            if to_skip < len(window):
                yield window[shuffled_order(epoch_key, window)[to_skip:]]
            to_skip = max(to_skip - len(window), 0)


def order_key(seed: int, epoch: int) -> int:
    return key("order", seed, epoch)


def deal(blocks: int, windows: int, epoch_key: int) -> np.ndarray:
    """An order of blocks in which each window has one from every stretch of the source.

    So a file that is sorted by label gives every window the same mix.
    """
    stretches = ceil_div(blocks, windows)
    draws = hashed(key(epoch_key, "deal"), np.arange(stretches * windows))
    window_of_block = np.argsort(draws.reshape(stretches, windows), axis=1).reshape(-1)[:blocks]
    draw_in_window = hashed(key(epoch_key, "within"), np.arange(blocks))
    return np.lexsort((draw_in_window, window_of_block))


def in_groups(stretches: Iterable[np.ndarray], size: int, total: int) -> Iterator[np.ndarray]:
    """The first `total` of these positions, `size` at a time. The last group may be smaller."""
    waiting: list[np.ndarray] = []
    lacking = min(size, total)
    for stretch in stretches:
        while 0 < lacking <= len(stretch):
            yield np.concatenate([*waiting, stretch[:lacking]])
            waiting, stretch = [], stretch[lacking:]
            total -= size
            lacking = min(size, total)
        if total <= 0:
            return
        if len(stretch):
            waiting.append(stretch)
            lacking -= len(stretch)
    if waiting:
        yield np.concatenate(waiting)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def _rows_in(size: int, row_bytes: float) -> int:
    return max(int(size / max(row_bytes, 1)), 1)
