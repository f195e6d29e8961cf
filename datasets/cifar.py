"""CIFAR-10 and CIFAR-100 in their binary form: label bytes, then 32 x 32 planes of R, G and B."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from feedline import DatasetConfig, FeedlineError, Field, IndexedSource, list_files, read_file

_PIXELS = 3 * 32 * 32
_BATCH = re.compile(r"(data_batch_\d+|test_batch|train|test)\.bin")


class Batches(IndexedSource):
    worth_storing = False

    def __init__(self, paths: list[Path], config: DatasetConfig) -> None:
        self.files = self._paths = paths
        is_hundred = "batch" not in paths[0].name
        level = "coarse" if (config.target or "").startswith("coarse") else "fine"
        self._size = _PIXELS + 1 + is_hundred
        names_file = paths[0].with_name(
            f"{level}_label_names.txt" if is_hundred else "batches.meta.txt"
        )
        names = read_file(names_file).decode(config.encoding).split() if names_file.exists() else []
        classes = len(names) or (10 if not is_hundred else 20 if level == "coarse" else 100)
        labels = [
            self._labels_of(path, int(is_hundred and level == "fine"), classes) for path in paths
        ]
        self._labels, self._starts = np.concatenate(labels), np.cumsum([0, *map(len, labels)])
        self.fields = [Field("image", "image"), Field("label", "categories", "target", names)]
        self.fields = self.fields[: 1 + config.has_target]

    def _labels_of(self, path: Path, offset: int, classes: int) -> np.ndarray:
        count, rest = divmod(path.stat().st_size, self._size)
        if rest or not count:
            raise FeedlineError(
                f"{path} is cut: record {count + 1:,}, at byte {count * self._size:,}, "
                f"has {rest:,} of {self._size:,} bytes. Copy it again."
            )
        labels = np.array(np.memmap(path, np.uint8, "r")[offset :: self._size])
        if len(wrong := np.flatnonzero(labels >= classes)):
            raise FeedlineError(
                f"{path}, record {wrong[0] + 1:,}: the label is {labels[wrong[0]]}, but there are "
                f"{classes} classes. The file is damaged, or no CIFAR batch."
            )
        return labels

    def __len__(self) -> int:
        return len(self._labels)

    def targets(self) -> np.ndarray:
        return self._labels

    def read(self, positions: np.ndarray) -> dict[str, Any]:
        planes = np.empty((len(positions), _PIXELS), np.uint8)
        batch_of = np.searchsorted(self._starts, positions, side="right") - 1
        for batch in np.unique(batch_of):
            records = np.memmap(self._paths[batch], np.uint8, "r").reshape(-1, self._size)
            planes[batch_of == batch] = records[
                positions[batch_of == batch] - self._starts[batch], -_PIXELS:
            ]
        images = planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        return {"image": images, "label": self._labels[positions]}


def sources(config: DatasetConfig) -> dict[str, Batches]:
    found = {}
    for part, path in config.paths().items():
        files = [file for file in list_files(path) if _BATCH.fullmatch(file.name)]
        if len({"batch" in file.name for file in files}) != 1:
            raise FeedlineError(
                f"{path} must hold the binary version of either CIFAR-10 (data_batch_1.bin) or "
                "CIFAR-100 (train.bin). For the Python version, use dataset=torchvision."
            )
        tests = [file for file in files if file.name.startswith("test")]
        if part == "train" and 0 < len(tests) < len(files):
            found["test"] = Batches(tests, config)
            files = [file for file in files if file not in tests]
        found[part] = Batches(files, config)
    return found
