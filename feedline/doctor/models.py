"""Trains each kind of model for a few steps on the device and on the CPU, and compares them."""

import csv
import io
import tempfile
from collections.abc import Iterator
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from feedline import api
from feedline.config import groups
from feedline.data.loading.context import Purpose
from feedline.doctor.examples import Example, ExampleSource, bundled_models, example_for, examples
from feedline.doctor.finding import Finding
from feedline.errors import FeedlineError, first_line
from feedline.inference.trained_run import TrainedRun
from feedline.runs.format.result import Result
from feedline.runtime.transfer import tensors_in

_SAMPLES = 128
_RECIPE = (
    *("split.val=0", "augment=none", "loader.batch_size=32"),
    *("optimizer.lr=1e-3", "scheduler=constant", "trainer.max_epochs=3"),
    # In a checkout, the bundled defaults may have been edited.
    *("trainer.max_steps=null", "trainer.steps_per_epoch=null", "trainer.devices=1"),
)
#: Other dropout masks, or bf16, each move a loss by up to about a third of this.
_MOST_LOSS_DIFFERENCE = 0.1
#: Predictions are in fp32 on every device, but cuDNN may round to TF32, which has three digits.
_MOST_PREDICTION_DIFFERENCE = 0.01
_REPORT_IT = "Try trainer.device=cpu or another torch, and report it with: feedline doctor --json"


@dataclass(frozen=True)
class _Training:
    run: TrainedRun
    #: The mean of each epoch.
    losses: np.ndarray
    samples_per_second: float


def check_models(device: torch.device) -> Iterator[Finding]:
    """The models that need neither a download nor a user's code."""
    untried = [name for name in bundled_models() if _is_self_contained(name)]
    for example in examples():
        finding = _check(example, "auto", device)
        untried = [name for name in untried if name != finding.details.get("model")]
        yield finding
    for model in untried:
        yield _check(None, model, device)


def _is_self_contained(model: str) -> bool:
    return not groups.keys_of("model", model).keys() & {"name", "factory"}


def _check(example: Example | None, model: str, device: torch.device) -> Finding:
    hidden_output = io.StringIO()
    try:
        with (
            tempfile.TemporaryDirectory(prefix="feedline-doctor-") as folder,
            chdir(folder),  # The user's own conf/ and models/ are to have no say.
            redirect_stdout(hidden_output),
            redirect_stderr(hidden_output),
        ):
            example = example or example_for([f"model={model}"])
            return _compare(example, model, device, Path(folder))
    except Exception as error:  # Whatever went wrong is the finding.
        subject = str(example) if example else model
        # feedline's own message has its remedy.
        remedy = str(error) if isinstance(error, FeedlineError) else _REPORT_IT
        cause = "" if isinstance(error, FeedlineError) else f": {first_line(error)}"
        details = {"error": f"{type(error).__name__}: {error}"}
        return Finding("Training", f"{subject} fails{cause}", "failed", remedy, details)


def _compare(example: Example, model: str, device: torch.device, folder: Path) -> Finding:
    source, settings = example.source(_SAMPLES), [*example.overrides, f"model={model}"]
    trained = _train(source, [*settings, f"trainer.device={device}"], folder / "device")
    config = trained.run.config
    family, precision = config.model.family, config.trainer.precision
    summary = f"{family}, {example}, {precision}: {trained.samples_per_second:,.0f} samples/s"
    details = {
        "model": family,
        "task": example.task,
        "input": example.kind,
        "precision": precision,
        "samples_per_second": round(trained.samples_per_second),
        "losses": trained.losses.tolist(),
    }
    # A fused model starts from the optimum of its linear terms, so its loss need only stay there.
    leeway = _MOST_LOSS_DIFFERENCE if trained.run.spec.is_mixed else 0
    if not trained.losses[-1] < (1 + leeway) * trained.losses[0]:
        return Finding(
            "Training", f"{summary}; the loss does not fall", "failed", _REPORT_IT, details
        )
    if device.type == "cpu" and precision == "fp32":
        return Finding("Training", summary, details=details)

    on_cpu = [*settings, "trainer.device=cpu", "trainer.precision=fp32"]
    reference = _train(source, on_cpu, folder / "cpu")
    loss_difference = float(np.abs(trained.losses / reference.losses - 1).max())
    prediction_difference = _prediction_difference(trained.run, source, device)
    details |= {
        "cpu_samples_per_second": round(reference.samples_per_second),
        "cpu_losses": reference.losses.tolist(),
        "loss_difference": loss_difference,
        "prediction_difference": prediction_difference,
    }
    summary += (
        f" (CPU in fp32: {reference.samples_per_second:,.0f}); losses differ by "
        f"{loss_difference:.2%}, predictions by {prediction_difference:.2%}"
    )
    if not prediction_difference <= _MOST_PREDICTION_DIFFERENCE:  # NaN fails too.
        return Finding("Training", summary, "failed", _REPORT_IT, details)
    if not loss_difference <= _MOST_LOSS_DIFFERENCE:
        remedy = _REPORT_IT if precision == "fp32" else f"Set trainer.precision=fp32. {_REPORT_IT}"
        return Finding("Training", summary, "failed", remedy, details)
    return Finding("Training", summary, details=details)


def _train(source: ExampleSource, settings: list[str], folder: Path) -> _Training:
    result = api.train([*_RECIPE, *settings, f"hydra.run.dir={folder}"], dataset=source)
    rows = _metrics(result)
    # The first epoch also loads and tunes the kernels.
    seconds = min(float(row["train_seconds"]) for row in rows[1:])
    losses = np.array([float(row["train_loss"]) for row in rows])
    return _Training(TrainedRun(folder), losses, _SAMPLES / seconds)


def _metrics(result: Result) -> list[dict[str, str]]:
    with (result.folder / "metrics.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _prediction_difference(run: TrainedRun, source: ExampleSource, device: torch.device) -> float:
    """Of the same weights on both devices, as a share of the predictions' mean size."""
    on_device, on_cpu = (_predicted_numbers(run, source, name) for name in (str(device), "cpu"))
    return float(np.abs(on_device - on_cpu).mean() / max(np.abs(on_cpu).mean(), 1e-9))


def _predicted_numbers(run: TrainedRun, source: ExampleSource, device: str) -> np.ndarray:
    """Probabilities, values and the pixels of masks. A class's name follows from the first."""
    overrides = [f"trainer.device={device}"]
    if run.plain_task().takes_raw_outputs:
        return _raw_outputs(run, source, overrides)
    predictions = run.predictions(source, overrides)
    cells = [cell for _, row in predictions for cell in row or [] if not isinstance(cell, str)]
    return np.concatenate([np.ravel(cell).astype(float) for cell in cells])


@torch.no_grad()
def _raw_outputs(run: TrainedRun, source: ExampleSource, overrides: list[str]) -> np.ndarray:
    """Rounding may reorder boxes, or tip one over a limit, so what they are made of is compared."""
    numbers = []
    with run.opened(source, overrides, Purpose.PREDICT) as (data, forward):
        task = run.plain_task(forward.device)
        for batch in data.test.batches():
            outputs = forward(batch.inputs)
            task.predictions(outputs, batch.sizes)  # The device must be able to make them too.
            numbers += [tensor.flatten().float().cpu() for tensor in tensors_in(outputs)]
    return torch.cat(numbers).numpy()
