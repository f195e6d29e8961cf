"""A source from front to back, in blocks, read and decoded by workers."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np

from feedline.data.columns.rows import Rows
from feedline.data.reading.combined import Joined, Shard
from feedline.data.reading.interleave import Lane, lane_workers, read_lanes
from feedline.data.reading.reader import Group, SourceReader
from feedline.errors import FeedlineError
from feedline.runtime.workers import Workers

log = logging.getLogger(__name__)
MOST_FROM_AN_ITERABLE = 5_000_000


@dataclass
class Block:
    rows: Any
    #: The position after this block's last.
    end: int
    #: How much of the source lies before `end`; 0 where that is not known.
    share_done: float = 0
    #: The part and size of the shard that this block completes.
    shard: tuple[str, int] | None = None
    is_cut_short: bool = False
    bytes: int = 0


@dataclass
class Blocks:
    reader: SourceReader
    workers: int
    timeout: float

    @property
    def source(self) -> Joined:
        return self.reader.source

    def indexed(self, positions: np.ndarray, size: int) -> Iterator[Block]:
        """The given positions, which are in order."""
        total = sum(map(len, self.source.bounds.values()))
        cuts = np.searchsorted(positions, [span.stop for span in self.source.bounds.values()])
        groups = (
            part[start : start + size]
            for part in np.split(positions, cuts)
            for start in range(0, len(part), size)
        )
        blocks = (Block(group, int(group[-1]) + 1, (group[-1] + 1) / total) for group in groups)
        yield from self._through(blocks)

    def streamed(
        self,
        start: int = 0,
        shards_done: int = 0,
        *,
        decode_size: int | None = None,
        enough: Callable[[str, int], bool] | None = None,
    ) -> Iterator[Block]:
        """From a shard's start on. `enough(part, samples)` may end a part early."""
        blocks = self._parsed(start, shards_done, enough)
        if decode_size is None:
            return blocks
        return self._through(_smaller(blocks, decode_size))

    def each(
        self, work: Callable[[Group], Rows], groups: Iterable[Group], *, is_light: bool
    ) -> Iterator[Rows]:
        count = 0 if is_light else self.workers
        user_code = self.source.runs_user_code and self.source.is_indexed
        with Workers(work, count, self.timeout, user_code=user_code, holds_gil=True) as pool:
            yield from pool.map(groups)

    def _through(self, blocks: Iterable[Block]) -> Iterator[Block]:
        sent: deque[Block] = deque()

        def tasks() -> Iterator[Group]:
            for block in blocks:
                sent.append(block)
                yield block.rows

        for rows in self.each(self.reader, tasks(), is_light=False):
            yield replace(sent.popleft(), rows=rows)

    def _parsed(
        self, position: int, shards_done: int, enough: Callable[[str, int], bool] | None
    ) -> Iterator[Block]:
        source = self.source
        shards: dict[str, Any] = {part: source.shards(part) for part in source.parts}
        total, to_skip = 0, shards_done
        if enough is None:  # Otherwise, even finding the shards would read too far.
            shards = {part: list(found) for part, found in shards.items()}
            total = sum(map(len, shards.values()))
        for part, found in shards.items():
            part_start = shard_start = position
            began = time.monotonic()
            is_shared = enough is None and getattr(source.parts[part], "scans_in_processes", False)
            read = self._chunks_from_processes if is_shared and self.workers else self._chunks
            with closing(read(islice(found, to_skip, None))) as chunks:
                for item in chunks:
                    is_enough = False
                    if item is not None:
                        rows = source.rows_of(item[1], position, item[0])
                        position += item[0]
                        # A few large shards say little about how far along their first chunk is.
                        is_whole_shard = total > 16 or source.file_state[1] < total * 2**21
                        share = (shards_done + 1) / total if total and is_whole_shard else 0
                        yield Block(rows, position, share, bytes=rows.size())
                        is_enough = enough is not None and enough(part, position - part_start)
                        if enough is None and source.parts[part].may_be_endless:
                            began = _watch_for_no_end(position - part_start, began)
                    if item is None or is_enough:
                        shard = (part, position - shard_start)
                        yield Block(Rows(np.arange(0), {}), position, 0, shard, is_enough)
                        shard_start, shards_done = position, shards_done + 1
                    if is_enough:
                        break
            to_skip = max(to_skip - len(found), 0) if to_skip else 0

    def _chunks(self, shards: Iterable[Shard]) -> Any:
        lanes = (Lane(self.source.stream(shard)) for shard in shards)
        with lane_workers(self.workers, self.timeout, user_code=self.source.runs_user_code) as pool:
            for _, item in read_lanes(lanes, 2 * self.workers or 1, pool):
                yield item

    def _chunks_from_processes(self, shards: Iterable[Shard]) -> Any:
        with Workers(self._whole_shard, self.workers, self.timeout, holds_gil=True) as pool:
            yield from chain.from_iterable(pool.map(shards))

    def _whole_shard(self, shard: Shard) -> list[Any]:
        return [*self.source.stream(shard), None]


def _smaller(blocks: Iterable[Block], size: int) -> Iterator[Block]:
    """Each block in pieces, so that several workers share even a single shard."""
    for block in blocks:
        rows = block.rows
        if len(rows) <= size or rows.damaged:
            yield block
            continue
        for start in range(0, len(rows), size):
            piece = rows.take(np.arange(start, min(start + size, len(rows))))
            # Only the last piece knows how far along the source it is.
            is_last = start + size >= len(rows)
            share = block.share_done * (1 if is_last else (piece.ids[-1] + 1) / block.end)
            yield Block(piece, int(piece.ids[-1]) + 1, share, bytes=block.bytes * is_last)


def _watch_for_no_end(count: int, since: float) -> float:
    remedy = "If it is endless, or too long to count, set trainer.steps_per_epoch."
    if count > MOST_FROM_AN_ITERABLE:
        raise FeedlineError(f"The source has not ended after {count:,} samples. {remedy}")
    if time.monotonic() - since < 20:
        return since
    log.warning(f"Still counting the source's samples, now at {count:,}. {remedy}")
    return float("inf")
