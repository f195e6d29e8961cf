"""A small MindRecord writer, for the built-in sample and the benchmarks. It writes no `.db`."""

import io
import json
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from feedline.data.formats.sample_data import SHAPES, draw_shape

Row = Mapping[str, Any]
_HEADER_BYTES = 2**14


def write_shape_records(folder: Path) -> Path:
    """Two shards of coloured shapes, with the fields that ImageNetToMR writes."""
    random = np.random.default_rng(0)
    rows = []
    for number in range(1000):
        shape = SHAPES[number % len(SHAPES)]
        encoded = io.BytesIO()
        draw_shape(shape, random)[0].save(encoded, "PNG")
        rows.append({"file_name": f"{number:03}.png", "image": encoded.getvalue(), "label": shape})
    write_mindrecord(folder / "shapes" / "shapes.mindrecord", rows, shards=2)
    return folder / "shapes"


def write_mindrecord(
    path: Path, rows: Sequence[Row], *, shards: int = 1, page_bytes: int = 2**22
) -> list[Path]:
    """Version 3.0. The first row gives the schema, in which an array's first axis may vary."""
    columns = {name: _column(rows[0][name]) for name in sorted(rows[0])}
    blob_fields = [name for name in columns if isinstance(rows[0][name], bytes | np.ndarray)]
    names = [path.name] if shards == 1 else [f"{path.name}{index}" for index in range(shards)]
    path.parent.mkdir(parents=True, exist_ok=True)
    for index, name in enumerate(names):
        share = rows[index * len(rows) // shards : (index + 1) * len(rows) // shards]
        pages, content = _pages([_records(row, blob_fields) for row in share], page_bytes, index)
        header_bytes = _HEADER_BYTES + 256 * (len(pages) + len(columns) + shards)
        header = {
            "header_size": header_bytes,
            "index_fields": None,
            "page": pages or None,
            "page_size": page_bytes,
            "schema": [{"blob_fields": blob_fields, "desc": "", "schema": columns}],
            "shard_addresses": names,
            "shard_id": index,
            "statistics": None,
            "version": "3.0",
        }
        start = _after_length(json.dumps(header).encode()).ljust(header_bytes, b"\0")
        path.with_name(name).write_bytes(start + content)
    return [path.with_name(name) for name in names]


def _column(value: object) -> dict[str, Any]:
    if isinstance(value, np.ndarray):
        return {"shape": [-1, *value.shape[1:]], "type": value.dtype.name}
    return {"type": {bytes: "bytes", str: "string", int: "int64", float: "float64"}[type(value)]}


def _records(row: Row, blob_fields: list[str]) -> tuple[bytes, bytes]:
    """A row's blob record and its raw record. The format has a dummy for each."""
    blobs = [_blob(row[name]) for name in blob_fields] or [bytes(4)]
    if len(blobs) > 1:
        blobs = [struct.pack(">Q", len(blob)) + blob for blob in blobs]
    scalars = {name: row[name] for name in sorted(row) if name not in blob_fields} or {"id": 0}
    return _after_length(b"".join(blobs)), _after_length(msgpack.packb(scalars))


def _after_length(data: bytes) -> bytes:
    return struct.pack("<Q", len(data)) + data


def _blob(value: bytes | np.ndarray) -> bytes:
    if isinstance(value, bytes):
        return value
    if value.dtype.kind == "f":
        return value.astype(value.dtype.newbyteorder("<")).tobytes()
    integers = value.reshape(-1).astype("<i8")
    magnitudes = np.where(integers < 0, ~integers, integers)
    codes = np.searchsorted([2**7, 2**15, 2**31], magnitudes, side="right")
    code_bits = np.packbits(np.stack([codes >> 1, codes & 1], axis=1))
    is_kept = np.arange(8) < 1 << codes[:, None]
    kept_bytes = integers.view(np.uint8).reshape(-1, 8)[is_kept]
    return struct.pack(">I", len(integers)) + code_bits.tobytes() + kept_bytes.tobytes()


def _pages(
    records: list[tuple[bytes, bytes]], page_bytes: int, shard_id: int
) -> tuple[list[dict[str, Any]], bytes]:
    """The header's entries and the content. Each row group gets one page of either type."""
    entries: list[dict[str, Any]] = []
    contents: list[bytes] = []
    start = 0
    for group, stop in enumerate(_group_ends(records, page_bytes)):
        for side, page_type in enumerate(("BLOB_DATA", "RAW_DATA")):
            contents.append(b"".join(pair[side] for pair in records[start:stop]))
            is_blob = page_type == "BLOB_DATA"
            entries.append(
                {
                    "end_row_id": stop if is_blob else 0,
                    "page_id": len(entries),
                    "page_size": len(contents[-1]),
                    "page_type": page_type,
                    "page_type_id": group,
                    "row_group_ids": [{"id": 0 if is_blob else group, "offset": 0}],
                    "shard_id": shard_id,
                    "start_row_id": start if is_blob else 0,
                }
            )
        start = stop
    padded = [content.ljust(page_bytes, b"\0") for content in contents[:-1]]
    return entries, b"".join(padded + contents[-1:])


def _group_ends(records: list[tuple[bytes, bytes]], page_bytes: int) -> list[int]:
    ends, used = [], 0
    for index, pair in enumerate(records):
        size = max(map(len, pair))
        if used and used + size > page_bytes:
            ends.append(index)
            used = 0
        used += size
    return [*ends, len(records)] if records else []
