"""idx files, plain or gzip, as MNIST and its relatives come. `t10k` is the test set."""

import math
import re
import struct
from pathlib import Path

import numpy as np

from feedline import Arrays, DatasetConfig, FeedlineError, list_files
from feedline.files.reading import opened

_NAME = re.compile(r"(.*?)(train|t10k|test)[-_](images|labels)[-_.]idx\d[-_.]u?byte(\.gz)?", re.I)
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def sources(config: DatasetConfig) -> dict[str, Arrays]:
    found = {}
    for part, path in config.paths().items():
        sets: dict[str, dict[str, Path]] = {}
        prefixes = set()
        # Where a file is there both packed and plain, the plain one comes last and stays.
        for file in reversed(list_files(path)):
            if match := _NAME.fullmatch(file.name):
                side = "train" if match[2].lower() == "train" else "test"
                sets.setdefault(side, {})[match[3].lower()] = file
                prefixes.add(match[1])
        if not sets or len(prefixes) > 1:
            raise FeedlineError(
                f"{path} must hold one set of idx files, such as train-images-idx3-ubyte and "
                "train-labels-idx1-ubyte. A glob can choose among several."
            )
        if len(sets) == 1 or part != "train":
            sets = {part: sets.get("test") or sets["train"]}
        for side, files in sets.items():
            if len(files) < 2:
                lacking = "labels" if "images" in files else "images"
                raise FeedlineError(
                    f"{next(iter(files.values()))} has no file of {lacking} beside it."
                )
            arrays = {"image": read_idx(files["images"], 3), "label": read_idx(files["labels"], 1)}
            found[side] = Arrays(arrays, config, files=[files["images"], files["labels"]])
    return found


def read_idx(path: Path, axes: int) -> np.ndarray:
    with opened(path) as file:
        magic, sizes = file.read(4), file.read(4 * axes)
        if (
            len(sizes) < 4 * axes
            or magic[:2] != b"\0\0"
            or magic[2] not in _TYPES
            or magic[3] != axes
        ):
            raise FeedlineError(
                f"{path}, byte 0: the magic number is {magic.hex() or 'missing'}, "
                f"where an idx file like this has 0000080{axes}."
            )
        shape, dtype = struct.unpack(f">{axes}I", sizes), np.dtype(_TYPES[magic[2]])
        expected, content = math.prod(shape) * dtype.itemsize, bytearray()
        # In blocks, so that memory follows the file and not what its header claims.
        while len(content) <= expected and (block := file.read(2**20)):
            content += block
    if len(content) != expected:
        raise FeedlineError(
            f"{path}: the header says {' x '.join(map(str, shape))}, which is {expected:,} "
            "bytes, but "
            f"{'more' if len(content) > expected else f'only {len(content):,}'} follow. Copy it "
            "again."
        )
    return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
