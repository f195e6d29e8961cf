"""The values in one sample's two records: scalars as msgpack, and bytes and arrays as a blob."""

import math
from typing import Any

import msgpack
import numpy as np

from feedline.data.formats.records.mind.header import LENGTH_BYTES, Column, Header, Schema
from feedline.errors import DamagedSample

_COUNT_BYTES = 4
#: Each byte of codes holds four, highest bits first. A code c stands for 2**c bytes.
_WIDTHS_IN_BYTE = 1 << (np.arange(256)[:, None] >> [6, 4, 2, 0] & 3)
#: Nested maps take a hundred times their bytes, so a larger record is checked as it is parsed.
_SMALL_RECORD_BYTES = 2**16
_PYTHON_TYPES = {"int32": int, "int64": int, "float32": float, "float64": float, "string": str}
_INTEGERS = range(-(2**63), 2**63)


class ScalarParser:
    def __init__(self, schema: Schema) -> None:
        self._types = {
            name: _PYTHON_TYPES[schema.columns[name].type] for name in schema.scalar_fields
        }

    def parse(self, raw: bytes, place: object) -> dict[str, Any]:
        """Each scalar field's value, or None. `place` is printed in a message."""
        if not self._types:
            return {}
        check = _refuse_nesting if len(raw) > _SMALL_RECORD_BYTES else None
        try:
            written = msgpack.unpackb(raw, max_array_len=0, object_hook=check)
        except UnicodeError:
            raise DamagedSample(f"{place} has text that is not UTF-8.") from None
        except ValueError:
            written = None
        if not isinstance(written, dict) or not self._types.keys() <= written.keys():
            raise DamagedSample(f"{place} does not have the scalars that the schema lists.")
        values = {}
        for name, wanted in self._types.items():
            value = written[name]
            if type(value) is not wanted or (wanted is int and value not in _INTEGERS):
                value = _converted(value, wanted, f"{place}: {name}")
            values[name] = value
        return values


def _refuse_nesting(written: dict[str, Any]) -> dict[str, Any]:
    if any(isinstance(value, dict) for value in written.values()):
        raise ValueError
    return written


def _converted(value: object, wanted: type, place: str) -> object:
    """MindSpore's reader takes a number for a string, and digits for a number."""
    if value is None:
        return None
    # pandas gives NaN for an empty cell, whatever else its column holds.
    if isinstance(value, float) and math.isnan(value):
        return None
    try:
        converted = wanted(value) if isinstance(value, int | float | str) else None
    except (ValueError, OverflowError):
        converted = None
    if wanted is int and converted is not None:
        is_rounded = isinstance(value, float) and converted != value
        converted = None if is_rounded or converted not in _INTEGERS else converted
    if converted is None:
        raise DamagedSample(f"{place} is {value!r:.40}, which does not fit its type in the schema.")
    return converted


def parse_blobs(blob: bytes, header: Header, place: object) -> dict[str, bytes | np.ndarray]:
    """Each blob field's bytes or its array, which is flat."""
    names = header.schema.blob_fields
    contents = [blob] if len(names) == 1 else _split(blob, len(names), place)
    values: dict[str, bytes | np.ndarray] = {}
    for name, content in zip(names, contents, strict=True):
        column = header.schema.columns[name]
        if not column.holds_numbers:
            values[name] = content
            continue
        try:
            values[name] = _numbers(content, column, is_packed=header.compresses_integers)
        except ValueError:
            raise DamagedSample(
                f"{place}: {name} is no array of {column.type} in the shape {list(column.shape)}."
            ) from None
    return values


def _split(blob: bytes, count: int, place: object) -> list[bytes]:
    """Each of several fields comes after its length, which is big-endian."""
    contents = []
    stop = 0
    for _ in range(count):
        start = stop + LENGTH_BYTES
        stop = start + int.from_bytes(blob[stop:start], "big")
        contents.append(blob[start:stop])
    if stop != len(blob):
        raise DamagedSample(f"{place}: the lengths of its fields do not add up to its own.")
    return contents


def _numbers(content: bytes, column: Column, *, is_packed: bool) -> np.ndarray:
    if is_packed and column.holds_integers:
        numbers = unpack_integers(content)
    else:
        numbers = np.frombuffer(content, np.dtype(column.type).newbyteorder("<"))
    numbers.reshape(column.shape)  # It raises unless they fill the shape.
    return numbers


def unpack_integers(content: bytes) -> np.ndarray:
    """From a big-endian count, a code for the width of each value, and the values."""
    count = int.from_bytes(content[:_COUNT_BYTES], "big")
    values_start = _COUNT_BYTES + math.ceil(count / 4)
    if values_start + count > len(content):
        raise ValueError
    codes = np.frombuffer(content[_COUNT_BYTES:values_start], np.uint8)
    widths = _WIDTHS_IN_BYTE.take(codes, axis=0).reshape(-1)[:count]
    stops = widths.cumsum()
    if values_start + (stops[-1] if count else 0) != len(content):
        raise ValueError
    # Item i of this view is the eight bytes before byte i of the values. A value is the highest
    # of those that come before its stop, and the shift to the right keeps its sign.
    padded = bytes(8) + content[values_start:]
    words = np.ndarray(len(padded) - 7, "<i8", padded, strides=(1,))
    return words[stops] >> 64 - 8 * widths
