"""Ctrl-C, SIGTERM and SIGUSR2: in training they wait for the step; elsewhere they act at once."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from feedline.runtime.machine import STOP_SIGNALS

# A launcher passes on the signal that its ranks have just had from the terminal.
_ECHO_SECONDS = 2


class Stop(KeyboardInterrupt):
    """The run was asked to stop by this signal."""

    def __init__(self, number: int = signal.SIGINT) -> None:
        super().__init__(number)
        self.number = number


class StopRequests:
    def __init__(self) -> None:
        #: The signal that has come, or 0.
        self.number = 0
        #: Whether someone is asking for `number`, so that a signal need not raise.
        self.is_watched = False
        self._first_at = 0.0

    def __call__(self, number: int, frame: Any) -> None:
        if not self.number:
            self.number, self._first_at = number, time.monotonic()
            if not self.is_watched:
                raise Stop(number)
        elif number == signal.SIGINT and time.monotonic() - self._first_at > _ECHO_SECONDS:
            raise Stop(number)


@contextmanager
def on_stop_signals(handler: Callable[[int, Any], None]) -> Iterator[None]:
    is_allowed = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in STOP_SIGNALS if is_allowed}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
