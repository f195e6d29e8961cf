"""Training orders in which a sample may come more than once in an epoch, or not at all."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from types import GeneratorType

import numpy as np

from feedline.data.sampling.order import Sampler, in_groups, order_key
from feedline.errors import FeedlineError
from feedline.runtime.randomness import PrivateRandom, key, shuffled_order


class BalancedSampler(Sampler):
    """Every class equally often: a rare one's samples repeat, and a common one's take turns."""

    def __init__(self, positions: np.ndarray, classes: np.ndarray, seed: int) -> None:
        super().__init__(positions)
        self._seed = seed
        mixed = shuffled_order(key("balance", seed), positions)
        self._by_class = positions[mixed[np.argsort(classes[mixed], kind="stable")]]
        self._class_sizes = np.unique(classes, return_counts=True)[1]

    def groups(self, epoch: int, start: int, stop: int, size: int) -> Iterator[np.ndarray]:
        sizes, draws = self._class_sizes, np.arange(len(self))
        class_starts = np.cumsum(sizes) - sizes
        # The draws count on through the epochs, so that no sample is left out for good.
        turns, classes = np.divmod(epoch * len(self) + draws, len(sizes))
        drawn = self._by_class[class_starts[classes] + turns % sizes[classes]]
        order = drawn[shuffled_order(order_key(self._seed, epoch), draws)]
        return in_groups([order[start:]], size, stop - start)


class UserSampler(Sampler):
    """A sampler from Python, of positions in the source. Those that do not train are left out."""

    def __init__(
        self, positions: np.ndarray, sampler: Iterable[int], source_size: int, seed: int
    ) -> None:
        super().__init__(positions)
        self._sampler, self._source_size, self._seed = sampler, source_size, seed

    def __len__(self) -> int:
        return self._first_epoch_length

    @cached_property
    def _first_epoch_length(self) -> int:
        return len(self._order(0))

    def groups(self, epoch: int, start: int, stop: int, size: int) -> Iterator[np.ndarray]:
        return in_groups([self._order(epoch)[start:]], size, stop - start)

    def _order(self, epoch: int) -> np.ndarray:
        if hasattr(self._sampler, "set_epoch"):
            self._sampler.set_epoch(epoch)
        with PrivateRandom(order_key(self._seed, epoch)):
            given = [] if isinstance(self._sampler, GeneratorType) else list(self._sampler)
        if not given or np.ndim(given[0]):
            raise FeedlineError(
                "A sampler must give single positions, and start again in each epoch: "
                "neither a generator nor a BatchSampler will do."
            )
        drawn = np.array(given, np.int64)
        outside = drawn[(drawn < 0) | (drawn >= self._source_size)]
        if len(outside):
            raise FeedlineError(
                f"The sampler gave {outside[0]}, but the source has {self._source_size:,} samples."
            )
        return drawn[np.isin(drawn, self.positions)]
