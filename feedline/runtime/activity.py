"""What each worker is reading, so that a stall or a crash can name the file."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_this_worker = threading.local()
_data_path: ContextVar[str | None] = ContextVar("data_path", default=None)


@contextmanager
def workers_reading(path: str | None) -> Iterator[None]:
    """Workers that are set up inside name this path, where they cannot name one file."""
    token = _data_path.set(path)
    try:
        yield
    finally:
        _data_path.reset(token)


def data_path() -> str:
    return _data_path.get() or "the source"


class Activity:
    """A line of text that a worker's thread or process writes, and the main thread reads."""

    def __init__(self) -> None:
        self._text = multiprocessing.RawArray("c", 1024)

    def adopt(self) -> None:
        """Make this the line that `announce` writes in the calling thread."""
        _this_worker.activity = self

    def write(self, place: str) -> None:
        self._text.value = os.fsencode(place)[-len(self._text) + 1 :]  # type: ignore[attr-defined]

    def read(self) -> str:
        # A long place may have been cut inside a character, which `os.fsdecode` refuses on Windows.
        content = self._text.value  # type: ignore[attr-defined]
        return content.decode(sys.getfilesystemencoding(), "backslashreplace")


def announce(place: str) -> None:
    """Say what this worker is reading. Outside a worker it does nothing."""
    activity = getattr(_this_worker, "activity", None)
    if activity is not None:
        activity.write(place)
