"""Runs a model over a whole split, and scores it."""

from collections.abc import Callable
from dataclasses import replace

import torch

from feedline.data.loading.loader import Loader
from feedline.data.sampling.order import ceil_div
from feedline.nn.forward import Forward
from feedline.runtime.ranks import Ranks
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
    with Progress(title, loader.samples) as bar:
        for batch in loader.batches():
            model_outputs = forward(batch.inputs)
            # An ensemble is scored as a whole, though its members train apart.
            outputs = task.outputs_in(model_outputs)
            targets = task.targets_for_loss(batch)
            loss = task.loss(model_outputs if task.model_loss else outputs, targets)
            evaluator.add(replace(batch, targets=task.targets_for_metrics(batch)), outputs, loss)
            bar.advance(batch.size)
            between_batches()
    return evaluator.merged(ranks.gather(evaluator.state()))
