"""The order of an epoch, as a pure function of (seed, epoch, position) and the plan."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from torch.utils.data import SubsetRandomSampler

from feedline.data.columns.positions import recut
from feedline.runtime import machine
from feedline.runtime.randomness import hashed, key, shuffled_order

BLOCK_BYTES = 2**20
STREAM_WINDOW_BYTES = 48 * 2**20
STORE_WINDOW_BYTES = 512 * 2**20
# One permutation of more samples would take too much memory.
MOST_SHUFFLED = 2**22


@dataclass(frozen=True)
class Plan:
    """Chosen once and saved, so that free disk and memory change only the speed.

    - `indexed`: one permutation of all samples.
    - `blocked`: for very large data; blocks are dealt to windows, each then shuffled.
    - `streamed`: the same with a stream's shards as the blocks.
    """

    kind: Literal["indexed", "blocked", "streamed"]
    block: int = 0
    window: int = 0

    @classmethod
    def blocked(cls, row_bytes: float) -> "Plan":
        window = _rows(min(STORE_WINDOW_BYTES, machine.memory() // 8), row_bytes)
        return cls(
            "blocked", _rows(BLOCK_BYTES, max(row_bytes, 512)), min(window, MOST_SHUFFLED // 2)
        )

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
        return np.concatenate(list(self.stretches(epoch)))

    def stretches(self, epoch: int, start: int = 0) -> Iterator[np.ndarray]:
        """The order from `start` on. Of a blocked plan, only a window exists at a time."""
        positions, block = self.positions, self._plan.block
        if self._seed is None or not len(positions):
            yield positions[start:]
            return
        base = order_key(self._seed, epoch)
        if self._plan.kind == "indexed":
            yield positions[shuffled_order(base, positions)[start:]]
            return
        count, size = self._plan.windows(len(positions))
        dealt = deal(-(-len(positions) // block), count, base)
        blocks = (positions[index * block : (index + 1) * block] for index in dealt.tolist())
        for number, window in enumerate(recut(blocks, size)):
            if (number + 1) * size > start:
                yield window[shuffled_order(base, window)[max(start - number * size, 0) :]]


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
