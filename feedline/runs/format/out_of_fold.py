"""`out_of_fold/` in a fold's run: the outputs of some validations, and the estimate from them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from feedline.errors import FeedlineError
from feedline.files.writing import replacing
from feedline.runs.format import FORMAT_VERSION
from feedline.runtime.terminal import log
from feedline.runtime.transfer import map_arrays
from feedline.tasks.base import Calibration
from feedline.tasks.scoring.evaluator import Evaluation

_FOLDER, _ESTIMATE, _BASELINE = "out_of_fold", "estimate.pt", "baseline.pt"
_ARRAY = "numpy.ndarray"


@dataclass(frozen=True)
class Validation:
    """The outputs after one step, before any calibration."""

    step: int
    evaluation: Evaluation
    #: For each part of the fold, how good they are on the other parts. More is better.
    qualities: list[tuple[float, ...]]


@dataclass(frozen=True)
class Estimate:
    """A fold's samples, calibrated and scored."""

    evaluation: Evaluation
    #: It has a row for each sample, since the parts of a fold are decided apart.
    calibration: Calibration


def write_validation(run_folder: Path, validation: Validation) -> None:
    content = {"step": validation.step, "qualities": validation.qualities}
    _write(_validation_file(run_folder, validation.step), validation.evaluation, content)


def read_validations(run_folder: Path, last_step: int) -> list[Validation]:
    """A run that was killed may have written one after its last checkpoint, which is left out."""
    validations = []
    for path in (run_folder / _FOLDER).glob("step_*.pt"):
        try:
            evaluation, content = _read(path)
        except FeedlineError:
            log.warning(f"{path} is damaged, so the estimate cannot choose that epoch.")
            continue
        if content["step"] <= last_step:
            validations.append(Validation(content["step"], evaluation, content["qualities"]))
    return sorted(validations, key=lambda validation: validation.step)


def remove_validation(run_folder: Path, step: int) -> None:
    _validation_file(run_folder, step).unlink(missing_ok=True)


def write_estimate(run_folder: Path, estimate: Estimate) -> None:
    content = {"calibration": estimate.calibration}
    _write(run_folder / _FOLDER / _ESTIMATE, estimate.evaluation, content)


def read_estimate(run_folder: Path) -> Estimate:
    evaluation, content = _read(run_folder / _FOLDER / _ESTIMATE)
    return Estimate(evaluation, content["calibration"])


def write_baseline(run_folder: Path, baseline: Evaluation) -> None:
    _write(run_folder / _FOLDER / _BASELINE, baseline, {})


def read_baseline(run_folder: Path) -> Evaluation:
    return _read(run_folder / _FOLDER / _BASELINE)[0]


def _validation_file(run_folder: Path, step: int) -> Path:
    return run_folder / _FOLDER / f"step_{step}.pt"


def _write(path: Path, evaluation: Evaluation, content: dict[str, Any]) -> None:
    about = {"format_version": FORMAT_VERSION, "kind": type(evaluation).__name__}
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as file:
        torch.save(
            {**about, "evaluation": map_arrays(_as_tensor, vars(evaluation)), **content}, file
        )


def _read(path: Path) -> tuple[Evaluation, dict[str, Any]]:
    classes: list[type[Evaluation]] = [Evaluation, *Evaluation.__subclasses__()]
    kinds = {kind.__name__: kind for kind in classes}
    try:
        if not path.is_file():  # Reading a pipe might never end.
            raise FileNotFoundError
        content = torch.load(path, map_location="cpu", weights_only=True)
        return kinds[content["kind"]](**_with_arrays(content["evaluation"])), content
    except Exception:  # A damaged file fails in any number of ways.
        raise FeedlineError(
            f"{path} is missing or damaged. Remove {path.parent.parent}, and that fold trains anew."
        ) from None


def _as_tensor(values: np.ndarray | torch.Tensor) -> Any:
    """A user's task may give NumPy's arrays, which `weights_only` does not load."""
    return {_ARRAY: torch.tensor(values)} if isinstance(values, np.ndarray) else values


def _with_arrays(stored: Any) -> Any:
    if isinstance(stored, dict):
        if _ARRAY in stored:
            return stored[_ARRAY].numpy()
        return {name: _with_arrays(item) for name, item in stored.items()}
    return type(stored)(map(_with_arrays, stored)) if isinstance(stored, list | tuple) else stored
