"""Tar shards as a streamed source. Each is read front to back, so it may lie anywhere."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from feedline.config.schema import DatasetConfig
from feedline.data.formats.infer.features import first_value_as_text
from feedline.data.formats.infer.targets import InferredSource
from feedline.data.formats.records.tar.contents import ARRAY, EMPTY, UNREAD, features_of
from feedline.data.formats.records.tar.fields import choose_fields, full_name
from feedline.data.formats.records.tar.profiles import (
    MemberProfile,
    image_stands_for,
    profile_samples,
)
from feedline.data.formats.records.tar.samples import REPACK, TarSample, read_samples
from feedline.data.source import PLACES, Chunk, Field, StreamedSource
from feedline.errors import DamagedSample, FeedlineError, FieldsInDoubt, listing, printable

log = logging.getLogger(__name__)
#: The package's name for a sample's key. `split.group` may name it.
_KEY = "__key__"
_SAMPLES_LOOKED_AT = 256
_CHUNK_BYTES = 2**20
_MOST_ROWS_IN_A_CHUNK = 512


def webdataset_sources(
    files: Mapping[str, Sequence[Path]], config: DatasetConfig
) -> dict[str, StreamedSource]:
    """A source for each part's tar shards. All have the same fields."""
    schema = _Schema([path for paths in files.values() for path in paths], files["train"], config)
    return {part: TarSource(paths, schema, config) for part, paths in files.items()}


class _Schema:
    """The fields that all parts share: from the first samples, or from all after `revise`."""

    def __init__(
        self, paths: Sequence[Path], training_paths: Sequence[Path], config: DatasetConfig
    ) -> None:
        self._paths, self._config = paths, config
        first_samples = islice(self._samples(training_paths), _SAMPLES_LOOKED_AT)
        profiles = profile_samples(first_samples, config)
        try:
            self._decide(profiles, is_final=False)
            is_settled = self.chosen.columns.target is not None or not config.has_target
        except FeedlineError:
            is_settled = False
        if not is_settled:
            # The labels may come later. All shards could take hours to show that they do not.
            later_samples = islice(self._samples(training_paths[1:]), _SAMPLES_LOOKED_AT)
            samples = chain(self._samples(training_paths[:1]), later_samples)
            self._decide(profile_samples(samples, config), is_final=False)

    def revise(self) -> None:
        self._decide(profile_samples(self._samples(self._paths), self._config), is_final=True)

    def values(self, sample: TarSample) -> list[Any]:
        """Each field's value in one sample. Members that no field needs are not parsed."""
        if sample.damage:
            raise DamagedSample(sample.damage)
        if not sample.members.keys() >= self._suffixes:
            self._complete(sample)
        example = features_of(sample, self._suffixes, self._config)
        for name, types in self._expected_types:
            if name in example and example[name][0] not in types:
                if not self._is_final:
                    raise FieldsInDoubt
                raise DamagedSample(f"{sample}: {name} is not what it is in the other samples.")
        return [reader.read(example, sample) for reader in self.chosen.readers]

    def _complete(self, sample: TarSample) -> None:
        """Finds an image under another extension. Only the target's member may be lacking."""
        for suffix in [suffix for suffix in sample.members if suffix not in self.profiles]:
            if name := image_stands_for(suffix, sorted(self._suffixes), sample):
                sample.members[name] = sample.members.pop(suffix)
        if lacking := sorted(self._suffixes_of_inputs - sample.members.keys()):
            present = listing(list(map(printable, sample.members)), 4)
            raise DamagedSample(
                f"{sample} has {present}, but no {listing(lacking)} next to it. If that lies "
                f"elsewhere in the shard: {REPACK}"
            )

    def _decide(self, profiles: dict[str, MemberProfile], *, is_final: bool) -> None:
        self.chosen = choose_fields(profiles, self._config)
        self.profiles, self._is_final = profiles, is_final
        self.fields = [reader.field for reader in self.chosen.readers]
        self._suffixes = {profiles[field.name].suffix for field in self.fields}
        self._suffixes_of_inputs = {
            profiles[field.name].suffix for field in self.fields if field.role == "input"
        }
        self._expected_types = [
            (field.name, _fitting_types(profiles[field.name])) for field in self.fields
        ]

    def _samples(self, paths: Iterable[Path]) -> Iterator[TarSample]:
        for path in paths:
            yield from read_samples(path, self._config.max_record_bytes)


def _fitting_types(profile: MemberProfile) -> set[str]:
    """Those that would change nothing about the field."""
    types = {*profile.types, EMPTY} - {UNREAD}
    if profile.form == ARRAY:
        return types - {"bytes"} | {"int", "float"}
    if "bytes" in types:
        return types | {"int", "float"}
    return types | {"int"} if "float" in types else types


class TarSource(InferredSource, StreamedSource):
    has_keys = True

    def __init__(self, paths: Sequence[Path], schema: _Schema, config: DatasetConfig) -> None:
        self._paths, self._schema, self._config = paths, schema, config
        self._warned_of: set[Path] = set()
        self.files = paths
        self.notes, self.doubts = schema.chosen.notes, schema.chosen.doubts
        self.part_column = schema.chosen.columns.part_column

    @property
    def fields(self) -> list[Field]:  # type: ignore[override]
        return self._schema.fields

    def revise(self) -> None:
        self._schema.revise()
        self.notes, self.doubts = self._schema.chosen.notes, self._schema.chosen.doubts

    def shards(self) -> Sequence[Path]:
        return self._paths

    def read(self, shard: Path) -> Iterator[Chunk | DamagedSample]:
        rows: list[list[Any]] = []
        size, place = 0, f"{shard}, sample "
        for sample in self._samples(shard):
            try:
                values = self._schema.values(sample)
            except DamagedSample as damage:
                self._warn_if_many_are_lost(sample)
                yield from self._as_chunks(rows)
                yield damage
                rows, size = [], 0
                continue
            rows.append([*values, place + sample.key])
            # An array may have been packed in its member.
            size += sum(value.nbytes for value in values if isinstance(value, np.ndarray))
            size += sum(map(len, sample.members.values()))
            if size > _CHUNK_BYTES or len(rows) == _MOST_ROWS_IN_A_CHUNK:
                yield from self._as_chunks(rows)
                rows, size = [], 0
        yield from self._as_chunks(rows)

    def keys(self, shard: Path) -> Iterator[str]:
        prefix = f"{shard.name}/" if self._numbers_each_shard_anew else ""
        return (prefix + sample.key for sample in self._samples(shard))

    def column(self, name: str) -> Iterator[list[str | None]] | None:
        if name == _KEY:
            return (list(self.keys(shard)) for shard in self._paths)
        profiles = self._schema.profiles
        name = full_name(self._schema.chosen.columns.for_split.get(name, name), profiles)
        if name not in profiles or profiles[name].form != "single":
            return None
        return (list(self._texts(shard, name)) for shard in self._paths)

    @cached_property
    def _numbers_each_shard_anew(self) -> bool:
        first_keys = [one.key for path in self._paths[:2] for one in islice(self._samples(path), 1)]
        return len(set(first_keys)) < len(first_keys)

    def _warn_if_many_are_lost(self, sample: TarSample) -> None:
        """The rest of a shard is counted as one skipped sample, however many it had."""
        is_skipped = sample.is_the_rest and self._config.on_error == "skip"
        if is_skipped and sample.path not in self._warned_of:
            self._warned_of.add(sample.path)
            log.warning(sample.damage)

    def _texts(self, shard: Path, name: str) -> Iterator[str | None]:
        suffixes = [self._schema.profiles[name].suffix]
        for sample in self._samples(shard):
            try:
                example = features_of(sample, suffixes, self._config)
            except DamagedSample:
                if self._config.on_error == "fail":
                    raise
                example = {}
            yield first_value_as_text(example, name, self._config.encoding)

    def _samples(self, shard: Path) -> Iterator[TarSample]:
        return read_samples(shard, self._config.max_record_bytes)

    def _as_chunks(self, rows: list[list[Any]]) -> list[Chunk]:
        """One chunk, or none if there are no rows."""
        if not rows:
            return []
        names = [*(field.name for field in self.fields), PLACES]
        return [dict(zip(names, map(_stacked, zip(*rows, strict=True)), strict=True))]


def _stacked(values: tuple[Any, ...]) -> list[Any] | np.ndarray:
    """Arrays of one shape become one array, which the engine handles in one go."""
    if all(isinstance(value, np.ndarray) and value.shape == values[0].shape for value in values):
        return np.array(values)
    return list(values)
