"""Writes the same labelled images in every format. The tests use it too."""

import csv
import gzip
import io
import json
import sqlite3
import struct
import tarfile
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image

from feedline.data.formats.records.mind.writer import write_mindrecord

FORMATS = (
    "imagefolder",
    "mapfile",
    "ptfiles",
    "tensors",
    "tfrecord",
    "mindrecord",
    "webdataset",
    "mnist",
    "cifar",
    "torchvision",
    "python",
    "csv",
    "parquet",
    "json",
    "feather",
    "sqlite",
    "excel",
)
TABLES = ("csv", "parquet", "json", "feather", "sqlite", "excel")
_GENERATOR = """
import numpy as np

def samples():
    with np.load({path!r}) as arrays:
        yield from zip(arrays["images"], arrays["labels"].tolist())
"""


def write(name: str, folder: Path, images: np.ndarray, labels: np.ndarray) -> list[str]:
    """Write grey images in the format `name`, and return the overrides that read them.

    All formats have the same order if the labels are sorted. `cifar` takes 32 x 32 only, and
    `python` must be run from `folder`.
    """
    root = folder / name
    root.mkdir(parents=True)
    overrides = [f"dataset={name}", f"dataset.path={root}"]
    samples = list(enumerate(zip(images, labels.tolist(), strict=True)))
    if name in ("imagefolder", "mapfile"):
        for index, (image, label) in samples:
            (root / str(label)).mkdir(exist_ok=True)
            Image.fromarray(image).save(root / str(label) / f"{index:06}.png")
    if name == "mapfile":
        (root / "map.txt").write_text(
            "".join(f"{label}/{index:06}.png {label}\n" for index, (_, label) in samples)
        )
    elif name == "ptfiles":
        for index, (image, _) in samples:
            torch.save(torch.tensor(image), root / f"id-{index}.pt")
        (folder / "labels.json").write_text(
            json.dumps({f"id-{index}": label for index, (_, label) in samples})
        )
        overrides.append(f"dataset.labels={folder / 'labels.json'}")
    elif name in ("tensors", "python"):
        np.savez(root / "data.npz", images=images, labels=labels)
    elif name == "tfrecord":
        records = (
            example({"image": [png(image)], "label": [label]}) for _, (image, label) in samples
        )
        (root / "data.tfrecord").write_bytes(framed(records))
    elif name == "mindrecord":
        rows = [{"image": png(image), "label": label} for _, (image, label) in samples]
        write_mindrecord(root / "data.mindrecord", rows)
    elif name == "webdataset":
        for start in range(0, len(samples), 9):
            members = [
                (f"{index:06}.{suffix}", content)
                for index, (image, label) in samples[start : start + 9]
                for suffix, content in (("png", png(image)), ("cls", b"%d" % label))
            ]
            (root / f"shard-{start:06}.tar").write_bytes(tar(members))
    elif name == "mnist":
        _write_idx(root, "train", images, labels, ".gz")
    elif name == "torchvision":
        _write_idx(root / "FashionMNIST" / "raw", "train", images, labels, "")
        _write_idx(root / "FashionMNIST" / "raw", "t10k", images[:4], labels[:4], "")
        overrides.append("dataset.name=FashionMNIST")
    elif name == "cifar":
        records = (bytes([label]) + image.tobytes() * 3 for _, (image, label) in samples)
        (root / "data_batch_1.bin").write_bytes(b"".join(records))
    elif name == "excel":
        _write_table(root / "data.xlsx", images.reshape(len(images), -1), labels)
    elif name in TABLES:
        _write_table(root / f"data.{name}", images.reshape(len(images), -1), labels)
    if name == "python":
        (folder / "generated.py").write_text(_GENERATOR.format(path=str(root / "data.npz")))
        overrides = ["dataset=python", "dataset.factory=generated:samples"]
    return overrides


def png(image: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(image).save(file, "PNG")
    return file.getvalue()


def tar(members: Iterable[tuple[str, bytes]], form: int = tarfile.PAX_FORMAT) -> bytes:
    """The content of a tar file with these names and contents."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=form) as archive:
        for name, content in members:
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return file.getvalue()


def idx(array: np.ndarray) -> bytes:
    """The array in MNIST's IDX format."""
    uint8_code = 8
    header = struct.pack(f">4B{array.ndim}I", 0, 0, uint8_code, array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


def _write_idx(
    folder: Path, prefix: str, images: np.ndarray, labels: np.ndarray, suffix: str
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in (("images-idx3", images), ("labels-idx1", labels)):
        content = gzip.compress(idx(array)) if suffix else idx(array)
        (folder / f"{prefix}-{name}-ubyte{suffix}").write_bytes(content)


def _write_table(path: Path, values: np.ndarray, labels: np.ndarray) -> None:
    names = [*(f"pixel{index}" for index in range(values.shape[1])), "label"]
    if path.suffix == ".parquet":
        pq.write_table(
            pa.table([*values.T, labels], names), path, row_group_size=max(len(labels) // 3, 1)
        )
        return
    if path.suffix == ".feather":
        table = pa.table([*values.T, labels], names)
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table, max_chunksize=2**16)
        return
    rows = np.column_stack([values, labels]).tolist()
    if path.suffix == ".sqlite":
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(f"CREATE TABLE images ({','.join(names)})")
            database.executemany(f"INSERT INTO images VALUES ({','.join('?' * len(names))})", rows)
        return
    if path.suffix == ".xlsx":
        workbook = openpyxl.Workbook(write_only=True)
        sheet = workbook.create_sheet()
        for row in [names, *rows]:
            sheet.append(row)
        workbook.save(path)
        return
    with path.open("w", newline="") as file:
        if path.suffix == ".json":
            file.writelines(json.dumps(dict(zip(names, row, strict=True))) + "\n" for row in rows)
        else:
            csv.writer(file).writerows([names, *rows])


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
    """The content of a TFRecord file: each record after its length, both with a checksum."""
    return b"".join(
        with_crc(struct.pack("<Q", len(record))) + with_crc(record) for record in records
    )


def with_crc(data: bytes) -> bytes:
    """The data followed by TFRecord's masked CRC-32C of it."""
    crc = google_crc32c.value(data)
    masked_crc = ((crc >> 15) + (crc << 17) + 0xA282EAD8) % 2**32
    return data + struct.pack("<I", masked_crc)


def _field(number: int, content: bytes) -> bytes:
    """A length-delimited field of a protobuf message."""
    length_delimited = 2
    tag = number << 3 | length_delimited
    return _varint(tag) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    """Protobuf's integer: seven bits to a byte, with the top bit set in all but the last."""
    if value < 0x80:
        return bytes([value])
    return bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
