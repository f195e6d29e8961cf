"""Builds what the loop steps: task, model and optimiser, new or from a checkpoint."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from feedline.config.schema import Config
from feedline.data.loading.data import Data
from feedline.data.loading.loader import Batch
from feedline.data.spec import DataSpec
from feedline.errors import FeedlineError
from feedline.files.listing import existing_path
from feedline.nn.forward import Forward, batch_norms
from feedline.nn.fusion.model import Fusion
from feedline.nn.heads import ComposedModel
from feedline.nn.micro_batches import MicroBatches
from feedline.nn.model_file import ModelFile
from feedline.nn.weights import load_weights
from feedline.runs.format.checkpoint import Checkpoint
from feedline.runtime import machine
from feedline.runtime.distributed.ranks import Ranks
from feedline.runtime.randomness import PrivateRandom, key
from feedline.runtime.transfer import module_on
from feedline.tasks.base import Task
from feedline.tasks.registry import check_learnable, make_task, task_class
from feedline.training.freezing import Freezing, Stage, StagedModel
from feedline.training.optimizers.build import build_optimizer
from feedline.training.setup.precision import (
    convolves,
    fastest_precision,
    layers_unfit_for_cpu_bf16,
)
from feedline.training.setup.range_test import find_rate, trial_step
from feedline.training.setup.recipe import settled_config, usual_rate
from feedline.training.setup.trial import (
    check_collated,
    check_collated_text,
    check_settings,
    has_unused_parameters,
    shrink_to_fit,
    try_batch,
)
from feedline.training.setup.warm_start import start_from
from feedline.training.setup.weighing import Weighing
from feedline.training.step import TrainingStep

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Setup:
    #: With every `auto` settled, and the rate that `find` has found.
    config: Config
    step: TrainingStep
    freezing: Freezing | None
    #: For a fused model.
    weighing: Weighing | None
    #: Where the first weights came from, and which of them train.
    about_weights: list[str]


def set_up(
    data: Data,
    device: torch.device,
    ranks: Ranks,
    saved: Checkpoint | None,
    *,
    may_split: bool,
    folder: Path | None = None,
) -> Setup:
    """With `may_split`, a batch that does not fit in memory is taken in parts.

    `folder` gets the plot of a range test.
    """
    check_learnable(data.spec)
    batch = _trial_batch(data)
    if data.config.loader.collate_fn:
        check_collated_text(data)
        check_collated(batch, make_task(data.spec, data.target_scale, data.config.trainer, device))
    spec = _spec_for_model(data, needs_weights=not (saved or data.config.model.weights))
    model_file = ModelFile(data.config.model).settled(spec)
    config = settled_config(data, spec, model_file, is_new=saved is None)
    task = make_task(spec, data.target_scale, config.trainer, device, model_file.loss)
    check_settings(task, config, data)
    with PrivateRandom(key("weights", config.seed)):
        model = module_on(device, model_file.build(spec))
        precision = _tried_precision(model, task, batch, config, device)
    config = replace(config, trainer=replace(config.trainer, precision=precision))
    if device.type == "cpu" and convolves(model):
        machine.keep_freed_memory()

    parts = model_file.parts(model)
    about_weights = model.describe() if isinstance(model, ComposedModel) else []
    if saved:
        load_weights(model, saved.weights)
        task.use_calibration(saved.calibration)
    elif config.model.weights:
        path = existing_path(config.model.weights, "model.weights")
        about_weights.append(start_from(path, parts, data))

    # bf16 has under three digits, which is enough for a class's score but not for a value.
    layers_in_fp32 = [] if spec.classes else parts.head_modules()
    forward = Forward(model, spec, device, precision, layers_in_fp32=layers_in_fp32)
    freezing = None
    has_unused = ranks.count > 1 and has_unused_parameters(forward, task, batch)
    has_encoder = not isinstance(model, ComposedModel) or model.has_encoder
    if config.model.is_frozen_at_first and not has_encoder:
        about_weights.append("all train, since this model has no pretrained encoder to freeze")
    elif config.model.is_frozen_at_first:
        staged = StagedModel(parts)
        forward = replace(forward, substitute=staged)
        freezing = Freezing(staged, forward, data, config, ranks)
        freezing.check(batch, task)
        about_weights.append(freezing.describe())
        # A rehearsal must meet the stage that needs the most memory.
        staged.stage = Stage.UNFROZEN if config.model.unfreeze_after else Stage.FROZEN
    weighing = Weighing(model, task, data, freezing, ranks) if isinstance(model, Fusion) else None
    micro_batches = _micro_batches(forward, task, data, ranks, may_split=may_split)
    has_unused = has_unused or bool(freezing or weighing)
    forward = _wrapped(forward, data, config, ranks, has_unused=has_unused)

    head = parts.head if freezing or weighing else None
    if config.optimizer.lr == "find":
        if weighing:
            weighing.apply(lambda: None)
        loader = freezing.enter(0, lambda: None)[0] if freezing else data.train
        usual = usual_rate(spec, model_file)
        trial = trial_step(forward, task, head, config, ranks, micro_batches)
        rate = find_rate(trial, loader, data, ranks, usual, folder)
        config = replace(config, optimizer=replace(config.optimizer, lr=rate))
    optimizer = build_optimizer(config.optimizer, model, head)
    step = TrainingStep(forward, task, optimizer, config, ranks, micro_batches)
    if saved:
        optimizer.load_state_dict(saved.optimizer)
        step.average.load_state_dict(saved.weights_before_averaging)
        if saved.scaler:
            step.scaler.load_state_dict(saved.scaler)
    return Setup(config, step, freezing, weighing, about_weights)


def _trial_batch(data: Data) -> Batch:
    if not len(data.train):
        raise FeedlineError(
            f"loader.drop_last leaves no batch: {data.spec.samples:,} samples train, and "
            f"loader.batch_size is {data.config.loader.batch_size}. Lower it."
        )
    return next((data.val or data.train).batches())


def _spec_for_model(data: Data, *, needs_weights: bool) -> DataSpec:
    default_model = task_class(str(data.spec.task)).default_model
    if default_model is None and data.only_input:
        default_model = data.only_input.default_model
    has_one_class = data.target is not None and data.target.has_one_class
    spec = replace(data.spec, has_one_class=has_one_class, is_frozen=data.config.model.stays_frozen)
    return replace(spec, needs_weights=needs_weights, default_model=default_model)


def _tried_precision(
    model: nn.Module, task: Task, batch: Batch, config: Config, device: torch.device
) -> Any:
    """The precision to train in. The trial batch shows whether it is safe."""
    precision = asked = config.trainer.precision
    if asked == "auto" and config.model.family == "python":
        precision = "fp32"  # A user's layers may lack 16 bits, or need more digits.
    elif asked == "auto":
        precision = fastest_precision(model, device, has_classes=bool(task.spec.classes))
    with layers_unfit_for_cpu_bf16(model) as unfit_layers:
        try_batch(Forward(model, task.spec, device), task, batch)
    if not (unfit_layers and precision == "bf16" and device.type == "cpu"):
        return precision
    if asked == "bf16":
        log.warning(
            f"Training in fp32: on a CPU, torch's bf16 gives wrong gradients for the shape of the "
            f"layer {unfit_layers[0]}."
        )
    return "fp32"


def _micro_batches(
    forward: Forward, task: Task, data: Data, ranks: Ranks, *, may_split: bool
) -> MicroBatches:
    trainer, norms = data.config.trainer, batch_norms(forward.model)
    learns_statistics = bool(norms) and not data.config.model.is_frozen_at_first
    if learns_statistics and trainer.micro_batch_size == 1:
        raise FeedlineError(
            "The model has BatchNorm, which learns nothing from one sample. "
            "Set trainer.micro_batch_size to 2 or more."
        )
    # A compiled model may be replayed as a CUDA graph, which cannot accumulate. SyncBatchNorm
    # needs as many parts on every rank.
    is_synced = any(isinstance(norm, nn.SyncBatchNorm) for norm in norms)
    micro_batches = MicroBatches(
        trainer.micro_batch_size,
        may_shrink=may_split and not trainer.compile and not is_synced,
        smallest=2 if learns_statistics else 1,
    )
    if ranks.count > 1 and micro_batches.may_shrink:
        shrink_to_fit(micro_batches, forward, task, next(data.unaugmented("train").batches()))
        micro_batches.may_shrink = False
    return micro_batches


def _wrapped(
    forward: Forward, data: Data, config: Config, ranks: Ranks, *, has_unused: bool
) -> Forward:
    """With the wrappers that training goes through: for many ranks, and for compiling."""
    module = forward.model if forward.substitute is None else forward.substitute
    wrapper: Any = ranks.wrap(module, forward.device, has_unused=has_unused)
    if config.trainer.compile:
        has_one_shape = not config.loader.collate_fn and not data.varies_in_shape
        # A replayed CUDA graph writes over the gradients of the batch before it.
        accumulates = config.trainer.accumulate > 1 or config.trainer.micro_batch_size
        replays = forward.device.type == "cuda" and has_one_shape and not accumulates
        wrapper = torch.compile(
            wrapper,
            mode="reduce-overhead" if replays else None,
            dynamic=False if has_one_shape else None,
        )
    return replace(forward, training_wrapper=wrapper)
