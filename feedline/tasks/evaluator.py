"""Scores a split. It is fed batch by batch, and the ranks' states are merged at the end."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from feedline.data.loading.loader import Batch


@dataclass(frozen=True)
class Evaluation:
    ids: Tensor
    #: These two are as metrics take them.
    outputs: Tensor
    targets: Tensor
    #: `loss`, and each metric.
    scores: dict[str, float]


class Evaluator:
    """Keeps something of each sample, so that every metric sees the whole split at once."""

    def __init__(
        self,
        capacity: int,
        keep: Callable[[Tensor, Tensor, Tensor | None], tuple[Tensor, Tensor]],
        score: Callable[[Tensor, Tensor], dict[str, float]],
    ) -> None:
        """`capacity` is the most samples that this rank will add."""
        self._capacity, self._keep, self._score = capacity, keep, score
        self._columns: list[Tensor] = []
        self._count = 0

    def add(self, batch: Batch, scores: Tensor, mean_loss: Tensor) -> None:
        size = len(batch.targets)
        outputs, targets = self._keep(scores, batch.targets, batch.sizes)
        values = [batch.ids[:size], mean_loss.expand(size), outputs, targets]
        if not self._columns:
            # They are filled in place: thousands of small tensors would pin the memory between.
            self._columns = [
                value.new_empty((self._capacity, *value.shape[1:])) for value in values
            ]
        if not batch.share:
            return  # This rank was only given a stand-in.
        for column, value in zip(self._columns, values, strict=True):
            column[self._count : self._count + size] = value
        self._count += size

    def state(self) -> Any:
        """What this rank sends to the others."""
        return [column[: self._count].to("cpu", copy=True) for column in self._columns]

    def merged(self, states: list[Any]) -> Evaluation:
        """From every rank's state. The result does not depend on the number of ranks."""
        columns = states[0]
        if len(states) > 1:
            columns = [torch.cat(pieces) for pieces in zip(*states, strict=True)]
            source_order = columns[0].argsort(stable=True)
            columns = [column[source_order] for column in columns]
        ids, losses, outputs, targets = columns
        scores = {"loss": float(losses.double().mean()), **self._score(outputs, targets)}
        return Evaluation(ids, outputs, targets, scores)
