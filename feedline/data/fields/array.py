"""Arrays of any shape, which reach the model as they are, or padded if they are sequences."""

import logging
import math
from dataclasses import replace

import numpy as np

from feedline.data.columns.moments import Moments
from feedline.data.columns.rows import Column, Locate, Rows
from feedline.data.fields.base import (
    CodecContext,
    FieldCodec,
    FieldGroup,
    ModelInput,
    State,
    TrainingRows,
)
from feedline.data.fields.explained import ExplainContext, ExplainedArray, ExplainedInput
from feedline.data.fields.extras import Codebook
from feedline.data.fields.heat_maps import ExplainedPicture
from feedline.data.source import Field
from feedline.data.spec import InputSpec
from feedline.errors import FeedlineError, listing

log = logging.getLogger(__name__)
_MEASURED_VALUES = 2**23
_FEWEST_MEASURED, _MOST_MEASURED = 64, 1024
_VALUES_FOR_THE_LENGTH, _MOST_FOR_THE_LENGTH = 2**26, 2**16
#: A square array of at least this size is a grey image, as it is for `model=auto`.
_SMALLEST_PICTURE = 16
_MOST_CHANNELS = 4
_PAD_THEM = "To pad them: loader.collate_fn=feedline:pad_collate"


class ArrayCodec(FieldCodec):
    kinds = ("sequence",)
    decodes = False
    integers_are_indices = False

    def __init__(self, group: FieldGroup, context: CodecContext) -> None:
        super().__init__(group, context)
        examples = context.examples.columns[self.column]
        self._is_uniform = isinstance(examples, np.ndarray)
        self._shape = np.shape(examples[0])
        self._dtype = _model_dtype(examples)
        self._may_pad = group.fields[0].kind == "sequence"

    @classmethod
    def example(cls, count: int, random: np.random.Generator) -> dict[Field, Column]:
        return {Field("signal", "array"): random.normal(size=(count, 12, 3))}

    def fit(self, training_rows: TrainingRows, codebook: Codebook | None) -> State:
        shapes = self._shapes(training_rows) if self._may_pad else set()
        if len(shapes) < 2:
            return self._statistics(training_rows)
        moments = Moments()
        padded_shape = np.max(list(shapes), axis=0).tolist()
        has_features = len(padded_shape) == 2 and len({shape[1] for shape in shapes}) == 1
        for rows in training_rows(_MOST_MEASURED):
            width = padded_shape[1] if has_features else 1
            arrays = [np.reshape(value, (-1, width)) for value in rows.columns[self.column]]
            if any(map(len, arrays)):
                moments.add(np.concatenate(arrays))
        return {"mean": moments.mean.tolist(), "std": moments.std.tolist(), "padded": padded_shape}

    def _shapes(self, training_rows: TrainingRows) -> set[tuple[int, ...]]:
        count = _VALUES_FOR_THE_LENGTH // max(math.prod(self._shape), 1)
        most = min(max(count, _MOST_MEASURED), _MOST_FOR_THE_LENGTH)
        columns = (rows.columns[self.column] for rows in training_rows(most))
        return {np.shape(value) for column in columns for value in column}

    def _statistics(self, training_rows: TrainingRows) -> State:
        """The mean and deviation of each feature or, if the array has no feature axis, of all."""
        shape, moments = self._shape, Moments()
        # The last axis of a sequence holds features. So does a vector, if its length is fixed.
        has_features = len(shape) == 2 or (len(shape) == 1 and self._is_uniform)
        count = _MEASURED_VALUES // max(math.prod(shape), 1)
        for rows in training_rows(min(max(count, _FEWEST_MEASURED), _MOST_MEASURED)):
            column = rows.columns[self.column]
            is_stacked = isinstance(column, np.ndarray) and column.shape[1:] == shape
            arrays = [column] if is_stacked else [np.asarray(value) for value in column]
            if len(shape) == 1 and (is_stacked or all(array.shape == shape for array in arrays)):
                has_features = True
            if has_features:
                arrays = [array for array in arrays if array.shape[-1:] == shape[-1:]]
            if arrays:
                width = shape[-1] if has_features else 1
                moments.add(np.concatenate([array.reshape(-1, width or 1) for array in arrays]))
        return {"mean": moments.mean.tolist(), "std": moments.std.tolist()}

    def model_input(self, state: State, codebook: Codebook | None) -> "ArrayInput":
        mean, std = tuple(state["mean"]), tuple(state["std"])
        spec = InputSpec(self.name, "array", self._shape, mean=mean, std=std, dtype=self._dtype)
        if "padded" in state:
            return PaddedInput(self.column, replace(spec, shape=tuple(state["padded"])), state)
        return ArrayInput(self.column, spec, state, is_uniform=self._is_uniform)


class ArrayInput(ModelInput):
    def __init__(self, column: str, spec: InputSpec, state: State, *, is_uniform: bool) -> None:
        super().__init__(column, spec, state)
        self.is_uniform = is_uniform

    def assemble(self, rows: Rows, seed: int | None, locate: Locate) -> np.ndarray:
        batch = self._stacked(rows, locate)
        if batch.dtype.kind != "f":
            return batch.astype(self.spec.dtype, copy=False)
        if not np.isfinite(batch).all():
            row = np.isfinite(batch).reshape(len(batch), -1).all(axis=1).argmin()
            raise FeedlineError(
                f"{locate(int(rows.ids[row]))}: {self.spec.name} holds NaN or an infinite value. "
                "Fill it in or, for missing values, give the data as a table."
            )
        # Floats stay floats, even if the first samples held only whole numbers.
        return batch.astype(np.float32, copy=False)

    def _stacked(self, rows: Rows, locate: Locate) -> np.ndarray:
        return stack(rows.columns[self.column], rows.ids, locate, self.spec.name, _PAD_THEM)

    def describe(self) -> list[tuple[str, str]]:
        shape = " x ".join(map(str, self.spec.shape)) or "one number"
        return [("Array", f"{self.spec.name}: {shape}, {self.spec.dtype}")]

    def check_new_data(self, trained: InputSpec | None) -> None:
        if trained and self.spec.shape != trained.shape:
            raise FeedlineError(
                f"The run was trained on the shape {listing(trained.shape)}, "
                f"but {self.spec.name} has {listing(self.spec.shape)}."
            )

    def explained(self, context: ExplainContext) -> ExplainedInput:
        shape = self.spec.shape
        is_square = len(shape) == 2 and shape[0] == shape[1] >= _SMALLEST_PICTURE
        if is_square or len(shape) == 3:
            return ExplainedPicture(
                self.spec, has_channels_last=shape[-1] <= _MOST_CHANNELS < shape[0]
            )
        return ExplainedArray(self.spec) if len(shape) <= 2 else ExplainedInput(self.spec)


class PaddedInput(ArrayInput):
    """Sequences that end in zeros, so that all are as long as the longest in training."""

    def __init__(self, column: str, spec: InputSpec, state: State) -> None:
        super().__init__(column, spec, state, is_uniform=True)
        self.default_model = "sequence" if len(spec.shape) <= 2 else None
        self._has_warned = False

    def _stacked(self, rows: Rows, locate: Locate) -> np.ndarray:
        shape, column = self.spec.shape, rows.columns[self.column]
        batch = np.zeros((len(rows), *shape), self.spec.dtype)
        for position, padded, value in zip(rows.ids.tolist(), batch, column, strict=True):
            if np.ndim(value) != len(shape):
                raise FeedlineError(
                    f"The run was trained on shapes up to {shape}, but {self.spec.name} has "
                    f"{np.shape(value)} in {locate(position)}."
                )
            kept = tuple(map(slice, map(min, value.shape, shape)))
            padded[kept] = value[kept]
            if padded[kept].size < value.size and not self._has_warned:
                self._has_warned = True
                log.warning(
                    f"{locate(position)}: {self.spec.name} has the shape {value.shape}. It is cut "
                    f"to {shape}, the longest in training, and so is any other that is longer."
                )
        return batch

    def describe(self) -> list[tuple[str, str]]:
        return [(title, f"{line}, padded with zeros") for title, line in super().describe()]


def stack(column: Column, ids: np.ndarray, locate: Locate, name: str, remedy: str) -> np.ndarray:
    """One dense array of the samples, which must agree in shape."""
    if isinstance(column, np.ndarray):
        return column
    arrays = [np.asarray(value) for value in column]
    for position, array in zip(ids.tolist(), arrays, strict=True):
        if array.shape != arrays[0].shape:
            raise FeedlineError(
                f"Samples differ in the shape of {name}: {locate(int(ids[0]))} has "
                f"{arrays[0].shape}, and {locate(position)} has {array.shape}. {remedy}"
            )
    return np.stack(arrays)


def _model_dtype(examples: Column) -> str:
    type_codes = {np.asarray(example).dtype.kind for example in examples}
    if type_codes == {"b"}:
        return "bool"
    return "int64" if type_codes <= set("biu") else "float32"
