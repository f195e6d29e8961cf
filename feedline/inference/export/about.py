"""The JSON file beside an export."""

from typing import Any

import torch

from feedline.data.fields.extras import ExportedInput
from feedline.data.formats.tables.columns.saved import has_dates
from feedline.data.targets.mask_values.colors import are_colors, rgb_of
from feedline.inference.export.graph import OUTPUT_NAME, Standalone
from feedline.inference.trained_run import TrainedRun

_ABOUT_TRANSFORM = "apply it first, but without a Normalize, which the model has inside"
_ABOUT_DATES = (
    "days counts from 1970-01-01 UTC, with fractions; weekday is 0 for Monday; "
    "year sin and cos are of 2 pi days / 365.2425; day sin and cos are of 2 pi days"
)


def description(*runs: TrainedRun) -> dict[str, Any]:
    """What a caller needs beside the exported file. Several runs are an ensemble."""
    module, run = Standalone(*runs).eval(), runs[0]
    spec, task = run.spec, module.task
    about: dict[str, Any] = {
        "task": spec.task,
        "classes": run.classes,
        "output": task.about_export,
        **task.export_details(),
    }
    if len(runs) > 1:
        about["members"] = len(runs)
    if spec.columns:
        about["columns"] = spec.columns
    if are_colors(spec.mask_values):
        about["mask_values"] = rgb_of(spec.mask_values).tolist()
    elif spec.mask_values:
        about["mask_values"] = spec.mask_values
    about["inputs"] = [
        _about_input(name, exported, run)
        for name, exported in zip(module.input_names, module.inputs, strict=True)
    ]
    about["outputs"] = [_about_output(module)]
    if transform := run.config.dataset.transform:
        about |= {"transform": transform, "about_transform": _ABOUT_TRANSFORM}
    if has_dates(run.saved.inferred):
        about["about_dates"] = _ABOUT_DATES
    return about


def _about_input(name: str, exported: ExportedInput, run: TrainedRun) -> dict[str, Any]:
    about = {
        "name": name,
        "field": exported.spec.field,
        "takes": exported.takes(),
        "shape": exported.given_shape,
        "dtype": exported.given_dtype,
        **exported.details(),
    }
    if further_axes := [axis for axis in exported.free_axes if axis]:
        about["free_axes"] = further_axes
    if exported.decodes_files:
        about["max_pixels"] = run.config.dataset.max_pixels
    return about


@torch.no_grad()
def _about_output(module: Standalone) -> dict[str, Any]:
    outputs = module(*module.example(2))
    dtype = str(outputs.dtype).removeprefix("torch.")
    return {"name": OUTPUT_NAME, "shape": ["batch", *outputs.shape[1:]], "dtype": dtype}
