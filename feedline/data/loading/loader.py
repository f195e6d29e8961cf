"""Cuts an epoch's order into batches, and gives this rank's share of each."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, repeat
from typing import Any, NamedTuple

import numpy as np
import torch

from feedline.data.columns.moments import Moments
from feedline.data.columns.rows import Group
from feedline.data.loading.batches import Assembled, Assembler, CollateFn, Finisher, Request
from feedline.data.loading.collate import pad_collate
from feedline.data.sampling.order import Sampler, ceil_div
from feedline.data.targets.numbers import warn_if_float32_collapses
from feedline.runtime.randomness import key
from feedline.runtime.workers import LazyWorkers

_ALIGNMENT = 64


@dataclass
class Batch:
    #: A tensor, or a tuple of them where the data has several inputs.
    inputs: Any
    targets: Any
    #: Positions in the source, on the CPU.
    ids: torch.Tensor
    #: The samples in this batch on all ranks together.
    size: int
    #: How many of them are this rank's. With none, it gets a dummy that must not count.
    share: int
    #: For a spatial target, the height and width of each original image, on the CPU.
    sizes: torch.Tensor | None = None
    #: What `loader.collate_fn` returned.
    collated: Any = None
    #: The targets as float64, on the CPU, if they are too large or too close for float32.
    exact_targets: torch.Tensor | None = None
    #: With `dataset.weight`, each sample's. Their mean over the split is 1.
    weights: torch.Tensor | None = None
    #: For a forecast, samples x targets: the naive forecast's error in each sample's series.
    scales: torch.Tensor | None = None
    #: Outside training, each sample's mask at its original size.
    original_targets: list[Any] | None = None


class _BatchSize(NamedTuple):
    size: int
    share: int


@dataclass(frozen=True)
class Pipeline:
    """How batches are made. The loaders of all splits share one."""

    #: What the workers call, unless the samples stay on the device.
    assembler: Assembler
    workers: LazyWorkers
    finisher: Finisher
    batch_size: int
    #: Batches that are fetched together, so that small ones share the cost of each call.
    batches_at_once: int
    collate_fn: CollateFn | None
    rank: int = 0
    ranks: int = 1
    #: What a batch has under these names, for each position.
    weights: np.ndarray | None = None
    scales: np.ndarray | None = None
    with_targets: bool = True


class Loader:
    def __init__(
        self,
        sampler: Sampler,
        pipeline: Pipeline,
        *,
        seed: int | None = None,
        drop_last: bool = False,
        most_batches: int | None = None,
    ) -> None:
        """With a seed, samples are augmented."""
        self.sampler, self.pipeline, self.batch_size = sampler, pipeline, pipeline.batch_size
        self._seed, self._drop_last, self._most_batches = seed, drop_last, most_batches
        self._next_epoch = 0

    @property
    def samples(self) -> int:
        """How many an epoch has."""
        count = len(self.sampler)
        if self._drop_last:
            count -= count % self.batch_size
        if self._most_batches:
            count = min(count, self._most_batches * self.batch_size)
        return count

    def __len__(self) -> int:
        return ceil_div(self.samples, self.batch_size)

    def __iter__(self) -> Iterator[Any]:
        """The next epoch, as (inputs, targets) or as the collate_fn makes them."""
        batches = self._next_batches()
        if self.pipeline.collate_fn:
            return (batch.collated for batch in batches)
        return ((batch.inputs, batch.targets) for batch in batches)

    def dicts(self) -> Iterator[dict[str, Any]]:
        """The next epoch, with each input and the target under its name."""
        return map(self._by_name, self._next_batches())

    def tuples(self) -> Iterator[tuple[Any, ...]]:
        """The next epoch, as flat tuples: each input, then the target if there is one."""
        return (tuple(columns.values()) for columns in self.dicts())

    def with_pipeline(self, **changes: Any) -> "Loader":
        """The same order and batch sizes, through a changed pipeline."""
        return Loader(
            self.sampler,
            replace(self.pipeline, **changes),
            seed=self._seed,
            drop_last=self._drop_last,
            most_batches=self._most_batches,
        )

    def batches(self, epoch: int = 0, start: int = 0) -> Iterator[Batch]:
        """One epoch, from its batch number `start` on."""
        if not self.samples:
            return
        pipeline = self.pipeline
        seed = None if self._seed is None else key("augment", self._seed, epoch)
        # Groups begin where they would in a whole epoch, so every value is computed the same way.
        to_skip = start % pipeline.batches_at_once
        first_sample = (start - to_skip) * self.batch_size
        group_size = pipeline.batches_at_once * self.batch_size
        groups = self.sampler.groups(epoch, first_sample, self.samples, group_size)
        pending_sizes: deque[list[_BatchSize]] = deque()

        def requests() -> Iterator[Request]:
            for group in groups:
                share, sizes = self._share_of(group)
                pending_sizes.append(sizes)
                yield Request(share, seed, pipeline.with_targets)

        for assembled in pipeline.workers.map(requests()):
            yield from self._finished(assembled, pending_sizes.popleft(), seed)[to_skip:]
            to_skip = 0

    def _share_of(self, group: Group) -> tuple[Group, list[_BatchSize]]:
        """This rank's samples, and the sizes of the batches in the group."""
        rank, ranks, samples = self.pipeline.rank, self.pipeline.ranks, len(group)
        starts = range(0, samples, self.batch_size)
        sizes = [min(self.batch_size, samples - start) for start in starts]
        if ranks == 1:
            return group, list(map(_BatchSize, sizes, sizes))
        rows, batch_sizes = [], []
        for start, size in zip(starts, sizes, strict=True):
            share = np.array_split(np.arange(start, start + size), ranks)[rank]
            rows.append(share if len(share) else np.array([start]))
            batch_sizes.append(_BatchSize(size, len(share)))
        return group.take(np.concatenate(rows)), batch_sizes

    def _finished(
        self, assembled: Assembled, sizes: list[_BatchSize], seed: int | None
    ) -> list[Batch]:
        finisher, collate_fn = self.pipeline.finisher, self.pipeline.collate_fn
        ids = torch.from_numpy(assembled.ids.astype(np.int64))
        exact = None if assembled.exact_targets is None else torch.tensor(assembled.exact_targets)
        weights, scales = (
            None if by_position is None else finisher.transfer(by_position[assembled.ids])
            for by_position in (self.pipeline.weights, self.pipeline.scales)
        )
        if collate_fn:
            collated, inputs, targets = finisher.collated(assembled, seed, collate_fn)
            # Any other function may have changed the targets, or their order.
            exact = exact if collate_fn is pad_collate else None
            batch = Batch(
                inputs,
                targets,
                ids,
                *sizes[0],
                collated=collated,
                exact_targets=exact,
                weights=weights,
            )
            return [batch]
        inputs, targets = finisher.tensors(assembled, seed)
        image_sizes = None if assembled.sizes is None else torch.tensor(assembled.sizes)
        lengths = [max(size.share, 1) for size in sizes]
        cut_inputs = [map(_aligned, _cut(tensor, lengths)) for tensor in inputs]
        # A lone input is a tensor, and several are a tuple.
        batch_inputs = cut_inputs[0] if len(inputs) == 1 else zip(*cut_inputs, strict=True)
        return list(
            map(
                Batch,
                batch_inputs,
                _cut(targets, lengths),
                _cut(ids, lengths),
                [size.size for size in sizes],
                [size.share for size in sizes],
                _cut(image_sizes, lengths),
                repeat(None),
                _cut(exact, lengths),
                _cut(weights, lengths),
                _cut(scales, lengths),
                _cut(assembled.original_targets, lengths),
            )
        )

    def _next_batches(self) -> Iterator[Batch]:
        self._next_epoch += 1
        batches = self.batches(self._next_epoch - 1)
        return _with_digits_checked(batches) if self._next_epoch == 1 else batches

    def _by_name(self, batch: Batch) -> dict[str, Any]:
        finisher, columns = self.pipeline.finisher, batch.inputs
        if not isinstance(columns, dict):
            values = columns if isinstance(columns, tuple) else (columns,)
            names = [model_input.spec.name for model_input in finisher.inputs]
            if len(names) != len(values):
                names = [f"input{index}" for index in range(len(values))]
            columns = dict(zip(names, values, strict=True))
        target = finisher.source.layout.target
        return columns | {target.name: batch.targets} if target else columns


def _with_digits_checked(batches: Iterator[Batch]) -> Iterator[Batch]:
    """A loop of the user's sees only float32, so its first batch is checked for lost digits."""
    for batch in islice(batches, 1):
        if batch.exact_targets is not None and batch.share > 1:
            moments = Moments()
            moments.add(batch.exact_targets.reshape(len(batch.ids), -1).numpy())
            warn_if_float32_collapses((moments.mean.tolist(), moments.std.tolist()), "this loader")
        yield batch
    yield from batches


def _cut(tensor: Any, lengths: list[int]) -> Any:
    """A piece for each batch. What is not uniform comes one batch at a time."""
    if tensor is None or len(lengths) == 1:
        return repeat(tensor, len(lengths))
    if isinstance(tensor, list):
        items = iter(tensor)
        return [list(islice(items, length)) for length in lengths]
    return tensor.split(lengths)


def _aligned(tensor: Any) -> Any:
    # BLAS rounds differently at different addresses, which would break an exact resume.
    if isinstance(tensor, torch.Tensor) and tensor.is_cpu and tensor.data_ptr() % _ALIGNMENT:
        return tensor.clone()
    return tensor
