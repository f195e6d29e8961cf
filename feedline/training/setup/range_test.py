"""`optimizer.lr=find`: trains briefly at a rising rate, and then undoes that (Smith, 2017)."""

import copy
import logging
import math
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

from torch import nn

from feedline.config.schema import Config
from feedline.data.loading.data import Data
from feedline.data.loading.loader import Batch, Loader
from feedline.data.sampling.resampling import UserSampler
from feedline.errors import FeedlineError
from feedline.files.writing import FileInUse
from feedline.nn.forward import Forward
from feedline.nn.micro_batches import MicroBatches
from feedline.reporting.range_plot import write_range_test
from feedline.runtime.distributed.ranks import Ranks
from feedline.runtime.memory import is_out_of_memory
from feedline.runtime.randomness import PrivateRandom
from feedline.runtime.terminal import Progress
from feedline.tasks.base import Task
from feedline.training.optimizers.build import build_optimizer, takes_rate
from feedline.training.setup.rate_choice import RATES, choose_rate, has_blown_up, smoothed
from feedline.training.setup.snapshot import restored
from feedline.training.step import TrainingStep

log = logging.getLogger(__name__)


def trial_step(
    forward: Forward,
    task: Task,
    head: nn.Module | None,
    config: Config,
    ranks: Ranks,
    micro_batches: MicroBatches,
) -> TrainingStep:
    """The run's own step, with an optimiser and a loss scaler of its own, and no schedule."""
    if not takes_rate(config.optimizer, forward.model):
        raise FeedlineError(
            "optimizer.lr=find cannot set the rate of this optimiser. Give a class or a function "
            "that takes lr, with no lr bound to it, and no instance."
        )
    config = replace(
        config,
        optimizer=replace(config.optimizer, lr=RATES[0]),
        scheduler=replace(config.scheduler, name="constant", warmup=0.0),
        trainer=replace(config.trainer, average_weights=0.0),
    )
    optimizer = build_optimizer(config.optimizer, forward.model, head)
    return TrainingStep(forward, task, optimizer, config, ranks, copy.copy(micro_batches))


def find_rate(
    step: TrainingStep, loader: Loader, data: Data, ranks: Ranks, usual: float, folder: Path | None
) -> float:
    """The rate to train with. `usual` is that of `optimizer.lr=auto`."""
    with ExitStack() as stack:
        stack.enter_context(PrivateRandom())
        for module in (step.forward.model, step.task.users_loss):
            if isinstance(module, nn.Module):
                stack.enter_context(restored(module))
        losses = _losses_at_rising_rates(step, _without_users_sampler(loader, data), data, ranks)
    rate, is_found = choose_rate(losses, usual)
    where = ""
    if folder and ranks.is_main:
        rates = RATES[: len(losses)]
        try:
            plot = write_range_test(folder, rates, losses, smoothed(losses), rate, is_found)
            where = f" See {plot}"
        except FileInUse as error:
            log.warning(error)
    if is_found:
        log.info(f"The range test chose optimizer.lr={rate:g} in {len(losses)} steps.{where}")
    else:
        origin = "as with auto" if rate == usual else "well below where the loss rose"
        log.warning(
            f"The range test found no rate, so training uses optimizer.lr={rate:g}, {origin}. "
            f"{_why_none(losses)}{where}"
        )
    return rate


def _why_none(losses: list[float]) -> str:
    if len(losses) == 1:
        return f"The loss is {losses[0]} before any step: look for NaN in the inputs or the loss."
    return (
        f"The loss did not clearly fall at any rate from {RATES[0]:g} to "
        f"{RATES[len(losses) - 1]:.2g}. The weights may be trained already, the batches too "
        "small, or the inputs may say little about the target."
    )


def _losses_at_rising_rates(
    step: TrainingStep, loader: Loader, data: Data, ranks: Ranks
) -> list[float]:
    """Each step's mean loss. All ranks get the same numbers, so they stop and choose alike."""
    groups = step.optimizer.param_groups
    shares = [group["initial_lr"] / RATES[0] for group in groups]
    accumulate = data.config.trainer.accumulate
    losses: list[float] = []
    step.forward.model.train()
    with (
        closing(_endless_batches(loader)) as batches,
        Progress("Range test", len(RATES) * accumulate * loader.batch_size) as bar,
    ):
        for number, rate in enumerate(RATES):
            for group, share in zip(groups, shares, strict=True):
                group["initial_lr"] = share * rate
            step_batches = list(islice(batches, accumulate))
            losses.append(_loss_of_step(step, step_batches, number, ranks))
            bar.advance(accumulate * loader.batch_size)
            if has_blown_up(losses):
                break
    return losses


def _loss_of_step(step: TrainingStep, batches: list[Batch], number: int, ranks: Ranks) -> float:
    try:
        loss_sum = float(step(batches, number, len(RATES), measure=False))
    except (RuntimeError, ValueError) as error:
        # Some losses raise where others give NaN. A fault with another cause comes again in
        # training. One rank cannot stop alone, since the others wait for its gradients.
        if number == 0 or ranks.count > 1 or is_out_of_memory(error):
            raise
        return math.nan
    (of_all_ranks,) = ranks.sum_over_ranks([loss_sum])
    return of_all_ranks / sum(batch.size for batch in batches)


def _endless_batches(loader: Loader) -> Generator[Batch, None, None]:
    """Epoch after epoch. A short last batch is passed over, since its loss is much noisier."""
    for epoch in count():
        sizes = []
        for batch in loader.batches(epoch):
            sizes.append(batch.size)
            if 2 * batch.size > sizes[0]:
                yield batch
        if not sizes:
            raise FeedlineError("An epoch had no samples. Check the sampler.")


def _without_users_sampler(loader: Loader, data: Data) -> Loader:
    """A user's sampler may have a generator of its own, which the test must not advance."""
    if not isinstance(loader.sampler, UserSampler):
        return loader
    shuffled = copy.copy(loader)
    shuffled.sampler = data.access.sampler(loader.sampler.positions, data.config.seed)
    return shuffled
