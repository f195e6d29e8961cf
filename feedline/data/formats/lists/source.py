"""Map files and manifests as sources of images."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path

import pyarrow as pa

from feedline.config.schema import Auto, DatasetConfig
from feedline.data.formats.images.packed_paths import PackedPaths
from feedline.data.formats.images.source import ImageFiles
from feedline.data.formats.infer.labels import CELL_SEPARATOR, LabelCells, Target, infer_targets
from feedline.data.formats.lists.listed_paths import ListedPaths
from feedline.data.formats.lists.manifest import is_manifest, read_manifest
from feedline.data.formats.lists.map_layout import MapLayout, infer_layout
from feedline.data.formats.lists.map_lines import Line, MapReader
from feedline.data.formats.tables.text.pieces import TextFile
from feedline.data.targets.label_forms import label_form
from feedline.errors import FeedlineError
from feedline.files.listing import existing_path

_LINES_AT_ONCE = 2**13


def map_file_sources(
    files: Mapping[str, Sequence[Path]],
    config: DatasetConfig,
    *,
    root: str | None = None,
    extension: str | None = None,
    header: Auto | bool = "auto",
) -> dict[str, ImageFiles]:
    """A source for each part's list of images. A manifest may give several parts.

    Relative paths start from `root`, or else from the list's folder. `extension` completes them.
    """
    parts: dict[str, _LineCollector] = {}
    layouts = []
    for part, candidates in files.items():
        file = TextFile.from_config(_only_file(candidates), config)
        paths = ListedPaths(
            existing_path(root, "dataset.root") if root else file.path.parent, extension
        )
        if is_manifest(file):
            _collect_manifest(file, paths, part, parts)
        else:
            layout = infer_layout(file, paths, config, header)
            layouts.append(layout)
            parts[part] = _collect_map_file(file, paths, layout)
    targets: dict[str, Target] = {}
    if config.has_target:
        cells = {part: lines.label_cells() for part, lines in parts.items()}
        targets = infer_targets(cells, label_form(config))
    notes = [note for layout in layouts for note in layout.notes]
    has_split_column = any(layout.split_column is not None for layout in layouts)
    split_name = (config.group or config.time) if has_split_column else None
    return {
        part: lines.source(targets.get(part), notes, split_name) for part, lines in parts.items()
    }


class _LineCollector:
    """Gathers one part's lines into arrays, so that no Python object is kept for each."""

    def __init__(self, file: Path, label_names: Sequence[str], *, lists_labels: bool) -> None:
        self._file = file
        self._label_names = label_names
        self._lists_labels = lists_labels
        self._paths = PackedPaths()
        self._line_numbers: list[pa.Array] = []
        self._labels: list[pa.Array] = []
        self._split_cells: list[pa.Array] = []

    def add(self, lines: Iterable[Line]) -> None:
        remaining = iter(lines)
        while batch := list(islice(remaining, _LINES_AT_ONCE)):
            self._paths.extend(line.path for line in batch)
            self._line_numbers.append(pa.array([line.number for line in batch], pa.uint32()))
            self._labels.append(pa.array([CELL_SEPARATOR.join(line.labels) for line in batch]))
            if batch[0].split_cell is not None:
                self._split_cells.append(pa.array([line.split_cell for line in batch]))

    def label_cells(self) -> LabelCells:
        line_numbers = pa.chunked_array(self._line_numbers, pa.uint32())
        locate = partial(_locate, self._file, line_numbers)
        return LabelCells(_joined(self._labels), self._label_names, self._lists_labels, locate)

    def source(self, target: Target | None, notes: list[str], split_name: str | None) -> ImageFiles:
        return ImageFiles(
            self._paths,
            target.labels if target else None,
            notes=notes,
            listed_in=self._file,
            target=target.field if target else None,
            columns={split_name: self._split_column()} if split_name else {},
        )

    def _split_column(self) -> pa.Array:
        """It is missing throughout where this part's file lacks the column."""
        if not self._split_cells:
            return pa.nulls(len(self._paths), pa.string())
        return _joined(self._split_cells)


def _only_file(candidates: Sequence[Path]) -> Path:
    if len(candidates) > 1:
        first, second, *_ = candidates
        raise FeedlineError(
            f"Several files could be the map, such as {first} and {second}. Name one."
        )
    return candidates[0]


def _collect_map_file(file: TextFile, paths: ListedPaths, layout: MapLayout) -> _LineCollector:
    label_names = [layout.names[column] for column in layout.label_columns]
    collector = _LineCollector(file.path, label_names, lists_labels=layout.lists_labels)
    collector.add(MapReader(file, layout, paths).lines())
    return collector


def _collect_manifest(
    file: TextFile, paths: ListedPaths, file_part: str, parts: dict[str, _LineCollector]
) -> None:
    """Add each line to its part in `parts`."""
    for part, group in groupby(read_manifest(file, paths, file_part), key=itemgetter(0)):
        if part not in parts:
            parts[part] = _LineCollector(file.path, [], lists_labels=True)
        parts[part].add(line for _, line in group)


def _joined(texts: list[pa.Array]) -> pa.Array:
    return pa.chunked_array(texts, pa.string()).combine_chunks()


def _locate(file: Path, line_numbers: pa.ChunkedArray, position: int) -> str:
    return f"{file}, line {line_numbers[position].as_py():,}"
