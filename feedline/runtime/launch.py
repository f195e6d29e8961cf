"""`trainer.devices=N`: starts the local ranks, each of which runs the same job.

Each rank leaves its outcome, which is a result or an error, as a pickle in a temporary folder.
"""

import logging
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any, TypeVar

import torch.multiprocessing

from feedline.errors import FeedlineError
from feedline.runtime.ranks import INIT_FILE
from feedline.runtime.signals import Stop, on_stop_signals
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
    _raise_root_cause(outcomes.values(), exit_error)
    return outcomes["outcome-0"]


def _wait_for_ranks(processes: torch.multiprocessing.ProcessContext) -> FeedlineError | None:
    """Wait, and pass stop signals on. Returns an error if a rank exits with a nonzero code."""

    def forward_signal(number: int, frame: FrameType | None) -> None:
        for pid in processes.pids():
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    # Torch would warn of each rank that it terminates, which buries the error that matters.
    logging.getLogger("torch.multiprocessing.spawn").setLevel(logging.ERROR)
    try:
        with on_stop_signals(forward_signal):
            while not processes.join(grace_period=_GRACE_SECONDS):
                pass
    except torch.multiprocessing.ProcessExitedException as error:
        return FeedlineError(f"Rank {error.error_index} ended with code {error.exit_code}.")
    return None


def _read_outcomes(folder: Path) -> dict[str, Any]:
    """The ranks' outcomes by file name, in the order in which they were written."""
    files = sorted(folder.glob("outcome-*"), key=lambda file: file.stat().st_mtime_ns)
    return {file.name: pickle.loads(file.read_bytes()) for file in files}


def _raise_root_cause(outcomes: Iterable[object], exit_error: FeedlineError | None) -> None:
    """If the run failed, raise the error that says the most about why."""
    errors = [outcome for outcome in outcomes if isinstance(outcome, BaseException)]
    for error in errors:
        is_consequence = "another rank has ended" in str(error)
        if not is_consequence:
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
    Path(folder, f"outcome-{rank}").write_bytes(pickle.dumps(outcome))
    sys.exit(1 if isinstance(outcome, FeedlineError) else 0)
