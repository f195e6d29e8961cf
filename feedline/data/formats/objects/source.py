"""The user's own objects as sources: anything with a length and items, or anything iterable."""

import errno
import inspect
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np
import torch

from feedline.config.schema import DatasetConfig
from feedline.data.columns.rows import Column
from feedline.data.formats.infer.targets import InferredSource
from feedline.data.formats.infer.values import as_array
from feedline.data.formats.objects.box_labels import BoxLabels
from feedline.data.formats.objects.boxed import BoxedStructure, are_boxed, doubts_about
from feedline.data.formats.objects.generators import HeldGenerators
from feedline.data.formats.objects.metadata import class_names, listed_column, listed_targets
from feedline.data.formats.objects.structure import SampleStructure
from feedline.data.source import Chunk, IndexedSource, StreamedSource
from feedline.errors import DamagedSample, FeedlineError
from feedline.runtime.randomness import PrivateRandom, key

# The fields are inferred from this many samples.
_EXAMPLE_COUNT = 8
# So many samples are tried for those, where some are None or cannot be read.
_MOST_TRIED = 1024
_SAMPLES_IN_A_CHUNK = 64


class _Objects(InferredSource):
    def __init__(
        self,
        dataset: object,
        examples: list[Any],
        config: DatasetConfig,
        columns: Sequence[str],
        *,
        runs_user_code: bool,
        box_labels: BoxLabels | None,
    ) -> None:
        """`box_labels` are those of the training part, if this is another and that has boxes."""
        if not examples:
            raise FeedlineError(
                "dataset.factory gave no samples: the source is empty, or gives None."
            )
        self._structure: SampleStructure | BoxedStructure
        self.box_labels = None
        if box_labels or (not columns and are_boxed(dataset, examples, config)):
            self.box_labels = BoxLabels.of(dataset, chain(examples, self._some_more()), box_labels)
            self._structure = BoxedStructure(examples, config, self.box_labels)
        else:
            # A collate_fn gets the user's samples as the user's code made them.
            keeps_inputs = config.is_collated and runs_user_code
            self._structure = SampleStructure(
                examples, config, columns, class_names(dataset), keeps_inputs=keeps_inputs
            )
        self.fields = self._structure.fields
        self.text_names = self._structure.text_names
        self.runs_user_code = runs_user_code
        self.uses_device = any(map(self._structure.is_on_device, examples))
        self.part_column = self._structure.choice.part_column
        self.doubts = self._structure.choice.doubts
        if not self.box_labels:
            self.doubts = [*self.doubts, *doubts_about(dataset, config)]

    def column(self, name: str) -> Iterable[Column] | None:
        leaf = self._structure.choice.for_split.get(name)
        return None if leaf is None else self._column(leaf)

    @abstractmethod
    def _column(self, leaf: str) -> Iterable[Column]: ...

    @abstractmethod
    def _some_more(self) -> Iterator[Any]:
        """Samples beyond the examples, which are read only as far as they are asked for."""

    def _cell(self, sample: Any, position: int, leaf: str) -> object:
        """The value by which the split places a sample. None if the sample is damaged."""
        try:
            value = as_array(self._structure.named_leaves(sample, "")[leaf])
        except DamagedSample:
            return None
        if not isinstance(value, np.ndarray | list):
            return value
        if np.size(value) != 1:
            raise FeedlineError(
                f"{self.locate(position)} has several values in {leaf}. The split needs one."
            )
        return np.reshape(value, -1)[0]

    def sample_from(self, values: dict[str, Any]) -> Any:
        return self._structure.rebuild(values)

    def _values(self, sample: Any, position: int) -> dict[str, Any]:
        return self._structure.values(sample, self.locate(position))

    def _chunk(self, rows: list[dict[str, Any]]) -> Chunk:
        return {field.name: [row[field.name] for row in rows] for field in self.fields}


class IndexedObjects(_Objects, IndexedSource):
    """Anything with a length and items. `columns` name the values in a sample.

    Set `runs_user_code` to False for a dataset that gives the same sample at every read, and may
    be read from several threads. It can then be stored.
    """

    def __init__(
        self,
        dataset: Any,
        config: DatasetConfig,
        columns: Sequence[str] = (),
        *,
        runs_user_code: bool = True,
        box_labels: BoxLabels | None = None,
    ) -> None:
        self._dataset = dataset
        self._length = len(dataset)
        self._generators: HeldGenerators | None = None
        self._examples = self._read_examples()
        examples = list(self._examples.values())
        with PrivateRandom():
            super().__init__(
                dataset,
                examples,
                config,
                columns,
                runs_user_code=runs_user_code,
                box_labels=box_labels,
            )
        # The search follows the examples, since a dataset may make its generator on first use.
        if runs_user_code and not config.reads_as_version_1:
            self._generators = HeldGenerators(dataset) or None

    def __len__(self) -> int:
        return self._length

    def read(self, positions: np.ndarray) -> Chunk:
        rows = [self._values(self._sample(position), position) for position in positions.tolist()]
        return self._chunk(rows)

    def targets(self) -> np.ndarray | None:
        if self.box_labels:
            return None
        name = next(field.name for field in self.fields if field.role == "target")
        targets = listed_targets(self._dataset, name)
        if targets is None or len(targets) != self._length:
            return None
        # With a target_transform, the samples say something other than the list.
        for position, sample in self._examples.items():
            with suppress(DamagedSample):
                if not np.array_equal(self._values(sample, position)[name], targets[position]):
                    return None
        return targets

    def _column(self, leaf: str) -> Iterator[Column]:
        listed = listed_column(self._dataset, leaf)
        if listed is not None:
            yield listed
            return
        for start in range(0, self._length, _SAMPLES_IN_A_CHUNK):
            positions = range(start, min(start + _SAMPLES_IN_A_CHUNK, self._length))
            with PrivateRandom(start):
                cells = [self._cell(self._usable_sample(at), at, leaf) for at in positions]
            yield cells

    def _read_examples(self) -> dict[int, Any]:
        """Samples at even distances, by position, without touching the global random state."""
        examples: dict[int, Any] = {}
        with PrivateRandom():
            for count in (_EXAMPLE_COUNT, _MOST_TRIED):
                spread = np.linspace(0, self._length - 1, min(self._length, count))
                samples = (
                    (at, self._usable_sample(at)) for at in np.unique(spread.astype(int)).tolist()
                )
                usable = ((at, sample) for at, sample in samples if sample is not None)
                if examples := dict(islice(usable, _EXAMPLE_COUNT)):
                    break
        return examples

    def _some_more(self) -> Iterator[Any]:
        return map(self._usable_sample, range(0, self._length, self._length // _MOST_TRIED + 1))

    def _usable_sample(self, position: int) -> Any:
        try:
            return self._sample(position)
        except DamagedSample:
            return None

    def _sample(self, position: int) -> Any:
        try:
            if self._generators is None:
                return self._dataset[position]
            # The engine has seeded torch from the run's seed and the epoch.
            with self._generators.seeded(torch.initial_seed(), position):
                return self._dataset[position]
        except Exception as error:
            # Pillow's errors about a damaged image have no number. Apart from a missing file, an
            # error that has one is the disk's, and is no reason to skip the sample.
            if isinstance(error, OSError) and error.errno in (None, errno.ENOENT):
                raise DamagedSample(f"{self.locate(position)}: {error}") from None
            error.add_note(
                f"Raised by sample {position}. To allow skipping it, raise feedline.DamagedSample."
            )
            raise


class IterableObjects(_Objects, StreamedSource):
    """`restart` gives the samples from the first one on, each time that it is called."""

    def __init__(
        self,
        restart: Callable[[], Iterable[Any]],
        config: DatasetConfig,
        columns: Sequence[str] = (),
        *,
        box_labels: BoxLabels | None = None,
    ) -> None:
        self._restart = restart
        with PrivateRandom():
            samples = restart()
            usable = (sample for sample in islice(samples, _MOST_TRIED) if sample is not None)
            examples = list(islice(usable, _EXAMPLE_COUNT))
            super().__init__(
                samples, examples, config, columns, runs_user_code=True, box_labels=box_labels
            )
            if inspect.isgenerator(samples) and restart() is samples:
                raise FeedlineError(
                    "A generator can be read only once. Make a new one in each call."
                )
        self.may_be_endless = not hasattr(samples, "__len__")

    def _column(self, leaf: str) -> Iterator[Column]:
        # With the random state that the scan gives it, an iterable that shuffles has that order.
        own_random = PrivateRandom(key(0, None))
        with own_random:
            samples = enumerate(self._restart())
        while True:
            with own_random:
                chunk = islice(samples, _SAMPLES_IN_A_CHUNK)
                cells = [self._cell(sample, position, leaf) for position, sample in chunk]
            if not cells:
                return
            yield cells

    def _some_more(self) -> Iterator[Any]:
        yield from islice(self._restart(), _MOST_TRIED)

    def shards(self) -> list[None]:
        return [None]

    def read(self, shard: None) -> Iterator[Chunk | DamagedSample]:
        rows: list[dict[str, Any]] = []
        for position, sample in enumerate(self._restart()):
            damage = None
            try:
                rows.append(self._values(sample, position))
            except DamagedSample as error:
                damage = error
            if rows and (damage or len(rows) == _SAMPLES_IN_A_CHUNK):
                yield self._chunk(rows)
                rows = []
            if damage:
                yield damage
        if rows:
            yield self._chunk(rows)
