"""Picks a model family from the shape of the data, unless the task or the input names one."""

from feedline import DataSpec
from feedline.nn import dense, holds_ngrams

# A square array of at least this size is taken for a grey image rather than for a sequence.
_MIN_IMAGE_SIZE = 16

model_for_outputs = dense.model_for_outputs


def choose(spec: DataSpec) -> str:
    if spec.default_model:
        return spec.default_model
    if spec.forecast:
        return "forecaster"
    if spec.is_mixed:
        return "text" if all(map(holds_ngrams, spec.inputs)) else "fusion"
    if len(spec.inputs) > 1:
        return "sequence" if _is_padded_sequence(spec) else "mlp"
    has_columns = spec.inputs[0].has_columns
    axis_count = len(spec.shape)
    if axis_count == 2:
        height, width = spec.shape
        is_square = not has_columns and height == width and height >= _MIN_IMAGE_SIZE
        return "cnn" if is_square else "sequence"
    if axis_count == 3:
        return "cnn"
    return "mlp"


def _is_padded_sequence(spec: DataSpec) -> bool:
    """Whether the inputs are a sequence and a mask with one boolean for each of its steps."""
    if len(spec.inputs) != 2:
        return False
    steps, mask = spec.inputs
    return mask.dtype == "bool" and mask.shape == steps.shape[:1]
