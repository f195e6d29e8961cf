"""One batch through the model before training, to find a mismatch while it is cheap."""

import copy
import logging
from typing import Any

import torch

from feedline.data.loading.collate import map_tensors
from feedline.data.loading.loader import Batch
from feedline.data.spec import DataSpec
from feedline.errors import FeedlineError
from feedline.nn.forward import Forward
from feedline.tasks.registry import Task

log = logging.getLogger(__name__)
_MISMATCHES = (RuntimeError, TypeError, ValueError, LookupError, AttributeError, AssertionError)


@torch.no_grad()
def try_inputs(forward: Forward, inputs: Any) -> torch.Tensor:
    forward.model.eval()
    try:
        return forward(inputs)
    except torch.OutOfMemoryError:
        raise
    except _MISMATCHES as error:
        shapes = map_tensors(lambda tensor: list(tensor.shape), inputs)
        raise FeedlineError(
            f"The model cannot take a batch of shape {shapes}: {type(error).__name__}: {error}\n"
            "Fit the model to the data, or the data to the model: dataset.image_size, "
            "dataset.channels, dataset.drop."
        ) from None


def check_collated(batch: Batch, spec: DataSpec) -> None:
    targets = batch.targets
    is_tensor = isinstance(targets, torch.Tensor)
    if (
        not spec.inputs
        or not is_tensor
        or (spec.task == "classification" and (targets.is_floating_point() or targets.ndim != 1))
    ):
        kind = "class indices" if spec.classes else "targets"
        raise FeedlineError(
            f"loader.collate_fn must give tensors: the inputs, and last one of {kind}. "
            "In a dict, that one goes under the target's name."
        )


@torch.no_grad()
def try_batch(forward: Forward, task: Task, batch: Batch) -> None:
    outputs, spec, count = try_inputs(forward, batch.inputs), task.spec, len(batch.targets)
    shapes = [[count, *shape] for shape in task.shapes(batch.targets)]
    if list(outputs.shape) not in shapes:
        what = "classes" if spec.classes else f"{spec.task} targets"
        raise FeedlineError(
            f"The model gives the shape {list(outputs.shape)} for {count} samples, but the data "
            f"has {spec.outputs} {what}. Its last layer must give {shapes[0]}."
            + " model=unet does."
            * (len(shapes[0]) > 2)
        )
    try:
        task.loss(outputs, batch.targets)
    except torch.OutOfMemoryError:
        raise
    except _MISMATCHES as error:
        raise FeedlineError(f"trainer.loss fails on (outputs, targets): {error}") from None
    sums_to_one = outputs.shape[1:] > (1,) and bool(((outputs.sum(1) - 1).abs() < 1e-2).all())
    if spec.classes and sums_to_one and bool((outputs >= 0).all()) and task.wants_raw_scores:
        log.warning(
            "The model seems to end in a softmax. The loss applies its own, so training will be "
            "slow and poor: remove it, and return raw scores."
        )


def has_unused_parameters(forward: Forward, batch: Batch) -> bool:
    """Ranks must know of parameters that get no gradient, or they wait for them."""
    model = forward.model.train()
    before = copy.deepcopy(model.state_dict())
    with forward.on_one_sample():
        forward.members(batch.inputs).sum().backward()
    unused = any(one.grad is None for one in model.parameters() if one.requires_grad)
    model.zero_grad()
    model.load_state_dict(before)
    return unused
