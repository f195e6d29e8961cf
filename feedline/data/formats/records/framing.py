"""The framing of a TFRecord file.

A record is a 64-bit length, its CRC, the data, and the data's CRC, all little-endian.
"""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import google_crc32c

from feedline.data.formats.infer.features import Example
from feedline.data.formats.records.example import parse_example
from feedline.errors import DamagedSample, FeedlineError
from feedline.files.reading import is_gzip, open_file
from feedline.files.system import file_size
from feedline.runtime.activity import announce

SHARD_BYTES = 2**20
_HEADER = struct.Struct("<QI")
_CRC_BYTES = 4
# A record is this much longer than its data.
_FRAME_BYTES = _HEADER.size + _CRC_BYTES


@dataclass(frozen=True)
class RecordShard:
    """Consecutive records of one file. By default, all of them."""

    path: Path
    offset: int = 0
    #: The number of its first record, from 1.
    first_number: int = 1
    #: None for all records that follow.
    count: int | None = None


class RecordPosition(NamedTuple):
    """Where a record lies. It becomes text only for a message."""

    path: Path
    number: int
    offset: int

    def __str__(self) -> str:
        return f"{self.path}, record {self.number:,} at byte {self.offset:,}"


def record_shards(path: Path) -> Iterator[RecordShard]:
    """Shards of about `SHARD_BYTES`. A gzip file cannot seek, and is one shard."""
    if is_gzip(path):
        yield RecordShard(path)
        return
    size = file_size(path)
    offset, number = 0, 1
    shard_offset, first_number = offset, number
    with open_file(path) as file:
        while offset < size:
            length = _data_length(file.read(_HEADER.size))
            if length is None:
                break  # `read_examples` reports the damaged header when it reads the last shard.
            offset = min(offset + length + _FRAME_BYTES, size)
            number += 1
            file.seek(offset)
            if offset - shard_offset >= SHARD_BYTES and offset < size:
                yield RecordShard(path, shard_offset, first_number, number - first_number)
                shard_offset, first_number = offset, number
    yield RecordShard(path, shard_offset, first_number)


def read_examples(
    shard: RecordShard, max_record_bytes: int
) -> Iterator[tuple[RecordPosition, Example | DamagedSample]]:
    """Each record's position, and what it holds."""
    path, offset, number = shard.path, shard.offset, shard.first_number
    stop_number = None if shard.count is None else number + shard.count
    announce(str(path))
    size = math.inf if is_gzip(path) else file_size(path)
    with open_file(path) as file:
        file.seek(offset)
        while number != stop_number and (header := file.read(_HEADER.size)):
            position = RecordPosition(path, number, offset)
            length = _data_length(header)
            if length is None:
                yield position, _bad_header(header, position)
                return
            if max_record_bytes < length <= size - offset:
                raise FeedlineError(
                    f"{position} has {length:,} bytes, over "
                    f"dataset.max_record_bytes={max_record_bytes}."
                )
            offset += length + _FRAME_BYTES
            number += 1
            # A length that points past the end is not read, since it could take all memory.
            data, crc = (file.read(length), file.read(_CRC_BYTES)) if offset <= size else (b"", b"")
            if len(crc) < _CRC_BYTES:
                yield position, _cut_record(position)
                return
            if masked_crc(data) == int.from_bytes(crc, "little"):
                yield position, parse_example(data, position)
            else:
                yield position, DamagedSample(f"{position}: the CRC of the data is wrong.")


def _bad_header(header: bytes, position: RecordPosition) -> DamagedSample:
    """A header that is cut costs one sample. One that is wrong costs the rest, and so it raises."""
    if len(header) < _HEADER.size:
        return _cut_record(position)
    raise FeedlineError(
        f"{position}: the CRC of the length is wrong, so no later record can be found. "
        "The file is damaged, or is no TFRecord file, plain or gzip."
    )


def _cut_record(position: RecordPosition) -> DamagedSample:
    return DamagedSample(f"{position}: the file ends within this record.")


@lru_cache(4096)
def _data_length(header: bytes) -> int | None:
    """None for a header that is cut or fails its CRC."""
    if len(header) < _HEADER.size:
        return None
    length, crc = _HEADER.unpack(header)
    return length if masked_crc(header[:-_CRC_BYTES]) == crc else None


def masked_crc(data: bytes) -> int:
    """The CRC-32C, rotated and offset as the format demands."""
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
