"""The order of data that can only be read front to back. These samplers give rows."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice

import numpy as np

from feedline.data.columns.positions import within
from feedline.data.columns.rows import Rows, damage_error, regroup
from feedline.data.reading.combined import Shard
from feedline.data.reading.interleave import interleaved
from feedline.data.reading.scan_result import ScanResult
from feedline.data.sampling.order import OrderPlan, Sampler, deal, in_groups, order_key
from feedline.data.targets.stored import TARGET
from feedline.errors import FeedlineError
from feedline.runtime.randomness import key, shuffled_order

log = logging.getLogger(__name__)
_SHARDS_MIXED_AT_ONCE = 16
_PIECE_ROWS = 4096
#: A window is poorly mixed if its mean target is this many deviations from the whole split's.
_POOR_MIX = 0.4


@dataclass(frozen=True)
class _ScannedShard:
    shard: Shard
    positions: range
    #: False if the scan stopped before the shard's end.
    is_whole: bool


@dataclass(frozen=True)
class _Piece:
    rows: Rows
    #: How much of its shard has been read with it.
    share_done: float


class StreamSampler(Sampler):
    """Each sample once. Shards are dealt to windows, and each window is shuffled in memory."""

    def __init__(
        self,
        positions: np.ndarray,
        scan: ScanResult,
        plan: OrderPlan,
        seed: int | None,
        *,
        varies_by_epoch: bool = False,
    ) -> None:
        """Without a seed, the order is the source's.

        With `varies_by_epoch`, the user's iterable draws other random numbers in each epoch. One
        that is split in two may not: if it shuffles itself, validation samples would be trained on.
        """
        super().__init__(positions)
        self._scan, self._source, self._plan, self._seed = scan, scan.source, plan, seed
        self._varies_by_epoch = varies_by_epoch
        self._warned: set[str] = set()

    def groups(self, epoch: int, start: int, stop: int, size: int) -> Iterator[Rows]:
        pieces = self._pieces(epoch)
        if self._seed is not None:
            windows = regroup(pieces, self._plan.window_size(len(self)))
            pieces = _shuffled(map(self._with_mix_checked, windows), self._seed, epoch)
        return regroup(_between(pieces, start, stop), size)

    @cached_property
    def _shards(self) -> list[_ScannedShard]:
        """Those that have samples of this split."""
        shards, start = [], 0
        for part in self._source.parts:
            sizes = [shard.samples for shard in self._scan.shards if shard.part == part]
            is_whole = part not in self._scan.parts_cut_short
            scanned = islice(self._source.shards(part), len(sizes))
            for shard, size in zip(scanned, sizes, strict=True):
                if len(within(self.positions, start, start + size)):
                    shards.append(_ScannedShard(shard, range(start, start + size), is_whole))
                start += size
        return shards

    def _pieces(self, epoch: int) -> Iterator[Rows]:
        shards, blocks = self._shards, self._scan.blocks
        width = max(2 * blocks.workers, 1)
        if self._seed is not None:
            windows = self._plan.window_count(len(self))
            order = deal(len(shards), windows, order_key(self._seed, epoch))
            shards, width = [shards[index] for index in order], _SHARDS_MIXED_AT_ONCE
        source_seed = key(self._seed, epoch) if self._varies_by_epoch else 0
        pieces = interleaved(
            (self._read(shard, source_seed) for shard in shards),
            width=width,
            workers=blocks.workers,
            timeout=blocks.timeout,
            user_code=self._source.runs_user_code,
            priority=self._priority,
        )
        for piece in pieces:
            if piece is not None:
                yield piece.rows

    def _priority(self, piece: _Piece) -> float:
        """In training, the open shards advance together, whatever their lengths."""
        goes_on_at_once = self._seed is None or piece.share_done >= 1
        return -1 if goes_on_at_once else piece.share_done

    def _read(self, scanned: _ScannedShard, seed: int) -> Iterator[_Piece]:
        span, position = scanned.positions, scanned.positions.start
        for chunk in self._source.stream(scanned.shard, seed):
            start, position = position, position + chunk.size
            rows = self._source.rows_of(chunk, start)
            wanted = within(self.positions, start, min(position, span.stop))
            if damaged := {row: why for row, why in rows.damaged.items() if row in wanted}:
                raise damage_error(damaged)
            if len(wanted):
                rows = self._scan.codebooks.encode(rows.take(wanted - start))
                self._check_targets(rows)
                yield _Piece(rows, (position - span.start) / len(span))
            if position > span.stop or (position == span.stop and not scanned.is_whole):
                break
        has_more = position > span.stop and scanned.is_whole
        if has_more or position < span.stop:
            raise FeedlineError(
                f"The {scanned.shard.part} data gave {'more' if has_more else 'fewer'} samples "
                "than when it was first read. A file must not change during a run, and an "
                "iterable must yield the same samples each time that it is called."
            )

    def _check_targets(self, rows: Rows) -> None:
        if TARGET not in rows.columns or self._varies_by_epoch or not self._source.runs_user_code:
            return
        scanned = self._scan.index.targets[rows.ids]
        if not np.array_equal(rows.columns[TARGET], scanned, equal_nan=True):
            self._warn_once(
                "The source gave other targets than on its first pass. If it shuffles itself, "
                "validation samples are trained on: give separate train and val objects."
            )

    def _with_mix_checked(self, window: Rows) -> Rows:
        if TARGET in window.columns and 100 <= len(window) < len(self):
            mean, std = self._target_moments
            if np.any(np.abs(window.columns[TARGET].mean(axis=0) - mean) > _POOR_MIX * std):
                self._warn_once(
                    "The batches are poorly mixed: the data is sorted by its target, in files "
                    "that can only be read front to back. Allow a store (loader.cache, "
                    "loader.cache_limit), unpack the files, or shuffle them once."
                )
        return window

    @cached_property
    def _target_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """From at most a million samples."""
        targets = self._scan.index.targets[self.positions[:: len(self) // 2**20 + 1]]
        return targets.mean(axis=0), targets.std(axis=0)

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)


class EndlessSampler(Sampler):
    """One stream that goes on from epoch to epoch. Another starting point is reached by replay."""

    def __init__(
        self,
        positions: np.ndarray,
        scan: ScanResult,
        plan: OrderPlan,
        seed: int | None,
        epoch_size: int,
    ) -> None:
        """`positions` are those that train among the scanned ones. All later ones train too."""
        super().__init__(positions)
        self._scan, self._plan, self._seed, self._epoch_size = scan, plan, seed, epoch_size
        self._left_out = np.setdiff1d(scan.index.parts["train"], positions)
        self._pieces = self._forever()
        #: How many samples have been taken from `_pieces`, and what is left of the last piece.
        self._taken = 0
        self._rest: Rows | None = None

    def __len__(self) -> int:
        return self._epoch_size

    def groups(self, epoch: int, start: int, stop: int, size: int) -> Iterator[Rows]:
        earlier = epoch * self._epoch_size
        return regroup(self._slice(earlier + start, earlier + stop), size)

    def _slice(self, start: int, stop: int) -> Iterator[Rows]:
        if self._taken > start:
            self._pieces, self._taken, self._rest = self._forever(), 0, None
        while self._taken < stop:
            piece = self._rest or next(self._pieces)
            rows = np.arange(len(piece))
            first, end = max(start - self._taken, 0), stop - self._taken
            self._rest = piece.take(rows[end:])
            self._taken += min(end, len(piece))
            yield piece.take(rows[first:end])

    def _forever(self) -> Iterator[Rows]:
        """The source is called again if it ends after all."""
        for lap in count():
            pieces = self._one_lap()
            if self._seed is not None:
                windows = regroup(pieces, min(self._plan.window, _PIECE_ROWS))
                pieces = _shuffled(windows, self._seed, lap)
            yield from pieces

    def _one_lap(self) -> Iterator[Rows]:
        source, position = self._scan.source, 0
        for shard in source.shards("train"):
            for chunk in source.stream(shard):
                rows = source.rows_of(chunk, position)
                if rows.damaged.keys() - self._scan.index.damaged.keys():
                    raise damage_error(rows.damaged)
                yield self._scan.codebooks.encode(rows.only(~np.isin(rows.ids, self._left_out)))
                position += chunk.size
        if position <= len(self._left_out):
            raise FeedlineError("The source yielded nothing to train on when it was called again.")


def _shuffled(windows: Iterable[Rows], seed: int, epoch: int) -> Iterator[Rows]:
    for window in windows:
        order = shuffled_order(order_key(seed, epoch), window.ids)
        yield from map(window.take, in_groups([order], _PIECE_ROWS, len(order)))
        del window  # Its memory is needed for the next one.


def _between(pieces: Iterable[Rows], start: int, stop: int) -> Iterator[Rows]:
    """The rows from number `start` to before `stop`."""
    for piece in pieces:
        if stop <= 0:
            return
        if start < len(piece):
            rows = np.arange(len(piece))
            yield piece.only((rows >= start) & (rows < stop))
        start, stop = start - len(piece), stop - len(piece)
