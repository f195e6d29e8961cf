"""Arrays that share a first dimension: .npz, .npy, .pt or safetensors, or a TensorDataset."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from feedline import Arrays, DatasetConfig, FeedlineError, list_files, resolve_reference
from feedline.data.formats import ArrayFiles, load_arrays, part_in, part_named

_SUFFIXES = (".npy", ".npz", ".pt", ".pth", ".safetensors")


class SavedArray(NamedTuple):
    file: Path
    name: str
    values: Any

    @property
    def part(self) -> str | None:
        """x_train and x_test are one array's parts, and so are x in train.npz and x in test.npz."""
        return part_in(self.name) or part_in(self.file.name)

    @property
    def field_name(self) -> str:
        """Without the word that gives the part: x, for x_train."""
        words = [word for word in re.split("[_-]", self.name) if not part_named(word)]
        return "_".join(words) or self.name


def recognises(config: DatasetConfig) -> bool:
    return ArrayFiles.layout_at(config) == "rows"


def sources(config: DatasetConfig, *, factory: Any = None) -> dict[str, Arrays]:
    if factory is not None:
        return {"train": Arrays(_from_factory(factory), config)}
    parts: dict[str, dict[str, SavedArray]] = {}
    for given_part, path in config.paths().items():
        for part, array in _with_parts(_load_all(path, config), given_part):
            arrays = parts.setdefault(part, {})
            if array.field_name in arrays:
                raise FeedlineError(
                    f"Several files in {path} hold an array {array.field_name}. Name one file."
                )
            arrays[array.field_name] = array
    return {part: _source(arrays, config) for part, arrays in parts.items()}


def _from_factory(factory: Any) -> dict[str, Any]:
    data = resolve_reference(factory, "dataset.factory")
    if callable(data):
        data = data()
    arrays = getattr(data, "tensors", data)
    if isinstance(arrays, dict):
        return arrays
    return {str(position): array for position, array in enumerate(arrays)}


def _load_all(path: Path, config: DatasetConfig) -> list[SavedArray]:
    return [
        SavedArray(file, name, values)
        for file in list_files(path, _SUFFIXES)
        for name, values in load_arrays(
            file, max_bytes=config.max_record_bytes, keep_sparse=True
        ).items()
    ]


def _with_parts(arrays: list[SavedArray], given_part: str) -> list[tuple[str, SavedArray]]:
    """Each array after its part. Where the names tell the parts, one without any is left out."""
    named_parts = {array.part for array in arrays if array.part}
    if given_part == "train" and "train" in named_parts and len(named_parts) > 1:
        return [(array.part, array) for array in arrays if array.part]
    return [(given_part, array) for array in arrays]


def _source(arrays: dict[str, SavedArray], config: DatasetConfig) -> Arrays:
    files = list(dict.fromkeys(array.file for array in arrays.values()))
    return Arrays({name: array.values for name, array in arrays.items()}, config, files=files)
