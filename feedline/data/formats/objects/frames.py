"""Tells which Python objects are tables, and reads those as sources."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.infer_types import TableHints
from feedline.data.formats.tables.source import table_sources
from feedline.data.source import StreamedSource


def is_table(data: object) -> bool:
    """Whether it is a DataFrame or the like, alone or as the `X` of `(X, y)`."""
    return is_frame(data) or is_frame_with_y(data)


def frame_sources(
    parts: Mapping[str, Any], config: DatasetConfig, hints: TableHints
) -> dict[str, StreamedSource]:
    # This imports pandas, which other objects need not wait for.
    from feedline.data.formats.tables.typed.frame import FrameTable

    tables = {
        part: [FrameTable(data, config) if is_frame(data) else FrameTable(data[0], config, data[1])]
        for part, data in parts.items()
    }
    return table_sources(tables, config, hints)


def is_frame(data: object) -> bool:
    """A DataFrame or Series, a table of Arrow or polars, or a NumPy array with names or words."""
    if isinstance(data, np.ndarray):
        return _has_named_fields(data) or _has_words_in_rows(data)
    # Asking for the classes would import their libraries.
    is_arrow = hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns")
    return is_arrow or hasattr(data, "iloc")


def is_frame_with_y(data: object) -> bool:
    if not isinstance(data, tuple | list) or len(data) != 2:
        return False
    x, y = data
    is_matrix = isinstance(x, np.ndarray) and x.ndim == 2
    return is_frame(x) or (is_matrix and _holds_label_lists(y))


def are_frames_alike(items: tuple[Any, ...]) -> bool:
    """Whether they are the parts of one table, and not its `X` and `y`."""
    if not all(hasattr(item, "iloc") and item.ndim == 2 for item in items):
        return False
    first, *others = (list(item.columns) for item in items)
    return len(first) > 1 and all(names == first for names in others)


def _has_named_fields(array: np.ndarray) -> bool:
    fields = [array[name] for name in array.dtype.names or ()]
    return bool(fields) and all(field.ndim == 1 for field in fields)


def _has_words_in_rows(array: np.ndarray) -> bool:
    """As `to_numpy` gives them for a DataFrame with a column of text."""
    has_columns = array.ndim == 2 and array.shape[1] > 1
    may_hold_text = array.dtype.kind in "OUT"  # Objects, or text of a fixed or of any length.
    return has_columns and may_hold_text and any(isinstance(cell, str) for cell in array.flat)


def _holds_label_lists(y: Any) -> bool:
    """Lists that are all as long are the rows of an array instead."""
    is_column = isinstance(y, list | tuple) or getattr(y, "ndim", None) == 1
    if not is_column or not all(isinstance(row, list | tuple | set) for row in y):
        return False
    return len(set(map(len, y))) > 1 or any(isinstance(row, set) for row in y)
