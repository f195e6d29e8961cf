"""Lines and progress bars on the terminal."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from tqdm import tqdm

log = logging.getLogger("feedline")
_SECONDS_BETWEEN_LINES = 10


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        is_problem = record.levelno >= logging.WARNING
        prefix = f"{record.levelname.capitalize()}: " if is_problem else ""
        stream = sys.stderr if is_problem else sys.stdout
        encoding = stream.encoding or "utf-8"
        line = (prefix + record.getMessage()).encode(encoding, "backslashreplace").decode(encoding)
        try:
            tqdm.write(line, file=stream)
            stream.flush()
        except BrokenPipeError:
            pass  # A pager that was closed is no reason to lose the run.


@contextmanager
def terminal_output(level: int = logging.INFO) -> Iterator[None]:
    """Show feedline's lines from `level` up, whatever logging the calling program has set up."""
    before = log.level, log.propagate, log.handlers
    others = [handler for handler in log.handlers if not isinstance(handler, _Terminal)]
    log.setLevel(level)
    log.propagate, log.handlers = False, [*others, _Terminal()]
    try:
        yield
    finally:
        log.setLevel(before[0])
        log.propagate, log.handlers = before[1:]


def program() -> str:
    """The training command, as the user would type it."""
    return "python train.py" if Path(sys.argv[0]).name == "train.py" else "feedline train"


class Progress:
    """A bar with the rate and the time left or, off a terminal, a plain line now and then."""

    def __init__(self, title: str, total: int | None, done: int = 0) -> None:
        self._title, self._total, self._start, self._done = title, total, done, done
        self._began = self._printed = time.monotonic()
        self._bar = None
        if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
            self._bar = tqdm(
                desc=title,
                total=total,
                initial=done,
                unit=" samples",
                unit_scale=True,
                leave=False,
                dynamic_ncols=True,
            )

    def advance(self, samples: int, total: int | None = None) -> None:
        """Count `samples` more. `total` corrects an estimate."""
        self._done += samples
        self._total = total or self._total
        if self._bar is not None:
            self._bar.total = self._total
            self._bar.update(samples)
        elif (now := time.monotonic()) - self._printed > _SECONDS_BETWEEN_LINES:
            self._printed = now
            rate = (self._done - self._start) / (now - self._began)
            line = f"{self._title}: {self._done:,} samples, {rate:,.0f}/s"
            if self._total and rate:
                left = tqdm.format_interval(max(self._total - self._done, 0) / rate)
                line += f", {self._done / self._total:.0%}, {left} left"
            log.info(line)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()
