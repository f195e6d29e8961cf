"""A file with one array for each sample."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from feedline.config.schema import DatasetConfig
from feedline.data.columns.categories import as_text
from feedline.data.columns.rows import Column
from feedline.data.formats.arrays.files import ALWAYS_UNPACKED, load_arrays
from feedline.data.formats.arrays.recognition import ArrayLayout, array_layout
from feedline.data.formats.infer.labels import Labels, label_field
from feedline.data.formats.infer.values import NUMERIC_KINDS, infer_input
from feedline.data.source import Chunk, IndexedSource
from feedline.errors import DamagedSample
from feedline.files.system import read_ahead

# The input's field is inferred from the first of this many files that can be read.
_FILES_TRIED = 20


class ArrayFiles(IndexedSource):
    """`labels` are as `infer_labels` gives them, or None to load without a target."""

    has_file_names = True

    @staticmethod
    def layout_at(config: DatasetConfig) -> ArrayLayout | None:
        """Whether `config.path` holds such files, files with rows for `Arrays`, or neither."""
        return array_layout(config)

    def __init__(
        self,
        paths: Sequence[Path],
        labels: Labels | None,
        *,
        damaged: Mapping[int, str] | None = None,
        listed_in: Sequence[Path] = (),
        max_bytes: int = ALWAYS_UNPACKED,
        columns: Mapping[str, Sequence[str]] | None = None,
        part_column: str | None = None,
    ) -> None:
        """`damaged` has a message for each position that is known to be unusable.

        `listed_in` are the files that list the samples and their labels. `max_bytes` is as
        for `load_arrays`. `columns` are those that the split may ask for, such as `part_column`.
        """
        self._paths = np.array([str(path) for path in paths])
        self._labels = labels
        self._damaged = damaged or {}
        self._listed_in = listed_in
        self._max_bytes = max_bytes
        self._columns = {name: as_text(cells) for name, cells in (columns or {}).items()}
        self.part_column = part_column
        self._input = infer_input("x", self._first_readable())
        targets = [] if labels is None else [label_field(labels)]
        self.fields = [self._input.field, *targets]

    @property
    def files(self) -> list[Path | str]:  # type: ignore[override]
        return [*self._listed_in, *self._paths.tolist()]

    def __len__(self) -> int:
        return len(self._paths)

    def targets(self) -> Labels | None:
        return self._labels

    def column(self, name: str) -> list[Column] | None:
        return [self._columns[name]] if name in self._columns else None

    def locate(self, position: int) -> str:
        return str(self._paths[position])

    def read(self, positions: np.ndarray) -> Chunk:
        paths = read_ahead(self._paths[position] for position in positions.tolist())
        arrays = [
            self._input.order_axes(self._load(position), is_batch=False)
            for position, _ in zip(positions.tolist(), paths, strict=True)
        ]
        labels = None if self._labels is None else self._labels.take(positions)
        return {"x": arrays, "label": labels}

    def _load(self, position: int) -> np.ndarray:
        if position in self._damaged:
            raise DamagedSample(self._damaged[position])
        arrays = list(load_arrays(Path(self._paths[position]), max_bytes=self._max_bytes).values())
        if len(arrays) != 1 or arrays[0].dtype.kind not in NUMERIC_KINDS:
            raise DamagedSample(f"{self.locate(position)} must hold one array of numbers.")
        # The copy lets go of the file, which may be memory-mapped.
        return np.array(arrays[0])

    def _first_readable(self) -> np.ndarray:
        for position in range(min(len(self), _FILES_TRIED) - 1):
            with suppress(DamagedSample):
                return self._load(position)
        # The last try is the last file, and its failure is reported.
        return self._load(len(self) - 1)
