"""The user's own objects as sources: anything with a length and items, or anything iterable."""

import errno
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from feedline.config.schema import DatasetConfig
from feedline.data.formats.infer_fields import as_array
from feedline.data.formats.objects.structure import SampleForm
from feedline.data.source import Chunk, IndexedSource, Source, StreamedSource
from feedline.errors import DamagedSample, FeedlineError, listing
from feedline.runtime.randomness import PrivateRandom

_EXAMPLES = 8
_CHUNK = 64


class _Objects(Source):
    runs_user_code = True

    def _learn(
        self, examples: list, config: DatasetConfig, columns: Sequence[str], given: Any
    ) -> None:
        if not examples:
            raise FeedlineError("dataset.factory gave no samples: the source is empty.")
        self._form = SampleForm(examples, config, columns, _class_names(given))
        self.fields, self._is_collated = self._form.fields, config.is_collated

    def _chunk(self, rows: list[dict[str, Any]]) -> Chunk:
        return {field.name: [row[field.name] for row in rows] for field in self.fields}

    def _values(self, sample: Any, position: int) -> dict[str, Any]:
        as_made = self._is_collated and self.runs_user_code
        return self._form.values(sample, self.locate(position), as_made=as_made)

    def sample_from(self, values: dict[str, Any]) -> Any:
        return self._form.rebuild(values)


class IndexedObjects(_Objects, IndexedSource):
    def __init__(self, dataset: Any, config: DatasetConfig, columns: Sequence[str] = ()) -> None:
        self._dataset, self._size = dataset, len(dataset)
        self._examples = {}
        with PrivateRandom():
            for position in np.unique(
                np.linspace(0, self._size - 1, min(self._size, _EXAMPLES)).astype(int)
            ):
                with suppress(DamagedSample):
                    self._examples[int(position)] = self._item(int(position))
        self._learn(list(self._examples.values()), config, columns, dataset)

    def __len__(self) -> int:
        return self._size

    def read(self, positions: np.ndarray) -> Chunk:
        return self._chunk([self._values(self._item(at), at) for at in positions.tolist()])

    def _item(self, position: int) -> Any:
        try:
            return self._dataset[position]
        except Exception as error:
            # Pillow's errors have no number. One that has is the disk's, and is no damage.
            if isinstance(error, OSError) and error.errno in (None, errno.ENOENT):
                raise DamagedSample(f"{self.locate(position)}: {error}") from None
            error.add_note(
                f"Raised by sample {position}. To allow skipping it, raise feedline.DamagedSample."
            )
            raise

    def targets(self) -> Any:
        name = next(field.name for field in self.fields if field.role == "target")
        listed = _listed_targets(self._dataset, name)
        if listed is None or len(listed) != self._size:
            return None
        # With a target_transform, the samples say something other than the list.
        for position, sample in self._examples.items():
            if not np.array_equal(self._values(sample, position)[name], listed[position]):
                return None
        return listed


class IterableObjects(_Objects, StreamedSource):
    """`fresh` gives the samples from their start, each time that it is called."""

    def __init__(
        self, fresh: Callable[[], Iterable[Any]], config: DatasetConfig, columns: Sequence[str] = ()
    ) -> None:
        self._fresh = fresh
        with PrivateRandom():
            iterable = fresh()
            self._learn(list(islice(iterable, _EXAMPLES)), config, columns, iterable)
            if inspect.isgenerator(iterable) and fresh() is iterable:
                raise FeedlineError(
                    "A generator can be read only once. Make a new one in each call."
                )
        self.may_be_endless = not hasattr(iterable, "__len__")

    def shards(self) -> list[None]:
        return [None]

    def read(self, shard: None) -> Iterator[Chunk | DamagedSample]:
        rows: list[dict[str, Any]] = []
        for position, sample in enumerate(self._fresh()):
            damage = None
            try:
                rows.append(self._values(sample, position))
            except DamagedSample as error:
                damage = error
            if rows and (damage or len(rows) == _CHUNK):
                yield self._chunk(rows)
                rows = []
            if damage:
                yield damage
        if rows:
            yield self._chunk(rows)


def _listed_targets(dataset: Any, name: str) -> np.ndarray | None:
    if isinstance(dataset, Subset):
        whole = _listed_targets(dataset.dataset, name)
        return None if whole is None else whole[np.asarray(dataset.indices)]
    if isinstance(dataset, ConcatDataset):
        parts: list[Any] = [_listed_targets(part, name) for part in dataset.datasets]
        return None if any(part is None for part in parts) else np.concatenate(parts)
    # A Hugging Face dataset gives a column without decoding the others.
    is_column = name in (getattr(dataset, "column_names", None) or ())
    try:
        listed = np.asarray(as_array(list(dataset[name]) if is_column else dataset.targets))
    except (AttributeError, ValueError, KeyError):
        return None
    return listed if listed.ndim == 1 and not listed.dtype.hasobject else None


def _class_names(dataset: Any) -> list[str]:
    if isinstance(dataset, Subset):
        return _class_names(dataset.dataset)
    if isinstance(dataset, ConcatDataset):
        first, *others = map(_class_names, dataset.datasets)
        if differing := [other for other in others if first and other and other != first]:
            raise FeedlineError(
                f"The datasets that are joined number their classes differently: {listing(first)}, "
                f"and {listing(differing[0])}. Give them the same classes."
            )
        return first
    names = getattr(dataset, "classes", None)
    if isinstance(features := getattr(dataset, "features", None), dict):  # Hugging Face's.
        labelled = [one.names for one in features.values() if hasattr(one, "names")]
        names = labelled[0] if len(labelled) == 1 else None
    if getattr(dataset, "target_transform", None) or not isinstance(names, list | tuple):
        return []
    return [str(name) for name in names]
