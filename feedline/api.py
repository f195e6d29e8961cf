"""`feedline.load`, `feedline.train` and `feedline.load_run`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from feedline.config.job import Job
from feedline.config.overrides import key_of, quote_overrides
from feedline.data.loading.data import Data
from feedline.errors import FeedlineError
from feedline.files.part_names import PARTS
from feedline.inference.trained_run import TrainedRun
from feedline.live_result import LiveResult
from feedline.plugins.guard import Consent
from feedline.runs.jobs import single_job
from feedline.runs.resume_config import with_settings
from feedline.runs.trust import consent_of, without_trust
from feedline.runtime.devices import choose_device
from feedline.runtime.terminal import terminal_output
from feedline.training.run import load_without_training, run


def load(
    overrides: Sequence[str] = (),
    *,
    dataset: Any = None,
    collate_fn: Any = None,
    sampler: Any = None,
    uint8: bool = False,
) -> Data:
    """The loaders alone. Tensors are on the CPU, unless `trainer.device` names another device.

    With `uint8`, images come as their pixels, and are not normalised.
    """
    with terminal_output():
        objects = {"dataset.factory": dataset, "loader.collate_fn": collate_fn}
        job, consent = job_of(overrides, objects)
    asked = job.config.trainer.device
    if job.config.augment.mixup or job.config.augment.cutmix:
        raise FeedlineError(
            "augment.mixup and augment.cutmix change the loss, so only train has them."
        )
    with terminal_output():
        device = choose_device("cpu" if asked == "auto" else asked)
        return load_without_training(job, consent, device=device, sampler=sampler, as_bytes=uint8)


def train(
    overrides: Sequence[str] = (),
    *,
    dataset: Any = None,
    model: Any = None,
    loss: Any = None,
    metrics: Sequence[Any] | None = None,
    optimizer: Any = None,
    collate_fn: Any = None,
    sampler: Any = None,
) -> LiveResult:
    """One run, as the command line would make it. An object takes the place of its key."""
    if callable(metrics):
        metrics = [metrics]
    objects = {
        "dataset.factory": dataset,
        "model.factory": model,
        "trainer.loss": loss,
        "trainer.metrics": None if metrics is None else list(metrics),
        "optimizer.name": optimizer,
        "loader.collate_fn": collate_fn,
    }
    with terminal_output():
        job, consent = job_of(overrides, objects)
        result = run(replace(job, sampler=sampler), consent)
    return LiveResult.of(result, job, consent.trusts_all)


def load_run(path: str | os.PathLike, *, model: Any = None, trust: bool = False) -> TrainedRun:
    """A run's folder, or one checkpoint. `model` is for a run whose module was handed over.

    With `trust`, the run may run any code that it names.
    """
    if not isinstance(trust, bool):
        raise FeedlineError(f"trust={trust!r} is not valid: expected True or False.")
    with terminal_output():
        return TrainedRun(path, model, ["trust=true"] if trust else [])


def as_overrides(overrides: Sequence[str] | Mapping[str, Any]) -> list[str]:
    """A flat dict of keys and values becomes key=value."""

    def text_of(value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"[{','.join(map(text_of, value))}]"
        return "null" if value is None else str(value)

    if isinstance(overrides, Mapping):
        return [f"{key}={text_of(value)}" for key, value in overrides.items()]
    if isinstance(overrides, str):
        raise FeedlineError(f"The overrides are a list of key=value, such as {overrides.split()}.")
    if not isinstance(overrides, Sequence) or not all(isinstance(item, str) for item in overrides):
        raise FeedlineError(
            "The first argument is a list of key=value. Data goes in as dataset=..."
        )
    return list(overrides)


def job_of(overrides: Sequence[str], objects: dict[str, Any]) -> tuple[Job, Consent]:
    """`objects` take the place of their keys."""
    objects = {key: value for key, value in objects.items() if value is not None}
    overrides, trusts_all = without_trust(as_overrides(overrides))
    quoted = quote_overrides(overrides, columns=_columns_of(objects.get("dataset.factory")))
    for group in ("dataset", "model"):
        if f"{group}.factory" in objects and group not in map(key_of, quoted):
            quoted.insert(0, f"{group}=python")
    job = single_job(quoted)
    job = replace(job, config=with_settings(job.config, objects, check=False), objects=objects)
    return job, consent_of(job, trusts_all=trusts_all)


def _columns_of(dataset: Any) -> list[str]:
    """The names in a DataFrame, or in a tuple or a dict that holds some."""
    members = list(dataset.values()) if isinstance(dataset, dict) else dataset
    if isinstance(dataset, dict | tuple):
        return [name for member in members[: len(PARTS)] for name in _columns_of(member)]
    return list(map(str, dataset.columns)) if hasattr(dataset, "iloc") and dataset.ndim == 2 else []
