"""The processes of one run. A run with a single process goes through the same calls."""

import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn

from feedline.errors import FeedlineError

T = TypeVar("T")
#: The environment variable that names the file through which locally launched ranks meet.
INIT_FILE = "FEEDLINE_INIT_FILE"
# A rank may wait for hours while another builds the store. A long timeout hides no failure,
# because a rank that dies closes its connections, which the others notice at once.
_COLLECTIVE_TIMEOUT = timedelta(days=7)
_RENDEZVOUS_TIMEOUT = timedelta(minutes=30)


@dataclass
class Ranks:
    """This process's place among the ranks. Every rank must call the methods in the same order."""

    rank: int = 0
    #: The world size.
    count: int = 1
    local_rank: int = 0
    #: How many ranks run on this machine.
    local_count: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count
        dist.all_gather_object(values, value)
        return values

    def sum_over_ranks(self, values: list[float]) -> list[float]:
        """The sum of each value over the ranks, on every rank."""
        if self.count == 1:
            return values
        totals = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(totals)
        return totals.tolist()

    def from_main(self, make: Callable[[], T]) -> T:
        """Call `make` on rank 0, and return its result or raise its error on every rank."""
        outcome: T | FeedlineError | None = None
        if self.is_main:
            try:
                outcome = make()
            except FeedlineError as error:
                outcome = error
        return self._gather_or_raise(outcome)[0]

    def once_per_machine(self, make: Callable[[], T], can_share: Callable[[T], bool]) -> T:
        """Call `make` on each machine's first rank, and give the other ranks a copy of the result.

        If `can_share` refuses the result, or it does not pickle, they call `make` themselves.
        """
        if self.count == 1:
            return make()
        if self.local_rank != 0:
            first_rank_of_machine = self.rank - self.local_rank
            pickled = self._gather_or_raise(None)[first_rank_of_machine]
            return make() if pickled is None else pickle.loads(pickled)
        outcome: bytes | FeedlineError | None
        try:
            value = make()
            outcome = _pickle_if_shareable(value, can_share)
        except FeedlineError as error:
            outcome = error
        self._gather_or_raise(outcome)
        return value

    def _gather_or_raise(self, outcome: object) -> list[Any]:
        """Every rank's outcome. If any is an error, all ranks raise it, so none is left waiting."""
        outcomes = self.gather(outcome)
        for rank_outcome in outcomes:
            if isinstance(rank_outcome, FeedlineError):
                raise rank_outcome
        return outcomes

    def wrap(self, model: nn.Module, device: torch.device, *, has_unused: bool) -> nn.Module:
        """The model in DistributedDataParallel. `has_unused`: some parameters get no gradient."""
        if self.count == 1:
            return model
        device_ids, process_group = None, None
        if device.type == "cuda":
            # The default group uses gloo, but NCCL is much faster for gradients on GPUs.
            device_ids = [device]
            process_group = dist.new_group(backend="nccl")
        return nn.parallel.DistributedDataParallel(
            model,
            device_ids=device_ids,
            process_group=process_group,
            find_unused_parameters=has_unused,
        )

    def broadcast_buffers(self, model: nn.Module) -> None:
        """Copy rank 0's buffers, such as BatchNorm's statistics, since those are the ones saved."""
        if self.count == 1:
            return
        buffers = list(model.buffers())
        if not buffers:
            return
        main_buffers = self.from_main(lambda: [buffer.cpu() for buffer in buffers])
        for buffer, main_buffer in zip(buffers, main_buffers, strict=True):
            buffer.copy_(main_buffer)


def _pickle_if_shareable(value: T, can_share: Callable[[T], bool]) -> bytes | None:
    try:
        return pickle.dumps(value) if can_share(value) else None
    except (pickle.PicklingError, AttributeError, TypeError):
        return None


def is_launched() -> bool:
    """Whether torchrun, or `trainer.devices`, started this process as a rank."""
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


@contextmanager
def process_group() -> Iterator[Ranks]:
    """Join the processes that torchrun, or `trainer.devices`, started."""
    if not is_launched() or os.environ["WORLD_SIZE"] == "1":
        _refuse_unconnected_slurm_tasks()
        yield Ranks()
        return
    ranks = Ranks(
        rank=int(os.environ["RANK"]),
        count=int(os.environ["WORLD_SIZE"]),
        local_rank=int(os.environ.get("LOCAL_RANK", 0)),
        local_count=int(os.environ.get("LOCAL_WORLD_SIZE", 1)),
    )
    if not dist.is_initialized():
        dist.init_process_group(
            "gloo",
            store=_rendezvous_store(ranks.count),
            rank=ranks.rank,
            world_size=ranks.count,
            timeout=_COLLECTIVE_TIMEOUT,
        )
    try:
        yield ranks
    except RuntimeError as error:
        is_lost_connection = "gloo" in str(error) or isinstance(error, dist.DistError)
        if not is_lost_connection:
            raise
        raise FeedlineError(f"Rank {ranks.rank} stops, because another rank has ended.") from None


def _rendezvous_store(world_size: int) -> "dist.Store":
    """The key-value store in which the ranks find each other's addresses."""
    store: dist.Store
    if INIT_FILE in os.environ:
        store = dist.FileStore(os.environ[INIT_FILE], world_size)
    else:
        store, _, _ = next(dist.rendezvous("env://", timeout=_RENDEZVOUS_TIMEOUT))
    # After torchrun restarts the ranks, the store still has the addresses of those that died,
    # so each attempt keeps its keys under a different prefix.
    run_id = os.environ.get("TORCHELASTIC_RUN_ID", "")
    restart_count = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    return dist.PrefixStore(run_id + restart_count, store)


def _refuse_unconnected_slurm_tasks() -> None:
    task_count = os.environ.get("SLURM_STEP_NUM_TASKS") or os.environ.get("SLURM_NTASKS", "1")
    if int(task_count) > 1 and "SLURM_PROCID" in os.environ and not is_launched():
        raise FeedlineError(
            f"Slurm runs {task_count} tasks, and each would train alone. Start one task on each "
            "node, and torchrun in it; or, for a single process, use `srun --ntasks=1`."
        )
