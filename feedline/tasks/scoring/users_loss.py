"""`trainer.loss`, whichever reduction it was given."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from feedline.errors import FeedlineError
from feedline.plugins.references import resolve_callable, resolve_reference
from feedline.runtime.transfer import module_on

Loss = Callable[..., Tensor]


def resolve_loss(reference: Any, device: torch.device) -> Loss | None:
    if reference is None:
        return None
    named = resolve_reference(reference, "trainer.loss")
    if isinstance(named, partial):
        # A config can only write class weights as a list.
        for name in named.keywords.keys() & {"weight", "pos_weight"}:
            named.keywords[name] = torch.as_tensor(named.keywords[name]).float().to(device)
    loss = resolve_callable(named, "trainer.loss")
    return module_on(device, loss) if isinstance(loss, nn.Module) else loss


def mean_loss(loss: Loss, outputs: Tensor, targets: Tensor) -> Tensor:
    value = loss(outputs, targets)
    settings = getattr(loss, "keywords", None) or vars(loss)
    return value / len(targets) if settings.get("reduction") == "sum" else value.mean()


def loss_of_each_sample(loss: Any, outputs: Tensor, targets: Tensor) -> Tensor:
    """One of torch's loss modules is made to give it."""
    if hasattr(loss, "reduction"):
        loss = copy.copy(loss)
        loss.reduction = "none"
    losses = loss(outputs, targets)
    if losses.shape[:1] != targets.shape[:1]:
        raise FeedlineError(
            "With dataset.weight, trainer.loss must give a loss for each sample, as "
            'reduction="none" does.'
        )
    return losses
