"""The user's own dataset, iterable or generator function, or one for each part."""

import inspect
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from feedline import Arrays, DatasetConfig, FeedlineError
from feedline.data.formats.objects.source import IndexedObjects, IterableObjects
from feedline.data.formats.tables.frame import FrameTable
from feedline.data.formats.tables.infer_types import Hints
from feedline.data.formats.tables.source import TableFile, table_sources
from feedline.data.source import Source
from feedline.errors import listing
from feedline.files.listing import existing, part_named
from feedline.plugins.references import call, resolve
from feedline.runtime.randomness import PrivateRandom

log = logging.getLogger(__name__)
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
        keys = {
            part_named(str(name)): name for name in reversed([*given]) if given[name] is not None
        }
        keys.pop(None, None)
        if unused := [
            name for name in given if name not in keys.values() and given[name] is not None
        ]:
            log.warning(f"These parts of the dataset are not used: {listing(unused)}.")
    elif isinstance(given, tuple) and 1 < len(given) < 4 and all(map(_is_data_set, given)):
        keys = dict(zip(("train", "val", "test"), range(len(given)), strict=False))
    else:
        return {"train": _source(given, again, config, columns)}
    frames: dict[str, list[TableFile]] = {
        str(part): [FrameTable(given[key])]
        for part, key in keys.items()
        if hasattr(given[key], "iloc")
    }
    if len(frames) == len(keys):
        return table_sources(frames, config, Hints())
    return {
        str(part): _source(given[key], again and partial(_item, again, key), config, columns)
        for part, key in keys.items()
    }


def _source(
    given: Any, again: Callable | None, config: DatasetConfig, columns: list[str]
) -> Source:
    if _is_factory(given):
        given, again = given(), given
    if isinstance(given, tuple) and len(given) == 2 and hasattr(given[0], "columns"):
        given = given[0].assign(target=np.asarray(given[1]))
    if hasattr(given, "iloc"):
        return table_sources({"train": [FrameTable(given)]}, config, Hints())["train"]
    given = (
        given.tensors if type(given) is TensorDataset else (given,) if _is_array(given) else given
    )
    if _is_columns(given):
        if len(columns) not in (0, len(given)):
            raise FeedlineError(
                f"dataset.columns has {len(columns)} names for {len(given)} arrays."
            )
        if any(map(_is_array, given)):
            given = dict(zip(columns or range(len(given)), given, strict=True))
        else:
            given = list(zip(*given, strict=True))
    if isinstance(given, Mapping):
        return Arrays({str(name): values for name, values in given.items()}, config)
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


def _is_columns(given: Any) -> bool:
    """Whether this is like (X, y), and no list of samples."""
    if not isinstance(given, tuple | list) or not 0 < len(given) < 9:
        return False
    if not all(_is_array(one) or isinstance(one, list) for one in given):
        return False
    if isinstance(given, tuple):
        return any(map(_is_array, given)) or len(set(map(len, given))) == 1
    return all(map(_is_array, given)) and len({one.ndim for one in given}) > 1


def _is_data_set(given: Any) -> bool:
    if isinstance(given, tuple):
        return _is_columns(given) and len(given) > 1
    if isinstance(given, list):
        return bool(given) and isinstance(given[0], tuple | dict)
    return isinstance(given, Dataset | Iterator) or _is_factory(given)
