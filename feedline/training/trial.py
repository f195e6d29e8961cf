"""One batch through the model before training, to find a mismatch while it is cheap."""

import copy
import logging

import torch

from feedline.data.collate import map_tensors
from feedline.data.loader import Batch
from feedline.errors import FeedlineError
from feedline.training.forward import Forward
from feedline.training.tasks import Task

log = logging.getLogger(__name__)


def try_batch(forward: Forward, task: Task, batch: Batch) -> None:
    if not isinstance(batch.targets, torch.Tensor):
        raise FeedlineError(
            "loader.collate_fn must give the inputs and then a tensor of targets, or a dict with "
            "the targets under their name."
        )
    forward.model.eval()
    with torch.no_grad():
        try:
            outputs = forward(batch.inputs)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, TypeError, ValueError, IndexError, KeyError, AssertionError) as error:
            shapes = map_tensors(lambda tensor: list(tensor.shape), batch.inputs)
            raise FeedlineError(
                f"The model cannot take a batch of shape {shapes}: {type(error).__name__}: "
                f"{error}\n"
                "Fit the model to the data, or the data to the model: dataset.image_size, "
                "dataset.channels, dataset.drop."
            ) from None
        spec, count = task.spec, len(batch.targets)
        # A bare squeeze() also takes away a batch of one.
        shape = tuple(outputs.shape[1:]) if outputs.shape[:1] == (count,) else None
        if shape is None or not task.fits(shape):
            what = (
                f"{spec.outputs} classes" if spec.classes else f"{spec.outputs} regression targets"
            )
            raise FeedlineError(
                f"The model gives the shape {list(outputs.shape)} for {count} samples, but the "
                "data "
                f"has {what}. Its last layer must give {spec.outputs} numbers for each sample."
            )
        try:
            task.loss(outputs.reshape(count, -1), batch.targets)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, TypeError, ValueError, IndexError, AttributeError) as error:
            raise FeedlineError(f"trainer.loss fails on (outputs, targets): {error}") from None
    sums_to_one = outputs.shape[1:] > (1,) and bool(((outputs.sum(1) - 1).abs() < 1e-2).all())
    if spec.classes and task.own_loss is None and sums_to_one and bool((outputs >= 0).all()):
        log.warning(
            "The model seems to end in a softmax. The loss applies its own, so training will be "
            "slow and poor: remove it, and return raw scores."
        )


def has_unused_parameters(forward: Forward, task: Task, batch: Batch) -> bool:
    """Ranks must know of parameters that get no gradient, or they wait for them."""
    model = forward.model.train()
    before = copy.deepcopy(model.state_dict())
    with forward.on_one_sample():
        task.loss(forward(batch.inputs), batch.targets).backward()
    unused = any(one.grad is None for one in model.parameters() if one.requires_grad)
    model.zero_grad()
    model.load_state_dict(before)
    return unused
