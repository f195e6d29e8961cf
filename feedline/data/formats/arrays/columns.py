"""What a user gives as X or as y, as a plain array of numbers or of text."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from feedline.config.schema import DatasetConfig
from feedline.data.columns.categories import as_text
from feedline.data.formats.arrays.sparse import SparseRows, is_sparse, sparse_rows
from feedline.data.formats.infer.values import NUMERIC_KINDS, are_numbers, as_array, check_lists
from feedline.errors import FeedlineError

#: All targets are held in memory as float64, so sparse ones save nothing.
_MOST_SPARSE_TARGET_VALUES = 2**29
_WHOLE_TYPES = Integral | np.bool_


def as_rows(values: Any, name: str, config: DatasetConfig) -> np.ndarray | SparseRows:
    """The values as they are, in something that has a shape and is indexed by row."""
    if isinstance(values, SparseRows):
        return values
    if is_sparse(values):
        return sparse_rows(values)
    check_lists(values, name)
    try:
        array = np.asarray(as_array(values))
    except ValueError:
        raise _unequal_rows(name) from None
    if not config.reads_as_version_1 and isinstance(values, list | tuple) and _is_text(array):
        return np.array(values, object)  # NumPy has made the text nan of a NaN.
    return array


def as_inputs(
    array: np.ndarray | SparseRows, name: str, config: DatasetConfig
) -> np.ndarray | SparseRows:
    if isinstance(array, np.ndarray):
        array = _typed(array, name, config, is_target=False)
    _check_type(array, name)
    if isinstance(array, np.ndarray) and _is_text(array):
        return array.reshape(-1)
    row_bytes = math.prod(array.shape[1:]) * array.dtype.itemsize
    if isinstance(array, SparseRows) and row_bytes > config.max_record_bytes:
        raise FeedlineError(
            f"{name} has rows of {row_bytes:,} bytes once they are dense, over "
            f"dataset.max_record_bytes={config.max_record_bytes}."
        )
    return array


def as_targets(
    given: Any, array: np.ndarray | SparseRows, name: str, config: DatasetConfig
) -> np.ndarray:
    """One value or one row for each sample. A missing one is NaN, or an empty text.

    `array` is what `as_rows` made of `given`.
    """
    if isinstance(array, SparseRows):
        array = as_dense(array, name)
    if not config.reads_as_version_1:
        array = _with_lost_types(given, array)
    if sum(size > 1 for size in array.shape[1:]) <= 1:
        array = array.reshape(len(array), -1)
    if array.shape[1:] == (1,):
        array = array[:, 0]
    array = _typed(array, name, config, is_target=True)
    _check_type(array, name)
    return array


def as_dense(array: SparseRows, name: str) -> np.ndarray:
    if math.prod(array.shape) > _MOST_SPARSE_TARGET_VALUES:
        raise FeedlineError(
            f"{name} is sparse and {' x '.join(map(str, array.shape))}, but only inputs may have "
            f"more than {_MOST_SPARSE_TARGET_VALUES:,} values. See dataset.target."
        )
    return array[np.arange(len(array))]


def decoded(array: np.ndarray, name: str, encoding: str) -> np.ndarray:
    """An array of bytes as text. Any other stays as it is."""
    if array.dtype.kind != "S":
        return array
    try:
        return np.strings.decode(array, encoding)
    except UnicodeDecodeError:
        raise FeedlineError(
            f"{name} holds bytes that are not {encoding} text. See dataset.encoding."
        ) from None


def _with_lost_types(given: Any, array: np.ndarray) -> np.ndarray:
    """NumPy drops a mask, and makes floats of whole numbers that have a gap among them."""
    if np.ma.is_masked(given):
        return np.array(given.tolist(), object).reshape(array.shape)
    if array.dtype.kind != "f":
        return array
    if hasattr(given, "iloc") and given.shape[1:] == (1,):
        given = given.iloc[:, 0]
    is_gap = np.isnan(array)
    if hasattr(getattr(given, "dtype", None), "categories"):
        return np.where(is_gap, "", _label_texts(array))
    if is_gap.any() and (isinstance(given, list | tuple) or hasattr(given, "isna")):
        objects = (
            np.array(given, object) if isinstance(given, list | tuple) else given.astype(object)
        )
        return np.asarray(objects).reshape(array.shape)
    return array


def _typed(array: np.ndarray, name: str, config: DatasetConfig, *, is_target: bool) -> np.ndarray:
    if array.dtype.kind not in "OT":  # T is NumPy's text of any length.
        array = decoded(array, name, config.encoding)
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    import pandas as pd  # It takes half a second, which other arrays need not wait for.

    array = array.astype(object, copy=False)
    is_gap = pd.isna(array)
    present = array[~is_gap]
    types = set(map(type, present))
    if types and all(issubclass(kind, list | tuple) or _is_array_type(kind) for kind in types):
        return _typed(_stacked(array, name), name, config, is_target=is_target)
    if types and all(issubclass(kind, bytes) for kind in types):
        return decoded(np.where(is_gap, b"", array).astype(bytes), name, config.encoding)
    if config.reads_as_version_1 and array.ndim == 1:
        return array.astype(str)
    if not are_numbers(present):
        return np.where(is_gap, "", array).astype(str)
    if all(issubclass(kind, _WHOLE_TYPES) for kind in types):
        whole = np.array(present.tolist())
        if not is_gap.any() and whole.dtype.kind in "biu":
            return whole.reshape(array.shape)
        if is_target and array.ndim == 1:
            labels = _label_texts(whole)
            with_gaps = np.zeros(len(array), labels.dtype)
            with_gaps[~is_gap] = labels
            return with_gaps
    return np.where(is_gap, np.nan, array).astype(np.float64)


def _is_array_type(kind: type) -> bool:
    return hasattr(kind, "__array__") and not issubclass(kind, np.generic)


def _stacked(array: np.ndarray, name: str) -> np.ndarray:
    """From a column with a list or an array in each cell."""
    cells = array.reshape(-1).tolist()
    check_lists(cells, name)
    try:
        stacked = np.array([as_array(cell) for cell in cells])
    except ValueError:
        raise _unequal_rows(name) from None
    if stacked.dtype.hasobject:
        raise FeedlineError(f"{name} has a list or an array in each cell, but not of numbers.")
    return stacked.reshape(*array.shape, *stacked.shape[1:])


def _label_texts(labels: np.ndarray) -> np.ndarray:
    """Spelt as the engine spells labels that come as numbers or booleans."""
    texts = as_text(labels.reshape(-1)).fill_null("").to_numpy(zero_copy_only=False)
    return texts.astype(str).reshape(labels.shape)


def _is_text(array: np.ndarray | SparseRows) -> bool:
    return array.dtype.kind == "U"


def _check_type(array: np.ndarray | SparseRows, name: str) -> None:
    row_size = math.prod(array.shape[1:])
    if not row_size:
        raise FeedlineError(f"{name} has the shape {array.shape}, so its rows are empty.")
    if _is_text(array) and row_size > 1:
        raise FeedlineError(
            f"{name} has text in rows of several values. Give inputs with text as a DataFrame, "
            "and several labels as rows of 0 and 1."
        )
    if not _is_text(array) and array.dtype.kind not in NUMERIC_KINDS:
        raise FeedlineError(f"{name} is {array.dtype}, which no model takes.")


def _unequal_rows(name: str) -> FeedlineError:
    return FeedlineError(
        f"{name} has rows that differ in shape. Give such inputs as a list of samples, with a "
        "loader.collate_fn, and several labels as rows of 0 and 1."
    )
