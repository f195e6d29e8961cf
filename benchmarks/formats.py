"""Writes the same labelled images in every format. The tests use it too."""

import csv
import gzip
import io
import json
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image

FORMATS = (
    "imagefolder",
    "mapfile",
    "ptfiles",
    "tensors",
    "tfrecord",
    "mnist",
    "cifar",
    "torchvision",
    "python",
    "csv",
    "parquet",
)
_GENERATOR = """
import numpy as np

def samples():
    with np.load({path!r}) as arrays:
        yield from zip(arrays["images"], arrays["labels"].tolist())
"""


def write(name: str, folder: Path, images: np.ndarray, labels: np.ndarray) -> list[str]:
    """Gives the overrides that read it. The images are grey; `python` is run from `folder`.

    All formats have one order if the labels are sorted. `cifar` takes 32 x 32 only.
    """
    root = folder / name
    root.mkdir(parents=True)
    overrides = [f"dataset={name}", f"dataset.path={root}"]
    pairs = list(enumerate(zip(images, labels.tolist(), strict=True)))
    if name in ("imagefolder", "mapfile"):
        for index, (image, label) in pairs:
            (root / str(label)).mkdir(exist_ok=True)
            Image.fromarray(image).save(root / str(label) / f"{index:06}.png")
    if name == "mapfile":
        (root / "map.txt").write_text(
            "".join(f"{label}/{at:06}.png {label}\n" for at, (_, label) in pairs)
        )
    elif name == "ptfiles":
        for index, (image, _) in pairs:
            torch.save(torch.tensor(image), root / f"id-{index}.pt")
        (folder / "labels.json").write_text(
            json.dumps({f"id-{at}": label for at, (_, label) in pairs})
        )
        overrides.append(f"dataset.labels={folder / 'labels.json'}")
    elif name in ("tensors", "python"):
        np.savez(root / "data.npz", images=images, labels=labels)
    elif name == "tfrecord":
        records = (
            example({"image": [png(image)], "label": [label]}) for _, (image, label) in pairs
        )
        (root / "data.tfrecord").write_bytes(framed(records))
    elif name == "mnist":
        _write_idx(root, "train", images, labels, ".gz")
    elif name == "torchvision":
        _write_idx(root / "FashionMNIST" / "raw", "train", images, labels, "")
        _write_idx(root / "FashionMNIST" / "raw", "t10k", images[:4], labels[:4], "")
        overrides.append("dataset.name=FashionMNIST")
    elif name == "cifar":
        records = (bytes([label]) + image.tobytes() * 3 for _, (image, label) in pairs)
        (root / "data_batch_1.bin").write_bytes(b"".join(records))
    elif name in ("csv", "parquet"):
        _write_table(root / f"data.{name}", images.reshape(len(images), -1), labels)
    if name == "python":
        (folder / "generated.py").write_text(_GENERATOR.format(path=str(root / "data.npz")))
        overrides = ["dataset=python", "dataset.factory=generated:samples"]
    return overrides


def png(image: np.ndarray) -> bytes:
    Image.fromarray(image).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def idx(array: np.ndarray) -> bytes:
    return (
        struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
        + array.astype(np.uint8).tobytes()
    )


def _write_idx(
    folder: Path, prefix: str, images: np.ndarray, labels: np.ndarray, suffix: str
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in (("images-idx3", images), ("labels-idx1", labels)):
        (folder / f"{prefix}-{name}-ubyte{suffix}").write_bytes(
            gzip.compress(idx(array)) if suffix else idx(array)
        )


def _write_table(path: Path, values: np.ndarray, labels: np.ndarray) -> None:
    names = [*(f"pixel{index}" for index in range(values.shape[1])), "label"]
    if path.suffix == ".parquet":
        pq.write_table(
            pa.table([*values.T, labels], names), path, row_group_size=max(len(labels) // 3, 1)
        )
        return
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([names, *np.column_stack([values, labels]).tolist()])


def example(features: dict[str, list[Any]]) -> bytes:
    """A `tf.train.Example`, encoded by hand so that it shares no code with the reader."""
    entries = b""
    for name, values in features.items():
        if values and isinstance(values[0], bytes):
            feature = _field(1, b"".join(_field(1, value) for value in values))
        elif values and isinstance(values[0], float):
            feature = _field(2, _field(1, struct.pack(f"<{len(values)}f", *values)))
        else:
            feature = _field(3, _field(1, b"".join(_varint(value % 2**64) for value in values)))
        entries += _field(1, _field(1, name.encode()) + _field(2, feature))
    return _field(1, entries)


def framed(records: Iterable[bytes]) -> bytes:
    return b"".join(
        with_crc(struct.pack("<Q", len(record))) + with_crc(record) for record in records
    )


def with_crc(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15) + (crc << 17) + 0xA282EAD8) % 2**32)


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
