"""The members of an ensemble read the same input, and would each say the same about it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from feedline.runtime.terminal import log


class SaidOnce(logging.Handler):
    """While it is entered, it stands between feedline's logger and that logger's handlers."""

    def __init__(self) -> None:
        super().__init__()
        self._onward = logging.Logger(log.name)
        self._warnings: set[str] = set()
        self._member: object = None
        self._first_member_at: dict[tuple[str, int], object] = {}

    def __enter__(self) -> Self:
        onward = self._onward
        onward.handlers, onward.propagate, onward.parent = log.handlers, log.propagate, log.parent
        log.handlers, log.propagate = [self], False
        return self

    def __exit__(self, *exception: object) -> None:
        log.handlers, log.propagate = self._onward.handlers, self._onward.propagate

    @contextmanager
    def next_member(self) -> Iterator[None]:
        """Inside, a message is known by the line that logs it, since folds differ in figures."""
        self._member = object()
        try:
            yield
        finally:
            self._member = None

    def emit(self, record: logging.LogRecord) -> None:
        place, member = (record.pathname, record.lineno), self._member
        is_repeat = member and self._first_member_at.setdefault(place, member) is not member
        if is_repeat or record.getMessage() in self._warnings:
            return
        if record.levelno >= logging.WARNING:
            self._warnings.add(record.getMessage())
        self._onward.handle(record)
