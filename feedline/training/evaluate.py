"""Runs a model over a whole split, and scores it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from feedline.data.loading.loader import Batch, Loader
from feedline.data.sampling.order import ceil_div
from feedline.nn.forward import Forward
from feedline.nn.micro_batches import MicroBatches
from feedline.runtime.distributed.ranks import Ranks
from feedline.runtime.terminal import Progress
from feedline.tasks.base import Task
from feedline.tasks.evaluator import Evaluation


@torch.no_grad()
def evaluate(
    forward: Forward,
    task: Task,
    loader: Loader,
    ranks: Ranks,
    title: str,
    between_batches: Callable[[], object] = lambda: None,
) -> Evaluation:
    ranks.broadcast_buffers(forward.model)
    forward.model.eval()
    # Of each batch, a rank gets at most one sample more than an even share.
    evaluator = task.evaluator(ceil_div(loader.samples, ranks.count) + len(loader))
    micro_batches = MicroBatches(task.config.micro_batch_size)

    def score(part: Batch) -> tuple[Batch, Any, torch.Tensor]:
        model_outputs = forward(part.inputs)
        # An ensemble is scored as a whole, though its members train apart.
        outputs = task.outputs_in(model_outputs)
        loss = task.loss(model_outputs if task.model_loss else outputs, task.targets_for_loss(part))
        return replace(part, targets=task.targets_for_metrics(part)), outputs, loss

    with Progress(title, loader.samples) as bar:
        for batch in loader.batches():
            for part, outputs, loss in micro_batches.map(score, batch):
                evaluator.add(part, outputs, loss)
            bar.advance(batch.size)
            between_batches()
    return evaluator.merged(ranks.gather(evaluator.state()))
