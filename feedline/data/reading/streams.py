"""One side of the split in an epoch's order: as positions, or as rows off a stream."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice
from types import GeneratorType
from typing import Any, Protocol

import numpy as np

from feedline.data.columns.positions import recut, within
from feedline.data.columns.rows import Rows, regroup
from feedline.data.reading.combined import Joined, Shard
from feedline.data.reading.interleave import Lane, lane_workers, read_lanes
from feedline.data.reading.layout import TARGET
from feedline.data.reading.reader import Group, damage_error
from feedline.data.reading.scan_result import Survey
from feedline.data.sampling.order import EpochSampler, Plan, deal, order_key
from feedline.errors import FeedlineError
from feedline.runtime.randomness import PrivateRandom, key, shuffled_order

log = logging.getLogger(__name__)
_LANES = 16
_PIECE = 4096


class Feed(Protocol):
    def __len__(self) -> int: ...

    def groups(self, epoch: int, start: int, stop: int, size: int) -> Iterator[Group]:
        """The epoch's samples from `start` to `stop`, `size` at a time."""


@dataclass
class IndexedFeed:
    sampler: EpochSampler

    def __len__(self) -> int:
        return len(self.sampler)

    def groups(self, epoch: int, start: int, stop: int, size: int) -> Iterator[Group]:
        return recut(self.sampler.stretches(epoch, start), size, stop - start)


@dataclass
class BalancedFeed:
    """Every class equally often: a rare one's samples repeat, and a common one's take turns."""

    positions: np.ndarray
    classes: np.ndarray
    seed: int

    def __len__(self) -> int:
        return len(self.positions)

    def groups(self, epoch: int, start: int, stop: int, size: int) -> Iterator[Group]:
        base, count = order_key(self.seed, epoch), len(self)
        mixed = shuffled_order(key("balance", self.seed), self.positions)
        by_class = self.positions[mixed[np.argsort(self.classes[mixed], kind="stable")]]
        sizes = np.unique(self.classes, return_counts=True)[1]
        # The draws count on through the epochs, so that no sample is left out for good.
        turn, label = np.divmod(epoch * count + np.arange(count), len(sizes))
        drawn = by_class[(np.cumsum(sizes) - sizes)[label] + turn % sizes[label]]
        return recut([drawn[shuffled_order(base, np.arange(count))][start:stop]], size)


@dataclass
class UsersOrder:
    """A sampler from Python, of positions in the source; those that validate are left out."""

    sampler: Any
    positions: np.ndarray
    source_size: int
    seed: int

    @cached_property
    def _length(self) -> int:
        return len(self._order(0))

    def __len__(self) -> int:
        return self._length

    def groups(self, epoch: int, start: int, stop: int, size: int) -> Iterator[Group]:
        return recut([self._order(epoch)[start:stop]], size)

    def _order(self, epoch: int) -> np.ndarray:
        if hasattr(self.sampler, "set_epoch"):
            self.sampler.set_epoch(epoch)
        with PrivateRandom(order_key(self.seed, epoch)):
            given = [] if isinstance(self.sampler, GeneratorType) else list(self.sampler)
        if not given or np.ndim(given[0]):
            raise FeedlineError(
                "A sampler must give single positions, and start again in each epoch: "
                "neither a generator nor a BatchSampler will do."
            )
        drawn = np.array(given, np.int64)
        if len(outside := drawn[(drawn < 0) | (drawn >= self.source_size)]):
            raise FeedlineError(
                f"The sampler gave {outside[0]}, but the source has {self.source_size:,} samples."
            )
        return drawn[np.isin(drawn, self.positions)]


@dataclass
class StreamFeed:
    source: Joined
    survey: Survey
    positions: np.ndarray
    plan: Plan
    #: Without one, the order is the source's.
    seed: int | None
    workers: int
    timeout: float
    #: Whether the user's iterable draws other random numbers in each epoch. One that is split in
    #: two may not: if it shuffles itself, validation samples would be trained on.
    varies_by_epoch: bool = False

    def __post_init__(self) -> None:
        self._warned: set[str] = set()

    def __len__(self) -> int:
        return len(self.positions)

    def groups(self, epoch: int, start: int, stop: int, size: int) -> Iterator[Group]:
        pieces = self._pieces(epoch)
        if self.seed is not None:
            window = self.plan.windows(len(self))[1]
            pieces = _shuffled(map(self._check_mix, regroup(pieces, window)), self.seed, epoch)
        return regroup(_between(pieces, start, stop), size)

    @cached_property
    def _shards(self) -> list[tuple[Shard, range, bool]]:
        """Each shard that has samples of this side, its positions, and whether they are all."""
        found, start = [], 0
        for part in self.source.parts:
            sizes = [size for of, size in self.survey.shards if of == part]
            for shard, size in zip(
                islice(self.source.shards(part), len(sizes)), sizes, strict=True
            ):
                if len(within(self.positions, start, start + size)):
                    found.append(
                        (shard, range(start, start + size), part not in self.survey.cut_short)
                    )
                start += size
        return found

    def _pieces(self, epoch: int) -> Iterator[Rows]:
        shards = self._shards
        if self.seed is not None:
            order = deal(len(shards), self.plan.windows(len(self))[0], order_key(self.seed, epoch))
            shards = [shards[index] for index in order]
        seed = key(self.seed, epoch) if self.varies_by_epoch else 0
        lanes = (Lane(self._read(*shard, seed)) for shard in shards)
        width = _LANES if self.seed is not None else 2 * self.workers or 1
        with lane_workers(self.workers, self.timeout, user_code=self.source.runs_user_code) as pool:
            for lane, item in read_lanes(lanes, width, pool):
                if item is not None:
                    rows, share_done = item
                    # Long shards advance together, whatever their lengths.
                    lane.priority = share_done if self.seed is not None and share_done < 1 else -1
                    yield rows

    def _read(self, shard: Shard, span: range, is_whole: bool, seed: int) -> Iterator[Any]:
        position = span.start
        for size, chunk in self.source.stream(shard, seed):
            rows = self.source.rows_of(chunk, position, size)
            position += size
            wanted = within(self.positions, position - size, min(position, span.stop))
            if damaged := {at: why for at, why in rows.damaged.items() if at in wanted}:
                raise damage_error(damaged, complete=False)
            if len(wanted):
                rows = self.survey.codebook.encode(rows.take(wanted - (position - size)))
                self._check_labels(rows)
                yield rows, (position - span.start) / len(span)
            if position > span.stop or (position == span.stop and not is_whole):
                break
        if position < span.stop or (position > span.stop and is_whole):
            raise FeedlineError(
                f"The {shard[0]} data gave {'more' if position > span.stop else 'fewer'} samples "
                "than when it was first read. A file must not change during a run, and an "
                "iterable must yield the same samples each time that it is called."
            )

    def _check_labels(self, rows: Rows) -> None:
        if TARGET not in rows.columns or self.varies_by_epoch or not self.source.runs_user_code:
            return
        if not np.array_equal(rows.columns[TARGET], self.survey.targets[rows.ids], equal_nan=True):
            self._warn_once(
                "The source gave other targets than on its first pass. If it shuffles itself, "
                "validation samples are trained on: give separate train and val objects."
            )

    def _check_mix(self, window: Rows) -> Rows:
        if TARGET in window.columns and 100 <= len(window) < len(self):
            mean, spread = self._target_moments
            if np.any(np.abs(window.columns[TARGET].mean(axis=0) - mean) > 0.4 * spread):
                self._warn_once(
                    "The batches are poorly mixed: the data is sorted by its target, in files "
                    "that can only be read front to back. Allow a store (loader.cache, "
                    "loader.cache_limit), unpack the files, or shuffle them once."
                )
        return window

    @cached_property
    def _target_moments(self) -> tuple[np.ndarray, np.ndarray]:
        targets = self.survey.targets[self.positions[:: len(self) // 2**20 + 1]]
        return targets.mean(axis=0), targets.std(axis=0)

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)


@dataclass
class EndlessFeed:
    """One stream that goes on from epoch to epoch. Another starting point is reached by replay."""

    source: Joined
    survey: Survey
    left_out: np.ndarray
    plan: Plan
    seed: int | None
    epoch_size: int

    def __post_init__(self) -> None:
        self._pieces: Iterator[Rows] = iter(())
        self._cursor: int | None = None
        self._rest: Rows | None = None

    def __len__(self) -> int:
        return self.epoch_size

    def groups(self, epoch: int, start: int, stop: int, size: int) -> Iterator[Group]:
        offset = epoch * self.epoch_size
        return regroup(self._slice(offset + start, offset + stop), size)

    def _slice(self, start: int, stop: int) -> Iterator[Rows]:
        if self._cursor is None or self._cursor > start:
            self._pieces, self._cursor, self._rest = self._forever(), 0, None
        while self._cursor < stop:
            piece = self._rest or next(self._pieces)
            index = np.arange(len(piece))
            skip, end = max(start - self._cursor, 0), stop - self._cursor
            self._rest = piece.take(index[end:])
            self._cursor += min(end, len(piece))
            yield piece.take(index[skip:end])

    def _forever(self) -> Iterator[Rows]:
        for lap in count():
            pieces = self._one_lap()
            if self.seed is not None:
                window = min(self.plan.window, _PIECE)
                pieces = _shuffled(regroup(pieces, window), self.seed, lap)
            yield from pieces

    def _one_lap(self) -> Iterator[Rows]:
        position = 0
        for shard in self.source.shards("train"):
            for size, chunk in self.source.stream(shard):
                rows = self.source.rows_of(chunk, position, size)
                if rows.damaged.keys() - self.survey.damaged.keys():
                    raise damage_error(rows.damaged, complete=False)
                yield self.survey.codebook.encode(rows.only(~np.isin(rows.ids, self.left_out)))
                position += size
        if position <= len(self.left_out):
            raise FeedlineError("The source yielded nothing to train on when it was called again.")


def _shuffled(windows: Iterable[Rows], seed: int, epoch: int) -> Iterator[Rows]:
    for window in windows:
        yield from map(
            window.take, recut([shuffled_order(order_key(seed, epoch), window.ids)], _PIECE)
        )
        del window


def _between(pieces: Iterable[Rows], start: int, stop: int) -> Iterator[Rows]:
    for piece in pieces:
        index = np.arange(len(piece))
        if stop > 0 and start < len(piece):
            yield piece.only((index >= start) & (index < stop))
        elif stop <= 0:
            return
        start, stop = start - len(piece), stop - len(piece)
