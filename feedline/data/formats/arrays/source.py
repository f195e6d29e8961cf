"""Arrays that share their first axis, as a TensorDataset has them."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.config.schema import DatasetConfig
from feedline.data.formats.arrays.columns import as_dense, as_inputs, as_rows, as_targets, decoded
from feedline.data.formats.arrays.sparse import SparseRows
from feedline.data.formats.infer.targets import InferredSource, Preview, choose_columns, says_parts
from feedline.data.formats.infer.values import (
    Converter,
    infer_input,
    infer_target,
    is_missing,
    preview_of,
)
from feedline.data.formats.tables.column_names import find_column
from feedline.data.source import Chunk, Field, IndexedSource
from feedline.errors import FeedlineError, listing

_Rows = np.ndarray | SparseRows
_ROWS_PREVIEWED = 64


class Arrays(InferredSource, IndexedSource):
    """uint8 arrays in an image's shape are images. `classes` names integer labels.

    An array may also be a tensor, a sparse matrix, a list or a pandas column.
    """

    worth_storing = False

    def __init__(
        self,
        arrays: Mapping[str, Any],
        config: DatasetConfig,
        *,
        files: Sequence[os.PathLike] = (),
        classes: Sequence[str] = (),
    ) -> None:
        self.files = files
        self._place = listing(files) or "the data"
        rows = self._rows_of(arrays, config)
        choice = choose_columns({name: _preview(array) for name, array in rows.items()}, config)
        self._target, self.part_column = choice.target, choice.part_column
        self.doubts = choice.doubts
        if self._target is not None:
            input_names = [name for name in choice.names if name != self._target]
            rows[self._target] = _upright(rows[self._target], [rows[name] for name in input_names])
        used = [*choice.names, *choice.for_split.values()]
        self._length = _shared_length({name: rows[name] for name in used}, self._place)
        self._split_columns = {
            wanted: _one_for_each_row(rows[name], self._title(name), config)
            for wanted, name in choice.for_split.items()
        }
        self._arrays: dict[str, _Rows] = {}
        self._converters: dict[str, Converter] = {}
        for name in choice.names:
            array: _Rows
            if name == self._target:
                array = as_targets(arrays[name], rows[name], self._title(name), config)
                converter = infer_target(name, [array[0]], classes)
                if array.ndim == 2 and not config.reads_as_version_1:
                    converter = replace(converter, field=_named_by(converter.field, arrays[name]))
            else:
                array = as_inputs(rows[name], self._title(name), config)
                converter = infer_input(name, array[np.arange(1)][0])
            self._arrays[name], self._converters[name] = array, converter
        self.fields = [converter.field for converter in self._converters.values()]

    def __len__(self) -> int:
        return self._length

    def read(self, positions: np.ndarray) -> Chunk:
        return {
            name: self._converters[name].order_axes(array[positions], is_batch=True)
            for name, array in self._arrays.items()
        }

    def targets(self) -> _Rows | None:
        return None if self._target is None else self._arrays[self._target]

    def column(self, name: str) -> list[np.ndarray] | None:
        return [self._split_columns[name]] if name in self._split_columns else None

    def locate(self, position: int) -> str:
        return f"{self._place}, index {position}"

    def _title(self, name: str) -> str:
        return f"In {self._place}, the array {name}"

    def _rows_of(self, arrays: Mapping[str, Any], config: DatasetConfig) -> dict[str, _Rows]:
        if not arrays:
            raise FeedlineError(f"There are no arrays in {self._place}.")
        # What is left out may be anything, even no array.
        dropped = {find_column(wanted, list(arrays), "dataset.drop") for wanted in config.drop}
        rows = {}
        for name, values in arrays.items():
            try:
                rows[name] = as_rows(values, self._title(name), config)
            except FeedlineError:
                if name not in dropped:
                    raise
                rows[name] = np.empty(0)
        return rows


def _preview(array: _Rows) -> Preview:
    if isinstance(array, SparseRows) or math.prod(array.shape[1:]) != 1:
        return Preview(is_single=False, is_class=False)
    column = array.reshape(-1)
    preview = preview_of(list(map(_as_text, column[:_ROWS_PREVIEWED].tolist())))
    if not preview.says_parts:
        return preview
    # The first rows may all be of a class that is called train.
    cells = {str(_as_text(cell)) for cell in column.tolist() if not is_missing(cell)}
    return replace(preview, says_parts=says_parts(cells))


def _as_text(cell: object) -> object:
    return cell.decode(errors="replace") if isinstance(cell, bytes) else cell


def _upright(targets: _Rows, inputs: list[_Rows]) -> _Rows:
    """Targets of the shape (1, n), as MATLAB keeps them, beside n inputs."""
    count = len(inputs[0]) if inputs and inputs[0].ndim else 0
    is_one_row = targets.ndim > 1 and len(targets) == 1 and math.prod(targets.shape) == count
    return targets[np.arange(1)].reshape(count) if is_one_row else targets


def _named_by(target: Field, given: object) -> Field:
    """The columns of a DataFrame name the classes, or the numbers."""
    return replace(target, names=tuple(map(str, getattr(given, "columns", ()))))


def _one_for_each_row(array: _Rows, title: str, config: DatasetConfig) -> np.ndarray:
    if math.prod(array.shape[1:]) != 1:
        raise FeedlineError(
            f"{title} has the shape {array.shape}. The split needs one value a row."
        )
    if isinstance(array, SparseRows):
        array = as_dense(array, title)
    column = decoded(array, title, config.encoding).reshape(-1)
    return column.astype(column.dtype.newbyteorder("=")) if not column.dtype.isnative else column


def _shared_length(arrays: dict[str, _Rows], place: str) -> int:
    lengths = {name: len(array) if array.ndim else 0 for name, array in arrays.items()}
    distinct = set(lengths.values())
    if len(distinct) == 1 and 0 not in distinct:
        return distinct.pop()
    described = listing([f"{name} has {length:,}" for name, length in lengths.items()])
    raise FeedlineError(
        f"The arrays in {place} need a row for each sample, but {described or 'there are none'}. "
        "dataset.drop leaves one out."
    )
