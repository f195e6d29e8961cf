"""Batches of one side of the split, for this rank."""

import copy
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice, repeat
from typing import Any

import numpy as np
import torch

from feedline.data.loading.batches import Finisher
from feedline.data.loading.collate import map_tensors
from feedline.data.loading.resident import Resident
from feedline.data.reading.reader import Group
from feedline.data.reading.streams import Feed
from feedline.data.spec import InputSpec
from feedline.runtime.randomness import key
from feedline.runtime.workers import LazyWorkers


@dataclass
class Batch:
    #: A tensor, or a tuple of them where the data has several inputs.
    inputs: Any
    targets: Any
    #: Positions in the source, on the CPU.
    ids: torch.Tensor
    #: The samples in this batch on all ranks together.
    size: int
    #: How many of them are this rank's. With none, it is given a stand-in that must not count.
    share: int
    #: For keypoints and segmentation, the height and width of each original image, on the CPU.
    sizes: torch.Tensor | None = None
    #: What `loader.collate_fn` returned.
    collated: Any = None


@dataclass
class Batching:
    """What the loaders of all sides have in common."""

    workers: LazyWorkers
    finisher: Finisher
    batch_size: int
    #: Batches that are fetched together, so that small ones share the cost of each call.
    batches_at_once: int
    collate_fn: Callable[..., Any] | None
    rank: int = 0
    ranks: int = 1


class Loader:
    def __init__(
        self,
        feed: Feed,
        batching: Batching,
        *,
        seed: int | None = None,
        drop_last: bool = False,
        most_batches: int | None = None,
    ) -> None:
        """With a seed, samples are augmented."""
        self._feed, self._batching, self._seed = feed, batching, seed
        self._drop_last, self._most_batches = drop_last, most_batches
        self._next_epoch = 0
        self.batch_size = batching.batch_size

    @property
    def samples(self) -> int:
        """How many an epoch has."""
        count = len(self._feed)
        if self._drop_last:
            count -= count % self.batch_size
        return min(count, (self._most_batches or count) * self.batch_size)

    def __len__(self) -> int:
        return -(-self.samples // self.batch_size)

    def __iter__(self) -> Iterator[Any]:
        """The next epoch, as (inputs, targets) or as the collate_fn makes them."""
        batches = self._next()
        if self._batching.collate_fn:
            return (batch.collated for batch in batches)
        return ((batch.inputs, batch.targets) for batch in batches)

    def dicts(self) -> Iterator[dict[str, Any]]:
        """The next epoch, with each input and the target under its name."""
        return map(self._named, self._next())

    def tuples(self) -> Iterator[tuple[Any, ...]]:
        """The next epoch, as flat tuples: each input, then the target if there is one."""
        return (tuple(columns.values()) for columns in self.dicts())

    def _next(self) -> Iterator[Batch]:
        self._next_epoch += 1
        return self.batches(self._next_epoch - 1)

    def _named(self, batch: Batch) -> dict[str, Any]:
        finisher = self._batching.finisher
        columns = batch.inputs
        if not isinstance(columns, dict):
            values = columns if isinstance(columns, tuple) else (columns,)
            names = [one.spec.name for one in finisher.inputs]
            if len(names) != len(values):
                names = [f"input{index}" for index in range(len(values))]
            columns = dict(zip(names, values, strict=True))
        target = finisher.source.layout.target
        return columns | {target.name: batch.targets} if target else columns

    def over(self, feed: Feed, *, alone: bool) -> "Loader":
        """A loader of other samples, on the same workers. `alone` leaves out the other ranks."""
        return Loader(feed, replace(self._batching, rank=0, ranks=1) if alone else self._batching)

    def drawing_on(self, resident: Resident) -> "Loader":
        """The same order and batches, with the samples taken from there."""
        loader, batching = copy.copy(self), self._batching
        finisher = replace(batching.finisher, inputs=resident.inputs)
        loader._batching = replace(batching, workers=resident.workers(), finisher=finisher)
        return loader

    def collated_specs(self) -> tuple[InputSpec, ...]:
        """What a model is given after the collate_fn, going by the first batch."""
        tensors: list[torch.Tensor] = []
        for batch in islice(self.batches(), 1):
            map_tensors(tensors.append, batch.inputs)
        found = [(tuple(one.shape[1:]), str(one.dtype).removeprefix("torch.")) for one in tensors]
        own = tuple(one.spec for one in self._batching.finisher.inputs)
        if [(spec.shape, spec.dtype) for spec in own] == found:
            return own
        return tuple(
            InputSpec(f"input{index}", "array", shape, dtype=dtype)
            for index, (shape, dtype) in enumerate(found)
        )

    def batches(self, epoch: int = 0, start: int = 0) -> Iterator[Batch]:
        """One epoch, from its batch number `start` on."""
        if not self.samples:
            return
        shared, size = self._batching, self.batch_size
        seed = None if self._seed is None else key("augment", self._seed, epoch)
        # Groups begin where they would in a whole epoch, so every value is computed the same way.
        skip = start % shared.batches_at_once
        groups = self._feed.groups(
            epoch, (start - skip) * size, self.samples, size * shared.batches_at_once
        )
        shares: deque[list[tuple[int, int]]] = deque()

        def tasks() -> Iterator[tuple[Group, int | None]]:
            for group in groups:
                mine, counts = self._my_share(group)
                shares.append(counts)
                yield mine, seed

        for made in shared.workers.map(tasks()):
            counts, ids = shares.popleft(), torch.from_numpy(made.ids.astype(np.int64))
            if shared.collate_fn:
                collated, *parts = shared.finisher.collate(made, seed, shared.collate_fn)
                yield Batch(parts[0], parts[1], ids, *counts[0], collated=collated)
                continue
            inputs, targets = shared.finisher.tensors(made, seed)
            lengths = [max(share, 1) for _, share in counts]
            pieces = [map(_aligned, tensor.split(lengths)) for tensor in inputs]
            batches = map(
                Batch,
                pieces[0] if len(pieces) == 1 else zip(*pieces, strict=True),
                repeat(None) if targets is None else targets.split(lengths),
                ids.split(lengths),
                *zip(*counts, strict=True),
                repeat(None) if made.sizes is None else torch.tensor(made.sizes).split(lengths),
            )
            yield from list(batches)[skip:]
            skip = 0

    def _my_share(self, group: Group) -> tuple[Group, list[tuple[int, int]]]:
        """This rank's samples, and for each batch its whole size and this rank's part of it."""
        rank, ranks = self._batching.rank, self._batching.ranks
        starts = range(0, len(group), self.batch_size)
        sizes = [min(self.batch_size, len(group) - start) for start in starts]
        if ranks == 1:
            return group, [(size, size) for size in sizes]
        mine = [
            np.array_split(np.arange(start, start + size), ranks)[rank]
            for start, size in zip(starts, sizes, strict=True)
        ]
        index = np.concatenate(
            [one if len(one) else [at] for one, at in zip(mine, starts, strict=True)]
        )
        return group.take(index), [(size, len(one)) for size, one in zip(sizes, mine, strict=True)]


def _aligned(tensor: torch.Tensor) -> torch.Tensor:
    # BLAS rounds differently at different addresses, which would break an exact resume.
    return tensor.clone() if tensor.is_cpu and tensor.data_ptr() % 64 else tensor
