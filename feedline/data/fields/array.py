"""Arrays of any shape, which reach the model as they are."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from feedline.data.columns.moments import Moments
from feedline.data.columns.rows import Rows
from feedline.data.fields.base import TrainingRows
from feedline.data.spec import InputSpec
from feedline.errors import FeedlineError

_MEASURED_VALUES = 2**23


class ArrayInput:
    def __init__(self, key: str, name: str, examples: Any) -> None:
        self._key = key
        self.is_uniform = isinstance(examples, np.ndarray)
        kinds = {np.asarray(example).dtype.kind for example in examples}
        dtype = "bool" if kinds == {"b"} else "int64" if kinds <= set("biu") else "float32"
        self.spec = InputSpec(name, "array", np.shape(examples[0]), dtype=dtype)

    def measure(self, training_rows: TrainingRows) -> None:
        shape, moments = self.spec.shape, Moments()
        # Features are on the last axis of a row or a sequence. An image is scaled as a whole.
        width = shape[-1] if len(shape) == 2 or (len(shape) == 1 and self.is_uniform) else None
        for rows in training_rows(min(max(_MEASURED_VALUES // max(math.prod(shape), 1), 64), 1024)):
            column = rows.columns[self._key]
            is_stacked = isinstance(column, np.ndarray) and column.shape[1:] == shape
            arrays = [column] if is_stacked else [np.asarray(value) for value in column]
            if len(shape) == 1 and (is_stacked or all(array.shape == shape for array in arrays)):
                width = shape[0]
            fitting = [one for one in arrays if width is None or one.shape[-1:] == (width,)]
            if fitting:
                moments.add(np.concatenate([array.reshape(-1, width or 1) for array in fitting]))
        self.load_state_dict({"mean": moments.mean.tolist(), "std": moments.std.tolist()})

    def assemble(self, rows: Rows, seed: int | None, locate: Callable[[int], str]) -> np.ndarray:
        batch = stack(rows.columns[self._key], rows.ids, locate, self.spec.name)
        if batch.dtype.kind == "f" and not np.isfinite(batch).all():
            row = np.isfinite(batch).reshape(len(batch), -1).all(axis=1).argmin()
            raise FeedlineError(
                f"{locate(int(rows.ids[row]))}: {self.spec.name} holds NaN or an infinite value. "
                "Fill it in or, for missing values, give the data as a table."
            )
        if batch.dtype.kind == "f" and self.spec.dtype != "float32":
            return batch.astype(np.float32)  # Never round what the first samples did not show.
        return batch.astype(self.spec.dtype, copy=False)

    def finish(self, batch: torch.Tensor, ids: np.ndarray, seed: int | None) -> torch.Tensor:
        return batch

    def describe(self) -> list[tuple[str, str]]:
        shape = " x ".join(map(str, self.spec.shape)) or "one number"
        return [("Array", f"{self.spec.name}: {shape}, {self.spec.dtype}")]

    def state_dict(self) -> dict[str, Any]:
        return {"mean": list(self.spec.mean), "std": list(self.spec.std)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.spec = replace(self.spec, mean=tuple(state["mean"]), std=tuple(state["std"]))


def stack(
    values: Sequence[Any],
    ids: np.ndarray,
    locate: Callable[[int], str],
    name: str,
    remedy: str = "",
) -> np.ndarray:
    if isinstance(values, np.ndarray):
        return values
    arrays = [np.asarray(value) for value in values]
    for position, array in zip(ids.tolist(), arrays, strict=True):
        if array.shape != arrays[0].shape:
            raise FeedlineError(
                f"Samples differ in the shape of {name}: {locate(int(ids[0]))} has "
                f"{arrays[0].shape}, and {locate(position)} has {array.shape}. "
                + (remedy or "To pad them: loader.collate_fn=feedline:pad_collate")
            )
    return np.stack(arrays)
