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
from feedline.tasks.scoring.evaluator import Evaluation


@torch.no_grad()
def evaluate(forward: Forward, task: Task, loader: Loader, ranks: Ranks, title: str) -> Evaluation:
    return task.scored(run_model(forward, task, loader, ranks, title))


@torch.no_grad()
def run_model(
    forward: Forward,
    task: Task,
    loader: Loader,
    ranks: Ranks,
    title: str,
    between_batches: Callable[[], object] = lambda: None,
) -> Evaluation:
    """Its outputs are not calibrated, and its only score is the loss."""
    ranks.broadcast_buffers(forward.model)
    forward.model.eval()

    def outputs_and_loss(part: Batch) -> tuple[Any, torch.Tensor]:
        targets = task.targets_for_loss(part)
        model_outputs = forward(part.inputs, targets)
        # An ensemble is scored as a whole, though its members train apart.
        outputs = task.outputs_in(model_outputs)
        for_loss = model_outputs if task.model_loss else outputs
        return outputs, task.loss(for_loss, targets, part.weights)

    return gather_outputs(outputs_and_loss, task, loader, ranks, title, between_batches)


@torch.no_grad()
def gather_outputs(
    outputs_and_loss: Callable[[Batch], tuple[Any, torch.Tensor]],
    task: Task,
    loader: Loader,
    ranks: Ranks,
    title: str,
    between_batches: Callable[[], object] = lambda: None,
) -> Evaluation:
    """Of all ranks. Its only score is the loss."""
    # Of each batch, a rank gets at most one sample more than an even share.
    evaluator = task.evaluator(ceil_div(loader.samples, ranks.count) + len(loader))
    micro_batches = MicroBatches(task.config.micro_batch_size)

    def score(part: Batch) -> tuple[Batch, Any, torch.Tensor]:
        return replace(part, targets=task.targets_for_metrics(part)), *outputs_and_loss(part)

    with Progress(title, loader.samples) as bar:
        for batch in loader.batches():
            for part, outputs, loss in micro_batches.map(score, batch):
                evaluator.add(part, outputs, loss)
            bar.advance(batch.size)
            between_batches()
    return evaluator.merged(ranks.gather(evaluator.state()))
