"""`trainer.devices=N`: starts the local ranks, each of which runs the same job."""

import logging
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch.multiprocessing

from feedline.errors import FeedlineError
from feedline.runtime.ranks import INIT_FILE
from feedline.runtime.signals import Stop, on_stop_signals
from feedline.runtime.terminal import terminal_output


def launch(function: Callable[[Any], Any], job: Any, count: int) -> Any:
    """What `function(job)` gives on rank 0."""
    with tempfile.TemporaryDirectory(prefix="feedline-ranks-") as folder:
        try:
            arguments = (pickle.dumps((function, job)), count, folder)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise FeedlineError(
                f"trainer.devices={count} needs objects that pickle: {error}"
            ) from None
        context: Any = torch.multiprocessing.start_processes(_rank, arguments, count, join=False)

        def forward(number: int, frame: Any) -> None:
            for pid in context.pids():
                with suppress(ProcessLookupError):
                    os.kill(pid, number)

        logging.getLogger("torch.multiprocessing.spawn").setLevel(logging.ERROR)
        failure = None
        try:
            with on_stop_signals(forward):
                while not context.join(grace_period=5):
                    pass
        except torch.multiprocessing.ProcessExitedException as error:
            failure = FeedlineError(f"Rank {error.error_index} ended with code {error.exit_code}.")
        files = sorted(Path(folder).glob("outcome-*"), key=lambda file: file.stat().st_mtime_ns)
        outcomes = {file.name: pickle.loads(file.read_bytes()) for file in files}
    errors = [one for one in outcomes.values() if isinstance(one, BaseException)]
    # The others only noticed that a rank was gone.
    causes = [error for error in errors if "another rank has ended" not in str(error)]
    if causes or failure or errors:
        raise [*causes, *filter(None, [failure]), *errors][0]
    return outcomes["outcome-0"]


def _rank(rank: int, packed: bytes, count: int, folder: str) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(count))
    os.environ.update({"LOCAL_WORLD_SIZE": str(count), INIT_FILE: str(Path(folder, "rendezvous"))})
    # A spawned process would spawn its loader workers too, where it could fork them.
    torch.multiprocessing.set_start_method(
        torch.multiprocessing.get_all_start_methods()[0], force=True
    )
    sys.path.insert(0, str(Path.cwd()))
    function, job = pickle.loads(packed)
    with terminal_output():
        try:
            outcome = function(job)
        except (FeedlineError, Stop) as error:
            outcome = error
    Path(folder, f"outcome-{rank}").write_bytes(pickle.dumps(outcome))
    sys.exit(isinstance(outcome, FeedlineError))
