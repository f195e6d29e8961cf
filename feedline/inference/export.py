"""A run as an ONNX model or a `torch.export` program, with its normalisation inside."""

import logging
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from io import BytesIO
from typing import Any

import torch
from torch import Tensor, nn

from feedline.errors import FeedlineError
from feedline.inference.trained_run import TrainedRun
from feedline.nn.forward import Forward

_CPU = torch.device("cpu")
_TAKES = {
    "image": "floats from 0 to 1, batch x channels x height x width, upright; shrink with area "
    "averaging until the image covers `cover`, then resize its largest centred crop to `size`",
    "whole image": "floats from 0 to 1, batch x channels x height x width, upright; the whole "
    "image, stretched to `size`",
    "table": "the `numbers` in their own units, NaN where missing; then for each of `categories` "
    "its place in that vocabulary, counted from 1, or 0 for any other value",
    "array": "the array as it was in training",
}


class Standalone(nn.Module):
    """From inputs in the user's units to probabilities, or to values in the user's units."""

    def __init__(self, run: TrainedRun) -> None:
        super().__init__()
        self.model, self._run = run.model.cpu().eval(), run
        self._forward, self._task = Forward(self.model, _CPU, "fp32"), run.plain_task(_CPU)
        self._scales: list[Any] = []
        for index, spec in enumerate(run.spec.inputs):
            if spec.kind == "array":
                self._scales.append(None)
                continue
            state, extra = run.saved["inputs"][index], len(spec.categories)
            scale = torch.tensor([state["mean"] + [0.0] * extra, state["std"] + [1.0] * extra])
            self._scales.append(scale[..., None, None] if spec.kind == "image" else scale)

    def forward(self, *inputs: Tensor) -> Tensor:
        scaled = []
        for values, scale in zip(inputs, self._scales, strict=True):
            if scale is not None:
                values = (values - scale[0]) / scale[1]
                values = torch.where(values.isnan(), 0.0, values)
            scaled.append(values)
        return self._task.exported(self._forward(tuple(scaled)))

    def example(self, count: int) -> tuple[Tensor, ...]:
        random, inputs = torch.Generator().manual_seed(count), []
        for spec, scale in zip(self._run.spec.inputs, self._scales, strict=True):
            values = torch.rand(count, *spec.shape, generator=random)
            if spec.kind == "table":
                values = scale[0] + scale[1] * values
                values[..., len(spec.numbers) :] = values[..., len(spec.numbers) :].round()
            is_float = spec.dtype.startswith("float")
            inputs.append(
                values if is_float else torch.ones_like(values, dtype=getattr(torch, spec.dtype))
            )
        return tuple(inputs)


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
            content, exported = (_as_onnx if as_onnx else _as_program)(module, module.example(2))
            # Other batch sizes than the traced one show that it is free.
            with torch.no_grad():
                pairs = [(exported(*one), module(*one)) for one in map(module.example, (1, 5))]
    except Exception as error:  # The exporters have no common error type.
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise FeedlineError(f"This model cannot be exported: {cause}") from None
    difference = max(
        float((got - want).abs().max() / want.abs().max().clamp(min=1)) for got, want in pairs
    )
    if not difference < 1e-3:
        raise FeedlineError(
            f"The export differs from the model by {difference:.2g}, and is not kept."
        )
    return content, difference


def _free_batch(example: tuple[Tensor, ...]) -> Any:
    return (tuple({0: torch.export.Dim.DYNAMIC} for _ in example),)


def _as_program(module: nn.Module, example: tuple[Tensor, ...]) -> tuple[bytes, Callable]:
    torch.export.save(
        torch.export.export(module, example, dynamic_shapes=_free_batch(example)), file := BytesIO()
    )
    return file.getvalue(), torch.export.load(BytesIO(file.getvalue())).module()


def _as_onnx(module: nn.Module, example: tuple[Tensor, ...]) -> tuple[bytes, Callable]:
    import onnxruntime

    names = ["input"] if len(example) == 1 else [f"input{index}" for index in range(len(example))]
    program: Any = torch.onnx.export(
        module,
        example,
        dynamo=True,
        verbose=False,
        dynamic_shapes=_free_batch(example),
        input_names=names,
        output_names=["output"],
    )
    content = program.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])

    def call(*inputs: Tensor) -> Tensor:
        feed = {name: one.numpy() for name, one in zip(names, inputs, strict=True)}
        return torch.from_numpy(session.run(None, feed)[0])

    return content, call


def description(run: TrainedRun) -> dict[str, Any]:
    """What a caller needs beside the exported file."""
    inputs = []
    for index, spec in enumerate(run.spec.inputs):
        state = run.saved["inputs"][index] if spec.kind != "array" else {}
        shown = {
            key: state[key]
            for key in ("size", "cover", "numbers", "categories", "vocabularies")
            if key in state
        }
        inputs.append(
            {
                "name": spec.name,
                "takes": _TAKES[
                    "whole image" if state.get("augment", {}).get("shows_all") else spec.kind
                ],
                "shape": ["batch", *spec.shape],
                "dtype": spec.dtype,
                **shown,
            }
        )
    about = {
        "task": run.spec.task,
        "classes": run.classes,
        "output": run.plain_task(_CPU).about_export,
        **{
            name: getattr(run.spec, name)
            for name in ("columns", "mask_values")
            if getattr(run.spec, name)
        },
        "inputs": inputs,
        "transform": run.config.dataset.transform,
        "about_transform": "apply it first, but without a Normalize, which the model has inside",
        "about_dates": "days counts from 1970-01-01 UTC, with fractions; weekday is 0 for Monday; "
        "year sin and cos are of 2 pi days / 365.2425; day sin and cos are of 2 pi days",
    }
    if not about["transform"]:
        del about["transform"], about["about_transform"]
    if not any(
        column["kind"] == "date" for column in (run.saved["inferred"] or {}).get("columns", ())
    ):
        del about["about_dates"]
    return about
