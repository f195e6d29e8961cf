"""The training, validation and test sources as one, with positions that follow each other."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from feedline.data.columns.rows import Rows, join
from feedline.data.reading.layout import Layout
from feedline.data.source import Field, IndexedSource, Source, StreamedSource
from feedline.errors import DamagedSample, FeedlineError, listing
from feedline.runtime.activity import announce
from feedline.runtime.randomness import PrivateRandom, key, seed_globals

Shard = tuple[str, Any]


class Joined:
    def __init__(
        self,
        parts: dict[str, Source],
        *,
        collated: bool,
        past_targets: bool,
        inputs: list[Field] | None = None,
    ) -> None:
        """`inputs` are a trained run's, to be found among the source's."""
        if "train" not in parts or not parts.keys() <= {"train", "val", "test"}:
            raise FeedlineError(
                f"The parts of a dataset are train, val and test, but it has {listing([*parts])}."
            )
        self.parts: dict[str, Any] = {
            name: parts[name] for name in ("train", "val", "test") if name in parts
        }
        self.train = parts["train"]
        self.is_indexed = all(isinstance(part, IndexedSource) for part in parts.values())
        self.runs_user_code = any(part.runs_user_code for part in parts.values())
        self.may_be_endless = any(part.may_be_endless for part in parts.values())
        # A collate_fn gets the user's own samples as they were made.
        self.keeps_samples = collated and self.runs_user_code
        self._past_targets, self._wanted = past_targets, inputs
        self.layout = self._lay_out()
        self.notes, self.inferred = self._gather_notes(), self.train.inferred

    def _lay_out(self) -> Layout:
        fields = list(self.train.fields)
        for name, part in self.parts.items():
            if _outline(part.fields) != _outline(fields):
                raise FeedlineError(
                    f"The {name} data has {listing(_outline(part.fields))}, "
                    f"but the training data has {listing(_outline(fields))}."
                )
            if _row_names(part.fields) != _row_names(fields):
                raise FeedlineError(
                    f"The {name} data has the targets {listing(_row_names(part.fields))}, "
                    f"but the training data has {listing(_row_names(fields))}."
                )
        if self._wanted:
            fields = _as_trained(fields, self._wanted)
        if self.keeps_samples:
            fields = [replace(one, kind="array") if one.role == "input" else one for one in fields]
        if self._past_targets:
            fields += [replace(one, role="input") for one in fields if one.role == "target"]
        return Layout(fields)

    @property
    def inputs(self) -> list[Field]:
        """As the source has them."""
        fields = self.train.fields if self.keeps_samples else self.layout.fields
        added = len(self.layout.targets) * self._past_targets
        return [one for one in fields[: len(fields) - added] if one.role == "input"]

    def revise(self) -> None:
        self.parts["train"].revise()
        self.layout, self.notes = self._lay_out(), self._gather_notes()
        self.inferred = self.train.inferred

    def _gather_notes(self) -> list[str]:
        return list(dict.fromkeys(note for part in self.parts.values() for note in part.notes))

    def files(self) -> Iterator[Any]:
        return (file for part in self.parts.values() for file in part.files)

    @cached_property
    def file_state(self) -> tuple[str, int]:
        """A digest that any edit to a file changes, and the files' total size."""
        digest, total = hashlib.sha256(), 0
        for file in self.files():
            try:
                stat = os.stat(file)  # noqa: PTH116 (a Path costs more than the call)
                state = (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)
            except (OSError, ValueError):
                state = (0, 0, 0, 0)
            digest.update(os.fsencode(file) + repr(state).encode())
            total += state[0]
        return digest.hexdigest(), total

    @cached_property
    def bounds(self) -> dict[str, range]:
        """The positions of each indexed part."""
        ends = list(accumulate(map(len, self.parts.values())))
        return dict(zip(self.parts, map(range, [0, *ends], ends), strict=False))

    def locate(self, position: int) -> str:
        if not self.is_indexed:
            return f"sample {position:,}"
        name, span = next(item for item in self.bounds.items() if position in item[1])
        return self.parts[name].locate(position - span.start)

    def read(self, positions: np.ndarray, seed: int = 0) -> Rows:
        """Rows of one indexed part. The user's code sees a random state from seed and position."""
        name, span = next(item for item in self.bounds.items() if int(positions[0]) in item[1])
        part = self.parts[name]
        if not part.runs_user_code:
            return self._read(part, span.start, positions)
        chunk: dict[str, list] = {one.name: [] for one in part.fields}
        damaged = {}
        with PrivateRandom():
            for position in positions.tolist():
                announce(part.locate(position - span.start))
                seed_globals(key(seed, position))
                try:
                    for field, values in part.read(np.array([position - span.start])).items():
                        chunk[field].append(values[0])
                except DamagedSample as error:
                    damaged[position] = str(error)
        chunk = self._relabelled(part, chunk)
        rows = self.layout.arrange(
            chunk, positions[~np.isin(positions, list(damaged))], self.locate
        )
        rows.damaged |= damaged
        return rows

    def _read(self, part: IndexedSource, start: int, positions: np.ndarray) -> Rows:
        try:
            chunk = part.read(positions - start)
        except DamagedSample as error:
            if len(positions) == 1:
                return Rows(positions[:0], {}, {int(positions[0]): str(error)})
            return join([self._read(part, start, one) for one in positions[:, None]])
        return self.layout.arrange(self._relabelled(part, chunk), positions, self.locate)

    def shards(self, name: str) -> Iterable[Shard]:
        part = self.parts[name]
        if isinstance(part, StreamedSource):
            return ((name, shard) for shard in part.shards())
        return ((name, range(at, min(at + 256, len(part)))) for at in range(0, len(part), 256))

    def stream(self, shard: Shard, seed: int = 0) -> Iterator[tuple[int, Any]]:
        """A shard's chunks, each after the number of positions that it takes."""
        name, piece = shard
        part = self.parts[name]
        random_state = PrivateRandom(key(seed, piece)) if part.runs_user_code else nullcontext()
        with random_state:
            chunks = iter(
                part.read(piece) if isinstance(part, StreamedSource) else _each(part, piece)
            )
        first = self.layout.fields[0].name
        while True:
            with random_state:
                chunk = next(chunks, None)
            if chunk is None:
                return
            if isinstance(chunk, DamagedSample):
                yield 1, chunk
            else:
                yield len(chunk[first]), self._relabelled(part, chunk)

    def listed_targets(self) -> list[Any] | None:
        """Each part's targets, if every part can tell them without being read."""
        assert self.layout.target
        name = self.layout.target.name
        listed = [(part, part.targets()) for part in self.parts.values() if len(part)]
        if any(targets is None for _, targets in listed):
            return None
        return [self._relabelled(part, {name: targets})[name] for part, targets in listed]

    def _relabelled(self, part: Source, chunk: Any) -> Any:
        """Another part may number its classes in its own way, as a second ImageFolder does."""
        target = self.layout.target
        if part is self.train or not target or not target.names or target.kind != "categories":
            return chunk
        names = next(one.names for one in part.fields if one.role == "target")
        if not names or list(names) == list(target.names):
            return chunk
        index_of = {name: str(index) for index, name in enumerate(target.names)}
        label_of = {str(index): index_of.get(name, name) for index, name in enumerate(names)}
        return {
            **chunk,
            target.name: [label_of.get(str(one), str(one)) for one in chunk[target.name]],
        }

    def rows_of(self, chunk: Any, start: int, count: int) -> Rows:
        """A streamed chunk as rows, once its first position is known."""
        if isinstance(chunk, DamagedSample):
            return Rows(np.arange(0), {}, {start: str(chunk)})
        return self.layout.arrange(chunk, np.arange(start, start + count), self.locate)


def _each(part: IndexedSource, positions: range) -> Iterator[Any]:
    for position in positions:
        try:
            yield part.read(np.array([position]))
        except DamagedSample as error:
            yield error


def _as_trained(fields: list[Field], wanted: list[Field]) -> list[Field]:
    inputs = [one for one in fields if one.role == "input"]
    if all(one in inputs for one in wanted):
        inputs = wanted
    elif len(wanted) == 1 and wanted[0].kind in ("image", "array"):
        # Another format has another name for it, and perhaps the labels beside it.
        inputs = [one for one in inputs if one.kind == wanted[0].kind][:1] or inputs
    if [one.kind for one in inputs] != [one.kind for one in wanted]:
        raise FeedlineError(
            f"The run takes {listing(_outline(wanted))}, but the input has "
            f"{listing(_outline(inputs))}."
        )
    return [*inputs, *(one for one in fields if one.role == "target")]


def _row_names(fields: Iterable[Field]) -> list[str]:
    return [name for field in fields if field.kind == "numbers" for name in field.names]


def _outline(fields: Iterable[Field]) -> list[str]:
    return [f"{field.name} ({field.kind})" for field in fields]
