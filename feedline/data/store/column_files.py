"""Decoded samples on disk: a file for each column, appended to and then memory-mapped.

`state.json` says how much of each file counts, and is replaced in one step. So a build that is
killed goes on from its last commit.
"""

import copy
import json
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

from feedline.data.columns.rows import Rows
from feedline.data.store.cache import STATE_FILE
from feedline.files.writing import write_text

VERSION = 1
_SHAPES = ".shapes"


class Unstorable(Exception):
    """The samples differ in a way that one column cannot hold."""


class StoreWriter:
    def __init__(self, folder: Path, source: str) -> None:
        self.folder, self._source = folder, source
        self.columns: dict[str, dict[str, Any]] = {}
        #: What the builder said at the last commit.
        self.progress: dict[str, Any] | None = None
        self.was_damaged = False
        try:
            state = json.loads((folder / STATE_FILE).read_bytes())
            content = state["content"]
            if state["crc"] != _json_crc(content):
                raise ValueError
            for name, column in content["columns"].items():
                if _file_crc(folder / name, column["size"]) != column["crc"]:
                    raise ValueError
            self.columns, self.progress = content["columns"], content["progress"]
        except (OSError, ValueError, KeyError, TypeError):
            self.was_damaged = (folder / STATE_FILE).exists()
            self.clear()
        self._committed = copy.deepcopy(self.columns)

    def size(self) -> int:
        return sum(column["size"] for column in self.columns.values())

    def append(self, name: str, values: Any, *, ragged: bool = False) -> None:
        if not ragged:
            self._write(name, values)
        elif isinstance(values, np.ndarray):
            self._write(
                name + _SHAPES,
                np.tile(np.array((1, *values.shape[1:]), np.int64), (len(values), 1)),
            )
            self._write(name, values.reshape(-1))
        else:
            arrays = [np.asarray(value) for value in values]
            if len({(array.dtype, array.ndim) for array in arrays}) > 1:
                raise Unstorable
            self._write(name + _SHAPES, np.array([(1, *one.shape) for one in arrays], np.int64))
            self._write(name, np.concatenate([array.reshape(-1) for array in arrays]))

    def _write(self, name: str, array: np.ndarray) -> None:
        form = [array.dtype.str, *array.shape[1:]]
        column = self.columns.setdefault(name, {"form": form, "size": 0, "crc": 0})
        if column["form"] != form or array.dtype.hasobject:
            raise Unstorable
        content = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        path = self.folder / name
        # A new file, never a truncated one: another run may have the old one mapped.
        if not column["size"]:
            path.unlink(missing_ok=True)
        with path.open("r+b" if column["size"] else "wb") as file:
            file.seek(column["size"])
            file.write(content)
        column["size"] += len(content)
        column["crc"] = crc32(content, column["crc"])

    def commit(self, progress: dict[str, Any]) -> None:
        content = {"columns": self.columns, "progress": progress}
        state = {"source": self._source, "content": content, "crc": _json_crc(content)}
        write_text(self.folder / STATE_FILE, json.dumps(state))
        self.progress, self._committed = progress, copy.deepcopy(self.columns)

    def roll_back(self) -> None:
        self.columns = self._committed

    def clear(self) -> None:
        self.columns, self.progress = {}, None
        for file in self.folder.glob("*"):
            with suppress(OSError):
                file.unlink()


class Store:
    """Reads the committed columns. Damaged samples take no row."""

    def __init__(self, writer: StoreWriter, damaged: list[int], without: str) -> None:
        self._folder, self._forms = writer.folder, writer.columns
        self._keys = [key for key in self._forms if key != without and not key.endswith(_SHAPES)]
        self._damaged = np.array(sorted(damaged), np.int64)
        self.size = writer.size()
        self._columns  # noqa: B018 (mapped now, so that a folder deleted later does not matter)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_columns"}

    @cached_property
    def _columns(self) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        for key in self._keys:
            columns[key] = mapped(self._folder, key, self._forms[key])
            if shapes := self._forms.get(key + _SHAPES):
                columns[key] = _shaped(columns[key], mapped(self._folder, key + _SHAPES, shapes))
        return columns

    def gather(self, positions: np.ndarray) -> Rows:
        index = positions - np.searchsorted(self._damaged, positions)
        return Rows(positions, {key: one.take(index, 0) for key, one in self._columns.items()})


def mapped(folder: Path, name: str, column: dict[str, Any]) -> np.ndarray:
    dtype, *shape = column["form"]
    if not column["size"]:
        return np.empty((0, *shape), dtype)
    content = np.asarray(np.memmap(folder / name, np.uint8, "r", shape=column["size"]))
    return content.view(dtype).reshape(-1, *shape)


def _shaped(values: np.ndarray, shapes: np.ndarray) -> Any:
    if (shapes == shapes[0]).all():
        return values.reshape(len(shapes), *shapes[0, 1:])
    return _Ragged(values, shapes)


class _Ragged:
    def __init__(self, values: np.ndarray, shapes: np.ndarray) -> None:
        self._values, self._shapes = values, shapes[:, 1:]
        self._starts = np.concatenate([[0], np.cumsum(shapes.prod(axis=1))])

    def take(self, index: np.ndarray, axis: int) -> list[np.ndarray]:
        return [
            self._values[self._starts[row] : self._starts[row + 1]].reshape(self._shapes[row])
            for row in index.tolist()
        ]


def _json_crc(content: Any) -> int:
    return crc32(json.dumps(content).encode())


def _file_crc(path: Path, size: int) -> int:
    crc = 0
    with path.open("rb") as file:
        while size and (block := file.read(min(size, 1 << 20))):
            crc, size = crc32(block, crc), size - len(block)
    return -1 if size else crc
