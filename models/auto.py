"""Picks a model family from the shape of the data."""

from feedline import DataSpec


def choose(spec: DataSpec) -> str:
    first, *others = spec.inputs
    if spec.task in ("keypoints", "segmentation"):
        return "unet"
    if not others and first.kind == "table" and len(first.shape) == 1:
        return "table"
    if len(others) == 1 and others[0].dtype == "bool" and others[0].shape == first.shape[:1]:
        return "sequence"  # Padded, with its mask.
    if others or len(first.shape) < 2:
        return "mlp"
    is_square = first.kind == "array" and first.shape[0] == first.shape[1] >= 16
    if len(first.shape) == 3 or (len(first.shape) == 2 and is_square):
        return "cnn"
    return "sequence" if len(first.shape) == 2 else "mlp"
