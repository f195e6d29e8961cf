"""`trainer.devices=N`: starts the local ranks, each of which runs the same job.

Each rank leaves its outcome, which is a result or an error, as a pickle in a temporary folder.
"""

import logging
import os
import pickle
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FrameType
from typing import Any, TypeVar

import torch.multiprocessing

from feedline.errors import FeedlineError
from feedline.runtime.distributed.failures import PeerEnded
from feedline.runtime.distributed.ranks import INIT_FILE
from feedline.runtime.signals import Stop, ask_to_stop, on_stop_signals
from feedline.runtime.terminal import terminal_output

JobT = TypeVar("JobT")
ResultT = TypeVar("ResultT")
# After one rank fails, the others have this long to end by themselves before they are killed.
_GRACE_SECONDS = 5


def launch(
    function: Callable[[JobT], ResultT], job: JobT, count: int, *, has_users_objects: bool
) -> ResultT:
    """Run `function(job)` in `count` new processes, and return the result of rank 0."""
    try:
        pickled_call = pickle.dumps((function, job))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise FeedlineError(f"trainer.devices={count} needs objects that pickle: {error}") from None
    with tempfile.TemporaryDirectory(prefix="feedline-ranks-") as folder:
        processes = torch.multiprocessing.start_processes(
            _rank_main, (pickled_call, count, folder, has_users_objects), count, join=False
        )
        assert processes is not None
        exit_error = _wait_for_ranks(processes)
        outcomes = _read_outcomes(Path(folder))
    has_result = not isinstance(outcomes.get("outcome-0", exit_error), BaseException)
    if has_result and isinstance(exit_error, Stop):
        exit_error = None  # The signal came too late to stop the run.
    _raise_root_cause(outcomes.values(), exit_error)
    return outcomes["outcome-0"]


def _wait_for_ranks(processes: torch.multiprocessing.ProcessContext) -> BaseException | None:
    """Wait, and pass stop signals on. Returns why the ranks may have ended without an outcome."""
    stop: Stop | None = None

    def forward_signal(number: int, frame: FrameType | None) -> None:
        nonlocal stop
        # A rank that is still importing torch has no handler yet, and dies of the signal.
        stop = stop or Stop(number)
        ask_to_stop(processes.pids(), number)

    # Torch would warn of each rank that it terminates, which buries the error that matters.
    logging.getLogger("torch.multiprocessing.spawn").setLevel(logging.ERROR)
    try:
        with on_stop_signals(forward_signal):
            while not processes.join(grace_period=_GRACE_SECONDS):
                pass
    except torch.multiprocessing.ProcessExitedException as error:
        return stop or _why_it_exited(error)
    return stop


def _why_it_exited(error: torch.multiprocessing.ProcessExitedException) -> FeedlineError:
    message = f"Rank {error.error_index} ended with code {error.exit_code}."
    if error.signal_name == "SIGKILL":
        message += (
            " That is how the system ends a process when memory runs out: lower trainer.devices, "
            "loader.num_workers or trainer.micro_batch_size."
        )
    return FeedlineError(message)


def _read_outcomes(folder: Path) -> dict[str, Any]:
    """The ranks' outcomes by file name, in the order in which they were written."""
    files = sorted(folder.glob("outcome-*"), key=lambda file: file.stat().st_mtime_ns)
    return {file.name: pickle.loads(file.read_bytes()) for file in files}


def _raise_root_cause(outcomes: Iterable[object], exit_error: BaseException | None) -> None:
    """If the run failed, raise the error that says the most about why."""
    errors = [outcome for outcome in outcomes if isinstance(outcome, BaseException)]
    for error in errors:
        if not isinstance(error, PeerEnded):
            raise error
    if exit_error is not None:
        raise exit_error
    if errors:
        raise errors[0]


def _rank_main(
    rank: int, pickled_call: bytes, count: int, folder: str, has_users_objects: bool
) -> None:
    """The whole life of one rank's process."""
    os.environ.update(
        {
            "RANK": str(rank),
            "LOCAL_RANK": str(rank),
            "WORLD_SIZE": str(count),
            "LOCAL_WORLD_SIZE": str(count),
            INIT_FILE: str(Path(folder, "rendezvous")),
        }
    )
    # A spawned process would spawn its loader workers too, even where the platform can fork them.
    default_start_method = torch.multiprocessing.get_all_start_methods()[0]
    torch.multiprocessing.set_start_method(default_start_method, force=True)
    # Unpickling imports their modules from the working directory. Without any it stays out of
    # reach, since it may be someone else's run folder.
    if has_users_objects:
        sys.path.insert(0, str(Path.cwd()))
    function, job = pickle.loads(pickled_call)
    with terminal_output():
        try:
            outcome = function(job)
        except (FeedlineError, Stop) as error:
            outcome = error
        except Exception:
            # torch reports only the first rank to exit, which may be one that merely lost this one.
            trace = f"Rank {rank} failed:\n{traceback.format_exc()}"
            outcome = torch.multiprocessing.ProcessRaisedException(trace, rank, os.getpid())
    Path(folder, f"outcome-{rank}").write_bytes(pickle.dumps(outcome))
    sys.exit(1 if isinstance(outcome, Exception) else 0)
