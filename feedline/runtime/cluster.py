"""What torchrun, Slurm and submitit tell this process, and what they expect of it."""

import logging
import os
import signal
import time
from collections.abc import Callable, Mapping

from feedline.errors import FeedlineError

log = logging.getLogger(__name__)
# Slurm kills a job that it has sent SIGTERM, so this limit matters only if someone else sent it.
_REQUEUE_WAIT_SECONDS = 600


def is_launched() -> bool:
    """Whether torchrun, or `trainer.devices`, started this process as a rank."""
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


def has_other_ranks() -> bool:
    return is_launched() and os.environ["WORLD_SIZE"] != "1"


def slurm_job_id() -> str | None:
    return os.environ.get("SLURM_JOB_ID")


def check_slurm_tasks() -> None:
    """Tasks that srun starts side by side must be joined by torchrun."""
    task_count = _tasks_side_by_side()
    if task_count == 1:
        return
    if not is_launched():
        raise FeedlineError(
            f"Slurm runs {task_count} tasks, and each would train alone. Start one task on each "
            "node, and torchrun in it; or, for a single process, use `srun --ntasks=1`."
        )
    joined_count = int(os.environ.get("GROUP_WORLD_SIZE", task_count))
    if joined_count < task_count:
        log.warning(
            f"Slurm runs {task_count} tasks, but this torchrun joins only {joined_count}, so the "
            f"others train apart from it. To join them all, give torchrun --nnodes={task_count}."
        )


def _tasks_side_by_side() -> int:
    # `srun --pty bash` gives its shell to the first task, and the other tasks run nothing.
    if "SLURM_PTY_PORT" in os.environ and os.environ.get("SLURM_PROCID") == "0":
        return 1
    # Only srun sets this. A batch script has SLURM_NTASKS and SLURM_PROCID too, but runs once.
    return int(os.environ.get("SLURM_STEP_NUM_TASKS") or 1)


def is_submitit_job() -> bool:
    return "SUBMITIT_EXECUTOR" in os.environ


def let_submitit_requeue(handlers: Mapping[int, Callable[[int, None], object]]) -> None:
    """Call submitit's handlers of the signals that arrived while feedline's took their place.

    Its handler of SIGUSR2 requeues the job and exits, or raises if the job may not be requeued.
    """
    for number, handler in handlers.items():
        handler(number, None)
    if signal.SIGTERM in handlers and os.environ["SUBMITIT_EXECUTOR"] == "slurm":
        # Preemption begins with SIGTERM. submitit ignores it, and requeues at the SIGUSR2 that
        # follows, so the process must still be there for that.
        time.sleep(_REQUEUE_WAIT_SECONDS)


def is_refusal_to_requeue(error: Exception) -> bool:
    if not is_submitit_job():
        return False
    # submitit is optional, but a job that it has started has it.
    from submitit.core.utils import UncompletedJobError

    return isinstance(error, UncompletedJobError)
