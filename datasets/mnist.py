"""idx files, plain or gzip, as MNIST and its relatives come. `t10k` is the test set."""

import math
import re
import struct
from pathlib import Path
from typing import IO

import numpy as np

from feedline import Arrays, DatasetConfig, FeedlineError, list_files
from feedline.data.formats import file_size, is_file, is_folder, list_folder, open_file

_FILE_NAME = re.compile(
    r"(?P<prefix>.*?)(?P<part>train|t10k|test)[-_](?P<content>images|labels)"
    r"[-_.]idx\d[-_.]u?byte(\.gz)?",
    re.IGNORECASE,
)
_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_BLOCK_BYTES = 2**20
_FOLDERS_LOOKED_IN = 4
# Images pack to a fifth or so, and a run of zeros to a thousandth.
_MOST_PACKING = 200


def recognises(config: DatasetConfig) -> bool:
    path = config.paths()["train"]
    if not is_folder(path):
        return _is_idx(list_files(path)[0])
    # torchvision keeps them in MNIST/raw.
    below = [path / name for name in list_folder(path).folders[:_FOLDERS_LOOKED_IN]]
    return any(
        _FILE_NAME.fullmatch(name) and _is_idx(folder / name)
        for folder in (path, *below, *(folder / "raw" for folder in below))
        for name in list_folder(folder).files
    )


def _is_idx(path: Path) -> bool:
    with open_file(path) as file:
        magic = file.read(4)
    has_magic = (
        len(magic) == 4 and magic[:2] == b"\0\0" and magic[2] in _DTYPES and magic[3] in (1, 3)
    )
    # A batch of CIFAR has no signature, and may begin with any bytes.
    return has_magic and path.suffix != ".bin"


def sources(config: DatasetConfig) -> dict[str, Arrays]:
    parts = {}
    for given_part, path in config.paths().items():
        pairs = _find_pairs(path)
        # The names tell the parts only where dataset.path holds both. Elsewhere the setting does.
        if len(pairs) == 1 or given_part != "train":
            pairs = {given_part: pairs.get("test") or pairs["train"]}
        for part, pair in pairs.items():
            parts[part] = _read_pair(pair, config)
    return parts


def _find_pairs(path: Path) -> dict[str, dict[str, Path]]:
    """For `train` and `test`, the files of `images` and of `labels`."""
    pairs: dict[str, dict[str, Path]] = {}
    prefixes = set()
    # Where a file is there both packed and plain, the plain one comes last and stays.
    for file in reversed(_with_its_pair(path) if is_file(path) else list_files(path)):
        if match := _FILE_NAME.fullmatch(file.name):
            part = "train" if match["part"].lower() == "train" else "test"
            pairs.setdefault(part, {})[match["content"].lower()] = file
            prefixes.add(match["prefix"])
    if len(prefixes) != 1:
        raise FeedlineError(
            f"{path} must hold one set of idx files, such as train-images-idx3-ubyte and "
            "train-labels-idx1-ubyte. A glob can choose among several."
        )
    return pairs


def _with_its_pair(path: Path) -> list[Path]:
    """A file of images or of labels, and the other that lies beside it."""
    wanted = _FILE_NAME.fullmatch(path.name)
    if not wanted:
        return [path]
    return [
        path.with_name(name)
        for name in list_folder(path.parent).files
        if (match := _FILE_NAME.fullmatch(name))
        and match.group("prefix", "part") == wanted.group("prefix", "part")
    ]


def _read_pair(pair: dict[str, Path], config: DatasetConfig) -> Arrays:
    if "labels" not in pair:
        raise FeedlineError(f"{pair['images']} has no file of labels beside it.")
    if "images" not in pair:
        raise FeedlineError(f"{pair['labels']} has no file of images beside it.")
    arrays = {
        "image": read_idx(pair["images"], 3, config.max_record_bytes),
        "label": read_idx(pair["labels"], 1, config.max_record_bytes),
    }
    return Arrays(arrays, config, files=[pair["images"], pair["labels"]])


def read_idx(path: Path, axes: int, max_bytes: int) -> np.ndarray:
    with open_file(path) as file:
        shape, dtype = _read_header(file, path, axes)
        expected = math.prod(shape) * dtype.itemsize
        stated = (
            f"{path}: the header says {' x '.join(map(str, shape))}, which is {expected:,} bytes"
        )
        if expected > max(max_bytes, _MOST_PACKING * file_size(path)):
            raise FeedlineError(
                f"{stated}: more than {_MOST_PACKING} times the file's size, and more than "
                f"dataset.max_record_bytes={max_bytes}. Copy it again, or raise that key."
            )
        content = bytearray()
        # Reading in blocks makes memory follow the file, and not what its header claims.
        while len(content) <= expected and (block := file.read(_BLOCK_BYTES)):
            content += block
    if len(content) != expected:
        actual = "more" if len(content) > expected else f"only {len(content):,}"
        raise FeedlineError(f"{stated}, but {actual} follow. Copy it again.")
    if not expected:
        raise FeedlineError(f"{stated}, so the file is empty.")
    array = np.frombuffer(content, dtype).reshape(shape)
    return array.astype(dtype.newbyteorder("="), copy=False)


def _read_header(file: IO[bytes], path: Path, axes: int) -> tuple[tuple[int, ...], np.dtype]:
    """Two zero bytes, the type, the number of axes, and then each axis's size in four bytes."""
    magic = file.read(4)
    sizes = file.read(4 * axes)
    is_whole = len(sizes) == 4 * axes
    if not is_whole or magic[:2] != b"\0\0" or magic[2] not in _DTYPES or magic[3] != axes:
        raise FeedlineError(
            f"{path}, byte 0: the magic number is {magic.hex() or 'missing'}, "
            f"where an idx file like this has 0000080{axes}."
        )
    return struct.unpack(f">{axes}I", sizes), np.dtype(_DTYPES[magic[2]])
