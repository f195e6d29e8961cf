"""Opens objects from Python that the user wants predictions for."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from feedline.config.schema import DatasetConfig
from feedline.data.formats.arrays.source import Arrays
from feedline.data.formats.images.source import ImageFiles
from feedline.data.formats.infer.values import NUMERIC_KINDS, as_array
from feedline.data.formats.objects.factory import is_array
from feedline.data.formats.objects.frames import frame_sources, is_table
from feedline.data.formats.objects.source import IndexedObjects
from feedline.data.formats.tables.columns.saved import has_image_input, is_of_a_table
from feedline.data.formats.tables.infer_types import TableHints
from feedline.data.source import OpenedFormat, Source
from feedline.errors import FeedlineError


def open_objects(inputs: Any, config: DatasetConfig) -> OpenedFormat:
    return OpenedFormat({"train": _source(inputs, config)}, "", config)


def _source(inputs: Any, config: DatasetConfig) -> Source:
    if isinstance(inputs, Source):
        return inputs
    if isinstance(inputs, Image.Image):
        inputs = [inputs]
    elif isinstance(inputs, Iterator):
        inputs = list(inputs)
    is_list = isinstance(inputs, list | tuple)
    if is_list and all(isinstance(item, str | os.PathLike) for item in inputs):
        return ImageFiles(inputs, None)
    has_named_columns = isinstance(inputs, Mapping) or is_table(inputs)
    are_records = is_list and isinstance(inputs[0], Mapping)
    if is_of_a_table(config.inferred) and (
        has_named_columns or are_records or not has_image_input(config.inferred)
    ):
        hints = TableHints.from_options(config.options)
        return frame_sources({"train": _as_table(inputs, config)}, config, hints)["train"]
    if hasattr(inputs, "iloc") and np.asarray(inputs).dtype.kind in NUMERIC_KINDS:
        return Arrays({"inputs": np.asarray(inputs)}, config)
    if has_named_columns:
        raise FeedlineError(
            "This run was not trained on a table, so it cannot take one. For images that a table "
            "lists, give its file, or their paths."
        )
    if is_array(inputs):
        return Arrays({"inputs": inputs}, config)
    if _is_array_with_y(inputs, config):
        return Arrays({"inputs": inputs[0], "target": inputs[1]}, replace(config, target=None))
    # The run's names for a tuple's fields include the target's.
    columns = config.options.get("columns", ()) if config.has_target else ()
    return IndexedObjects(inputs, config, columns)


def _as_table(inputs: Any, config: DatasetConfig) -> Any:
    """From a dict of columns, from rows as dicts or as an array, or from one row alone."""
    import pandas as pd  # It takes half a second, which other inputs need not wait for.

    if _is_array_with_y(inputs, config):
        return _as_table(inputs[0], config), inputs[1]
    if isinstance(inputs, pd.Series) and config.window:
        return inputs
    if isinstance(inputs, Mapping | pd.Series):
        is_one_row = any(np.ndim(value) == 0 for value in dict(inputs).values())
        return pd.DataFrame([inputs] if is_one_row else inputs)
    if is_table(inputs):
        return inputs
    if is_array(inputs):
        inputs = inputs.toarray() if hasattr(inputs, "toarray") else as_array(inputs)
    try:
        return pd.DataFrame(inputs)
    except (ValueError, TypeError):
        raise FeedlineError(
            "This run takes a table: a DataFrame, rows as dicts, or a file."
        ) from None


def _is_array_with_y(inputs: Any, config: DatasetConfig) -> bool:
    is_pair = isinstance(inputs, tuple) and len(inputs) == 2
    return is_pair and config.has_target and is_array(inputs[0])
