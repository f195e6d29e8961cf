"""Opens objects from Python that the user wants predictions for."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image

from feedline.config.schema import DatasetConfig
from feedline.data.formats.arrays.source import Arrays
from feedline.data.formats.images.source import ImageFiles
from feedline.data.formats.objects.source import IndexedObjects
from feedline.data.formats.tables.frame import FrameTable
from feedline.data.formats.tables.infer_types import TableHints
from feedline.data.formats.tables.source import table_sources
from feedline.data.source import OpenedFormat, Source
from feedline.errors import FeedlineError


def open_objects(inputs: Any, config: DatasetConfig) -> OpenedFormat:
    return OpenedFormat({"train": _source(inputs, config)}, "", config)


def _source(inputs: Any, config: DatasetConfig) -> Source:
    if isinstance(inputs, Mapping) or hasattr(inputs, "iloc"):
        return _table_source(inputs, config)
    if isinstance(inputs, np.ndarray | torch.Tensor):
        return Arrays({"inputs": inputs}, config)
    if isinstance(inputs, Image.Image):
        inputs = [inputs]
    elif isinstance(inputs, Iterator):
        inputs = list(inputs)
    is_list = isinstance(inputs, list | tuple)
    if is_list and all(isinstance(item, str | os.PathLike) for item in inputs):
        return ImageFiles(inputs, None)
    # The run's names for a tuple's fields include the target's.
    columns = config.options.get("columns", ()) if config.has_target else ()
    return IndexedObjects(inputs, config, columns)


def _table_source(table: Any, config: DatasetConfig) -> Source:
    """From a DataFrame, a dict of columns, or one row as a dict or a Series."""
    import pandas as pd  # It takes half a second, which other inputs need not wait for.

    if not config.inferred:
        raise FeedlineError("This run was not trained on a table, so it cannot take a DataFrame.")
    if isinstance(table, Mapping | pd.Series):
        is_one_row = np.ndim(next(iter(dict(table).values()))) == 0
        table = pd.DataFrame([table] if is_one_row else table)
    return table_sources({"train": [FrameTable(table)]}, config, TableHints())["train"]
