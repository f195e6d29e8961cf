"""A task is a loss, metrics, and the way from a model's outputs to predictions."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from feedline.config.schema import TrainerConfig
from feedline.data.spec import DataSpec
from feedline.errors import FeedlineError, listing, suggestion
from feedline.plugins.references import name_of, resolve, resolve_callable
from feedline.tasks import metrics
from feedline.tasks.metrics import Metric


class Task(ABC):
    #: The built-in metrics, each with whether more is better.
    known: ClassVar[dict[str, tuple[Metric, bool]]]

    about_export: ClassVar[str]
    #: Which of `label_smoothing`, `balance`, `mixup` and `cutmix` the task can honour.
    takes: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self, spec: DataSpec, config: TrainerConfig, device: torch.device, scale: Any
    ) -> None:
        """`scale` has the mean and the standard deviation of each regression target."""
        self.spec, self.config, self.scale = spec, config, scale
        self._devices = {device, torch.device("cpu")}
        self.own_loss = _users_loss(config.loss, device)
        self.wants_raw_scores = isinstance(self.own_loss, nn.CrossEntropyLoss | None)
        self.metrics = {name: self.known[name][0] for name in self.default_metrics()}
        for reference in config.metrics:
            name = name_of(reference)
            is_taken = name in self.metrics and reference != name
            self.metrics[f"{name}_{len(self.metrics)}" if is_taken else name] = self._metric(
                reference
            )
        self.monitor = (config.monitor or next(iter(self.metrics))).removeprefix("val_")
        if self.monitor in self.known or ":" in self.monitor:
            self.metrics.setdefault(name_of(self.monitor), self._metric(self.monitor))
            self.monitor = name_of(self.monitor)
        if self.monitor not in (choices := ["loss", *self.metrics]):
            raise FeedlineError(
                f"trainer.monitor={config.monitor} is no metric of this run."
                f"{suggestion(self.monitor, choices)} There are {listing(choices)}."
            )

    def _metric(self, reference: Any) -> Metric:
        if not isinstance(reference, str) or ":" in reference or "." in reference:
            function = resolve_callable(reference, "trainer.metrics")
            return metrics.adapted(function, self.for_scikit_learn)
        if reference not in self.known:
            raise FeedlineError(
                f"trainer.metrics: {self.spec.task} has no "
                f"{reference}.{suggestion(reference, self.known)} "
                f"It has {listing([*self.known])}, or takes module:callable."
            )
        return self.known[reference][0]

    def more_is_better(self, targets: Tensor) -> bool:
        """Whether the monitored metric rises with quality. A user's is tried on perfect outputs."""
        if self.monitor == "loss":
            return False
        metric = self.metrics[self.monitor]
        if known := [rises for function, rises in self.known.values() if function is metric]:
            return known[0]
        good, bad = (float(metric(one, targets)) for one in self.extremes(targets))
        if not (good > bad or good < bad):
            raise FeedlineError(
                f"It is not clear whether more {self.monitor} is better. "
                "Set trainer.monitor_mode=max or trainer.monitor_mode=min."
            )
        return good > bad

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The mean over these samples."""
        if self.own_loss is None:
            return self.default_loss(outputs, targets)
        loss = self.own_loss(*self.for_own_loss(outputs, targets))
        settings = getattr(self.own_loss, "keywords", None) or vars(self.own_loss)
        return loss / len(targets) if settings.get("reduction") == "sum" else loss.mean()

    def score(self, decoded: Tensor, targets: Tensor) -> dict[str, float]:
        scores = {}
        for name, metric in self.metrics.items():
            value = metric(decoded, targets)
            try:
                scores[name] = float(value)
            except (TypeError, ValueError, RuntimeError):
                raise FeedlineError(f"trainer.metrics: {name} must give one number.") from None
        return scores

    def on_each_device(self, values: Any) -> dict[str, Tensor]:
        """Constants for the loss, so that no step waits for a copy."""
        return {one.type: torch.tensor(values, device=one).float() for one in self._devices}

    @abstractmethod
    def default_metrics(self) -> list[str]:
        """The first chooses the best epoch."""

    @abstractmethod
    def default_loss(self, outputs: Tensor, targets: Tensor) -> Tensor: ...

    def for_own_loss(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return outputs, targets

    def decode(self, outputs: Tensor) -> Tensor:
        """A score for each class, or values in the user's units."""
        return outputs

    def for_metrics(
        self, outputs: Tensor, targets: Tensor, sizes: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """What is kept of a batch until the whole side is scored."""
        return self.decode(outputs), targets

    def for_scikit_learn(
        self, decoded: Tensor, targets: Tensor, wants_chances: bool
    ) -> tuple[Tensor, Tensor]:
        return decoded, targets

    @abstractmethod
    def extremes(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """For metrics: outputs that are all right, and ones that are all wrong."""

    def shapes(self, targets: Tensor) -> list[tuple[int, ...]]:
        """What a model may give for one sample; the usual shape first."""
        return [(self.spec.outputs,)]

    def exported(self, outputs: Tensor) -> Tensor:
        """What an exported model gives; `about_export` describes it."""
        return self.decode(outputs)

    @abstractmethod
    def columns(self) -> list[str]:
        """Of a table of predictions, after `id`."""

    @abstractmethod
    def predictions(self, outputs: Tensor, sizes: Tensor | None) -> list[list[Any]]:
        """Each sample's cells in those columns."""


def _users_loss(reference: Any, device: torch.device) -> Callable[..., Tensor] | None:
    if reference is None:
        return None
    found = resolve(reference, "trainer.loss")
    if isinstance(found, partial):
        # A config can only write class weights as a list.
        for name in found.keywords.keys() & {"weight", "pos_weight"}:
            found.keywords[name] = torch.as_tensor(found.keywords[name], device=device).float()
    loss = resolve_callable(found, "trainer.loss")
    return loss.to(device) if isinstance(loss, nn.Module) else loss
