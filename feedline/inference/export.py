"""A run as an ONNX model or a `torch.export` program, with its normalisation inside."""

import logging
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from io import BytesIO
from typing import Any

import torch
from torch import Tensor, nn

from feedline.data.fields.extras import ExportedInput
from feedline.data.fields.registry import codec_for
from feedline.data.formats.tables.columns.saved import has_dates
from feedline.data.targets.mask_values.colors import are_colors, rgb_of
from feedline.errors import FeedlineError, first_line
from feedline.inference.trained_run import CPU, TrainedRun
from feedline.nn.forward import Forward

_LARGEST_DIFFERENCE = 1e-3
_TRACED_BATCH_SIZE = 2
#: Batch sizes other than the traced one show that it is free.
_TESTED_BATCH_SIZES = (1, 5)
_ABOUT_TRANSFORM = "apply it first, but without a Normalize, which the model has inside"
_ABOUT_DATES = (
    "days counts from 1970-01-01 UTC, with fractions; weekday is 0 for Monday; "
    "year sin and cos are of 2 pi days / 365.2425; day sin and cos are of 2 pi days"
)
#: A file's content, and a function that runs that content.
Export = tuple[bytes, Callable[..., Tensor]]


class Standalone(nn.Module):
    """From inputs in the user's units to probabilities, or to values in the user's units."""

    def __init__(self, run: TrainedRun) -> None:
        super().__init__()
        self.model = run.model.cpu().eval()
        self._forward, self._task = Forward(self.model, run.spec, CPU), run.plain_task()
        self._inputs = exported_inputs(run)

    def forward(self, *values: Tensor) -> Tensor:
        pairs = zip(self._inputs, values, strict=True)
        inputs = tuple(exported.preprocess(batch) for exported, batch in pairs)
        return self._task.exported(self._task.outputs_in(self._forward(inputs)))

    def example(self, batch_size: int) -> tuple[Tensor, ...]:
        generator = torch.Generator().manual_seed(batch_size)
        return tuple(exported.example(batch_size, generator) for exported in self._inputs)

    def dynamic_shapes(self) -> Any:
        free = torch.export.Dim.DYNAMIC
        return (tuple(dict.fromkeys(exported.free_axes, free) for exported in self._inputs),)


class _TakesTuple(nn.Module):
    """Torch 2.9 cannot export a `forward` with `*values` to ONNX. The graph's inputs stay flat."""

    def __init__(self, module: Standalone) -> None:
        super().__init__()
        self.module = module

    def forward(self, values: tuple[Tensor, ...]) -> Tensor:
        return self.module(*values)


def exported_inputs(run: TrainedRun) -> list[ExportedInput]:
    # What a collate_fn has made are plain arrays, which have no state.
    states = dict(enumerate(run.saved.input_states))
    return [
        codec_for(spec.kind).exported(spec, states.get(index, {}))
        for index, spec in enumerate(run.spec.inputs)
    ]


def export(run: TrainedRun, *, as_onnx: bool) -> tuple[bytes, float]:
    """The file's content, and how far its outputs are from the model's."""
    if as_onnx and not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise FeedlineError(
            "ONNX needs an extra: pip install -e '.[onnx]'. Or use output=model.pt2"
        )
    module = Standalone(run).eval()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            content, run_export = _as_onnx(module) if as_onnx else _as_program(module)
            differences = [_difference(module, run_export, size) for size in _TESTED_BATCH_SIZES]
    except Exception as error:  # The exporters have no common error type.
        cause = first_line(error.__cause__ or error)
        raise FeedlineError(f"This model cannot be exported: {cause}") from None
    difference = max(differences)
    if not difference < _LARGEST_DIFFERENCE:  # NaN fails too.
        raise FeedlineError(
            f"The export differs from the model by {difference:.2g}, and is not kept."
        )
    return content, difference


@torch.no_grad()
def _difference(module: Standalone, run_export: Callable[..., Tensor], batch_size: int) -> float:
    """Relative to the largest output, if that is over 1."""
    example = module.example(batch_size)
    actual, expected = run_export(*example), module(*example)
    return float((actual - expected).abs().max() / expected.abs().max().clamp(min=1))


def _as_program(module: Standalone) -> Export:
    example, file = module.example(_TRACED_BATCH_SIZE), BytesIO()
    program = torch.export.export(module, example, dynamic_shapes=module.dynamic_shapes())
    torch.export.save(program, file)
    return file.getvalue(), torch.export.load(BytesIO(file.getvalue())).module()


def _as_onnx(module: Standalone) -> Export:
    import onnxruntime

    example = module.example(_TRACED_BATCH_SIZE)
    names = ["input"] if len(example) == 1 else [f"input{index}" for index in range(len(example))]
    program: Any = torch.onnx.export(
        _TakesTuple(module).eval(),
        (example,),
        dynamo=True,
        verbose=False,
        dynamic_shapes=module.dynamic_shapes(),
        input_names=names,
        output_names=["output"],
    )
    content = program.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])

    def run_session(*inputs: Tensor) -> Tensor:
        arrays = {name: tensor.numpy() for name, tensor in zip(names, inputs, strict=True)}
        return torch.from_numpy(session.run(None, arrays)[0])

    return content, run_session


def description(run: TrainedRun) -> dict[str, Any]:
    """What a caller needs beside the exported file."""
    spec, task = run.spec, run.plain_task()
    about: dict[str, Any] = {
        "task": spec.task,
        "classes": run.classes,
        "output": task.about_export,
        **task.export_details(),
    }
    if spec.columns:
        about["columns"] = spec.columns
    if are_colors(spec.mask_values):
        about["mask_values"] = rgb_of(spec.mask_values).tolist()
    elif spec.mask_values:
        about["mask_values"] = spec.mask_values
    about["inputs"] = [
        {
            "name": exported.spec.name,
            "takes": exported.takes(),
            "shape": ["batch", *exported.spec.shape],
            "dtype": exported.spec.dtype,
            **exported.details(),
        }
        for exported in exported_inputs(run)
    ]
    if transform := run.config.dataset.transform:
        about |= {"transform": transform, "about_transform": _ABOUT_TRANSFORM}
    if has_dates(run.saved.inferred):
        about["about_dates"] = _ABOUT_DATES
    return about
