"""The lines of a list, gathered into arrays so that no Python object is kept for each."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from feedline.data.formats.images.packed_paths import PackedPaths
from feedline.data.formats.infer.labels import LabelCells
from feedline.data.formats.lists.image_list import Line

_LINES_AT_ONCE = 2**13


@dataclass(frozen=True)
class Origin:
    """Where lines come from, and how their cells are to be read."""

    file: Path
    unit: str = "line"
    label_names: Sequence[str] = ()
    #: See `LabelCells.separator`.
    label_separator: str | None = None
    split_names: Sequence[str] = ()
    part_column: str | None = None


@dataclass(frozen=True)
class ListedImages:
    origin: Origin
    paths: PackedPaths
    #: Equal for the lines that name one file.
    hashes: np.ndarray
    numbers: pa.ChunkedArray
    labels: pa.Array
    columns: dict[str, pa.Array]

    def locate(self, position: int) -> str:
        return f"{self.origin.file}, {self.origin.unit} {self.numbers[position].as_py():,}"

    def label_cells(self) -> LabelCells:
        origin = self.origin
        return LabelCells(self.labels, origin.label_names, origin.label_separator, self.locate)

    def take(self, positions: np.ndarray) -> "ListedImages":
        return replace(
            self,
            paths=PackedPaths(map(self.paths.__getitem__, positions.tolist())),
            hashes=self.hashes[positions],
            numbers=self.numbers.take(positions),
            labels=self.labels.take(positions),
            columns={name: cells.take(positions) for name, cells in self.columns.items()},
        )


class _Collector:
    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._paths = PackedPaths()
        self._hashes: list[np.ndarray] = []
        self._numbers: list[pa.Array] = []
        self._labels: list[pa.Array] = []
        self._columns: dict[str, list[pa.Array]] = {name: [] for name in origin.split_names}

    def add(self, lines: list[Line]) -> None:
        numbers, paths, labels, split_cells, _ = zip(*lines, strict=True)
        self._paths.extend(paths)
        self._hashes.append(np.fromiter(map(hash, map(os.path.normpath, paths)), np.int64))
        self._numbers.append(pa.array(numbers, pa.uint32()))
        self._labels.append(pa.array(labels, pa.string()))
        for index, chunks in enumerate(self._columns.values()):
            chunks.append(pa.array([cells[index] for cells in split_cells], pa.string()))

    def finish(self) -> ListedImages:
        return ListedImages(
            self._origin,
            self._paths,
            np.concatenate(self._hashes),
            pa.chunked_array(self._numbers),
            pa.concat_arrays(self._labels),
            {name: pa.concat_arrays(chunks) for name, chunks in self._columns.items()},
        )


def gather(lines: Iterable[Line], origin: Origin, part: str) -> dict[str, ListedImages]:
    """Each part's lines. `part` is that of the lines that have none of their own."""
    collectors: dict[str, _Collector] = {}
    remaining = iter(lines)
    while batch := list(islice(remaining, _LINES_AT_ONCE)):
        lines_of: dict[str, list[Line]] = {}
        for line in batch:
            lines_of.setdefault(line.part or part, []).append(line)
        for name, part_lines in lines_of.items():
            collectors.setdefault(name, _Collector(origin)).add(part_lines)
    return {name: collector.finish() for name, collector in collectors.items()}
