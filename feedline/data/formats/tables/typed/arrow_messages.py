"""The sizes of the record batches in an Arrow file, from their headers alone.

PyArrow tells them only by unpacking a batch, which is slow, and which a small file could use to
fill the memory. The headers are FlatBuffers, laid out in Arrow's Message.fbs and File.fbs.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

# The numbers of the fields that are read, in a Footer, a Message, a DictionaryBatch and a
# RecordBatch.
_DICTIONARIES, _RECORD_BATCHES = 2, 3
_HEADER = 2
_DATA = 1
_LENGTH, _BUFFERS, _COMPRESSION = 0, 2, 3
#: A file ends in its footer, the footer's length in four bytes, and ARROW1.
_BYTES_AFTER_FOOTER = 10


class Batch(NamedTuple):
    #: Where its message starts in the file.
    offset: int
    rows: int
    #: 0 unless it is compressed.
    unpacked_bytes: int = 0
    #: Whether it holds the values of a dictionary column, and no rows of the table.
    is_dictionary: bool = False


def batches_of_file(content: pa.Buffer) -> Iterator[Batch]:
    end = len(content) - _BYTES_AFTER_FOOTER
    (length,) = struct.unpack_from("<i", content, end)
    footer = _Fields.root(content[end - length : end])
    for field in (_DICTIONARIES, _RECORD_BATCHES):
        for offset, _, _ in footer.structs(field, "<qi4xq"):
            yield _batch(offset, pa.ipc.read_message(content.slice(offset)))


def batches_of_stream(content: pa.Buffer) -> Iterator[Batch]:
    source = pa.BufferReader(content)
    messages = pa.ipc.MessageReader.open_stream(source)
    next(messages, None)  # The first is the schema.
    offset = source.tell()
    for message in messages:
        yield _batch(offset, message)
        offset = source.tell()
    if source.tell() < len(content):
        raise ValueError("there is more after the end of its stream")


def _batch(offset: int, message: pa.Message) -> Batch:
    header = _Fields.root(message.metadata).table(_HEADER)
    is_dictionary = message.type == "dictionary"
    if is_dictionary:
        header = header.table(_DATA)
    unpacked_bytes = 0
    if header.position(_COMPRESSION):
        # A buffer starts with its unpacked length, or with -1 if it was left as it is.
        for start, length in header.structs(_BUFFERS, "<qq"):
            if length:
                unpacked_bytes += max(struct.unpack_from("<q", message.body, start)[0], length)
    return Batch(offset, header.count(_LENGTH), unpacked_bytes, is_dictionary)


class _Fields(NamedTuple):
    """What FlatBuffers calls a table. It starts with the distance back to its fields' offsets."""

    data: bytes
    start: int

    @classmethod
    def root(cls, buffer: pa.Buffer) -> "_Fields":
        return cls(buffer.to_pybytes(), struct.unpack_from("<I", buffer)[0])

    def position(self, field: int) -> int:
        """0 for a field that is left out."""
        offsets = self.start - self._number("<i", self.start)
        place = 4 + 2 * field
        offset = self._number("<H", offsets + place) if place < self._number("<H", offsets) else 0
        return self.start + offset if offset else 0

    def count(self, field: int) -> int:
        return self._number("<Q", self.position(field)) if self.position(field) else 0

    def table(self, field: int) -> "_Fields":
        return _Fields(self.data, self._target(field))

    def structs(self, field: int, layout: str) -> Iterator[tuple[int, ...]]:
        if not self.position(field):
            return iter(())
        start = self._target(field)
        size = self._number("<I", start) * struct.calcsize(layout)
        return struct.iter_unpack(layout, self.data[start + 4 : start + 4 + size])

    def _target(self, field: int) -> int:
        return self.position(field) + self._number("<I", self.position(field))

    def _number(self, layout: str, position: int) -> int:
        return struct.unpack_from(layout, self.data, position)[0]
