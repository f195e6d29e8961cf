"""Arrays that share their first axis, as a TensorDataset has them."""

import os
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike

from feedline.config.schema import DatasetConfig
from feedline.data.formats.infer.targets import choose_columns
from feedline.data.formats.infer.values import NUMERIC_KINDS, as_array, infer_input, infer_target
from feedline.data.formats.tables.column_names import find_optional_column
from feedline.data.source import Chunk, IndexedSource
from feedline.errors import FeedlineError, listing

_NamedArrays = Mapping[str, ArrayLike | torch.Tensor]


class Arrays(IndexedSource):
    """uint8 arrays in an image's shape are images. `classes` names integer labels."""

    worth_storing = False

    def __init__(
        self,
        arrays: _NamedArrays,
        config: DatasetConfig,
        *,
        files: Sequence[os.PathLike] = (),
        classes: Sequence[str] = (),
    ) -> None:
        self.files = files
        self._place = listing(files) or "the data"
        names, self._target = choose_columns(list(arrays), config)
        chosen = {name: np.asarray(as_array(arrays[name])) for name in names}
        self._split_columns = _split_columns(arrays, config)
        self._length = _shared_length(chosen, self._place)
        self._arrays: dict[str, np.ndarray] = {}
        fields = []
        for name, array in chosen.items():
            array = _as_numbers_or_text(array, name, self._place)
            if name == self._target:
                converter = infer_target(name, [array[0]], classes)
                if array[0].size == 1:
                    array = array.reshape(-1)
            else:
                converter = infer_input(name, array[0])
            self._arrays[name] = converter.order_axes(array, is_batch=True)
            fields.append(converter.field)
        self.fields = fields

    def __len__(self) -> int:
        return self._length

    def read(self, positions: np.ndarray) -> Chunk:
        return {name: array[positions] for name, array in self._arrays.items()}

    def targets(self) -> np.ndarray | None:
        return None if self._target is None else self._arrays[self._target]

    def column(self, name: str) -> list[np.ndarray] | None:
        if name not in self._split_columns:
            return None
        return [self._split_columns[name].reshape(-1)]

    def locate(self, position: int) -> str:
        return f"{self._place}, index {position}"


def _split_columns(arrays: _NamedArrays, config: DatasetConfig) -> dict[str, np.ndarray]:
    """The arrays that `split.group` and `split.time` name, under the names that those give."""
    columns = {}
    for wanted in (config.group, config.time):
        name = find_optional_column(wanted, list(arrays))
        if wanted is not None and name:
            columns[wanted] = np.asarray(as_array(arrays[name]))
    return columns


def _shared_length(arrays: dict[str, np.ndarray], place: str) -> int:
    lengths = {name: len(array) if array.ndim else 0 for name, array in arrays.items()}
    distinct = set(lengths.values())
    if len(distinct) == 1 and 0 not in distinct:
        return distinct.pop()
    described = listing([f"{name} has {length:,}" for name, length in lengths.items()])
    raise FeedlineError(
        f"The arrays in {place} need a row for each sample, but {described or 'there are none'}. "
        "dataset.drop leaves one out."
    )


def _as_numbers_or_text(array: np.ndarray, name: str, place: str) -> np.ndarray:
    holds_bytes_or_objects = array.dtype.kind in "SO"
    if holds_bytes_or_objects:
        return array.astype(str)
    holds_text = array.dtype.kind == "U"
    if holds_text or array.dtype.kind in NUMERIC_KINDS:
        return array
    raise FeedlineError(f"{place}: {name} is {array.dtype}, which no model takes.")
