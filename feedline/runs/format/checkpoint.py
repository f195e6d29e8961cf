"""A checkpoint's content, as the plain dict that `torch.load(weights_only=True)` gives."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from feedline.config.schema import Config
from feedline.data.loading.context import SavedData
from feedline.data.sampling.order import OrderPlan
from feedline.data.source import Field
from feedline.data.spec import DataSpec, ForecastSpec, InputSpec
from feedline.nn.weights import Weights
from feedline.runs.format import FORMAT_VERSION
from feedline.runs.format.config import read_config, write_config
from feedline.runs.format.migrations import CHECKPOINT_MIGRATIONS, Content, migrated
from feedline.runs.progress import TrainingProgress


@dataclass(frozen=True)
class Checkpoint:
    #: With `trainer.average_weights`, these are the average.
    weights: Weights
    #: With `trainer.average_weights`, the weights that training goes on from.
    weights_before_averaging: list[Tensor]
    #: With every `auto` settled.
    config: Config
    data: SavedData
    optimizer: dict[str, Any]
    scaler: dict[str, Any]
    progress: TrainingProgress
    #: The hash of each of the user's source files.
    code: dict[str, str]
    #: What the task has fitted on the validation samples for these weights, as plain values.
    calibration: dict[str, Any]


def write_checkpoint(checkpoint: Checkpoint) -> Content:
    return {
        "format_version": FORMAT_VERSION,
        "model": checkpoint.weights,
        "before_averaging": checkpoint.weights_before_averaging,
        "config": write_config(checkpoint.config),
        "classes": list(checkpoint.data.spec.classes),
        "data": _write_data(checkpoint.data),
        "optimizer": checkpoint.optimizer,
        "scaler": checkpoint.scaler,
        # All that is random follows from these two.
        "random": {"seed": checkpoint.config.seed, "step": checkpoint.progress.step},
        "progress": _write_progress(checkpoint.progress),
        "code": checkpoint.code,
        "calibration": checkpoint.calibration,
    }


def read_checkpoint(content: Content) -> Checkpoint:
    content = migrated(content, CHECKPOINT_MIGRATIONS)
    return Checkpoint(
        weights=content["model"],
        weights_before_averaging=content.get("before_averaging", []),
        config=read_config(content["config"]),
        data=_read_data(content["data"]),
        optimizer=content["optimizer"],
        scaler=content["scaler"],
        progress=_read_progress(content["progress"]),
        code={str(name): digest for name, digest in content["code"].items()},
        calibration=dict(content.get("calibration", {})),
    )


def _write_data(data: SavedData) -> Content:
    """Each codec spells out the keys of its own state, and each format those of `inferred`."""
    return {
        "spec": _write_spec(data.spec),
        "target": data.target_name,
        "target_scale": data.target_scale,
        "fields": [(field.name, field.kind) for field in data.fields],
        "inputs": data.input_states,
        "inferred": data.inferred,
        "plan": {"kind": data.plan.method, "block": data.plan.block, "window": data.plan.window},
        "fingerprint": data.fingerprint,
    }


def _read_data(content: Content) -> SavedData:
    plan = content["plan"]
    return SavedData(
        spec=_read_spec(content["spec"]),
        target_name=content["target"],
        target_scale=content["target_scale"],
        fields=[Field(name, kind) for name, kind in content["fields"]],
        input_states=content["inputs"],
        inferred=content["inferred"],
        plan=OrderPlan(method=plan["kind"], block=plan["block"], window=plan["window"]),
        fingerprint=content["fingerprint"],
    )


def _write_spec(spec: DataSpec) -> Content:
    """`outputs_per` and `default_model` follow from the task and the inputs, and are not stored."""
    return {
        "inputs": tuple(map(_write_input, spec.inputs)),
        "task": spec.task,
        "classes": spec.classes,
        "outputs": spec.outputs,
        "samples": spec.samples,
        "needs_weights": spec.needs_weights,
        "columns": spec.columns,
        "counts": spec.counts,
        "mask_values": spec.mask_values,
        "class_ids": spec.class_ids,
        "positive": spec.positive,
        "forecast": _write_forecast(spec.forecast) if spec.forecast else None,
    }


def _read_spec(content: Content) -> DataSpec:
    return DataSpec(
        inputs=tuple(map(_read_input, content["inputs"])),
        task=content["task"],
        classes=content["classes"],
        outputs=content["outputs"],
        samples=content["samples"],
        columns=content.get("columns", ()),
        counts=content.get("counts", ()),
        mask_values=content.get("mask_values", ()),
        class_ids=content.get("class_ids", ()),
        positive=content.get("positive", 1),
        forecast=_read_forecast(content["forecast"]) if content.get("forecast") else None,
    )


def _write_forecast(forecast: ForecastSpec) -> Content:
    return {
        "window": forecast.window,
        "horizon": forecast.horizon,
        "steps": forecast.steps,
        "season": forecast.season,
        "target_columns": forecast.target_columns,
        "known_columns": forecast.known_columns,
        "identifying_columns": forecast.identifying_columns,
        "shares_scale": forecast.shares_scale,
        "spacing": tuple(forecast.spacing) if forecast.spacing else None,
        "stops_at_zero": forecast.stops_at_zero,
        "zeros": forecast.zeros,
        "naive_errors": forecast.naive_errors,
    }


def _read_forecast(content: Content) -> ForecastSpec:
    return ForecastSpec(
        window=content["window"],
        horizon=content["horizon"],
        steps=content["steps"],
        season=content["season"],
        target_columns=content["target_columns"],
        known_columns=content["known_columns"],
        identifying_columns=content["identifying_columns"],
        shares_scale=content["shares_scale"],
        spacing=content["spacing"],
        stops_at_zero=content["stops_at_zero"],
        zeros=content["zeros"],
        naive_errors=content["naive_errors"],
    )


def _write_input(spec: InputSpec) -> Content:
    content: Content = {
        "name": spec.name,
        "kind": spec.kind,
        "shape": spec.shape,
        "numbers": spec.numbers,
        "categories": spec.categories,
        "mean": spec.mean,
        "std": spec.std,
        "dtype": spec.dtype,
        "quantiles": spec.quantiles,
    }
    if spec.details:
        content["details"] = spec.details
    return content


def _read_input(content: Content) -> InputSpec:
    return InputSpec(
        name=content["name"],
        kind=content["kind"],
        shape=content["shape"],
        numbers=content["numbers"],
        categories=content["categories"],
        mean=content["mean"],
        std=content["std"],
        dtype=content["dtype"],
        quantiles=content.get("quantiles", ()),
        details=content.get("details", {}),
    )


def _write_progress(progress: TrainingProgress) -> Content:
    return {
        "epoch": progress.epoch,
        "batch": progress.batch,
        "step": progress.step,
        "loss_sum": progress.loss_sum,
        "samples": progress.samples,
        "train_seconds": progress.train_seconds,
        "wait_seconds": progress.wait_seconds,
        "total_seconds": progress.total_seconds,
        "history": progress.history,
        "best_row": progress.best_row,
        "more_is_better": progress.more_is_better,
        "is_pruned": progress.is_pruned,
    }


def _read_progress(content: Content) -> TrainingProgress:
    return TrainingProgress(
        epoch=content["epoch"],
        batch=content["batch"],
        step=content["step"],
        loss_sum=content["loss_sum"],
        samples=content["samples"],
        train_seconds=content["train_seconds"],
        wait_seconds=content["wait_seconds"],
        total_seconds=content["total_seconds"],
        history=content["history"],
        best_row=content["best_row"],
        more_is_better=content["more_is_better"],
        is_pruned=content["is_pruned"],
    )
