"""The `tf.train.Example` message."""

import math
from array import array
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError, Message

from feedline.data.formats.infer.features import Example
from feedline.errors import DamagedSample, FeedlineError

# Up to this many floats are faster to take out one by one.
_FEW_FLOATS = 8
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
    """`crop_shift_flip` is printed in a message."""
    try:
        message = _example_class().FromString(data)
    except DecodeError:
        return DamagedSample(f"{place} is not a tf.train.Example.")
    if message.sequences:
        raise FeedlineError(f"{place} is a SequenceExample. Read such files with dataset=python.")
    example = {}
    for entry in message.features.entries:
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
