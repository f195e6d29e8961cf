"""Arrays that share their first axis, as a TensorDataset has them."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedline.config.schema import DatasetConfig
from feedline.data.formats.infer_fields import (
    as_array,
    channels_last,
    choose_columns,
    input_field,
    target_field,
)
from feedline.data.formats.tables.column_names import named_column
from feedline.data.source import Chunk, IndexedSource
from feedline.errors import FeedlineError, listing


class Arrays(IndexedSource):
    """uint8 arrays in an image's shape are images. `classes` names integer labels."""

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
        names, self._target = choose_columns(list(arrays), config)
        self._arrays = {name: np.asarray(as_array(arrays[name])) for name in names}
        of_split = [(one, named_column(one, list(arrays))) for one in (config.group, config.time)]
        self._of_split = {key: np.asarray(as_array(arrays[one])) for key, one in of_split if one}
        lengths = {name: len(array) if array.ndim else 0 for name, array in self._arrays.items()}
        if len(set(lengths.values())) != 1 or 0 in lengths.values():
            found = listing([f"{name} has {length:,}" for name, length in lengths.items()])
            raise FeedlineError(
                f"The arrays in {self._place} need a row for each sample, but "
                f"{found or 'there are none'}. "
                "dataset.drop leaves one out."
            )
        self.fields = []
        for name, array in self._arrays.items():
            if array.dtype.kind in "SO":
                self._arrays[name] = array = array.astype(str)
            if array.dtype.kind not in "biufU":
                raise FeedlineError(
                    f"{self._place}: {name} is {array.dtype}, which no model takes."
                )
            if name == self._target:
                field = target_field(name, [array[0]], classes)
                self._arrays[name] = array.reshape(-1) if array[0].size == 1 else array
            else:
                field = input_field(name, array[0])
            if field.kind == "image" and array.ndim == 4:
                self._arrays[name] = channels_last(array)
            self.fields = [*self.fields, field]

    def __len__(self) -> int:
        return len(self._arrays[self.fields[0].name])

    def read(self, positions: np.ndarray) -> Chunk:
        return {name: array[positions] for name, array in self._arrays.items()}

    def targets(self) -> Any:
        return self._arrays.get(self._target or "")

    def column(self, name: str) -> list[np.ndarray] | None:
        return [self._of_split[name].reshape(-1)] if name in self._of_split else None

    def locate(self, position: int) -> str:
        return f"{self._place}, index {position}"
