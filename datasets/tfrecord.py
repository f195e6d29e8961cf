"""`tf.train.Example` records: a file, a folder or a glob of shards, plain or gzip."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from feedline import DamagedSample, DatasetConfig, FeedlineError, Field, StreamedSource
from feedline.data.formats.infer_fields import choose_columns
from feedline.data.formats.records import (
    SHARD_BYTES,
    Example,
    Place,
    Stretch,
    examples,
    stretches,
)
from feedline.data.source import Chunk
from feedline.errors import FieldsInDoubt, listing
from feedline.files.listing import files_by_part, natural
from feedline.files.reading import is_gzip

_IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0", re.S
)
_ID_NAME = re.compile(r"(?i)(.*[\W_])?(id|index|key|filename)")
_LOOKED_AT = 256


@dataclass
class Seen:
    """What one feature has looked like."""

    types: set[str] = field(default_factory=set)
    lengths: set[int] = field(default_factory=set)
    first: list[Any] = field(default_factory=list)

    def allows(self, kind: str, values: Any) -> bool:
        return kind in self.types and (len(values) == 1 or self.lengths != {1})


class Features:
    """The fields that all parts share."""

    def __init__(self, files: list[Path], config: DatasetConfig) -> None:
        self._files, self.config = files, config
        self.settle(_LOOKED_AT)

    def settle(self, most: int | None) -> None:
        self.is_final, self.seen, damage = most is None, dict[str, Seen](), None
        found = (
            one
            for file in self._files
            for one in examples(Stretch(file), self.config.max_record_bytes)
        )
        for _, example in islice(found, most):
            if isinstance(example, DamagedSample):
                damage = damage or example
                continue
            for name, (kind, values) in example.items():
                seen = self.seen.setdefault(name, Seen())
                seen.types.add(kind)
                seen.lengths.add(len(values))
                seen.first += values[: len(seen.first) < _LOOKED_AT]
        if not self.seen:
            raise damage or FeedlineError(f"{self._files[0]} holds no records with features.")
        if most and self.config.has_target and self.config.target not in (None, *self.seen):
            return self.settle(None)
        names, target = choose_columns(sorted(self.seen, key=natural), self.config)
        fields = {name: self._field(name, name == target) for name in names}
        has_image = any(one and one.kind == "image" for one in fields.values())
        # Beside an image there is mostly its size, its file name or its label as text.
        self.fields = [
            one
            for one in fields.values()
            if one and (one.kind == "image" or one.name == target or not has_image)
        ]
        left_out = [name for name in names if fields[name] not in self.fields]
        self.notes = [f"Features that are left out: {listing(left_out)}."] if left_out else []
        return None

    def _field(self, name: str, is_target: bool) -> Field | None:
        seen = self.seen[name]
        if "bytes" in seen.types and len(seen.types) > 1:
            raise FeedlineError(
                f"The feature {name} is bytes in some records and numbers in others."
            )
        if is_target:
            if len(seen.lengths) > 1 or ("bytes" in seen.types and seen.lengths != {1}):
                raise FeedlineError(
                    f"The target {name} has several labels in a record. Choose another."
                )
            is_label = seen.lengths == {1} and "float" not in seen.types
            return Field(name, "categories" if is_label else "numbers", "target")
        is_unique = len(set(seen.first)) == len(seen.first)
        if "bytes" not in seen.types:
            if seen.lengths != {1}:
                return Field(name, "array")
            return None if is_unique and _ID_NAME.fullmatch(name) else Field(name, "numbers")
        if seen.lengths != {1}:
            return None
        if any(map(_IMAGE_START.match, seen.first)) or (
            self._has_size() and not _is_text(seen.first)
        ):
            return Field(name, "image")
        if not _is_text(seen.first):
            raise FeedlineError(
                f"The feature {name} holds raw bytes, and no height and width say what they are. "
                f"Leave it out with dataset.drop={name}, or decode it through dataset=python."
            )
        return None if is_unique and len(seen.first) >= 20 else Field(name, "categories")

    def _has_size(self) -> bool:
        return {"height", "width"} <= {name.rpartition("/")[2] for name in self.seen}

    def values(self, example: Example, place: Place) -> dict[str, Any]:
        for name, found in () if self.is_final else example.items():
            if name not in self.seen or not self.seen[name].allows(*found):
                raise FieldsInDoubt
        return {one.name: self._value(one, example, place) for one in self.fields}

    def _value(self, field: Field, example: Example, place: Place) -> Any:
        kind, values = example.get(field.name, ("", []))
        seen = self.seen[field.name]
        if field.kind == "image":
            if not values:
                raise DamagedSample(f"{place} has no {field.name}.")
            return (
                values[0]
                if _IMAGE_START.match(values[0])
                else _raw_pixels(values[0], example, place)
            )
        if field.kind == "categories":
            if kind == "bytes":
                return values[0].decode(self.config.encoding, "backslashreplace")
            return str(values[0]) if values else None
        if seen.lengths == {1}:
            return values[0] if values else np.nan
        if not values and len(seen.lengths) == 1:
            return np.full(
                min(seen.lengths), np.nan if field.role == "target" else 0, _dtype(seen, field)
            )
        return np.array(values, _dtype(seen, field))


class Records(StreamedSource):
    def __init__(self, paths: list[Path], features: Features) -> None:
        self.files = self._paths = paths
        self._features, self.notes = features, features.notes
        # A gzip file is one shard. With images, decoding is the work, and has its own processes.
        has_image = any(one.kind == "image" for one in features.fields)
        self.scans_in_processes = not has_image and not any(map(is_gzip, paths))

    @property
    def fields(self) -> list[Field]:  # type: ignore[override]
        return self._features.fields

    def revise(self) -> None:
        self._features.settle(None)
        self.notes = self._features.notes

    def shards(self) -> Iterator[Stretch]:
        return (stretch for path in self._paths for stretch in stretches(path))

    def read(self, shard: Stretch) -> Iterator[Chunk | DamagedSample]:
        rows: list[dict[str, Any]] = []
        start = shard.start
        for place, example in examples(shard, self._features.config.max_record_bytes):
            try:
                if isinstance(example, DamagedSample):
                    raise example
                rows.append(self._features.values(example, place))
            except DamagedSample as damage:
                yield from _chunk(rows)
                yield damage
                rows = []
            if place.offset - start > 2 * SHARD_BYTES or len(rows) == 8192:
                yield from _chunk(rows)
                rows, start = [], place.offset
        yield from _chunk(rows)

    def column(self, name: str) -> Iterator[list[Any]] | None:
        if name not in self._features.seen:
            return None
        return (list(self._first_values(shard, name)) for shard in self.shards())

    def _first_values(self, shard: Stretch, name: str) -> Iterator[str | None]:
        config = self._features.config
        for _, example in examples(shard, config.max_record_bytes):
            found = None if isinstance(example, DamagedSample) else example.get(name)
            if found and found[0] == "bytes":
                yield found[1][0].decode(config.encoding, "backslashreplace")
            else:
                yield str(found[1][0]) if found else None


def sources(config: DatasetConfig) -> dict[str, Records]:
    files = files_by_part(config.paths(), (".tfrec", ".record", "-of-", ".gz"))
    features = Features([path for paths in files.values() for path in paths], config)
    return {part: Records(paths, features) for part, paths in files.items()}


def _chunk(rows: list[dict[str, Any]]) -> Iterator[Chunk]:
    if rows:
        yield {name: _column([row[name] for row in rows]) for name in rows[0]}


def _column(values: list[Any]) -> Any:
    """Lists of one length become a matrix, which the engine handles in one go."""
    if all(isinstance(one, np.ndarray) and one.shape == (values[0].size,) for one in values):
        return np.array(values)
    return values


def _dtype(seen: Seen, field: Field) -> type:
    return np.float32 if "float" in seen.types or field.role == "target" else np.int64


def _is_text(values: list[bytes]) -> bool:
    return all(
        value.decode(errors="replace").replace("\ufffd", "\0").isprintable() for value in values
    )


def _raw_pixels(content: bytes, example: Example, place: Place) -> Any:
    sizes = {
        name.rpartition("/")[2]: values[0]
        for name, (kind, values) in example.items()
        if kind == "int"
    }
    height, width = sizes.get("height", 0), sizes.get("width", 0)
    if min(height, width) < 1 or len(content) not in (height * width, 3 * height * width):
        raise DamagedSample(
            f"{place}: the image is neither encoded nor height x width bytes of pixels."
        )
    return np.frombuffer(content, np.uint8).reshape(height, width, -1)
