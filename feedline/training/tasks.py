"""A task is a loss, metrics, and the way from a model's outputs to predictions."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from feedline.config.schema import TrainerConfig
from feedline.data.spec import DataSpec
from feedline.errors import FeedlineError, listing, suggestion
from feedline.references import name_of, resolve, resolve_callable
from feedline.training import metrics
from feedline.training.metrics import Metric


class Task(ABC):
    #: The built-in metrics, each with whether more is better.
    known: ClassVar[dict[str, tuple[Metric, bool]]]

    def __init__(self, spec: DataSpec, config: TrainerConfig, device: torch.device) -> None:
        self.spec = spec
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
            return metrics.adapted(function, is_classification=bool(self.spec.classes))
        if reference not in self.known:
            raise FeedlineError(
                f"trainer.metrics: {self.spec.task} has no "
                f"{reference}.{suggestion(reference, self.known)} "
                f"It has {listing([*self.known])}, or takes module:callable."
            )
        return self.known[reference][0]

    def more_is_better(self, outputs: Tensor, targets: Tensor) -> bool:
        """Whether the monitored metric rises with quality. A user's is tried on perfect outputs."""
        if self.monitor == "loss":
            return False
        metric = self.metrics[self.monitor]
        if known := [rises for function, rises in self.known.values() if function is metric]:
            return known[0]
        good, bad = (float(metric(one, targets)) for one in self.extremes(outputs, targets))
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

    def score(self, outputs: Tensor, targets: Tensor) -> dict[str, float]:
        decoded, scores = self.decode(outputs), {}
        for name, metric in self.metrics.items():
            value = metric(decoded, targets)
            try:
                scores[name] = float(value)
            except (TypeError, ValueError, RuntimeError):
                raise FeedlineError(f"trainer.metrics: {name} must give one number.") from None
        return scores

    @abstractmethod
    def default_metrics(self) -> list[str]:
        """The first chooses the best epoch."""

    @abstractmethod
    def default_loss(self, outputs: Tensor, targets: Tensor) -> Tensor: ...

    @abstractmethod
    def for_own_loss(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]: ...

    @abstractmethod
    def decode(self, outputs: Tensor) -> Tensor:
        """What metrics are given: a score for each class, or values in the user's units."""

    @abstractmethod
    def extremes(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Decoded outputs that are all right, and ones that are all wrong."""

    @abstractmethod
    def fits(self, shape: tuple[int, ...]) -> bool:
        """Whether a model may give this for one sample."""


class Classification(Task):
    known: ClassVar = {
        "accuracy": (metrics.accuracy, True),
        "f1": (metrics.f1, True),
        "auc": (metrics.auc, True),
        "balanced_accuracy": (metrics.balanced_accuracy, True),
    }

    def default_metrics(self) -> list[str]:
        return ["accuracy", "f1", "auc"] if self.spec.outputs == 2 else ["accuracy", "f1"]

    def default_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(self.decode(outputs), targets.long())

    def for_own_loss(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        is_single = outputs.shape[1:] in ((), (1,))
        return (outputs.reshape(-1), targets.float()) if is_single else (outputs, targets)

    def decode(self, outputs: Tensor) -> Tensor:
        if outputs.ndim == 2 and outputs.shape[1] > 1:
            return outputs
        # One score for two classes is the second's, against zero.
        return functional.pad(outputs.reshape(-1, 1), (1, 0))

    def extremes(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        right = 10 * functional.one_hot(targets.long(), self.spec.outputs).float()
        return right, right.roll(1, dims=1)

    def fits(self, shape: tuple[int, ...]) -> bool:
        return shape == (self.spec.outputs,) or (self.spec.outputs == 2 and shape in ((), (1,)))


class Regression(Task):
    """The model learns standardised targets, so that one learning rate suits any units."""

    known: ClassVar = {
        "rmse": (metrics.rmse, False),
        "mae": (metrics.mae, False),
        "r2": (metrics.r2, True),
    }

    def __init__(
        self, spec: DataSpec, config: TrainerConfig, device: torch.device, scale: Any
    ) -> None:
        super().__init__(spec, config, device)
        places = {device, torch.device("cpu")}
        self._scale = {one.type: torch.tensor(scale, device=one).squeeze(1) for one in places}

    def default_metrics(self) -> list[str]:
        return ["rmse", "mae", "r2"]

    def default_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        mean, std = self._scale[outputs.device.type]
        return functional.mse_loss(outputs.reshape(targets.shape), (targets.float() - mean) / std)

    def for_own_loss(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return self.decode(outputs).reshape(targets.shape), targets

    def decode(self, outputs: Tensor) -> Tensor:
        mean, std = self._scale[outputs.device.type]
        return (outputs.reshape(-1) if self.spec.outputs == 1 else outputs) * std + mean

    def extremes(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return targets, targets.max() + targets.min() - targets + self._scale["cpu"][1]

    def fits(self, shape: tuple[int, ...]) -> bool:
        return shape == (self.spec.outputs,) or (self.spec.outputs == 1 and shape == ())


def check_learnable(spec: DataSpec) -> None:
    if spec.task is None:
        raise FeedlineError("Training needs a target, and this data has none. Set dataset.target.")
    if len(spec.classes) == 1:
        raise FeedlineError(
            f"The data has only one class, {spec.classes[0]}, so there is nothing to learn. "
            "Check dataset.path and dataset.target."
        )


def make_task(spec: DataSpec, scale: Any, config: TrainerConfig, device: torch.device) -> Task:
    check_learnable(spec)
    if spec.task == "regression":
        return Regression(spec, config, device, scale)
    return Classification(spec, config, device)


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
