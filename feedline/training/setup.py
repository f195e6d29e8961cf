"""Puts together what the loop steps: task, model and optimiser, new or from a checkpoint."""

import logging
from dataclasses import replace
from typing import Any

import torch

from feedline.config.schema import Config
from feedline.data.loading.data import Data
from feedline.data.loading.loader import Batch
from feedline.errors import FeedlineError
from feedline.files.listing import existing
from feedline.nn.forward import Forward
from feedline.nn.model_file import build_model, learning_rate, settled_model
from feedline.runs.checkpoints import load_weights, start_from
from feedline.runs.progress import auto_epochs
from feedline.runtime import machine
from feedline.runtime.randomness import PrivateRandom, key
from feedline.runtime.ranks import Ranks
from feedline.tasks.registry import Task, check_settings, make_task
from feedline.training.freezing import Stages, head_of
from feedline.training.optimizer import build_optimizer
from feedline.training.precision import layers_unfit_for_cpu_bf16, precision_for
from feedline.training.step import Stepper
from feedline.training.trial import check_collated, has_unused_parameters, try_batch

log = logging.getLogger(__name__)


def assemble(
    data: Data, device: torch.device, ranks: Ranks, saved: dict[str, Any] | None
) -> tuple[Config, Stepper, Stages, str | None]:
    """The last says where the first weights came from."""
    task = make_task(data.spec, data.target_scale, data.config.trainer, device)
    if not len(data.train):
        raise FeedlineError(
            f"loader.drop_last leaves no batch: {data.spec.samples:,} samples train, and "
            f"loader.batch_size is {data.config.loader.batch_size}. Lower it."
        )
    batch = next((data.val or data.train).batches())
    if data.config.loader.collate_fn:
        check_collated(batch, data.spec)
    config = _settled(data)
    check_settings(task, config)
    with PrivateRandom(key("weights", config.seed)):
        spec = replace(data.spec, needs_weights=not (saved or config.model.weights))
        model = build_model(config.model, spec).to(device)
        convolves = any(isinstance(one, torch.nn.Conv2d) for one in model.modules())
        # bf16 has three digits, too few for a predicted value; and a user's layers may lack it.
        gains = convolves and bool(spec.classes) and config.model.family != "python"
        precision = _tried_precision(model, task, batch, config.trainer.precision, device, gains)
    config = replace(config, trainer=replace(config.trainer, precision=precision))
    forward = Forward(model, device, precision)
    if device.type == "cpu" and convolves:
        machine.keep_freed_memory()
    about_weights = None
    if saved:
        load_weights(model, saved["model"])
    elif config.model.weights:
        about_weights = start_from(
            model, existing(config.model.weights, "model.weights"), data.state_dict()
        )
    has_unused = ranks.count > 1 and has_unused_parameters(forward, batch)
    stages = Stages(data, forward, config, ranks)
    if stages.freezes:
        stages.check(batch)
    forward.wrapped = ranks.wrap(forward.module, device, has_unused=has_unused or stages.freezes)
    if config.trainer.compile:
        forward.compile(
            has_one_shape=not config.loader.collate_fn, accumulates=config.trainer.accumulate > 1
        )
    optimizer = build_optimizer(config.optimizer, model, head_of(model) if stages.freezes else None)
    stepper = Stepper(forward, task, optimizer, config, ranks)
    if saved:
        stepper.optimizer.load_state_dict(saved["optimizer"])
        stepper.average.load_state_dict(saved.get("before_averaging", []))
        if saved["scaler"]:
            stepper.scaler.load_state_dict(saved["scaler"])
    return config, stepper, stages, about_weights


def _tried_precision(
    model: torch.nn.Module, task: Task, batch: Batch, asked: str, device: torch.device, gains: bool
) -> Any:
    precision = precision_for(asked, device, gains_on_cpu=gains)
    with layers_unfit_for_cpu_bf16(model) as unfit:
        try_batch(Forward(model, device, precision), task, batch)
    if not (unfit and precision == "bf16" and device.type == "cpu"):
        return precision
    if asked == "bf16":
        log.warning(
            f"Training in fp32: on a CPU, torch's bf16 gives wrong gradients for the shape of the "
            f"layer {unfit[0]}."
        )
    return "fp32"


def _settled(data: Data) -> Config:
    config, trainer = data.config, data.config.trainer
    if trainer.max_epochs == "auto":
        steps = -(-len(data.train) // trainer.accumulate)
        trainer = replace(trainer, max_epochs=auto_epochs(trainer, data.spec, steps))
    model, optimizer = settled_model(config.model, data.spec), config.optimizer
    if optimizer.lr == "auto":
        optimizer = replace(optimizer, lr=learning_rate(model))
    return replace(config, trainer=trainer, model=model, optimizer=optimizer)
