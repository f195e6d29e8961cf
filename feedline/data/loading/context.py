"""What the data must fit, beside the config: purpose, device, ranks, model and checkpoint."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import torch

from feedline.data.fields.base import State
from feedline.data.sampling.order import OrderPlan
from feedline.data.source import Field
from feedline.data.spec import DataSpec, TargetScale
from feedline.data.targets.choice import Tasks
from feedline.runtime.distributed.ranks import Ranks


class Purpose(Enum):
    TRAIN = auto()
    #: As for training, but all samples are read, and damage stops nothing.
    CHECK = auto()
    #: New data for a trained run. Nothing is split or fitted.
    PREDICT = auto()
    EVALUATE = auto()

    @property
    def is_inference(self) -> bool:
        return self in (Purpose.PREDICT, Purpose.EVALUATE)


@dataclass(frozen=True)
class SavedData:
    """What a checkpoint keeps of its data, in order to resume and to prepare new data alike."""

    spec: DataSpec
    target_name: str | None
    target_scale: TargetScale
    #: The inputs as the source had them.
    fields: list[Field]
    #: What the codec of each model input fitted.
    input_states: list[State]
    #: What the format inferred. It is given back to the format to read new data.
    inferred: Any
    plan: OrderPlan
    fingerprint: dict[str, Any]


@dataclass(frozen=True)
class RunContext:
    tasks: Tasks
    purpose: Purpose = Purpose.TRAIN
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    ranks: Ranks = field(default_factory=Ranks)
    #: The ranks, and the jobs of a sweep, that share this machine's cores.
    processes_on_machine: int = 1
    #: Given a kind of input and the task's `outputs_per`: what the model wants, such as a size.
    model_defaults: Callable[..., dict[str, Any]] = lambda kind, outputs_per="sample": {}
    #: From the checkpoint that is resumed or predicted with.
    saved: SavedData | None = None
    #: The user's own, from Python.
    sampler: Iterable[int] | None = None
    #: Whether images stay uint8, and are not normalised.
    as_bytes: bool = False
