"""Where samples come from in this run: the store, the source by position, or a stream."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from feedline.data.columns.rows import Group, Rows, join
from feedline.data.reading.readers import FallbackReader, RowsInMemory
from feedline.data.reading.scan_result import ScanResult
from feedline.data.reading.streams import StreamSampler
from feedline.data.sampling.order import MOST_SHUFFLED, EpochSampler, OrderPlan, Sampler
from feedline.data.sampling.views import RowReader, SampleView
from feedline.errors import FeedlineError
from feedline.files.writing import size_text
from feedline.runtime import machine

T = TypeVar("T")


@dataclass(frozen=True)
class SampleAccess:
    scan: ScanResult
    plan: OrderPlan
    reader: RowReader
    #: Whether every sample is at hand in its decoded form, so that the source is not read again.
    has_all_decoded: bool

    def sampler(
        self, positions: np.ndarray, seed: int | None = None, *, varies_by_epoch: bool = False
    ) -> Sampler:
        """Each of these positions once. Without a seed, they come in source order."""
        if self.plan.is_streamed:
            return StreamSampler(
                positions, self.scan, self.plan, seed, varies_by_epoch=varies_by_epoch
            )
        return EpochSampler(positions, self.plan, seed)

    def rows(self, positions: np.ndarray, size: int) -> Iterator[Rows]:
        """These rows, decoded, in source order and `size` at a time."""
        return self.map(self.reader.load, positions, size)

    def map(self, load: Callable[[Group], T], positions: np.ndarray, size: int) -> Iterator[T]:
        """As `rows`, for a function that loads rows and makes something else of them."""
        scan, blocks = self.scan, self.scan.blocks
        if scan.store or self.has_all_decoded or not scan.source.layout.needs_decoding:
            blocks = replace(blocks, workers=0)
        groups = self.sampler(positions).groups(0, 0, len(positions), size)
        return blocks.map(load, groups)

    def describe(self) -> str:
        if self.plan.is_streamed:
            return "none; streamed through a shuffle buffer"
        store = self.scan.store
        if store is None:
            return self.scan.source.train.own_store or "none"
        part = "" if self.has_all_decoded else f" for {store.count:,} samples"
        return f"{size_text(self.scan.store_bytes)}{part} in {store.folder}"


def choose_plan(scan: ScanResult, view: SampleView) -> OrderPlan:
    count = scan.index.count
    if not (scan.store or scan.source.is_indexed or view.spans_rows):
        return OrderPlan.streamed(scan.raw_bytes / count)
    if scan.store_bytes > machine.memory() / 2 or count > MOST_SHUFFLED:
        return OrderPlan.blocked(scan.store_bytes / max(scan.stored, 1))
    return OrderPlan("indexed")


def open_access(
    scan: ScanResult, plan: OrderPlan, needed_rows: Callable[[], np.ndarray]
) -> SampleAccess:
    """`needed_rows` gives every row that the run reads, should they have to be held in memory."""
    is_all_stored = scan.stored == scan.index.count
    fallback = FallbackReader(scan.reader, scan.codebooks, scan.store)
    if scan.store and is_all_stored and not plan.is_streamed:
        return SampleAccess(scan, plan, scan.store, has_all_decoded=True)
    if plan.is_streamed or scan.source.is_indexed:
        return SampleAccess(scan, plan, fallback, has_all_decoded=is_all_stored)
    if scan.raw_bytes > machine.memory() / 2:
        raise FeedlineError(
            f"This run reads samples by position, and {size_text(scan.raw_bytes)} are too "
            "many to hold in memory. Allow a store: loader.cache, loader.cache_limit."
        )
    stream = StreamSampler(needed_rows(), scan, plan, seed=None)
    rows = join([fallback.load(group) for group in stream.groups(0, 0, scan.index.count, 4096)])
    return SampleAccess(scan, plan, RowsInMemory(rows), has_all_decoded=True)
