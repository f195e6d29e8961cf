"""Conversions to and from Arrow's arrays that do not import pandas.

pyarrow imports it at the first `pa.array` or `to_numpy`, and at the first plain value or NumPy
array that a function is given. That takes longer than reading a small table, so the code that
every table passes through converts here.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa


def to_numpy(values: pa.Array) -> np.ndarray:
    """As `values.to_numpy(zero_copy_only=False)`."""
    kind = values.type
    if isinstance(values, pa.Array):
        if pa.types.is_boolean(kind) and not values.null_count:
            return _stored(values.cast(pa.uint8())).astype(bool)
        if pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64()):
            if not values.null_count:
                return _stored(values)
            return np.where(to_numpy(values.is_null()), np.nan, _stored(values))
    return values.to_numpy(zero_copy_only=False)


def from_numpy(values: np.ndarray) -> pa.Array:
    """Of booleans or numbers in one axis, such as a mask for `filter` or indices for `take`."""
    (length,) = values.shape
    is_boolean = values.dtype == bool
    stored = np.packbits(values, bitorder="little") if is_boolean else np.ascontiguousarray(values)
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, length, [None, pa.py_buffer(stored)])


def strings(texts: Sequence[str | None]) -> pa.Array:
    """For a few texts. `pa.array` is quicker for many."""
    encoded = [(text or "").encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    is_valid = np.packbits(np.array([text is not None for text in texts], bool), bitorder="little")
    buffers = [pa.py_buffer(part) for part in (is_valid, offsets, b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)


def string(text: str) -> pa.Scalar:
    return strings([text])[0]


def as_strings(values: pa.Array) -> pa.Array:
    """Casts that change nothing would add up over the columns of a wide table."""
    return values if pa.types.is_string(values.type) else values.cast(pa.string())


def _stored(numbers: pa.Array) -> np.ndarray:
    """A view that cannot be written to. Where a number is null, it holds anything."""
    name = str(numbers.type)
    dtype = np.dtype("float32" if name == "float" else name)
    if not len(numbers):
        return np.empty(0, dtype)  # It may have no buffer.
    view = np.frombuffer(numbers.buffers()[1], dtype, len(numbers), numbers.offset * dtype.itemsize)
    view.flags.writeable = False
    return view


EMPTY = string("")
FALSE = from_numpy(np.zeros(1, bool))[0]
