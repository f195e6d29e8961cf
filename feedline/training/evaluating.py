"""Scores a model on a whole side. The result does not depend on the number of ranks."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from feedline.data.loader import Loader
from feedline.reporting.console import Progress
from feedline.training.forward import Forward
from feedline.training.ranks import Ranks
from feedline.training.tasks import Task


@dataclass
class Evaluation:
    ids: Tensor
    #: As the model gave them.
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
            values = [batch.ids[:size], forward(batch.inputs).reshape(size, -1), batch.targets]
            # Filled in place: thousands of small tensors would pin the memory between them.
            room = -(-loader.samples // ranks.count) + len(loader)
            columns = columns or [one.new_empty((room, *one.shape[1:])) for one in values]
            if batch.share:
                for column, value in zip(columns, values, strict=True):
                    column[count : count + size] = value
                count += size
            progress.advance(batch.size)
            between_batches()
    gathered = ranks.gather([column[:count].cpu().clone() for column in columns])
    ids, outputs, targets = (torch.cat(pieces) for pieces in zip(*gathered, strict=True))
    order = ids.argsort(stable=True)
    ids, outputs, targets = ids[order], outputs[order], targets[order]
    # A user's loss may be meant for batches, and may have its weights on the device.
    size = loader.batch_size if task.own_loss else 2**16
    total = sum(
        float(task.loss(some.to(forward.device), theirs.to(forward.device))) * len(theirs)
        for some, theirs in zip(outputs.split(size), targets.split(size), strict=True)
    )
    return Evaluation(
        ids, outputs, targets, {"loss": total / len(ids), **task.score(outputs, targets)}
    )
