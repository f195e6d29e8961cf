"""Whatever `dataset.factory` gives, as sources: a dataset, arrays, a DataFrame, or several."""

import inspect
import logging
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from feedline.config.schema import DatasetConfig
from feedline.data.formats.arrays.source import Arrays
from feedline.data.formats.graphs.geometric import geometric_source, is_geometric
from feedline.data.formats.infer.prose import text_names
from feedline.data.formats.objects.box_labels import BoxLabels
from feedline.data.formats.objects.frames import (
    are_frames_alike,
    frame_sources,
    is_frame,
    is_frame_with_y,
    is_table,
)
from feedline.data.formats.objects.source import IndexedObjects, IterableObjects
from feedline.data.formats.tables.infer_types import TableHints
from feedline.data.source import IndexedSource, StreamedSource
from feedline.errors import FeedlineError, listing
from feedline.files.listing import existing_path
from feedline.files.names.parts import PARTS, part_named
from feedline.files.system import local_path
from feedline.plugins.references import call_factory
from feedline.runtime.randomness import PrivateRandom

log = logging.getLogger(__name__)
_KEY = "dataset.factory"
# A tuple or a list with more items than this is taken to hold samples, not columns.
_MOST_COLUMNS = 8
_TEXTS_LOOKED_AT = 64
#: Makes the data anew. A generator needs this, since it can be read only once.
_Remake = Callable[[], Any]
_NO_HINTS = TableHints()
_AnySource = IndexedSource | StreamedSource


def object_sources(
    data: Any, config: DatasetConfig, columns: Sequence[str] = (), hints: TableHints = _NO_HINTS
) -> dict[str, _AnySource]:
    """Sources from Python objects, or from a function or class that makes them.

    `columns` name the values in a sample that is a tuple. `hints` are for a DataFrame.
    """
    remake: _Remake | None = None
    if _is_factory(data):
        remake = partial(call_factory, _with_path(data, config), _KEY)
        # A random_split in the factory must fall the same way in every process and on a resume.
        with PrivateRandom(0):
            data = remake()
    keys = _part_keys(data)
    parts = {part: data[key] for part, key in keys.items()} if keys else {"train": data}
    if all(map(is_geometric, parts.values())):
        return {"train": geometric_source(parts, config)}
    if keys is None:
        return {"train": _source(data, remake, config, columns, hints)}
    if all(is_table(data[key]) for key in keys.values()):
        # Read together, all parts get the columns of the training part.
        return dict(frame_sources(parts, config, hints))
    sources, box_labels = {}, None
    for part, key in sorted(keys.items(), key=lambda item: item[0] != "train"):
        remake_part = partial(_remake_part, remake, key) if remake else None
        source = sources[part] = _source(data[key], remake_part, config, columns, hints, box_labels)
        if part == "train" and isinstance(source, IndexedObjects | IterableObjects):
            # The few examples of another part must not decide otherwise.
            config = replace(config, text=source.text_names)
            box_labels = source.box_labels
    return sources


def _with_path(factory: Callable[..., Any], config: DatasetConfig) -> Callable[..., Any]:
    """The factory, with `dataset.path` bound if it has an argument for it."""
    if config.path and "path" in inspect.signature(factory).parameters:
        return partial(factory, path=local_path(existing_path(config.path, "dataset.path")))
    return factory


def _remake_part(remake: _Remake, key: Hashable) -> Any:
    return remake()[key]


def _part_keys(data: object) -> Mapping[str, Hashable] | None:
    """Each part's key in a dict of parts, or its index in a tuple. None for a single dataset."""
    if isinstance(data, Mapping) and any(part_named(str(key)) == "train" for key in data):
        return _keys_by_name(data)
    if not isinstance(data, tuple) or not 1 < len(data) <= len(PARTS):
        return None
    if all(map(_is_dataset, data)) or are_frames_alike(data):
        return {PARTS[index]: index for index in range(len(data))}
    return None


def _keys_by_name(data: Mapping[Hashable, object]) -> dict[str, Hashable]:
    filled_keys = [key for key in data if data[key] is not None]
    keys = {}
    # Of two names for one part, such as val and dev, the first is set last and so it stays.
    for key in reversed(filled_keys):
        if part := part_named(str(key)):
            keys[part] = key
    unused = [key for key in filled_keys if key not in keys.values()]
    if unused:
        log.warning(f"These parts of the dataset are not used: {listing(unused)}.")
    return keys


def _source(
    data: Any,
    remake: _Remake | None,
    config: DatasetConfig,
    columns: Sequence[str],
    hints: TableHints,
    box_labels: BoxLabels | None = None,
) -> _AnySource:
    if _is_factory(data):
        remake = data
        data = data()
    if isinstance(data, _AnySource):
        return data
    if is_table(data):
        return frame_sources({"train": data}, config, hints)["train"]
    if hints != _NO_HINTS:
        raise FeedlineError(
            "dataset.missing, numeric, categorical, decimal and day_first are for tables, and "
            "this data is no DataFrame."
        )
    # A subclass of TensorDataset may change its samples, so only the class itself is unwrapped.
    if type(data) is TensorDataset:
        data = data.tensors
    elif is_array(data):
        data = (data,)
    if _is_columns(data):
        return _source_of_columns(data, config, columns)
    if isinstance(data, Mapping):
        arrays = {str(name): values for name, values in data.items()}
        if texts := _text_columns(arrays, config):
            rows = [dict(zip(arrays, row, strict=True)) for row in _rows_of(arrays)]
            return IndexedObjects(rows, replace(config, text=texts))
        return Arrays(arrays, config)
    return _source_of_samples(data, remake, config, columns, box_labels)


def _source_of_columns(
    data: Sequence[Any], config: DatasetConfig, names: Sequence[str]
) -> _AnySource:
    if names and len(names) != len(data):
        raise FeedlineError(f"dataset.columns has {len(names)} names for {len(data)} arrays.")
    arrays = dict(zip(names or map(str, range(len(data))), data, strict=True))
    if texts := _text_columns(arrays, config):
        return IndexedObjects(_rows_of(arrays), replace(config, text=texts), names)
    if not any(map(is_array, data)):
        # Lists may hold anything, such as images, so they are read a sample at a time.
        return IndexedObjects(list(zip(*data, strict=True)), config, names)
    return Arrays(arrays, config)


def _text_columns(arrays: Mapping[str, Any], config: DatasetConfig) -> list[str]:
    """Whole columns give better evidence than the few samples that a dataset is asked for."""
    if config.is_collated:
        return []
    examples = {
        name: list(values[:: len(values) // _TEXTS_LOOKED_AT + 1])
        for name, values in arrays.items()
        if isinstance(values, list | tuple) or _is_column_of_objects(values)
    }
    return [name for name in text_names(examples, config, list(arrays)) if name != config.target]


def _is_column_of_objects(values: Any) -> bool:
    """Strings or objects along one axis, as NumPy and pandas hold them."""
    is_column = getattr(values, "ndim", None) == 1
    return is_column and getattr(values.dtype, "kind", None) in ("O", "U", "T")


def _rows_of(arrays: Mapping[str, Any]) -> list[tuple[Any, ...]]:
    if len(set(map(len, arrays.values()))) > 1:
        lengths = listing([f"{name} has {len(values):,}" for name, values in arrays.items()])
        raise FeedlineError(f"The columns need a row for each sample, but {lengths}.")
    return list(zip(*arrays.values(), strict=True))


def _source_of_samples(
    data: object,
    remake: _Remake | None,
    config: DatasetConfig,
    columns: Sequence[str],
    box_labels: BoxLabels | None,
) -> _AnySource:
    if isinstance(data, DataLoader):
        raise FeedlineError(f"{_KEY} gave a DataLoader, which yields batches. Give its .dataset.")
    if isinstance(data, IterableDataset):
        return IterableObjects(partial(iter, data), config, columns, box_labels=box_labels)
    if isinstance(data, Iterator):
        if remake is None:
            raise FeedlineError(
                "A generator can be read only once. Give the function that makes it."
            )
        return IterableObjects(remake, config, columns, box_labels=box_labels)
    if not isinstance(data, str):
        if isinstance(data, Sized) and hasattr(data, "__getitem__"):
            return IndexedObjects(data, config, columns, box_labels=box_labels)
        if isinstance(data, Iterable):
            return IterableObjects(partial(iter, data), config, columns, box_labels=box_labels)
    raise FeedlineError(
        f"{_KEY} gave a {type(data).__name__}, which has no items and is not iterable."
    )


def _is_factory(data: object) -> bool:
    return inspect.isclass(data) or (callable(data) and not isinstance(data, Sized | Iterable))


def is_array(data: object) -> bool:
    return isinstance(data, np.ndarray | torch.Tensor) or hasattr(data, "toarray")


def _is_columns(data: object) -> bool:
    """Whether this is like (X, y), and no list of samples."""
    if not isinstance(data, tuple | list) or not 0 < len(data) <= _MOST_COLUMNS:
        return False
    # After an array, a pandas column or a tuple is the y of (X, y).
    is_y = len(data) == 2 and (
        hasattr(data[1], "__array__") or is_frame(data[1]) or isinstance(data[1], tuple | range)
    )
    if is_y and is_array(data[0]) and not is_array(data[1]):
        return True
    # So it is after a list of texts, and zip(*samples) gives two tuples.
    if is_y and isinstance(data, tuple) and _is_column_of_texts(data[0]):
        return True
    if not all(is_array(item) or isinstance(item, list) for item in data):
        return False
    if isinstance(data, tuple):
        return any(map(is_array, data)) or len(set(map(len, data))) == 1
    # Samples in a list would all have the same number of axes.
    return all(map(is_array, data)) and len({array.ndim for array in data}) > 1


def _is_column_of_texts(data: object) -> bool:
    if not isinstance(data, list | tuple) or len(data) <= _MOST_COLUMNS:
        return False
    return all(isinstance(item, str) for item in data)


def _is_dataset(data: object) -> bool:
    """Whether an item of a tuple is a part of its own, and not one column."""
    if isinstance(data, list) and is_geometric(data):
        return True
    if isinstance(data, tuple):
        return is_frame_with_y(data) or (_is_columns(data) and len(data) > 1)
    if isinstance(data, list):
        return isinstance(next((item for item in data if item is not None), None), tuple | dict)
    return isinstance(data, Dataset | Iterator) or _is_factory(data)
