"""What each worker is reading, so that a stall or a crash can name the file."""

import multiprocessing
import os
import threading

_this_worker = threading.local()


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
        return os.fsdecode(self._text.value)  # type: ignore[attr-defined]


def announce(place: str) -> None:
    """Say what this worker is reading. Outside a worker it does nothing."""
    activity = getattr(_this_worker, "activity", None)
    if activity is not None:
        activity.write(place)
