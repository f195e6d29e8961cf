"""The TFRecord framing and the `tf.train.Example` message, without TensorFlow.

A record is a 64-bit length, its CRC, the data, and the data's CRC, all little-endian.
"""

import math
import struct
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

from feedline.errors import DamagedSample, FeedlineError
from feedline.files.reading import is_gzip, opened
from feedline.runtime.activity import announce

SHARD_BYTES = 2**20
_HEADER = struct.Struct("<QI")
_SCHEMA = """
name: "example.proto" syntax: "proto3"
message_type {
  name: "Bytes" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES }
}
message_type {
  name: "Floats" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT }
}
message_type {
  name: "Ints" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 }
}
message_type {
  name: "Feature" oneof_decl { name: "kind" }
  field { name: "bytes" number: 1 type_name: "Bytes" oneof_index: 0 }
  field { name: "float" number: 2 type_name: "Floats" oneof_index: 0 }
  field { name: "int" number: 3 type_name: "Ints" oneof_index: 0 }
}
message_type {
  name: "Entry"
  field { name: "key" number: 1 type: TYPE_STRING }
  field { name: "feature" number: 2 type_name: "Feature" }
}
message_type {
  name: "Features" field { name: "entries" number: 1 label: LABEL_REPEATED type_name: "Entry" }
}
message_type {
  name: "Example"
  field { name: "features" number: 1 type_name: "Features" }
  field { name: "sequences" number: 2 type: TYPE_BYTES }
}
"""
#: For each feature that has values: `bytes`, `float` or `int`, and the values.
Example = dict[str, tuple[str, Any]]


@dataclass(frozen=True)
class Stretch:
    """Records of one file, from a byte on. Without a count, all that follow."""

    path: Path
    start: int = 0
    first: int = 1
    count: int | None = None


class Place(NamedTuple):
    """Where a record lies. It becomes text only for a message."""

    path: Path
    number: int
    offset: int

    def __str__(self) -> str:
        return f"{self.path}, record {self.number:,} at byte {self.offset:,}"


def stretches(path: Path) -> Iterator[Stretch]:
    if is_gzip(path):
        yield Stretch(path)
        return
    size, start, offset, first, number = path.stat().st_size, 0, 0, 1, 1
    with opened(path) as file:
        # `examples` reports a header that is cut or damaged.
        while offset < size and (length := _length(file.read(_HEADER.size))) is not None:
            offset, number = min(offset + length + 16, size), number + 1
            file.seek(offset)
            if offset - start >= SHARD_BYTES and offset < size:
                yield Stretch(path, start, first, number - first)
                start, first = offset, number
    yield Stretch(path, start, first)


def examples(stretch: Stretch, most_bytes: int) -> Iterator[tuple[Place, Example | DamagedSample]]:
    """Each record's place, and what it holds."""
    path, offset, number = stretch.path, stretch.start, stretch.first
    announce(str(path))
    size = float("inf") if is_gzip(path) else path.stat().st_size
    with opened(path) as file:
        file.seek(offset)
        while number - stretch.first != stretch.count and (header := file.read(_HEADER.size)):
            place, length = Place(path, number, offset), _length(header)
            if length is None and len(header) == _HEADER.size:
                raise FeedlineError(
                    f"{place}: the CRC of the length is wrong, so no later record can be found. "
                    "The file is damaged, or is no TFRecord file, plain or gzip."
                )
            if length is not None and most_bytes < length <= size - offset:
                raise FeedlineError(
                    f"{place} has {length:,} bytes, over dataset.max_record_bytes={most_bytes}."
                )
            content = (
                b"" if length is None or offset + length + 16 > size else file.read(length + 4)
            )
            if length is None or len(content) < length + 4:
                yield place, DamagedSample(f"{place}: the file ends within this record.")
                return
            data = content[:-4]
            if _masked_crc(data) != int.from_bytes(content[-4:], "little"):
                yield place, DamagedSample(f"{place}: the CRC of the data is wrong.")
            else:
                yield place, _parse(data, place)
            offset, number = offset + length + 16, number + 1


@lru_cache(4096)
def _length(header: bytes) -> int | None:
    """None for a header that is cut or fails its CRC."""
    if len(header) < _HEADER.size:
        return None
    length, crc = _HEADER.unpack(header)
    return length if _masked_crc(header[:8]) == crc else None


def _masked_crc(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _parse(data: bytes, place: Place) -> Example | DamagedSample:
    try:
        message = _example_class().FromString(data)
    except DecodeError:
        return DamagedSample(f"{place} is not a tf.train.Example.")
    if message.sequences:
        raise FeedlineError(f"{place} is a SequenceExample. Read such files with dataset=python.")
    example = {}
    for entry in message.features.entries:
        kind = (feature := entry.feature).WhichOneof("kind")
        if kind and (count := len(values := (listed := getattr(feature, kind)).value)):
            is_long = kind == "float" and count > 8
            example[entry.key] = (kind, _packed(listed, count) if is_long else values)
    return example


def _packed(floats: Any, count: int) -> Any:
    """As they follow the tag and the length, since taking them out one by one is slow."""
    start = 1 + math.ceil((4 * count).bit_length() / 7)
    return array("f", floats.SerializeToString()[start : start + 4 * count])


@cache
def _example_class() -> Any:
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
