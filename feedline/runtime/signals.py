"""Ctrl-C, SIGTERM and SIGUSR2: in training they wait for the step; elsewhere they act at once."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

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
    """Send the stop signals to `handler` within this block."""
    previous_handlers = {}
    # Python lets only the main thread set signal handlers.
    if threading.current_thread() is threading.main_thread():
        for number in STOP_SIGNALS:
            previous_handlers[number] = signal.signal(number, handler)
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)
