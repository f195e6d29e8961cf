"""Reads several iterators at once, each one item ahead, and gives their items in a fixed order."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from feedline.runtime.workers import Workers


@dataclass(eq=False)
class Lane:
    items: Iterator[Any]
    #: The open lane with the lowest goes next; among equals, the one that was opened first.
    priority: float = 0
    next_item: Callable[[], Any] = lambda: None


def lane_workers(count: int, timeout: float, *, user_code: bool) -> Workers:
    # The user's iterable stays in the calling thread, which is what it was written for.
    return Workers(_advance, 0 if user_code else count, timeout, user_code=user_code)


def read_lanes(lanes: Iterable[Lane], width: int, workers: Workers) -> Iterator[tuple[Lane, Any]]:
    """Each item after its lane. A lane's last item is None."""
    waiting = iter(lanes)
    open_lanes: list[Lane] = []
    while True:
        while len(open_lanes) < width and (lane := next(waiting, None)):
            lane.next_item = workers.submit(lane.items)
            open_lanes.append(lane)
        if not open_lanes:
            return
        lane = min(open_lanes, key=lambda one: one.priority)
        item = lane.next_item()
        if item is None:
            open_lanes.remove(lane)
        else:
            lane.next_item = workers.submit(lane.items)
        yield lane, item


def _advance(items: Iterator[Any]) -> Any:
    return next(items, None)
