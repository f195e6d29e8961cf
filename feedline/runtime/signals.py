"""Ctrl-C, SIGTERM and SIGUSR2: in training they wait for the step; elsewhere they act at once."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from feedline.runtime import cluster
from feedline.runtime.machine import STOP_SIGNALS

SignalHandler = Callable[[int, FrameType | None], None]
# A rank gets one Ctrl-C twice: from the terminal, and again from its launcher. A repeat within
# this many seconds therefore does not count as a second Ctrl-C.
_ECHO_SECONDS = 2


class Stop(KeyboardInterrupt):
    """The run was asked to stop by the signal with this number."""

    def __init__(self, number: int = signal.SIGINT) -> None:
        super().__init__(number)
        self.number = number


class StopRequests:
    """A signal handler that lets the training loop stop between two steps.

    The first signal raises `Stop` unless it is deferred. A second Ctrl-C always raises it.
    """

    def __init__(self) -> None:
        #: The number of the first signal that arrived, or 0 if none has.
        self.number = 0
        self._is_deferred = False
        self._first_signal_time = 0.0

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Within this block the caller polls `number`, so that the handler need not raise."""
        self._is_deferred = True
        try:
            yield
        finally:
            self._is_deferred = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if not self.number:
            self.number = number
            self._first_signal_time = time.monotonic()
            if not self._is_deferred:
                raise Stop(number)
            return
        seconds_since_first = time.monotonic() - self._first_signal_time
        if number == signal.SIGINT and seconds_since_first > _ECHO_SECONDS:
            raise Stop(number)


@contextmanager
def on_stop_signals(handler: SignalHandler) -> Iterator[None]:
    """Send the stop signals to `handler` within this block.

    In a job of submitit, its own handlers get them when the block ends, and so after the save.
    """
    previous_handlers: dict[int, SignalHandler | int | None] = {}
    owed_handlers: dict[int, SignalHandler] = {}

    def handle(number: int, frame: FrameType | None) -> None:
        previous_handler = previous_handlers.get(number)
        if cluster.is_submitit_job() and number != signal.SIGINT and callable(previous_handler):
            owed_handlers[number] = previous_handler
        handler(number, frame)

    # Python lets only the main thread set signal handlers.
    if threading.current_thread() is threading.main_thread():
        for number in STOP_SIGNALS:
            previous_handlers[number] = signal.signal(number, handle)
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)
        cluster.let_submitit_requeue(owed_handlers)


def ask_to_stop(pids: Iterable[int], number: int) -> None:
    """Send a stop signal to these processes, so that they save and end."""
    if sys.platform == "win32":
        # There `os.kill` ends a process outright, and Ctrl-C has reached the whole console anyway.
        return
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
