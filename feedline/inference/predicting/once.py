"""The members of an ensemble read the same input, and would each say the same about it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from feedline.runtime.terminal import log


class SaidOnce(logging.Handler):
    """A message is known by the line that logs it, since its figures differ between folds."""

    def __init__(self) -> None:
        super().__init__()
        self._member = 0
        self._first_member_at: dict[tuple[str, int], int] = {}
        self._onward = logging.Logger(log.name)

    @contextmanager
    def next_member(self) -> Iterator[None]:
        """Inside, what an earlier member has said is dropped."""
        self._member += 1
        onward = self._onward
        onward.handlers, onward.propagate, onward.parent = log.handlers, log.propagate, log.parent
        log.handlers, log.propagate = [self], False
        try:
            yield
        finally:
            log.handlers, log.propagate = onward.handlers, onward.propagate

    def emit(self, record: logging.LogRecord) -> None:
        place = (record.pathname, record.lineno)
        if self._first_member_at.setdefault(place, self._member) == self._member:
            self._onward.handle(record)
