"""Checks before training, with one batch, to find a mismatch while it is cheap."""

import copy
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from feedline.config.schema import Config
from feedline.data.loading.collate import pad_collate
from feedline.data.loading.data import Data
from feedline.data.loading.loader import Batch
from feedline.data.targets.numbers import warn_if_float32_collapses
from feedline.errors import FeedlineError
from feedline.nn.forward import Forward, member_scores_in, scores_in
from feedline.nn.micro_batches import MicroBatches
from feedline.plugins.search import is_bundled, plugin_files
from feedline.runtime.memory import is_out_of_memory
from feedline.runtime.transfer import map_tensors
from feedline.tasks.base import Task

log = logging.getLogger(__name__)
# Adam keeps two values for each weight.
_OPTIMIZER_COPIES = 2
_MISMATCHES = (RuntimeError, TypeError, ValueError, LookupError, AttributeError, AssertionError)


def check_settings(task: Task, config: Config, data: Data) -> None:
    """Refuse a setting that would otherwise do nothing, or harm."""
    trainer, augment = config.trainer, config.augment
    loss_settings = {
        "trainer.label_smoothing": trainer.label_smoothing,
        "trainer.dice": trainer.dice,
        "trainer.balance": trainer.balance == "weights",
    }
    mixing_settings = {"augment.mixup": augment.mixup, "augment.cutmix": augment.cutmix}
    other_settings = {
        "dataset.weight": config.dataset.weight,
        "trainer.calibrate": trainer.calibrate,
        "trainer.threshold": trainer.threshold,
    }
    for key, is_set in (loss_settings | mixing_settings | other_settings).items():
        if not is_set:
            continue
        if key.partition(".")[2] not in task.honours:
            raise FeedlineError(f"{key} does not apply to {task.spec.task}. Leave it out.")
        if key in loss_settings and (task.users_loss or task.model_loss):
            replacement = "trainer.loss" if task.users_loss else "the model's own loss"
            raise FeedlineError(f"{key} changes the built-in loss, which {replacement} replaces.")
    if config.dataset.weight and task.model_loss:
        raise FeedlineError("dataset.weight cannot weigh the model's own loss. Set trainer.loss.")
    if config.dataset.weight and data.train.pipeline.collate_fn not in (None, pad_collate):
        raise FeedlineError("dataset.weight cannot follow samples through a loader.collate_fn.")
    if config.dataset.positive and not (data.target and data.target.has_one_class):
        raise FeedlineError(f"dataset.positive does not apply to {task.spec.task}. Leave it out.")
    if task.spec.outputs_per == "box" and data.varies_in_shape:
        raise FeedlineError(
            "With boxes, dataset.image_size=original needs images of one size. Give the size to "
            "stretch them to, as in 'dataset.image_size=[480,640]'."
        )
    _check_validation(config, data)
    objects = config.model.options.get("factory"), config.optimizer.name
    if trainer.refit and any(isinstance(given, nn.Module | Optimizer) for given in objects):
        raise FeedlineError(
            "trainer.refit builds the model and the optimiser again, so hand over a class or a "
            "function that makes each, and no instance."
        )
    if any(mixing_settings.values()) and not data.is_one_image:
        raise FeedlineError("augment.mixup and augment.cutmix need one image in each sample.")
    if task.users_loss or task.model_loss:
        warn_if_float32_collapses(task.scale, "your own loss")
    elif data.train.pipeline.collate_fn not in (None, pad_collate):
        warn_if_float32_collapses(task.scale, "loader.collate_fn")


def _check_validation(config: Config, data: Data) -> None:
    if len(data.val) or config.split.trains_on_all:
        return
    if isinstance(config.trainer.threshold, str):
        raise FeedlineError(
            f"trainer.threshold={config.trainer.threshold} is chosen on validation samples, and "
            "there are none. Give a number, or raise split.val and set trainer.refit=true."
        )
    if config.trainer.refit:
        raise FeedlineError(
            "trainer.refit takes its length from validation samples, and there are none. "
            "Raise split.val: the refit trains on those samples too."
        )


def check_collated_text(data: Data) -> None:
    """What a collate_fn gives counts as arrays, so a text's indices would be taken for amounts."""
    has_text = any(model_input.is_padded for model_input in data.inputs)
    family = data.config.model.family
    if has_text and family != "python" and is_bundled(plugin_files("models")[family]):
        raise FeedlineError(
            "Behind a loader.collate_fn, text needs a model of your own. Leave the function out: "
            "texts are padded without it."
        )


def check_collated(batch: Batch, task: Task) -> None:
    has_targets = isinstance(batch.targets, torch.Tensor) and task.accepts_targets(batch.targets)
    if not (task.spec.inputs and has_targets):
        targets = "class indices" if task.spec.classes else "targets"
        raise FeedlineError(
            f"loader.collate_fn must give tensors: the inputs, and last one of {targets}. "
            "In a dict, that one goes under the target's name. Boxes need no collate_fn."
        )


@torch.no_grad()
def try_inputs(forward: Forward, inputs: Any, targets: Any = None) -> Any:
    """What the model returns."""
    forward.model.eval()
    try:
        return forward(inputs, targets)
    except _MISMATCHES as error:
        if is_out_of_memory(error):
            raise
        shapes = map_tensors(lambda tensor: list(tensor.shape), inputs)
        raise FeedlineError(
            f"The model cannot take a batch of shape {shapes}: {type(error).__name__}: {error}\n"
            "Fit the model to the data, or the data to the model: dataset.image_size, "
            "dataset.channels, dataset.drop."
        ) from None


def try_batch(forward: Forward, task: Task, batch: Batch) -> None:
    micro_batches = MicroBatches(task.config.micro_batch_size)
    micro_batches.fitted(lambda parts: _try_part(forward, task, parts[0]), [batch])


@torch.no_grad()
def _try_part(forward: Forward, task: Task, batch: Batch) -> None:
    targets = task.targets_for_loss(batch)
    if forward.adapter:
        forward.adapter.check(forward.model, batch.inputs)
    outputs = try_inputs(forward, batch.inputs, targets)
    if task.takes_raw_outputs:
        task.check_outputs(outputs)
    else:
        _check_shape(_scores(outputs), task, batch)
    try:
        task.loss(task.for_loss(outputs), targets, batch.weights)
    except _MISMATCHES as error:
        if is_out_of_memory(error):
            raise
        raise FeedlineError(f"{_name_of_loss(task)} fails on (outputs, targets): {error}") from None
    if task.takes_raw_outputs or task.model_loss or not task.spec.classes:
        return
    applies_softmax = isinstance(task.users_loss, nn.CrossEntropyLoss | None)
    if applies_softmax and _are_softmax(_scores(outputs)):
        log.warning(
            "The model seems to end in a softmax. The loss applies its own, so training will be "
            "slow and poor: remove it, and return raw scores."
        )


def _name_of_loss(task: Task) -> str:
    if task.users_loss:
        return "trainer.loss"
    return "The model's own loss" if task.model_loss else f"The loss of {task.spec.task}"


def _scores(outputs: Any) -> torch.Tensor:
    try:
        return scores_in(outputs)
    except _MISMATCHES:
        raise FeedlineError(
            f"The model returns a {type(outputs).__name__} in which there are no scores. Return "
            "a tensor, a tuple that begins with one, or a dict that has one as logits."
        ) from None


def _check_shape(scores: torch.Tensor, task: Task, batch: Batch) -> None:
    spec, count = task.spec, len(batch.targets)
    shapes = [[count, *shape] for shape in task.output_shapes(batch.targets)]
    if list(scores.shape) in shapes:
        return
    outputs = "classes" if spec.classes else f"{spec.task} targets"
    message = (
        f"The model gives the shape {list(scores.shape)} for {count} samples, but the data "
        f"has {spec.outputs} {outputs}. Its last layer must give {shapes[0]}."
    )
    if task.default_model:
        message += f" model={task.default_model} does."
    raise FeedlineError(message)


def _are_softmax(scores: torch.Tensor) -> bool:
    if scores.shape[1] < 2:
        return False
    return bool((scores >= 0).all() and ((scores.sum(1) - 1).abs() < 1e-2).all())


def has_unused_parameters(forward: Forward, task: Task, batch: Batch) -> bool:
    """Ranks must know of parameters that get no gradient, or they wait for them."""
    if forward.takes_targets:
        return True  # Which layers its own loss reaches may depend on each batch's boxes.
    with _training_for_a_trial(forward):
        MicroBatches(task.config.micro_batch_size).map(partial(_backward, forward, task), batch)
        trained = [parameter for parameter in forward.model.parameters() if parameter.requires_grad]
        return any(parameter.grad is None for parameter in trained)


def shrink_to_fit(micro_batches: MicroBatches, forward: Forward, task: Task, batch: Batch) -> None:
    """Rehearse a step. Once ranks exchange gradients, none can try its step again alone."""

    def step_on(parts: list[Batch]) -> None:
        forward.model.zero_grad()
        _backward(forward, task, parts[-1])
        trained = [weight for weight in forward.model.parameters() if weight.grad is not None]
        optimizer_state = [torch.empty_like(weight) for weight in trained * _OPTIMIZER_COPIES]
        _backward(forward, task, parts[-1])
        del optimizer_state

    size_before = micro_batches.size
    try:
        with _training_for_a_trial(forward):
            micro_batches.fitted(step_on, [batch])
    except FeedlineError:
        # The real optimiser may need less than was set aside, so the real step has the last word.
        micro_batches.size = size_before


@contextmanager
def _training_for_a_trial(forward: Forward) -> Iterator[None]:
    """The model trains within this block, and then gets its weights and statistics back.

    The copy of the weights also takes the memory that DDP's gradient buckets will take later.
    """
    model = forward.model.train()
    weights = copy.deepcopy(model.state_dict())
    try:
        yield
    finally:
        model.zero_grad()
        model.load_state_dict(weights)  # A pass changes BatchNorm's statistics.


def _backward(forward: Forward, task: Task, batch: Batch) -> None:
    with forward.with_running_statistics():
        targets = task.targets_for_loss(batch)
        outputs = forward(batch.inputs, targets)
        if task.model_loss or task.takes_raw_outputs:
            task.loss(outputs, targets).backward()
        else:
            member_scores_in(outputs).sum().backward()
