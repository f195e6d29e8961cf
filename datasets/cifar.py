"""CIFAR-10 and CIFAR-100 in their binary form: label bytes, then 32 x 32 planes of R, G and B."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from feedline import DatasetConfig, FeedlineError, Field, IndexedSource, list_files, read_file
from feedline.data.formats import file_size, is_file, is_folder, list_folder, local_path

_PIXEL_BYTES = 3 * 32 * 32
_MOST_NAMES_BYTES = 2**16
_PYTHON_VERSIONS = ("cifar-10-batches-py", "cifar-100-python")
_BATCH_NAME = re.compile(r"(data_batch_\d+|test_batch|train|test)\.bin")


@dataclass(frozen=True)
class Variant:
    #: How many labels a record starts with, and which of them is the target.
    label_count: int
    label_index: int
    class_count: int
    names_file: str


CIFAR_10 = Variant(1, 0, 10, "batches.meta.txt")
CIFAR_100_COARSE = Variant(2, 0, 20, "coarse_label_names.txt")
CIFAR_100_FINE = Variant(2, 1, 100, "fine_label_names.txt")


class CifarBatches(IndexedSource):
    worth_storing = False

    def __init__(self, paths: list[Path], config: DatasetConfig) -> None:
        variant = _variant(paths[0], config)
        self.files = self._paths = paths
        self._record_bytes = variant.label_count + _PIXEL_BYTES
        names = _class_names(paths[0].with_name(variant.names_file), config)
        class_count = len(names) or variant.class_count
        labels = [self._read_labels(path, variant.label_index, class_count) for path in paths]
        self._labels = np.concatenate(labels)
        self._file_starts = np.cumsum([0, *map(len, labels)])
        targets = [Field("label", "categories", "target", names)] if config.has_target else []
        self.fields = [Field("image", "image"), *targets]

    def __len__(self) -> int:
        return len(self._labels)

    def targets(self) -> np.ndarray:
        return self._labels

    def read(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        planes = np.empty((len(positions), _PIXEL_BYTES), np.uint8)
        file_indices = np.searchsorted(self._file_starts, positions, side="right") - 1
        for index in np.unique(file_indices):
            is_in_file = file_indices == index
            rows = positions[is_in_file] - self._file_starts[index]
            planes[is_in_file] = self._records(self._paths[index])[rows, -_PIXEL_BYTES:]
        images = planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        return {"image": images, "label": self._labels[positions]}

    def _records(self, path: Path) -> np.ndarray:
        return np.memmap(local_path(path), np.uint8, "r").reshape(-1, self._record_bytes)

    def _read_labels(self, path: Path, label_index: int, class_count: int) -> np.ndarray:
        count, extra_bytes = divmod(file_size(path), self._record_bytes)
        if extra_bytes or not count:
            raise FeedlineError(
                f"{path} is cut: record {count + 1:,}, at byte {count * self._record_bytes:,}, "
                f"has {extra_bytes:,} of {self._record_bytes:,} bytes. Copy it again."
            )
        labels = np.array(self._records(path)[:, label_index])
        is_unknown = labels >= class_count
        if is_unknown.any():
            row = int(is_unknown.argmax())
            raise FeedlineError(
                f"{path}, record {row + 1:,}: the label is {labels[row]}, but there are "
                f"{class_count} classes. The file is damaged, or no CIFAR batch."
            )
        return labels


def recognises(config: DatasetConfig) -> bool:
    path = config.paths()["train"]
    if not is_folder(path):
        return any(map(_is_batch, list_files(path)))
    if path.name in _PYTHON_VERSIONS:
        return True  # `sources` says how to read it.
    unpacked = [path / name for name in list_folder(path).folders if "cifar" in name.lower()]
    files = (folder / name for folder in (path, *unpacked) for name in list_folder(folder).files)
    return any(map(_is_batch, files))


def _is_batch(path: Path) -> bool:
    """The format has no signature, and much else is called train.bin."""
    if not _BATCH_NAME.fullmatch(path.name):
        return False
    return _is_cifar_10(path) or file_size(path) % (CIFAR_100_FINE.label_count + _PIXEL_BYTES) == 0


def sources(config: DatasetConfig) -> dict[str, CifarBatches]:
    parts = {}
    for part, path in config.paths().items():
        files = [file for file in list_files(path) if _BATCH_NAME.fullmatch(file.name)]
        if len(set(map(_is_cifar_10, files))) != 1:
            raise FeedlineError(
                f"{path} must hold the binary version of either CIFAR-10 (data_batch_1.bin) or "
                "CIFAR-100 (train.bin). For the Python version, use dataset=torchvision "
                "dataset.name=CIFAR10 or CIFAR100, with its archive or the folder above it."
            )
        test_files = [file for file in files if file.name.startswith("test")]
        train_files = [file for file in files if file not in test_files]
        if part == "train" and train_files and test_files:
            parts["test"] = CifarBatches(test_files, config)
            files = train_files
        parts[part] = CifarBatches(files, config)
    return parts


def _is_cifar_10(path: Path) -> bool:
    return "batch" in path.name


def _variant(path: Path, config: DatasetConfig) -> Variant:
    if _is_cifar_10(path):
        return CIFAR_10
    is_coarse = (config.target or "").startswith("coarse")
    return CIFAR_100_COARSE if is_coarse else CIFAR_100_FINE


def _class_names(path: Path, config: DatasetConfig) -> list[str]:
    if not is_file(path):
        return []
    if file_size(path) > _MOST_NAMES_BYTES:
        raise FeedlineError(f"{path} has over {_MOST_NAMES_BYTES:,} bytes, so it lists no classes.")
    try:
        return read_file(path).decode(config.encoding).split()
    except UnicodeError:
        raise FeedlineError(
            f"{path} is not {config.encoding} text. See dataset.encoding."
        ) from None
