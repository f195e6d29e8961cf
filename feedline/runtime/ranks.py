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
# Ranks may wait for another's store for hours. One that dies is noticed at once all the same.
_PATIENCE = timedelta(days=7)
INIT_FILE = "FEEDLINE_INIT_FILE"


@dataclass
class Ranks:
    rank: int = 0
    count: int = 1
    local_rank: int = 0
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

    def add_up(self, values: list[float]) -> list[float]:
        if self.count == 1:
            return values
        total = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(total)
        return total.tolist()

    def from_main(self, make: Callable[[], T]) -> T:
        """What rank 0 makes, on every rank. If it fails, all of them stop."""
        return self._share(make, self.is_main, 0)

    def once_per_machine(self, make: Callable[[], T], can_share: Callable[[T], bool]) -> T:
        if self.count == 1:
            return make()
        made: list[T] = []

        def packed() -> bytes | None:
            made.append(make())
            try:
                return pickle.dumps(made[0]) if can_share(made[0]) else None
            except (pickle.PicklingError, AttributeError, TypeError):
                return None

        shared = self._share(packed, self.local_rank == 0, self.rank - self.local_rank)
        return made[0] if made else make() if shared is None else pickle.loads(shared)

    def _share(self, make: Callable[[], T], is_maker: bool, maker: int) -> T:
        value: Any = None
        try:
            value = make() if is_maker else None
        except FeedlineError as error:
            value = error
        values = self.gather(value)
        for failure in values:
            if isinstance(failure, FeedlineError):
                raise failure
        return values[maker]

    def wrap(self, model: nn.Module, device: torch.device, *, has_unused: bool) -> nn.Module:
        if self.count == 1:
            return model
        group = dist.new_group(backend="nccl") if device.type == "cuda" else None
        return nn.parallel.DistributedDataParallel(
            model,
            device_ids=[device] if device.type == "cuda" else None,
            process_group=group,
            find_unused_parameters=has_unused,
        )

    def share_buffers(self, model: nn.Module) -> None:
        """Give every rank the running statistics that rank 0 saves."""
        if self.count > 1 and (buffers := list(model.buffers())):
            shared = self.from_main(lambda: [buffer.cpu() for buffer in buffers])
            for buffer, value in zip(buffers, shared, strict=True):
                buffer.copy_(value)


def is_launched() -> bool:
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


@contextmanager
def joined_ranks() -> Iterator[Ranks]:
    """Join the processes that torchrun, or `trainer.devices`, started."""
    if not is_launched() or os.environ["WORLD_SIZE"] == "1":
        _refuse_strangers()
        yield Ranks()
        return
    rank, count = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    local = int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if not dist.is_initialized():
        if INIT_FILE in os.environ:
            store: Any = dist.FileStore(os.environ[INIT_FILE], count)
        else:
            store = next(dist.rendezvous("env://", timeout=timedelta(minutes=30)))[0]
        # After a restart, the store still has the addresses of the ranks that died.
        store = dist.PrefixStore(
            os.environ.get("TORCHELASTIC_RUN_ID", "")
            + os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"),
            store,
        )
        dist.init_process_group("gloo", store=store, rank=rank, world_size=count, timeout=_PATIENCE)
    try:
        yield Ranks(rank, count, *local)
    except RuntimeError as error:
        if "gloo" not in str(error) and not isinstance(error, dist.DistError):
            raise
        raise FeedlineError(f"Rank {rank} stops, because another rank has ended.") from None


def _refuse_strangers() -> None:
    tasks = os.environ.get("SLURM_STEP_NUM_TASKS") or os.environ.get("SLURM_NTASKS", "1")
    if int(tasks) > 1 and "SLURM_PROCID" in os.environ and not is_launched():
        raise FeedlineError(
            f"Slurm runs {tasks} tasks, and each would train alone. Start one task on each node, "
            "and torchrun in it; or, for a single process, use `srun --ntasks=1`."
        )
