"""One <ID>.pt or <ID>.npy for each sample, with the labels in a JSON or CSV file."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from feedline import DamagedSample, DatasetConfig, FeedlineError, Field, IndexedSource, list_files
from feedline.data.formats.arrays.files import load_arrays
from feedline.data.formats.infer_fields import channels_last, input_field
from feedline.data.formats.lists.label_types import typed_labels
from feedline.data.formats.tables.text.dialect import sniff
from feedline.data.formats.tables.text.pieces import TextFile
from feedline.data.formats.tables.text.records import records
from feedline.errors import listing
from feedline.files.listing import existing, natural, part_named

_SUFFIXES = (".pt", ".pth", ".npy")


class SampleFiles(IndexedSource):
    has_file_names = True

    def __init__(
        self, paths: list[Path], labels: Any, lacking: dict[int, str], lists: list[Path]
    ) -> None:
        self._paths, self._labels, self._lacking = np.array(list(map(str, paths))), labels, lacking
        self._lists = lists
        self.fields = [input_field("x", self._first_readable())]
        if isinstance(labels, np.ndarray):
            self.fields = [*self.fields, Field("label", "numbers", "target")]
        elif labels is not None:
            self.fields = [*self.fields, Field("label", "categories", "target")]

    @property
    def files(self) -> list[Any]:  # type: ignore[override]
        return [*self._lists, *self._paths.tolist()]

    def __len__(self) -> int:
        return len(self._paths)

    def targets(self) -> Any:
        return self._labels

    def locate(self, position: int) -> str:
        return str(self._paths[position])

    def read(self, positions: np.ndarray) -> dict[str, Any]:
        arrays = list(map(self._load, positions.tolist()))
        if self.fields[0].kind == "image":
            arrays = [channels_last(array) if array.ndim == 3 else array for array in arrays]
        return {
            "x": arrays,
            "label": None if self._labels is None else self._labels.take(positions),
        }

    def _load(self, position: int) -> np.ndarray:
        if position in self._lacking:
            raise DamagedSample(self._lacking[position])
        arrays = list(load_arrays(Path(self._paths[position])).values())
        if len(arrays) != 1 or arrays[0].dtype.kind not in "biuf":
            raise DamagedSample(f"{self.locate(position)} must hold one array of numbers.")
        return np.array(arrays[0])

    def _first_readable(self) -> np.ndarray:
        for position in range(min(len(self), 20) - 1):
            try:
                return self._load(position)
            except DamagedSample:
                continue
        return self._load(len(self) - 1)


def sources(
    config: DatasetConfig, *, labels: str | None = None, partition: str | None = None
) -> dict[str, SampleFiles]:
    folders = config.paths()
    files: dict[str, Path] = {}
    ids: dict[str, list[str]] = {}
    for part, folder in folders.items():
        found = [file for file in list_files(folder) if file.suffix.lower() in _SUFFIXES]
        ids[part] = [file.stem for file in found]
        if not found:
            raise FeedlineError(f"{folder} holds no .pt or .npy files.")
        for file in found:
            if files.setdefault(file.stem, file) != file:
                raise FeedlineError(f"{files[file.stem]} and {file} have the same ID. Rename one.")
    if labels is None and config.has_target:
        raise FeedlineError("dataset.labels is not set. Name a JSON or CSV file of ID to label.")
    lists = [
        existing(one, f"dataset.{key}")
        for key, one in (("labels", labels), ("partition", partition))
        if one
    ]
    label_of = _read_labels(lists[0], config, files) if labels and config.has_target else {}
    if partition:
        ids = _read_partition(lists[-1], config)
    else:
        ids["train"] += [name for name in label_of if name not in files]
    ids = {part: sorted(names, key=natural) for part, names in ids.items() if names}
    typed = typed_labels(
        {part: [label_of.get(one, "") for one in names] for part, names in ids.items()}
    )
    found_sources = {}
    for part, names in ids.items():
        lacking = {}
        for position, name in enumerate(names):
            if name not in files:
                lacking[position] = f"{lists[-1]}: the ID {name} has no file in {folders['train']}."
            elif config.has_target and name not in label_of:
                lacking[position] = f"{files[name]}: the ID {name} has no label in {labels}."
        if lacking and config.on_error == "fail":
            remedy = "Mend the lists, or leave such samples out with dataset.on_error=skip."
            raise FeedlineError("\n".join([*list(lacking.values())[:10], remedy]))
        paths = [files.get(name, folders["train"] / name) for name in names]
        found_sources[part] = SampleFiles(
            paths, typed[part] if config.has_target else None, lacking, lists
        )
    return found_sources


def _read_labels(path: Path, config: DatasetConfig, files: dict[str, Path]) -> dict[str, str]:
    file = TextFile(path, config.encoding, config.max_record_bytes)
    if path.suffix.lower() == ".json":
        pairs = [(name, "" if label is None else label) for name, label in _read_json(file)]
    else:
        delimiter = sniff(file, "auto", False, 0, []).delimiter
        rows = [
            row for row in records(file.whole(), delimiter) if not row.cells[0].startswith("sep=")
        ]
        pairs = [
            (row.cells[0], row.cells[max(row.width - 1, 1)]) for row in rows if len(row.cells) > 1
        ]
        repeats = Counter(label for _, label in pairs)
        if pairs and _id(pairs[0][0]) not in files and repeats[pairs[0][1]] == 1:
            pairs = pairs[not any(map(str.isdigit, pairs[0][0])) :]  # The header.
    label_of: dict[str, str] = {}
    for name, label in pairs:
        if isinstance(label, list | dict):
            raise FeedlineError(f"{path}: the ID {name} needs one label, and has {label}.")
        if label_of.setdefault(_id(name), str(label)) != str(label):
            raise FeedlineError(f"{path} gives the ID {name} two different labels.")
    return label_of


def _read_partition(path: Path, config: DatasetConfig) -> dict[str, list[str]]:
    ids = {}
    for name, listed in _read_json(TextFile(path, config.encoding, config.max_record_bytes)):
        if not (part := part_named(name)) or not isinstance(listed, list):
            raise FeedlineError(
                f"{path}: expected lists under train, validation and test; found {name}."
            )
        ids[part] = [_id(str(one)) for one in listed]
    counts = Counter(name for names in ids.values() for name in names)
    if twice := [name for name, count in counts.items() if count > 1]:
        raise FeedlineError(f"{path} lists these IDs more than once: {listing(twice)}.")
    return ids


def _read_json(file: TextFile) -> list[tuple[str, Any]]:
    try:
        # Pairs, since a dict would keep only the last of a repeated ID.
        content = json.loads(file.whole(), object_pairs_hook=tuple)
    except ValueError as error:
        raise FeedlineError(f"{file.path} is not valid JSON: {error}.") from None
    if not isinstance(content, tuple):
        raise FeedlineError(f"{file.path} must hold one JSON object.")
    return list(content)


def _id(name: str) -> str:
    return Path(name).stem if name.lower().endswith(_SUFFIXES) else name
