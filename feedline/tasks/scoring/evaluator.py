"""Scores a split. It is fed batch by batch, and the ranks' states are merged at the end."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import torch
from torch import Tensor

from feedline.data.loading.loader import Batch
from feedline.errors import FeedlineError
from feedline.runtime.transfer import map_tensors

#: Something of each sample: a tensor or, where the samples differ in size, a list.
PerSample = Any
#: From a batch's outputs, targets and image sizes to the outputs and targets that metrics take.
Keep = Callable[[Any, PerSample, Tensor | None], tuple[PerSample, PerSample]]


@dataclass(frozen=True)
class Evaluation:
    ids: Tensor
    #: These two are as metrics take them.
    outputs: PerSample
    targets: PerSample
    #: `loss` and, once the task has scored it, each metric.
    scores: dict[str, float]
    #: With `dataset.weight`, each sample's.
    weights: Tensor | None = None

    def take(self, rows: Tensor) -> Self:
        """These samples, without scores."""
        taken: dict[str, Any] = {
            name: values[rows] if isinstance(values, Tensor) else [values[row] for row in rows]
            for name, values in self._per_sample().items()
        }
        return replace(self, scores={}, **taken)

    def followed_by(self, others: Sequence[Self]) -> Self:
        """Its samples and then theirs, without scores."""
        joined: dict[str, Any] = {}
        for name, values in self._per_sample().items():
            pieces = [values, *(getattr(other, name) for other in others)]
            joined[name] = torch.cat(pieces) if isinstance(values, Tensor) else list(chain(*pieces))
        return replace(self, scores={}, **joined)

    def _per_sample(self) -> dict[str, PerSample]:
        """Also the fields that a subclass adds."""
        return {
            name: value for name, value in vars(self).items() if isinstance(value, Tensor | list)
        }


class Evaluator(ABC):
    """Keeps something of each sample, so that every metric sees the whole split at once."""

    def __init__(self, keep: Keep) -> None:
        self._keep = keep

    @abstractmethod
    def add(self, batch: Batch, outputs: Any, mean_loss: Tensor) -> None: ...

    @abstractmethod
    def state(self) -> Any:
        """What this rank sends to the others."""

    @abstractmethod
    def merged(self, states: list[Any]) -> Evaluation:
        """From every rank's state. The result does not depend on the number of ranks."""

    def _evaluation(
        self,
        ids: Tensor,
        losses: Tensor,
        outputs: PerSample,
        targets: PerSample,
        weights: Tensor | None = None,
    ) -> Evaluation:
        return Evaluation(ids, outputs, targets, {"loss": float(losses.double().mean())}, weights)


class DenseEvaluator(Evaluator):
    """For samples of one shape. Metrics get tensors."""

    def __init__(self, keep: Keep, capacity: int) -> None:
        """`capacity` is the most samples that this rank will add."""
        super().__init__(keep)
        self._capacity = capacity
        self._columns: list[Tensor] = []
        self._count = 0

    def add(self, batch: Batch, outputs: Any, mean_loss: Tensor) -> None:
        size = len(batch.targets)
        kept = self._keep(outputs, batch.targets, batch.sizes)
        values = [batch.ids[:size], mean_loss.expand(size), *kept]
        if batch.weights is not None:
            values.append(batch.weights)
        if not self._columns:
            # The columns are filled in place, since many small tensors would fragment the heap.
            self._columns = [
                value.new_empty((self._capacity, *value.shape[1:])) for value in values
            ]
        if not batch.share:
            return  # This rank was only given a dummy sample.
        for column, value in zip(self._columns, values, strict=True):
            if value.shape[1:] != column.shape[1:]:  # Assigning might broadcast it in silence.
                raise FeedlineError(
                    f"A sample's outputs or targets have the shape {list(column.shape[1:])} in "
                    f"one batch and {list(value.shape[1:])} in another. A task whose targets "
                    "differ in size needs a RaggedTarget."
                )
            column[self._count : self._count + size] = value
        self._count += size

    def state(self) -> list[Tensor]:
        return [column[: self._count].to("cpu", copy=True) for column in self._columns]

    def merged(self, states: list[list[Tensor]]) -> Evaluation:
        columns = states[0]
        if len(states) > 1:
            columns = [torch.cat(pieces) for pieces in zip(*states, strict=True)]
            source_order = columns[0].argsort(stable=True)
            columns = [column[source_order] for column in columns]
        return self._evaluation(*columns)


class RaggedEvaluator(Evaluator):
    """For samples that differ in size. Metrics get lists, with an item for each sample."""

    def __init__(self, keep: Keep) -> None:
        super().__init__(keep)
        #: Each sample's position, loss, outputs and targets.
        self._samples: list[tuple[int, Tensor, Any, Any]] = []

    def add(self, batch: Batch, outputs: Any, mean_loss: Tensor) -> None:
        if batch.share:
            kept = self._keep(outputs, batch.targets, batch.sizes)
            losses = mean_loss.expand(len(batch.ids))
            self._samples += zip(batch.ids.tolist(), losses, *kept, strict=True)

    def state(self) -> list[tuple]:
        return map_tensors(lambda tensor: tensor.to("cpu", copy=True), self._samples)

    def merged(self, states: list[list[tuple]]) -> Evaluation:
        samples = [sample for state in states for sample in state]
        samples.sort(key=lambda sample: sample[0])
        ids, losses, outputs, targets = map(list, zip(*samples, strict=True))
        return self._evaluation(torch.tensor(ids), torch.stack(losses), outputs, targets)
