"""The names that a stream's samples have in its files. They are read when they are asked for."""

from collections.abc import Sequence
from functools import cached_property
from itertools import islice

import numpy as np
import pyarrow as pa

from feedline.data.reading.blocks import ShardSize
from feedline.data.reading.combined import CombinedSource, Shard
from feedline.data.source import StreamedSource


class SampleKeys:
    def __init__(self, source: CombinedSource, sizes: Sequence[ShardSize]) -> None:
        self._source, self._sizes = source, sizes
        self._starts = np.cumsum([0, *(size.samples for size in sizes)])
        self._by_shard: dict[int, pa.Array] = {}

    def at(self, positions: np.ndarray) -> list[str]:
        numbers = np.searchsorted(self._starts, positions, side="right") - 1
        rows = (positions - self._starts[numbers]).tolist()
        return [
            self._of_shard(number)[row].as_py()
            for number, row in zip(numbers.tolist(), rows, strict=True)
        ]

    def _of_shard(self, number: int) -> pa.Array:
        if number not in self._by_shard:
            shard = self._shards[number]
            source = self._source.parts[shard.part]
            assert isinstance(source, StreamedSource)
            keys = islice(source.keys(shard.piece), self._sizes[number].samples)
            self._by_shard[number] = pa.array(list(keys), pa.string())
        return self._by_shard[number]

    @cached_property
    def _shards(self) -> list[Shard]:
        """Those that were scanned, which in a quick trial are the first of each part."""
        shards: list[Shard] = []
        for part in self._source.parts:
            count = sum(size.part == part for size in self._sizes)
            shards += islice(self._source.shards(part), count)
        return shards
