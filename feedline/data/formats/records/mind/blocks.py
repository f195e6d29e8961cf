"""Finds the records in the pages of a MindRecord file.

A page is a run of records, each a little-endian 64-bit length and its data. A sample is the n-th
record of the raw pages, which has its scalars, together with the n-th record of the blob pages.
"""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat, zip_longest

from feedline.data.formats.records.framing import SHARD_BYTES, RecordPosition
from feedline.data.formats.records.mind.header import LENGTH_BYTES, Header
from feedline.errors import FeedlineError
from feedline.files.reading import open_file, read_file

_LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class Block:
    """Consecutive samples, whose scalars lie in one run of bytes, and their blobs in another."""

    header: Header
    #: The number of its first sample in the file, from 1.
    first_number: int
    #: Either is empty if the schema has no such fields.
    raw: range
    blobs: range

    @property
    def offset(self) -> int:
        return self.blobs.start or self.raw.start


def blocks(header: Header, max_record_bytes: int) -> Iterator[Block]:
    """Blocks of about `SHARD_BYTES`. Only the records' lengths are read."""
    # Pages that hold no fields are filled with dummy records.
    raw_pages = header.raw_pages if header.schema.scalar_fields else None
    blob_pages = header.blob_pages if header.schema.blob_fields else None
    walks = [
        _records(header, pages, max_record_bytes)
        for pages in (raw_pages, blob_pages)
        if pages is not None
    ]
    first_number, number = 1, 0
    raw_start = raw_stop = blob_start = blob_stop = 0
    for number, records in enumerate(zip_longest(*walks), 1):
        if None in records:
            raise _miscounted(header, f"record {number:,} has only its scalars or only its blobs")
        raw = (0, 0) if raw_pages is None else records[0]
        blob = (0, 0) if blob_pages is None else records[-1]
        is_full = raw_stop - raw_start + blob_stop - blob_start >= SHARD_BYTES
        if is_full or raw[0] != raw_stop or blob[0] != blob_stop:
            if number > first_number:
                yield Block(
                    header, first_number, range(raw_start, raw_stop), range(blob_start, blob_stop)
                )
            first_number, raw_start, blob_start = number, raw[0], blob[0]
        raw_stop, blob_stop = raw[1], blob[1]
    if header.count not in (0, number):
        raise _miscounted(header, f"it has {number:,} records, and its header {header.count:,}")
    if number:
        yield Block(header, first_number, range(raw_start, raw_stop), range(blob_start, blob_stop))


def read_block(block: Block) -> Iterator[tuple[RecordPosition, bytes, bytes]]:
    """Each sample's position, its raw record and its blob record."""
    raws, blobs = (
        _split(block, run) if run else repeat((0, b"")) for run in (block.raw, block.blobs)
    )
    pairs = enumerate(zip(raws, blobs, strict=False), block.first_number)
    for number, ((raw_offset, raw), (blob_offset, blob)) in pairs:
        yield RecordPosition(block.header.path, number, blob_offset or raw_offset), raw, blob


def _records(
    header: Header, pages: Sequence[range], max_record_bytes: int
) -> Iterator[tuple[int, int]]:
    """Where each record starts and stops."""
    number = 0
    with open_file(header.path) as file:
        for page in pages:
            start = page.start
            while start < page.stop:
                number += 1
                file.seek(start)
                length = int.from_bytes(file.read(LENGTH_BYTES), "little")
                stop = start + LENGTH_BYTES + length
                if stop > page.stop:
                    raise FeedlineError(
                        f"{RecordPosition(header.path, number, start)}: its length leads out of "
                        "its page, so no later record can be found. The file is damaged."
                    )
                if length > max_record_bytes:
                    raise FeedlineError(
                        f"{RecordPosition(header.path, number, start)} has {length:,} bytes, over "
                        f"dataset.max_record_bytes={max_record_bytes}."
                    )
                yield start, stop
                start = stop


def _split(block: Block, run: range) -> Iterator[tuple[int, bytes]]:
    """Each record's offset in the file, and its data."""
    content = read_file(block.header.path, run.start, len(run))
    start = stop = 0
    while start + LENGTH_BYTES <= len(content):
        stop = start + LENGTH_BYTES + _LENGTH.unpack_from(content, start)[0]
        yield run.start + start, content[start + LENGTH_BYTES : stop]
        start = stop
    if stop != len(run):
        raise FeedlineError(f"{block.header.path} changed while it was being read.")


def _miscounted(header: Header, problem: str) -> FeedlineError:
    return FeedlineError(f"{header.path} is damaged: {problem}.")
