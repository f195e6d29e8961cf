"""The processes of one run. A run with a single process goes through the same calls."""

import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn

from feedline.errors import FeedlineError
from feedline.runtime.cluster import has_other_ranks
from feedline.runtime.distributed.failures import explained_connection_errors

T = TypeVar("T")
#: The environment variable that names the file through which locally launched ranks meet.
INIT_FILE = "FEEDLINE_INIT_FILE"
# Every wait that has no bound goes through gloo, such as the hours while another rank builds the
# store. A long timeout hides no failure there, because gloo notices at once that a rank has died.
_GLOO_TIMEOUT = timedelta(days=7)
# NCCL may not notice that, and then only its timeout frees the GPUs of the other machines. It
# carries nothing but the training steps, so an hour leaves room to compile or to save the model.
_NCCL_TIMEOUT = timedelta(hours=1)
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
    #: The gloo group, which carries everything but the gradients.
    _group: "dist.ProcessGroup | None" = field(default=None, repr=False)
    _gradient_groups: "list[dist.ProcessGroup]" = field(default_factory=list, repr=False)

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count
        dist.all_gather_object(values, value, self._group)
        return values

    def sum_over_ranks(self, values: list[float]) -> list[float]:
        """The sum of each value over the ranks, on every rank."""
        if self.count == 1:
            return values
        totals = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(totals, group=self._group)
        return totals.tolist()

    def from_main(self, make: Callable[[], T]) -> T:
        """Call `make` on rank 0, and return its result or raise its error on every rank."""
        if self.count == 1:
            return make()
        message: list[Any] = [None]
        if self.is_main:
            try:
                message = [make()]
            except FeedlineError as error:
                message = [error]
        dist.broadcast_object_list(message, src=0, group=self._group)
        (outcome,) = message
        if isinstance(outcome, FeedlineError):
            raise outcome
        return outcome

    def once_per_machine(self, make: Callable[[], T], can_share: Callable[[T], bool]) -> T:
        """Call `make` on each machine's first rank, and give the other ranks a copy of the result.

        If `can_share` refuses the result, or it does not pickle, they call `make` themselves.
        """
        if self.count == 1:
            return make()
        first_rank = self.rank - self.local_rank
        first_ranks = self.gather(first_rank)
        if self.local_rank != 0:
            has_copy = self._gather_or_raise(False)[first_rank]
            if not has_copy:
                return make()
            message = [b""]
            dist.recv_object_list(message, src=first_rank, group=self._group)
            return pickle.loads(message[0])
        try:
            value = make()
        except FeedlineError as error:
            self._gather_or_raise(error)
            raise
        pickled = _pickle_if_shareable(value, can_share)
        self._gather_or_raise(pickled is not None)
        for rank in range(self.rank + 1, self.count):
            if pickled is not None and first_ranks[rank] == self.rank:
                dist.send_object_list([pickled], dst=rank, group=self._group)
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
        return nn.parallel.DistributedDataParallel(
            model,
            device_ids=[device] if device.type == "cuda" else None,
            process_group=self._new_gradient_group(device),
            find_unused_parameters=has_unused,
        )

    def _new_gradient_group(self, device: torch.device) -> "dist.ProcessGroup":
        """The model gets a group of its own, even on gloo.

        It frees its group while it holds the GIL, which would deadlock with a thread that is still
        ending the run's last collective.
        """
        # NCCL is much faster than gloo on GPUs, but torch for Windows is built without it.
        if device.type == "cuda" and dist.is_nccl_available():
            # A rank may still be fetching weights, which must not count against the timeout.
            dist.barrier(self._group)
            group = _new_group("nccl", _NCCL_TIMEOUT)
        else:
            group = _new_group("gloo", _GLOO_TIMEOUT)
        self._gradient_groups.append(group)
        return group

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

    def leave(self, *, is_orderly: bool) -> None:
        """End the groups. That frees NCCL's memory, and tells a rank that still waits to stop."""
        while self._gradient_groups:
            group = self._gradient_groups.pop()
            if not is_orderly and dist.get_backend(group) == "nccl":
                # Destroying a group waits for its operations, which the others may never join.
                group.abort()
            dist.destroy_process_group(group)
        if self._group is not None:
            dist.destroy_process_group(self._group)
            self._group = None


def _pickle_if_shareable(value: T, can_share: Callable[[T], bool]) -> bytes | None:
    try:
        return pickle.dumps(value) if can_share(value) else None
    except (pickle.PicklingError, AttributeError, TypeError):
        return None


@contextmanager
def process_group() -> Iterator[Ranks]:
    """Join the processes that torchrun, or `trainer.devices`, started.

    Each block has groups of its own, so a job of a sweep cannot meet the messages of a failed one.
    """
    if not has_other_ranks():
        yield Ranks()
        return
    rank, count = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    with explained_connection_errors():
        # The default group lasts as long as the process, and may be the calling program's.
        if not dist.is_initialized():
            store = _rendezvous_store(count)
            dist.init_process_group(
                "gloo", store=store, rank=rank, world_size=count, timeout=_GLOO_TIMEOUT
            )
        ranks = Ranks(
            rank,
            count,
            local_rank=int(os.environ.get("LOCAL_RANK", 0)),
            local_count=int(os.environ.get("LOCAL_WORLD_SIZE", 1)),
            _group=_new_group("gloo", _GLOO_TIMEOUT),
        )
        try:
            yield ranks
        except BaseException:
            ranks.leave(is_orderly=False)
            raise
        ranks.leave(is_orderly=True)


def _new_group(backend: str, timeout: timedelta) -> "dist.ProcessGroup":
    group = dist.new_group(backend=backend, timeout=timeout)
    assert isinstance(group, dist.ProcessGroup)  # Every rank is a member.
    return group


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
