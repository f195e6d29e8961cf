"""Settles each `auto` about the training: by the model's own recipe, or else by the data."""

from dataclasses import replace
from typing import Any

import torch

from feedline.config.schema import Config, ModelConfig, TrainerConfig
from feedline.data.loading.data import Data
from feedline.data.sampling.order import ceil_div
from feedline.data.spec import DataSpec
from feedline.nn.model_file import ModelFile
from feedline.plugins.references import name_of
from feedline.runs.resume_config import Settings, whole_settings, with_settings
from feedline.tasks.base import Task
from feedline.tasks.registry import task_class

# At most about this many rows pass through a model on a table.
_TABLE_ROWS = 400_000
_TABLE_PATIENCE = 8
# With nothing to stop it in time, a table's model must not train long enough to memorise.
_UNVALIDATED_TABLE_EPOCHS = 8
_WARMUP = 0.25
_FINETUNE = {"optimizer.lr": 2e-3, "trainer.max_epochs": 10, "trainer.early_stopping": None}


def settled_config(data: Data, spec: DataSpec, model_file: ModelFile, *, is_new: bool) -> Config:
    """A run that is not new keeps the metrics that it began with."""
    config = replace(data.config, model=model_file.config)
    task = task_class(str(spec.task))
    recipe = _usual_recipe(spec, model_file)
    is_tabular = _is_tabular(spec, data.config.model)
    if is_tabular:
        recipe |= {"trainer.early_stopping": _TABLE_PATIENCE, "trainer.calibrate": True}
    own_recipe = model_file.recipe(spec)
    recipe |= own_recipe
    stops_early = is_tabular or (spec.is_mixed and recipe["trainer.early_stopping"])
    if recipe["trainer.calibrate"]:
        recipe["trainer.calibrate"] = "calibrate" in task.honours
        if is_new:
            config = replace(config, trainer=_with_proper_score(config.trainer, task))
    recipe |= _required_by(config.trainer, data, task)
    has_own_finetuning = spec.is_mixed or (spec.outputs_per != "sample" and own_recipe)
    if config.optimizer.name != "AdamW" or config.optimizer.options:
        recipe["optimizer.with_muon"] = False
    if config.trainer.recipe == "finetune" and not has_own_finetuning:
        recipe |= _FINETUNE
    if stops_early and not len(data.val) and not config.trainer.max_steps:
        recipe["trainer.max_epochs"] = min(recipe["trainer.max_epochs"], _UNVALIDATED_TABLE_EPOCHS)
    open_keys = _open_keys(config)
    settings = {key: value for key, value in recipe.items() if key in open_keys}
    config = with_settings(config, settings, check=False)
    if is_new:
        config = replace(config, trainer=_with_further_metrics(config.trainer, spec, task))
    return config


def usual_rate(spec: DataSpec, model_file: ModelFile) -> float:
    """What `optimizer.lr=auto` stands for."""
    return model_file.recipe(spec).get("optimizer.lr", model_file.learning_rate)


def _is_tabular(spec: DataSpec, model: ModelConfig) -> bool:
    """A flat array of numbers trains as a table does, unless the user has chosen its model."""
    is_flat = len(spec.inputs) == 1 and len(spec.shape) == 1 and bool(spec.inputs[0].mean)
    return spec.is_table or (is_flat and model.family == "auto")


def _open_keys(config: Config) -> set[str]:
    keys = {key for key, value in whole_settings(config).items() if value == "auto"}
    if not _has_given_length(config.trainer):
        keys.add("trainer.max_steps")
        if config.trainer.val_every is None:
            keys.add("trainer.val_every")
    return keys


def _has_given_length(config: TrainerConfig) -> bool:
    return config.max_steps is not None or config.max_epochs != "auto"


def _with_proper_score(config: TrainerConfig, task: type[Task]) -> TrainerConfig:
    """Accuracy stays flat while a model overfits, and is noisy where a class is rare."""
    # A direction without a metric is meant for the task's first.
    is_open = config.monitor is None and config.monitor_mode == "auto"
    # Balancing spoils the probabilities, until calibration mends them.
    if is_open and (config.balance == "none" or config.calibrate):
        return replace(config, monitor=task.proper_score)
    return config


def _usual_recipe(spec: DataSpec, model_file: ModelFile) -> Settings:
    return {
        "optimizer.with_muon": False,
        "optimizer.lr": model_file.learning_rate,
        "scheduler.warmup": _WARMUP,
        "trainer.max_epochs": _usual_epochs(spec),
        "trainer.early_stopping": None,
        "trainer.average_weights": 0.0,
        "trainer.dice": 0.0,
        "trainer.calibrate": False,
        "trainer.threads": torch.get_num_threads(),
    }


def _usual_epochs(spec: DataSpec) -> int:
    if spec.is_table:
        return min(max(round(_TABLE_ROWS / spec.samples), 4), 40)
    if spec.samples < 500:
        return 30
    return 20 if spec.samples < 3000 else 10


def _required_by(config: TrainerConfig, data: Data, task: type[Task]) -> Settings:
    """What the user's own settings leave no choice about."""
    settings: dict[str, Any] = {}
    if config.max_steps:
        steps_per_epoch = ceil_div(len(data.train), config.accumulate)
        settings["trainer.max_epochs"] = ceil_div(config.max_steps, steps_per_epoch)
    if _has_given_length(config) or not len(data.val):
        settings["scheduler.warmup"] = _WARMUP
    if config.loss is not None or "dice" not in task.honours:
        settings["trainer.dice"] = 0.0
    # Another metric may stand still for long, and then improve again.
    monitor = config.monitor and config.monitor.removeprefix("val_")
    is_steady = monitor == task.proper_score if monitor else config.balance == "none"
    if _has_given_length(config) or not is_steady or not len(data.val):
        settings["trainer.early_stopping"] = None
    return settings


def _with_further_metrics(config: TrainerConfig, spec: DataSpec, task: type[Task]) -> TrainerConfig:
    """A metric of the user's keeps its name, even if a built-in one has the same."""
    references = [text for text in (config.monitor, config.threshold) if ":" in str(text)]
    taken = {name_of(reference) for reference in (*config.metrics, *references)}
    suited = dict.fromkeys(task.further_metrics(spec, config))
    further = [name for name in suited if name not in taken]
    return replace(config, metrics=[*config.metrics, *further])
