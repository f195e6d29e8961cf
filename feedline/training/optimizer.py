"""The optimiser, and the learning rate as a pure function of the step."""

import inspect
import math
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from feedline.config.schema import OptimizerConfig, SchedulerConfig
from feedline.errors import FeedlineError, suggestion
from feedline.plugins.references import name_of, resolve


def rate_factor(config: SchedulerConfig, step: int, total: int) -> float:
    """The share of the full rate for this step, counted from 0."""
    rising = int(config.warmup * total)
    if step < rising:
        if config.name == "onecycle":
            return 1 - (24 / 25) * (1 + math.cos(math.pi * step / rising)) / 2
        return (step + 1) / rising
    if config.name == "constant":
        return 1.0
    return (1 + math.cos(math.pi * min((step - rising) / (total - rising), 1))) / 2


def build_optimizer(config: OptimizerConfig, model: nn.Module, head: nn.Module | None) -> Optimizer:
    """With a `head`, the other layers get the backbone's lower rate."""
    given = config.name
    optimizer = given if isinstance(given, Optimizer) else _construct(config, model, head)
    own = set(model.parameters())
    if not any(one in own for group in optimizer.param_groups for one in group["params"]):
        raise FeedlineError(
            "The optimiser has none of the model's parameters. Build it on this model."
        )
    for group in optimizer.param_groups:
        group.setdefault("initial_lr", group["lr"])
    return optimizer


def _construct(config: OptimizerConfig, model: nn.Module, head: nn.Module | None) -> Optimizer:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not parameters:
        raise FeedlineError("The model has no parameters to train.")
    make = _find(config.name)
    accepted = inspect.signature(make).parameters
    defaults: dict[str, Any] = {"lr": config.lr, "weight_decay": config.weight_decay}
    is_sparse = any(getattr(module, "sparse", False) is True for module in model.modules())
    if make in (torch.optim.AdamW, torch.optim.Adam) and not is_sparse:
        defaults["fused"] = True
    own = make.keywords if isinstance(make, partial) else {}
    keywords = {name: one for name, one in defaults.items() if name in accepted and name not in own}
    try:
        optimizer = make(
            list(head.parameters()) if head else parameters, **keywords | config.options
        )
    except (TypeError, ValueError) as error:
        raise FeedlineError(f"optimizer.name={name_of(config.name)}: {error}") from None
    added = set(head.parameters() if head else parameters)
    if backbone := [parameter for parameter in parameters if parameter not in added]:
        rate = optimizer.param_groups[0]["lr"] * config.backbone_factor
        optimizer.add_param_group({"params": backbone, "lr": rate})
    return optimizer


def _find(name: Any) -> Any:
    if not isinstance(name, str) or ":" in name or "." in name.partition("(")[0]:
        return resolve(name, "optimizer.name")
    known = {
        key.casefold(): key
        for key, value in vars(torch.optim).items()
        if inspect.isclass(value) and issubclass(value, Optimizer)
    }
    if name.casefold() not in known:
        hint = suggestion(name, known.values())
        raise FeedlineError(
            f"optimizer.name={name} is not in torch.optim.{hint} Your own: module:Class"
        )
    return getattr(torch.optim, known[name.casefold()])
