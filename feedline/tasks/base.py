"""A task is a target codec, a loss, metrics, and the way from a model's outputs to predictions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from feedline.config.schema import TrainerConfig
from feedline.data.loading.data import Data
from feedline.data.loading.loader import Batch
from feedline.data.spec import DataSpec, TargetScale
from feedline.data.targets.base import TargetCodec
from feedline.errors import FeedlineError, listing, suggestion
from feedline.nn.forward import member_scores_in, scores_in
from feedline.nn.model_file import ModelLoss
from feedline.plugins.references import name_of, resolve_callable, resolve_reference
from feedline.runtime.transfer import module_on, tensors_in
from feedline.tasks import metrics, pictures
from feedline.tasks.evaluator import DenseEvaluator, Evaluation, Evaluator, RaggedEvaluator
from feedline.tasks.metrics import Metric
from feedline.tasks.review import Exhibit


class TaskMetric(NamedTuple):
    function: Metric
    more_is_better: bool


class PredictionFiles:
    """Where `feedline predict` writes. By default, every cell goes into one table."""

    def __init__(self, output: Path) -> None:
        self.table = output

    def write(self, sample: str | int, cells: list[Any]) -> list[Any]:
        """Write whatever does not fit into a cell, and give the sample's cells for the table."""
        return cells

    def describe(self) -> str:
        return str(self.table)


class Task(ABC):
    target_codec: ClassVar[type[TargetCodec]] = TargetCodec
    #: The metrics that `trainer.metrics` knows by name.
    built_in_metrics: ClassVar[dict[str, TaskMetric]]
    #: The model family that `model=auto` takes, whatever the inputs are.
    default_model: ClassVar[str | None] = None
    #: Which of `label_smoothing`, `balance`, `mixup` and `cutmix` the task can honour.
    honours: ClassVar[tuple[str, ...]] = ()
    #: Whether its methods take whatever the model returns, and not one tensor of scores.
    takes_raw_outputs: ClassVar[bool] = False
    #: What an exported model gives, in words.
    about_export: ClassVar[str] = "the model's outputs"

    def __init__(
        self,
        spec: DataSpec,
        config: TrainerConfig,
        device: torch.device,
        scale: TargetScale,
        model_loss: ModelLoss | None = None,
    ) -> None:
        self.spec, self.config, self.scale = spec, config, scale
        self._devices = {device, torch.device("cpu")}
        self.users_loss = _users_loss(config.loss, device)
        self.model_loss = model_loss if self.users_loss is None else None
        self.metrics = self._chosen_metrics()
        self.monitor = self._chosen_monitor()

    def outputs_in(self, model_outputs: Any) -> Any:
        """What `decode` and `predictions` take, of whatever the model returned."""
        return model_outputs if self.takes_raw_outputs else scores_in(model_outputs)

    # The loss.

    @abstractmethod
    def default_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The mean over these samples."""

    def targets_for_loss(self, batch: Batch) -> Any:
        return batch.targets

    def for_loss(self, model_outputs: Any) -> Any:
        """What `loss` takes in training, of whatever the model returned."""
        if self.model_loss or self.takes_raw_outputs:
            return model_outputs
        return member_scores_in(model_outputs)

    def loss(self, outputs: Any, targets: Tensor) -> Tensor:
        """`trainer.loss`, or else the model's own, or else the task's."""
        if self.model_loss:
            return self.model_loss(outputs, targets)
        if not self.takes_raw_outputs:
            targets = _for_each_member(targets, outputs)
        if self.users_loss is None:
            return self.default_loss(outputs, targets)
        loss = self.users_loss(*self.for_users_loss(outputs, targets))
        settings = getattr(self.users_loss, "keywords", None) or vars(self.users_loss)
        return loss / len(targets) if settings.get("reduction") == "sum" else loss.mean()

    def for_users_loss(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return outputs, targets

    def output_shapes(self, targets: Tensor) -> list[tuple[int, ...]]:
        """What a model may give for one sample. The usual shape comes first."""
        return [(self.spec.outputs,)]

    def accepts_targets(self, targets: Tensor) -> bool:
        """Whether the loss can take what a collate_fn has made of the targets."""
        return True

    def on_each_device(self, values: Any) -> dict[str, Tensor]:
        """Constants for the loss, by the device's type, so that no step waits for a copy."""
        constants = torch.tensor(values).float()
        return {device.type: constants.to(device) for device in self._devices}

    # The metrics.

    def default_metrics(self) -> list[str]:
        """The first chooses the best epoch."""
        return list(self.built_in_metrics)

    def evaluator(self, capacity: int) -> Evaluator:
        """`capacity` is the most samples that this rank will score."""
        if self.target_codec.is_uniform():
            return DenseEvaluator(self.for_metrics, self.score, capacity)
        return RaggedEvaluator(self.for_metrics, self.score)

    def targets_for_metrics(self, batch: Batch) -> Any:
        return batch.targets

    def decode(self, outputs: Tensor) -> Tensor:
        """A score for each class, or values in the user's units."""
        return outputs

    def for_metrics(
        self, outputs: Tensor, targets: Tensor, sizes: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """What is kept of a batch until the whole split is scored."""
        return self.decode(outputs), targets

    def for_scikit_learn(
        self, decoded: Tensor, targets: Tensor, wants_probabilities: bool
    ) -> tuple[Tensor, Tensor]:
        return decoded, targets

    def best_and_worst(self, targets: Tensor) -> tuple[Tensor, Tensor] | None:
        """Outputs that are all right and all wrong, to find the direction of a user's metric."""
        return None

    def score(self, decoded: Tensor, targets: Tensor) -> dict[str, float]:
        scores = {}
        for name, metric in self.metrics.items():
            value = metric(decoded, targets)
            try:
                scores[name] = float(value)
            except (TypeError, ValueError, RuntimeError):
                raise FeedlineError(f"trainer.metrics: {name} must give one number.") from None
        return scores

    def more_is_better(self, targets: Tensor) -> bool:
        """Whether the monitored metric rises with quality."""
        if self.monitor == "loss":
            return False
        metric = self.metrics[self.monitor]
        for built_in in self.built_in_metrics.values():
            if built_in.function is metric:
                return built_in.more_is_better
        if extremes := self.best_and_worst(targets):
            best, worst = (float(metric(outputs, targets)) for outputs in extremes)
            if best > worst or best < worst:  # Neither holds for NaN.
                return best > worst
        raise FeedlineError(
            f"It is not clear whether more {self.monitor} is better. "
            "Set trainer.monitor_mode=max or trainer.monitor_mode=min."
        )

    def _chosen_metrics(self) -> dict[str, Metric]:
        chosen = {name: self.built_in_metrics[name].function for name in self.default_metrics()}
        for reference in self.config.metrics:
            name = name_of(reference)
            if name in chosen and reference != name:
                name = f"{name}_{len(chosen)}"
            chosen[name] = self._metric(reference)
        monitor = (self.config.monitor or "").removeprefix("val_")
        if monitor in self.built_in_metrics or ":" in monitor:
            chosen.setdefault(name_of(monitor), self._metric(monitor))
        return chosen

    def _chosen_monitor(self) -> str:
        asked = self.config.monitor or next(iter(self.metrics), "loss")
        monitor = asked.removeprefix("val_")
        if ":" in monitor:
            monitor = name_of(monitor)
        choices = ["loss", *self.metrics]
        if monitor not in choices:
            raise FeedlineError(
                f"trainer.monitor={asked} is no metric of this run."
                f"{suggestion(monitor, choices)} There are {listing(choices)}."
            )
        return monitor

    def _metric(self, reference: Any) -> Metric:
        if not isinstance(reference, str) or ":" in reference or "." in reference:
            function = resolve_callable(reference, "trainer.metrics")
            return metrics.adapt_metric(function, self.for_scikit_learn)
        names = list(self.built_in_metrics)
        if reference not in names:
            raise FeedlineError(
                f"trainer.metrics: {self.spec.task} has no {reference}."
                f"{suggestion(reference, names)} It has {listing(names)}, or takes module:callable."
            )
        return self.built_in_metrics[reference].function

    # Predictions.

    def prediction_columns(self) -> list[str]:
        """Of a table of predictions, after `id`."""
        return ["prediction"]

    @abstractmethod
    def predictions(self, outputs: Tensor, sizes: Tensor | None) -> list[list[Any]]:
        """Each sample's cells in those columns."""

    def prediction_files(self, output: Path, source: Path) -> PredictionFiles:
        """`output` and `source` are the paths that `feedline predict` was given."""
        return PredictionFiles(output)

    def exported(self, outputs: Tensor) -> Tensor:
        """What an exported model gives."""
        return self.decode(outputs)

    # Pictures.

    def caption(self, target: Tensor) -> str:
        """One sample's target, to print under its image."""
        values = [value for part in tensors_in(target) for value in part.reshape(-1).tolist()]
        return " ".join(f"{value:.4g}" for value in values)

    def draw_batch(self, images: Sequence[np.ndarray], targets: Tensor) -> Image.Image:
        """Each image is C x H x W, from 0 to 1."""
        return pictures.labelled_grid(images, [[self.caption(target)] for target in targets])

    def review(self, evaluation: Evaluation, data: Data) -> Iterator[tuple[str, Exhibit]]:
        """What the best weights make of the validation samples, under tags for TensorBoard."""
        return iter(())


def _for_each_member(targets: Any, outputs: Tensor) -> Any:
    """An ensemble gives all its members' scores, one after the other, so the targets repeat."""
    members = len(outputs) // len(targets)
    if members <= 1:
        return targets
    return targets * members if isinstance(targets, list) else torch.cat([targets] * members)


def _users_loss(reference: Any, device: torch.device) -> Callable[..., Tensor] | None:
    if reference is None:
        return None
    named = resolve_reference(reference, "trainer.loss")
    if isinstance(named, partial):
        # A config can only write class weights as a list.
        for name in named.keywords.keys() & {"weight", "pos_weight"}:
            named.keywords[name] = torch.as_tensor(named.keywords[name]).float().to(device)
    loss = resolve_callable(named, "trainer.loss")
    return module_on(device, loss) if isinstance(loss, nn.Module) else loss
