"""The `tf.train.Example` message."""

import math
from array import array
from functools import cache
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError, Message

from feedline.data.formats.infer.features import Example
from feedline.errors import DamagedSample, FeedlineError

# Up to this many floats are faster to take out one by one.
_FEW_FLOATS = 8
# A parsed record can take twenty times its bytes, so a larger one has its contents counted first.
_SMALL_RECORD_BYTES = 2**20
_MOST_FEATURES = 200_000
#: A feature has up to five protobuf fields, and each string in a list is one more.
_MOST_FIELDS = 2**20
_MOST_INTEGERS = 2**24
_VARINT, _LENGTH_DELIMITED = 0, 2
_BYTES_OF_WIRE_TYPE = {1: 8, 5: 4}
#: The field numbers that lead from an Example to a Feature, and on to its list of integers.
_PATH_TO_FEATURE = (1, 1, 2)
_PATH_TO_INTEGERS = (*_PATH_TO_FEATURE, 3, 1)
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


def parse_example(data: bytes, place: object) -> Example | DamagedSample:
    """`place` is printed in a message."""
    if len(data) > _SMALL_RECORD_BYTES:
        _Census(place).count(memoryview(data))
    try:
        message = _example_class().FromString(data)
    except DecodeError:
        return DamagedSample(f"{place} is not a tf.train.Example.")
    if message.sequences:
        raise FeedlineError(f"{place} is a SequenceExample. Read such files with dataset=python.")
    entries = message.features.entries
    if len(entries) > _MOST_FEATURES:
        raise FeedlineError(f"{place} has more than {_MOST_FEATURES:,} features.")
    example = {}
    for entry in entries:
        feature = entry.feature
        value_type = feature.WhichOneof("kind")
        if not value_type:
            continue
        value_list = getattr(feature, value_type)
        values = value_list.value
        count = len(values)
        if value_type == "float" and count > _FEW_FLOATS:
            values = _packed_floats(value_list, count)
        if count:
            example[entry.key] = (value_type, values)
    return example


class _Census:
    """Refuses a record with too much in it. What is damaged is left for the parser to report."""

    def __init__(self, place: object) -> None:
        self._place = place
        self._fields = self._integers = 0

    def count(self, message: memoryview, path: tuple[int, ...] = ()) -> None:
        offset = 0
        while offset < len(message):
            self._fields += 1
            self._check(self._fields, _MOST_FIELDS, "features and strings")
            tag, offset = _varint(message, offset)
            number, wire_type = divmod(tag, 8)
            if wire_type == _VARINT:
                _, offset = _varint(message, offset)
            elif wire_type == _LENGTH_DELIMITED:
                size, offset = _varint(message, offset)
                self._count_within(message[offset : offset + size], (*path, number))
                offset += size
            else:
                offset += _BYTES_OF_WIRE_TYPE.get(wire_type, 0)

    def _count_within(self, content: memoryview, path: tuple[int, ...]) -> None:
        if path == _PATH_TO_INTEGERS:
            # The last byte of each integer is the only one below 128.
            for start in range(0, len(content), _SMALL_RECORD_BYTES):
                piece = np.frombuffer(content[start : start + _SMALL_RECORD_BYTES], np.uint8)
                self._integers += int(np.count_nonzero(piece < 128))
            self._check(self._integers, _MOST_INTEGERS, "integers")
        elif path == _PATH_TO_FEATURE[: len(path)] or path[:-1] == _PATH_TO_FEATURE:
            self.count(content, path)

    def _check(self, count: int, most: int, what: str) -> None:
        if count > most:
            raise FeedlineError(f"{self._place} has more than {most:,} {what}.")


def _varint(message: memoryview, offset: int) -> tuple[int, int]:
    """The number that starts at `offset`, and where it ends. It has at most ten bytes."""
    if offset < len(message) and message[offset] < 128:
        return message[offset], offset + 1
    value = shift = 0
    for byte in message[offset : offset + 10]:
        value |= (byte & 127) << shift
        shift += 7
        if byte < 128:
            break
    return value, offset + shift // 7


def _packed_floats(float_list: Message, count: int) -> "array[float]":
    """The floats, straight from the message's bytes."""
    size = 4 * count
    # They follow a tag of one byte and their size, of which each byte holds seven bits.
    start = 1 + math.ceil(size.bit_length() / 7)
    return array("f", float_list.SerializeToString()[start : start + size])


@cache
def _example_class() -> Any:
    """The message's class. It is built at run time, so no type describes it."""
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
