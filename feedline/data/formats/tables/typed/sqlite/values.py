"""Turns SQLite's values, each of which has a type of its own, into Arrow's columns."""

from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

Value = int | float | str | bytes | None
#: Of bytes among other values, so many are enough to tell them apart.
_BYTES_SPELLED = 64


class TextDecoder:
    """Text should be UTF-8, but `.import` stores whatever bytes a CSV file has."""

    def __init__(self, other_encoding: str) -> None:
        self._other_encoding = other_encoding
        #: The last text that was in neither encoding. Whoever reports it clears it.
        self.failed = b""

    def decode(self, content: bytes) -> str:
        try:
            return content.decode()
        except UnicodeError:
            with suppress(UnicodeError):
                return content.decode(self._other_encoding)
        self.failed = content
        return ""


def as_plain(values: list[Value]) -> pa.Array:
    """Numbers if there is nothing else, and otherwise text, as a CSV file would have it."""
    types = set(map(type, values)) - {type(None)}
    if types <= {str}:
        return pa.array(values, pa.string())
    if str in types:
        # `.import` stores an empty cell as empty text, also in a column of numbers.
        values = [None if value == "" else value for value in values]
        types = set(map(type, values)) - {type(None)}
    if types <= {int, float}:
        with suppress(pa.ArrowInvalid):  # A whole number may be too long for a float.
            return pa.array(values, pa.float64() if float in types else pa.int64())
    return pa.array(map(_spelled, values), pa.string())


def as_bytes(values: Sequence[Value]) -> pa.Array:
    contents = (
        str(value).encode() if isinstance(value, int | float) else value for value in values
    )
    return pa.array(contents, pa.large_binary())


def _spelled(value: Value) -> str | None:
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeError:
            return value[:_BYTES_SPELLED].hex()
    if isinstance(value, int | float):
        # A column of type REAL stores 7 as 7.0, and a piece of nothing but numbers spells it 7.
        return str(value).removesuffix(".0")
    return value
