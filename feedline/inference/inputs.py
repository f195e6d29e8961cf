"""Opens objects from Python that the user wants predictions for."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from feedline.addresses import is_url
from feedline.config.schema import DatasetConfig
from feedline.data.fields.registry import codec_for
from feedline.data.formats.arrays.source import Arrays
from feedline.data.formats.graphs.geometric import geometric_source, is_geometric
from feedline.data.formats.graphs.source import is_of_a_graph
from feedline.data.formats.images.names import is_image_name
from feedline.data.formats.images.source import ImageFiles
from feedline.data.formats.infer.values import NUMERIC_KINDS, as_array
from feedline.data.formats.objects.factory import is_array
from feedline.data.formats.objects.frames import frame_sources, is_table
from feedline.data.formats.objects.source import IndexedObjects
from feedline.data.formats.tables.column_names import tidy_name
from feedline.data.formats.tables.columns.kinds import ImageColumn
from feedline.data.formats.tables.columns.saved import has_image_input, is_of_a_table
from feedline.data.formats.tables.infer_types import TableHints
from feedline.data.formats.texts.new_data import inferred_from
from feedline.data.loading.context import SavedData
from feedline.data.source import OpenedFormat, Source
from feedline.errors import FeedlineError, listing
from feedline.files.system import look_afresh, named_path
from feedline.inference.formats.text_runs import (
    columns_of_text_run,
    target_columns,
    text_field_names,
    text_source,
)


def open_objects(inputs: Any, config: DatasetConfig, saved: SavedData) -> OpenedFormat:
    return OpenedFormat({"train": _source(inputs, config, saved)}, "", config)


def _source(inputs: Any, config: DatasetConfig, saved: SavedData) -> Source:
    if isinstance(inputs, Source):
        return inputs
    if isinstance(inputs, Image.Image):
        inputs = [inputs]
    elif isinstance(inputs, Iterator):
        inputs = list(inputs)
    elif saved.spec.class_ids and is_array(inputs):
        inputs = [inputs] if _is_one_image(inputs) else list(inputs)
    if isinstance(inputs, list) and not inputs:
        raise FeedlineError("The input has no samples.")
    if is_geometric(inputs):
        return geometric_source({"train": inputs}, config)
    if is_of_a_graph(saved.inferred):
        raise FeedlineError("This run takes graphs: a path, or PyTorch Geometric's Data objects.")
    if columns := columns_of_text_run(saved):
        columns = config.inferred if is_of_a_table(config.inferred) else columns
        if (texts := text_source(inputs, config, columns)) is not None:
            return texts
    elif text_field_names(saved) and _are_strings(inputs):
        names = listing([field.name for field in saved.fields])
        raise FeedlineError(
            f"This run takes {names}, and not texts alone. Give rows with them all."
        )
    is_list = isinstance(inputs, list | tuple)
    if is_list and all(isinstance(item, str | os.PathLike) for item in inputs):
        look_afresh()
        paths = (named_path(item) if is_url(os.fspath(item)) else item for item in inputs)
        return ImageFiles(paths, None)
    if is_list and saved.spec.class_ids and all(map(is_array, inputs)):
        # As in training, such images may be floats with their channels first.
        inputs = [(image, {"boxes": [], "labels": []}) for image in inputs]
    has_named_columns = isinstance(inputs, Mapping) or is_table(inputs)
    are_records = is_list and isinstance(inputs[0], Mapping)
    if is_of_a_table(config.inferred) and (
        has_named_columns or are_records or not has_image_input(config.inferred)
    ):
        hints = TableHints.from_options(config.options)
        return frame_sources({"train": _as_table(inputs, config)}, config, hints)["train"]
    if hasattr(inputs, "iloc") and np.asarray(inputs).dtype.kind in NUMERIC_KINDS:
        return Arrays({"inputs": np.asarray(inputs)}, config)
    if has_named_columns and text_field_names(saved):
        inputs = _as_table(inputs, config).to_dict("records")
    elif has_named_columns:
        return _images_in_table(_as_table(inputs, config), config, saved)
    if is_array(inputs):
        return Arrays({"inputs": inputs}, config)
    if _is_array_with_y(inputs, config):
        return Arrays({"inputs": inputs[0], "target": inputs[1]}, replace(config, target=None))
    # The run's names for a tuple's fields include the target's.
    names = config.options.get("columns", ())
    if names and not config.has_target and not isinstance(inputs[0], Mapping):
        text_names = text_field_names(saved)
        texts_at = [at for at, field in enumerate(saved.fields) if field.name in text_names]
        config = replace(config, text=list(map(str, texts_at)))
    return IndexedObjects(inputs, config, names if config.has_target else ())


def _is_one_image(array: Any) -> bool:
    """Or else several. A tensor has its channels first, and NumPy's array has them last."""
    channels = array.shape[-1 if isinstance(array, np.ndarray) else 0]
    return array.ndim == 2 or (array.ndim == 3 and channels in (1, 3, 4))


def _are_strings(inputs: object) -> bool:
    return isinstance(inputs, list | tuple) and all(isinstance(item, str) for item in inputs)


def _images_in_table(frame: Any, config: DatasetConfig, saved: SavedData) -> Source:
    """For a run on one image and no table. One column has paths, bytes or PIL images."""
    data = frame[0] if isinstance(frame, tuple) else frame
    takes_one_image = len(saved.fields) == 1 and codec_for(saved.fields[0].kind).has_pixels
    columns = data.items() if takes_one_image and hasattr(data, "iloc") and data.ndim == 2 else ()
    names = [str(name) for name, cells in columns if any(map(_is_image, cells.dropna()[:8]))]
    if not names:
        raise FeedlineError(
            "This run was not trained on a table, so it cannot take one"
            + (" without a column of images." if takes_one_image else ".")
        )
    names = [name for name in names if name not in config.drop]
    if len(names) != 1:
        raise FeedlineError(
            f"The run takes one image, but the table has {listing(names) or 'none left'}. "
            "Keep one column of images, and name the others in dataset.drop."
        )
    targets = target_columns(saved)
    if config.target is not None and config.has_target and len(targets) == 1:
        targets = [replace(targets[0], name=config.target)]
    inferred = inferred_from([ImageColumn(tidy_name(names[0])), *targets])
    config = replace(config, inferred=inferred)
    return frame_sources({"train": frame}, config, TableHints())["train"]


def _is_image(cell: object) -> bool:
    if isinstance(cell, str | os.PathLike):
        return is_image_name(os.fspath(cell))
    return isinstance(cell, Image.Image | bytes)


def _as_table(inputs: Any, config: DatasetConfig) -> Any:
    """From a dict of columns, from rows as dicts or as an array, or from one row alone."""
    import pandas as pd  # It takes half a second, which other inputs need not wait for.

    if _is_array_with_y(inputs, config):
        return _as_table(inputs[0], config), inputs[1]
    if isinstance(inputs, pd.Series) and config.window:
        return inputs
    if isinstance(inputs, pd.Series) and not config.inferred and all(map(_is_image, inputs)):
        return inputs.to_frame()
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
