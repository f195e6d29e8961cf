"""The order of an epoch, as a pure function of (seed, epoch, position) and the plan."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from torch.utils.data import SubsetRandomSampler

from feedline.data.randomness import hashed, key, shuffled_order

BLOCK_BYTES = 2**20
STREAM_WINDOW_BYTES = 48 * 2**20
STORE_WINDOW_BYTES = 512 * 2**20


@dataclass(frozen=True)
class Plan:
    """Chosen once and saved, so that free disk and memory change only the speed.

    - `indexed`: one permutation of all samples.
    - `blocked`: for a store larger than memory; blocks are dealt to windows, each then shuffled.
    - `streamed`: the same with a stream's shards as the blocks.
    """

    kind: Literal["indexed", "blocked", "streamed"]
    block: int = 0
    window: int = 0

    @classmethod
    def blocked(cls, row_bytes: float) -> "Plan":
        return cls("blocked", _rows(BLOCK_BYTES, row_bytes), _rows(STORE_WINDOW_BYTES, row_bytes))

    @classmethod
    def streamed(cls, row_bytes: float) -> "Plan":
        return cls("streamed", 0, _rows(STREAM_WINDOW_BYTES, row_bytes))

    def windows(self, samples: int) -> tuple[int, int]:
        """How many windows there are and how large, so that the last is no sliver."""
        count = max(-(-samples // self.window), 1)
        return count, max(-(-samples // count), 1)


class EpochSampler(SubsetRandomSampler):
    """One side of the split."""

    def __init__(self, positions: np.ndarray, plan: Plan, seed: int | None) -> None:
        """Without a seed, the order is the source's."""
        super().__init__(positions)  # type: ignore[arg-type]
        self.positions, self._plan, self._seed, self._epoch = positions, plan, seed, 0

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __iter__(self) -> Iterator[int]:
        return iter(self.order(self._epoch).tolist())

    def order(self, epoch: int) -> np.ndarray:
        positions = self.positions
        if self._seed is None or not len(positions):
            return positions
        base = order_key(self._seed, epoch)
        if self._plan.kind == "indexed":
            return positions[shuffled_order(base, positions)]
        count, size = self._plan.windows(len(positions))
        blocks = np.split(positions, range(self._plan.block, len(positions), self._plan.block))
        dealt = np.concatenate([blocks[index] for index in deal(len(blocks), count, base)])
        for start in range(0, len(dealt), size):
            window = dealt[start : start + size]
            window[:] = window[shuffled_order(base, window)]
        return dealt


def order_key(seed: int, epoch: int) -> int:
    return key("order", seed, epoch)


def deal(blocks: int, windows: int, base: int) -> np.ndarray:
    """An order of blocks in which each window has one from every stretch of the source.

    So a file that is sorted by label gives every window the same mix.
    """
    stretches = -(-blocks // windows)
    draws = hashed(key(base, "deal"), np.arange(stretches * windows))
    window_of = np.argsort(draws.reshape(stretches, windows), axis=1).reshape(-1)[:blocks]
    return np.lexsort((hashed(key(base, "within"), np.arange(blocks)), window_of))


def _rows(size: int, row_bytes: float) -> int:
    return max(int(size / max(row_bytes, 1)), 1)
