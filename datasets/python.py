"""The user's own dataset, iterable or generator function, or one for each part."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from feedline import Arrays, DatasetConfig, FeedlineError
from feedline.data.paths import existing, part_named
from feedline.data.randomness import PrivateRandom
from feedline.data.source import Source
from feedline.data.sources.objects import IndexedObjects, IterableObjects
from feedline.references import call, resolve

_KEY = "dataset.factory"


def sources(config: DatasetConfig, *, factory: Any, columns: list[str]) -> dict[str, Source]:
    if factory is None:
        raise FeedlineError(f"{_KEY} is not set. Name what gives your data: {_KEY}=module:callable")
    given, again = resolve(factory, _KEY), None
    if _is_factory(given):
        if config.path and "path" in inspect.signature(given).parameters:
            given = partial(given, path=str(existing(config.path, "dataset.path")))
        again = partial(call, given, _KEY)
        # A random_split in the factory must fall the same way in every process and on a resume.
        with PrivateRandom(0):
            given = again()
    if isinstance(given, Mapping) and any(part_named(str(name)) == "train" for name in given):
        keys = {part_named(name) or name: name for name in given if given[name] is not None}
    elif isinstance(given, tuple) and 1 < len(given) < 4 and all(map(_is_data_set, given)):
        keys = dict(zip(("train", "val", "test"), range(len(given)), strict=False))
    else:
        return {"train": _source(given, again, config, columns)}
    return {
        part: _source(given[key], again and partial(_item, again, key), config, columns)
        for part, key in keys.items()
    }


def _source(
    given: Any, again: Callable | None, config: DatasetConfig, columns: list[str]
) -> Source:
    if _is_factory(given):
        given, again = given(), given
    arrays: Any = (
        given.tensors if type(given) is TensorDataset else (given,) if _is_array(given) else given
    )
    if isinstance(arrays, tuple) and arrays and all(map(_is_array, arrays)):
        names = columns or map(str, range(len(arrays)))
        if len(columns) not in (0, len(arrays)):
            raise FeedlineError(
                f"dataset.columns has {len(columns)} names for {len(arrays)} arrays."
            )
        arrays = dict(zip(names, arrays, strict=True))
    if isinstance(arrays, Mapping) or hasattr(arrays, "iloc"):
        return Arrays({str(name): values for name, values in arrays.items()}, config)
    if isinstance(given, DataLoader):
        raise FeedlineError(f"{_KEY} gave a DataLoader, which yields batches. Give its .dataset.")
    if isinstance(given, Iterator) and not isinstance(given, IterableDataset):
        if again is None:
            raise FeedlineError(
                "A generator can be read only once. Give the function that makes it."
            )
        return IterableObjects(again, config, columns)
    if (
        isinstance(given, Sized)
        and hasattr(given, "__getitem__")
        and not isinstance(given, IterableDataset | str)
    ):
        return IndexedObjects(given, config, columns)
    if isinstance(given, Iterable) and not isinstance(given, str):
        return IterableObjects(partial(iter, given), config, columns)
    raise FeedlineError(
        f"{_KEY} gave a {type(given).__name__}, which has no items and is not iterable."
    )


def _item(make: Callable[[], Any], key: Any) -> Any:
    return make()[key]


def _is_factory(given: Any) -> bool:
    return inspect.isclass(given) or (callable(given) and not isinstance(given, Sized | Iterable))


def _is_array(given: Any) -> bool:
    return isinstance(given, np.ndarray | torch.Tensor)


def _is_data_set(given: Any) -> bool:
    is_samples = isinstance(given, list) and bool(given) and isinstance(given[0], tuple | dict)
    return (
        is_samples or isinstance(given, torch.utils.data.Dataset | Iterator) or _is_factory(given)
    )
