"""Whatever `dataset.factory` gives, as sources: a dataset, arrays, a DataFrame, or several."""

import inspect
import logging
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Sized
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from feedline.config.schema import DatasetConfig
from feedline.data.formats.arrays.source import Arrays
from feedline.data.formats.objects.source import IndexedObjects, IterableObjects
from feedline.data.formats.tables.frame import FrameTable
from feedline.data.formats.tables.infer_types import TableHints
from feedline.data.formats.tables.source import table_sources
from feedline.data.source import IndexedSource, StreamedSource
from feedline.errors import FeedlineError, listing
from feedline.files.listing import existing_path
from feedline.files.part_names import PARTS, part_named
from feedline.plugins.references import call_factory
from feedline.runtime.randomness import PrivateRandom

log = logging.getLogger(__name__)
_KEY = "dataset.factory"
# A tuple or a list with more items than this is taken to hold samples, not columns.
_MOST_COLUMNS = 8
#: Makes the data anew. A generator needs this, since it can be read only once.
_Remake = Callable[[], Any]
_AnySource = IndexedSource | StreamedSource


def object_sources(
    data: Any, config: DatasetConfig, columns: Sequence[str] = ()
) -> dict[str, _AnySource]:
    """Sources from Python objects, or from a function or class that makes them.

    `columns` name the values in a sample that is a tuple.
    """
    remake: _Remake | None = None
    if _is_factory(data):
        remake = partial(call_factory, _with_path(data, config), _KEY)
        # A random_split in the factory must fall the same way in every process and on a resume.
        with PrivateRandom(0):
            data = remake()
    keys = _part_keys(data)
    if keys is None:
        return {"train": _source(data, remake, config, columns)}
    frames = {part: [FrameTable(data[key])] for part, key in keys.items() if _is_frame(data[key])}
    if len(frames) == len(keys):
        # Read together, all parts get the columns of the training part.
        return dict(table_sources(frames, config, TableHints()))
    sources = {}
    for part, key in keys.items():
        remake_part = partial(_remake_part, remake, key) if remake else None
        sources[part] = _source(data[key], remake_part, config, columns)
    return sources


def _with_path(factory: Callable[..., Any], config: DatasetConfig) -> Callable[..., Any]:
    """The factory, with `dataset.path` bound if it has an argument for it."""
    if config.path and "path" in inspect.signature(factory).parameters:
        return partial(factory, path=str(existing_path(config.path, "dataset.path")))
    return factory


def _remake_part(remake: _Remake, key: Hashable) -> Any:
    return remake()[key]


def _part_keys(data: object) -> Mapping[str, Hashable] | None:
    """Each part's key in a dict of parts, or its index in a tuple. None for a single dataset."""
    if isinstance(data, Mapping) and any(part_named(str(key)) == "train" for key in data):
        return _keys_by_name(data)
    if isinstance(data, tuple) and 1 < len(data) <= len(PARTS) and all(map(_is_dataset, data)):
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
    data: Any, remake: _Remake | None, config: DatasetConfig, columns: Sequence[str]
) -> _AnySource:
    if _is_factory(data):
        remake = data
        data = data()
    if isinstance(data, tuple) and len(data) == 2 and hasattr(data[0], "columns"):
        inputs, targets = data
        data = inputs.assign(target=np.asarray(targets))
    if _is_frame(data):
        return table_sources({"train": [FrameTable(data)]}, config, TableHints())["train"]
    # A subclass of TensorDataset may change its samples, so only the class itself is unwrapped.
    if type(data) is TensorDataset:
        data = data.tensors
    elif _is_array(data):
        data = (data,)
    if _is_columns(data):
        return _source_of_columns(data, config, columns)
    if isinstance(data, Mapping):
        return Arrays({str(name): values for name, values in data.items()}, config)
    return _source_of_samples(data, remake, config, columns)


def _source_of_columns(
    data: Sequence[Any], config: DatasetConfig, names: Sequence[str]
) -> _AnySource:
    if names and len(names) != len(data):
        raise FeedlineError(f"dataset.columns has {len(names)} names for {len(data)} arrays.")
    if not any(map(_is_array, data)):
        # Lists may hold anything, such as images, so they are read a sample at a time.
        return IndexedObjects(list(zip(*data, strict=True)), config, names)
    names = names or [str(index) for index in range(len(data))]
    return Arrays(dict(zip(names, data, strict=True)), config)


def _source_of_samples(
    data: object, remake: _Remake | None, config: DatasetConfig, columns: Sequence[str]
) -> _AnySource:
    if isinstance(data, DataLoader):
        raise FeedlineError(f"{_KEY} gave a DataLoader, which yields batches. Give its .dataset.")
    if isinstance(data, IterableDataset):
        return IterableObjects(partial(iter, data), config, columns)
    if isinstance(data, Iterator):
        if remake is None:
            raise FeedlineError(
                "A generator can be read only once. Give the function that makes it."
            )
        return IterableObjects(remake, config, columns)
    if not isinstance(data, str):
        if isinstance(data, Sized) and hasattr(data, "__getitem__"):
            return IndexedObjects(data, config, columns)
        if isinstance(data, Iterable):
            return IterableObjects(partial(iter, data), config, columns)
    raise FeedlineError(
        f"{_KEY} gave a {type(data).__name__}, which has no items and is not iterable."
    )


def _is_factory(data: object) -> bool:
    return inspect.isclass(data) or (callable(data) and not isinstance(data, Sized | Iterable))


def _is_frame(data: object) -> bool:
    """Asking for the class would import pandas."""
    return hasattr(data, "iloc")


def _is_array(data: object) -> bool:
    return isinstance(data, np.ndarray | torch.Tensor)


def _is_columns(data: object) -> bool:
    """Whether this is like (X, y), and no list of samples."""
    if not isinstance(data, tuple | list) or not 0 < len(data) <= _MOST_COLUMNS:
        return False
    if not all(_is_array(item) or isinstance(item, list) for item in data):
        return False
    if isinstance(data, tuple):
        return any(map(_is_array, data)) or len(set(map(len, data))) == 1
    # Samples in a list would all have the same number of axes.
    return all(map(_is_array, data)) and len({array.ndim for array in data}) > 1


def _is_dataset(data: object) -> bool:
    """Whether an item of a tuple is a part of its own, and not one column."""
    if isinstance(data, tuple):
        return _is_columns(data) and len(data) > 1
    if isinstance(data, list):
        return bool(data) and isinstance(data[0], tuple | dict)
    return isinstance(data, Dataset | Iterator) or _is_factory(data)
