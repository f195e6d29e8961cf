"""TFRecord files as a streamed source."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from feedline.config.schema import DatasetConfig
from feedline.data.formats.infer.features import (
    Example,
    FeatureReader,
    first_value_as_text,
    infer_features,
    lost_digits_warnings,
)
from feedline.data.formats.infer.profiles import FeatureProfile, texts_among
from feedline.data.formats.infer.targets import (
    ColumnChoice,
    InferredSource,
    Preview,
    check_field_count,
    choose_columns,
)
from feedline.data.formats.records.framing import (
    SHARD_BYTES,
    RecordPosition,
    RecordShard,
    read_examples,
    record_shards,
)
from feedline.data.source import Chunk, Field, StreamedSource
from feedline.errors import DamagedSample, FeedlineError, FieldsInDoubt, listing
from feedline.files.listing import natural_key
from feedline.files.reading import check_gzip_ratio, is_gzip

_RECORDS_LOOKED_AT = 256
_MOST_ROWS_IN_A_CHUNK = 8192
_MOST_FILLED_VALUES_IN_A_CHUNK = 2**24
_MOST_BYTES_IN_A_CHUNK = 2 * SHARD_BYTES


def tfrecord_sources(
    files: Mapping[str, Sequence[Path]], config: DatasetConfig
) -> dict[str, StreamedSource]:
    """A source for each part's files of `tf.train.Example` records. All have the same fields."""
    all_paths = [path for paths in files.values() for path in paths]
    for path in all_paths:
        check_gzip_ratio(path, config.max_record_bytes)
    schema = RecordSchema(all_paths, config)
    return {part: RecordSource(paths, schema, config) for part, paths in files.items()}


class RecordSchema:
    """The fields that all parts share: from the first records, or from all after `revise`.

    For other records than TFRecord's, a subclass has its own `shards` and `examples`.
    """

    def __init__(self, paths: Sequence[Path], config: DatasetConfig) -> None:
        self._paths = paths
        self._config = config
        profiles = self._profile(_RECORDS_LOOKED_AT)
        # The target that the user named may only come in later records.
        if config.has_target and config.target is not None and config.target not in profiles:
            self.revise()
            return
        self._decide(profiles, is_final=False)
        # The first records may all be of a class that is called train.
        left_out = profiles.keys() - {*self.choice.names, *config.drop, *config.split_columns}
        if any(profiles[name].only_parts for name in left_out):
            self.revise()

    def shards(self, path: Path) -> Iterator[Any]:
        """Each has the `offset` of its first record."""
        return record_shards(path)

    def examples(self, shard: Any) -> Iterator[tuple[RecordPosition, Example | DamagedSample]]:
        return read_examples(shard, self._config.max_record_bytes)

    def revise(self) -> None:
        self._decide(self._profile(None), is_final=True)

    def values(self, example: Example, position: RecordPosition) -> dict[str, Any]:
        """Each field's value in one record."""
        if not self._is_final:
            for name, feature in example.items():
                if name not in self.profiles or not self.profiles[name].allows(*feature):
                    raise FieldsInDoubt
        return {reader.field.name: reader.read(example, position) for reader in self._readers}

    def _decide(self, profiles: dict[str, FeatureProfile], *, is_final: bool) -> None:
        previews = {name: profiles[name].preview() for name in sorted(profiles, key=natural_key)}
        self.profiles = profiles
        self.choice = self._choose(previews)
        self._is_final = is_final
        self._readers = self._infer_readers()
        self.fields = [reader.field for reader in self._readers]
        self.has_images = any(reader.reads_images for reader in self._readers)
        filled_values = max(sum(reader.filled_values for reader in self._readers), 1)
        fitting_rows = max(_MOST_FILLED_VALUES_IN_A_CHUNK // filled_values, 1)
        self.rows_in_a_chunk = min(fitting_rows, _MOST_ROWS_IN_A_CHUNK)
        self.doubts = [*self.choice.doubts, *lost_digits_warnings(profiles, self.fields)]
        self.notes = self._notes()

    def _choose(self, previews: dict[str, Preview]) -> ColumnChoice:
        return choose_columns(previews, self._config, has_order=False)

    def _infer_readers(self) -> list[FeatureReader]:
        return infer_features(self.profiles, self.choice.names, self.choice.target, self._config)

    def _notes(self) -> list[str]:
        used = {field.name for field in self.fields}
        left_out = [name for name in self.choice.names if name not in used]
        notes = [f"Features that are left out: {listing(left_out)}."] if left_out else []
        if texts := texts_among(left_out, self.profiles, self._config):
            notes.append(f"dataset.text=auto learns from the text in {listing(texts)} too.")
        return notes

    def _profile(self, most_records: int | None) -> dict[str, FeatureProfile]:
        profiles: dict[str, FeatureProfile] = {}
        first_damage = None
        for example in islice(self._all_examples(), most_records):
            if isinstance(example, DamagedSample):
                first_damage = first_damage or example
                continue
            for name, (value_type, values) in example.items():
                if name not in profiles:
                    profiles[name] = FeatureProfile()
                    check_field_count(len(profiles), self._config, self._paths[0])
                profiles[name].add(value_type, values)
        if not profiles:
            raise first_damage or FeedlineError(f"{self._paths[0]} holds no records with features.")
        return profiles

    def _all_examples(self) -> Iterator[Example | DamagedSample]:
        for path in self._paths:
            for shard in self.shards(path):
                for _, example in self.examples(shard):
                    yield example


class RecordSource(InferredSource, StreamedSource):
    def __init__(self, paths: Sequence[Path], schema: RecordSchema, config: DatasetConfig) -> None:
        self._paths = paths
        self._schema = schema
        self._config = config
        self.files = paths
        self.notes, self.doubts = schema.notes, schema.doubts
        self.part_column = schema.choice.part_column
        # A gzip file is one large shard. With images, decoding is the work, and has its own
        # processes.
        self.scans_in_processes = not schema.has_images and not any(map(is_gzip, paths))

    @property
    def fields(self) -> list[Field]:  # type: ignore[override]
        return self._schema.fields

    def revise(self) -> None:
        self._schema.revise()
        self.notes, self.doubts = self._schema.notes, self._schema.doubts

    def shards(self) -> Iterator[RecordShard]:
        for path in self._paths:
            yield from self._schema.shards(path)

    def read(self, shard: RecordShard) -> Iterator[Chunk | DamagedSample]:
        rows: list[dict[str, Any]] = []
        chunk_offset = shard.offset
        for position, example in self._schema.examples(shard):
            try:
                if isinstance(example, DamagedSample):
                    raise example
                rows.append(self._schema.values(example, position))
            except DamagedSample as damage:
                yield from _as_chunks(rows)
                yield damage
                rows = []
            chunk_bytes = position.offset - chunk_offset
            if chunk_bytes > _MOST_BYTES_IN_A_CHUNK or len(rows) == self._schema.rows_in_a_chunk:
                yield from _as_chunks(rows)
                rows = []
                chunk_offset = position.offset
        yield from _as_chunks(rows)

    def column(self, name: str) -> Iterator[list[str | None]] | None:
        name = self._schema.choice.for_split.get(name, name)
        if name not in self._schema.profiles:
            return None
        return (list(self._texts(shard, name)) for shard in self.shards())

    def _texts(self, shard: RecordShard, name: str) -> Iterator[str | None]:
        for _, example in self._schema.examples(shard):
            if isinstance(example, DamagedSample):
                yield None
            else:
                yield first_value_as_text(example, name, self._config.encoding)


def _as_chunks(rows: list[dict[str, Any]]) -> list[Chunk]:
    """One chunk, or none if there are no rows."""
    if not rows:
        return []
    return [{name: _stacked([row[name] for row in rows]) for name in rows[0]}]


def _stacked(values: list[Any]) -> list[Any] | np.ndarray:
    """Rows of one length become a matrix, which the engine handles in one go."""
    if all(isinstance(value, np.ndarray) and value.shape == (values[0].size,) for value in values):
        return np.array(values)
    return values
