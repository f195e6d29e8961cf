"""Gives up on a read that hangs, as one on a dead network mount does."""

from collections.abc import Callable
from typing import TypeVar

from feedline.runtime.workers import Workers

Outcome = TypeVar("Outcome")


def call_with_timeout(function: Callable[[], Outcome], seconds: float) -> Outcome:
    """The function runs in a thread of its own. 0 seconds waits for ever."""
    with Workers[None, Outcome](lambda _: function(), 0, seconds) as worker:
        return worker.submit(None)()
