"""Scores a model on a whole side. The result does not depend on the number of ranks."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from feedline.data.loading.loader import Loader
from feedline.nn.forward import Forward
from feedline.runtime.ranks import Ranks
from feedline.runtime.terminal import Progress
from feedline.tasks.registry import Task


@dataclass
class Evaluation:
    ids: Tensor
    #: These two as metrics take them.
    outputs: Tensor
    targets: Tensor
    scores: dict[str, float]


@torch.no_grad()
def evaluate(
    forward: Forward,
    task: Task,
    loader: Loader,
    ranks: Ranks,
    title: str,
    between_batches: Callable[[], object] = lambda: None,
) -> Evaluation:
    ranks.share_buffers(forward.model)
    forward.model.eval()
    columns: list[Tensor] = []
    count = 0
    with Progress(title, loader.samples) as progress:
        for batch in loader.batches():
            size = len(batch.targets)
            outputs = forward(batch.inputs)
            losses = task.loss(outputs, batch.targets).expand(size)
            kept = task.for_metrics(outputs, batch.targets, batch.sizes)
            values = [batch.ids[:size], losses, *kept]
            # Filled in place: thousands of small tensors would pin the memory between them.
            room = -(-loader.samples // ranks.count) + len(loader)
            columns = columns or [one.new_empty((room, *one.shape[1:])) for one in values]
            if batch.share:
                for column, value in zip(columns, values, strict=True):
                    column[count : count + size] = value
                count += size
            progress.advance(batch.size)
            between_batches()
    columns = [column[:count].cpu() for column in columns]
    if ranks.count > 1:
        shares = ranks.gather([column.clone() for column in columns])
        columns = [torch.cat(pieces) for pieces in zip(*shares, strict=True)]
        order = columns[0].argsort(stable=True)
        columns = [column[order] for column in columns]
    ids, losses, outputs, targets = columns
    scores = {"loss": float(losses.double().mean()), **task.score(outputs, targets)}
    return Evaluation(ids, outputs, targets, scores)
