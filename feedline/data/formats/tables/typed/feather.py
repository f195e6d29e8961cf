"""Feather: Arrow's file format, its stream format, or version 1. The file is memory-mapped."""

import struct
import subprocess
import sys
import warnings
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

import pyarrow as pa

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.typed.arrow_messages import (
    Batch,
    batches_of_file,
    batches_of_stream,
)
from feedline.data.formats.tables.typed.arrow_table import ArrowTable, Piece
from feedline.errors import FeedlineError, first_line
from feedline.files.reading import check_unpacked_size
from feedline.files.system import local_path

_ONE_THREAD = pa.ipc.IpcReadOptions(use_threads=False)
_DAMAGE = (
    pa.ArrowException,
    struct.error,
    OSError,
    ValueError,
    EOFError,
    IndexError,
    OverflowError,
)
_TRY_VERSION_1 = (
    "import sys; from pyarrow import feather; "
    "feather.read_table(sys.argv[1], memory_map=True).validate(full=True)"
)


class FeatherTable(ArrowTable):
    """A shard is a range of rows, which may be a part of one record batch or span several."""

    def __init__(self, path: Path, config: DatasetConfig) -> None:
        self.path = path
        with _mapped(path) as content:
            self._layout = _layout_of(content)
            if self._layout is _Version1:
                _try_in_another_process(path)
            schema, batches = self._layout.outline(content)
            self._batches = [batch for batch in batches if not batch.is_dictionary]
            self._starts = [0, *accumulate(batch.rows for batch in self._batches)]
            # A stream's dictionaries stand between its batches, and may change along the way.
            self._is_sequential = self._layout is _Stream and len(self._batches) < len(batches)
            _check_sizes(path, batches, config)
            super().__init__(path, schema, self._first_rows, config)

    def shards(self) -> Iterator[range]:
        """A compressed batch is not divided, since each part would have to unpack all of it."""
        size, start, total = self._rows_in_a_piece, 0, self._starts[-1]
        while start < total:
            stop = total if self._is_sequential else min(start + size, total)
            last = self._batch_at(stop - 1)
            if self._batches[last].unpacked_bytes:
                stop = self._starts[last + 1]
            yield range(start, stop)
            start = stop

    def pieces(self, shard: range) -> Iterator[Piece]:
        return self._pieces(shard, self._rows_in_a_piece)

    def _first_rows(self, count: int) -> pa.Table | None:
        first = range(min(count, self._starts[-1]))
        return next(self._pieces(first, count)).rows if first else None

    def _batch_at(self, row: int) -> int:
        return bisect_right(self._starts, row) - 1

    def _pieces(self, rows: range, size: int) -> Iterator[Piece]:
        first = 0 if self._is_sequential else self._batch_at(rows.start)
        offset = None if self._is_sequential else self._batches[first].offset
        with _mapped(self.path) as content:
            batches = self._layout.read(content, first, offset)
            # `batch` has the rows that have been read, and are in no piece yet.
            batch = _next_checked(batches).slice(rows.start - self._starts[first])
            for start in rows[::size]:
                slices, lacking = [], min(size, rows.stop - start)
                while lacking:
                    if not len(batch):
                        batch = _next_checked(batches)
                    slices.append(batch.slice(0, lacking))
                    batch, lacking = batch.slice(len(slices[-1])), lacking - len(slices[-1])
                table = pa.Table.from_batches(slices)
                # Arrow trusts the offsets in a file, and a wrong one would crash the process.
                table.validate(full=True)
                yield Piece(start + 1, table)


class _File:
    """Arrow's IPC file format, which is version 2 of Feather."""

    @staticmethod
    def outline(content: pa.Buffer) -> tuple[pa.Schema, list[Batch]]:
        return pa.ipc.open_file(content).schema, list(batches_of_file(content))

    @staticmethod
    def read(content: pa.Buffer, first: int, offset: int | None) -> Iterator[pa.RecordBatch]:
        """The batches from number `first` on. That one's message starts at `offset`."""
        reader = pa.ipc.open_file(content, options=_ONE_THREAD)
        return map(reader.get_batch, range(first, reader.num_record_batches))


class _Stream(_File):
    @staticmethod
    def outline(content: pa.Buffer) -> tuple[pa.Schema, list[Batch]]:
        return pa.ipc.open_stream(content).schema, list(batches_of_stream(content))

    @staticmethod
    def read(content: pa.Buffer, first: int, offset: int | None) -> Iterator[pa.RecordBatch]:
        source = pa.BufferReader(content)
        reader = pa.ipc.open_stream(source, options=_ONE_THREAD)
        if offset is not None:
            source.seek(offset)
        return iter(reader)


class _Version1(_File):
    """It is one batch, and never compressed."""

    @staticmethod
    def outline(content: pa.Buffer) -> tuple[pa.Schema, list[Batch]]:
        table = _read_version_1(content)
        return table.schema, [Batch(0, len(table))]

    @staticmethod
    def read(content: pa.Buffer, first: int, offset: int | None) -> Iterator[pa.RecordBatch]:
        return iter(_read_version_1(content).to_batches())


def _layout_of(content: pa.Buffer) -> type[_File]:
    return {b"ARRO": _File, b"FEA1": _Version1}.get(content[:4].to_pybytes(), _Stream)


def _read_version_1(content: pa.Buffer) -> pa.Table:
    from pyarrow import feather  # Only these old files need it.

    warnings.filterwarnings("ignore", "Feather V1 files are deprecated")
    file = pa.BufferReader(content)
    return feather.read_table(file)


def _try_in_another_process(path: Path) -> None:
    """Arrow does not check the header of version 1, and a damaged one crashes the process."""
    command = [sys.executable, "-P", "-c", _TRY_VERSION_1, local_path(path)]
    if subprocess.run(command, capture_output=True, check=False).returncode:
        raise FeedlineError(
            f"{path} is a damaged Feather file, or PyArrow {pa.__version__} no longer reads its "
            "version 1. Save it again as version 2."
        )


def _next_checked(batches: Iterator[pa.RecordBatch]) -> pa.RecordBatch:
    batch = next(batches, None)
    if batch is None:
        raise ValueError("it has fewer rows than when it was opened")
    batch.validate()
    return batch


def _check_sizes(path: Path, batches: list[Batch], config: DatasetConfig) -> None:
    """A batch is unpacked whole, and so are all dictionaries. Rows of nulls take no bytes."""
    dictionaries = sum(batch.unpacked_bytes for batch in batches if batch.is_dictionary)
    largest = max((batch.unpacked_bytes for batch in batches), default=0)
    rows = sum(batch.rows for batch in batches)
    check_unpacked_size(path, max(dictionaries, largest, rows), config.max_record_bytes)


@contextmanager
def _mapped(path: Path) -> Iterator[pa.Buffer]:
    """The map, and the memory that it takes, last for as long as any rows from it do."""
    try:
        with pa.memory_map(local_path(path)) as file:
            content = file.read_buffer()
        yield content
    except _DAMAGE as error:
        raise FeedlineError(f"{path} is a damaged Feather file: {first_line(error)}") from None
