"""Measures BatchNorm's statistics anew. In a short run, they lag far behind the weights."""

from itertools import islice
from typing import Any

import torch

from feedline.data.loading.loader import Batch, Loader
from feedline.nn.forward import Forward, batch_norms
from feedline.nn.micro_batches import MicroBatches

_BATCHES = 16


@torch.no_grad()
def refresh_batch_norms(forward: Forward, loader: Loader, micro_batch_size: int | None) -> None:
    """From the first batches of the first epoch, so the result depends on the weights alone."""
    norms = _learning_norms(forward.model)
    if not norms:
        return
    settings = [(norm.momentum, norm.num_batches_tracked.clone()) for norm in norms]
    samples = 0

    def take_in(part: Batch) -> None:
        nonlocal samples
        samples += part.share
        for norm in norms:
            norm.momentum = part.share / samples  # The running mean is then the plain mean.
        forward(part.inputs)

    # Dropout stays off, as it is when the statistics are used.
    forward.model.eval()
    micro_batches = MicroBatches(micro_batch_size, smallest=2)
    try:
        for norm in norms:
            norm.train()
        for batch in islice(loader.batches(), _BATCHES):
            if batch.size >= 2 * loader.pipeline.ranks:
                micro_batches.map(take_in, batch)
    finally:
        for norm, (momentum, batches_tracked) in zip(norms, settings, strict=True):
            norm.eval()
            norm.momentum = momentum
            norm.num_batches_tracked.copy_(batches_tracked)


def _learning_norms(model: torch.nn.Module) -> list[Any]:
    """A model may keep some as they are, even in training."""
    norms: list[Any] = batch_norms(model.train())
    return [
        norm for norm in norms if norm.training and norm.track_running_stats and norm.momentum != 0
    ]
