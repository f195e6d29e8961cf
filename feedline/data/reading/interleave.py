"""Reads several iterators at once, each one item ahead, and gives their items in a fixed order."""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Generic, TypeVar

from feedline.runtime.workers import Workers

Item = TypeVar("Item")


@dataclass(eq=False)
class _OpenIterator(Generic[Item]):
    items: Iterator[Item]
    wait_for_next: Callable[[], Item | None]
    priority: float = 0


def interleaved(
    iterators: Iterable[Iterator[Item]],
    *,
    width: int,
    workers: int,
    timeout: float,
    user_code: bool,
    priority: Callable[[Item], float] = lambda item: 0,
) -> Generator[Item | None]:
    """The items of up to `width` open iterators. None marks the end of an iterator.

    The iterator whose last item had the lowest `priority` goes next; among equals, the one that
    was opened first. So by default the items come in their plain order.
    """
    unopened = iter(iterators)
    opened: list[_OpenIterator[Item]] = []
    # The user's iterable stays in the calling thread, which is what it was written for.
    count = 0 if user_code else workers
    pool: Workers[Iterator[Item], Item | None] = Workers(
        _next_item, count, timeout, user_code=user_code
    )
    with pool:
        while True:
            for items in islice(unopened, width - len(opened)):
                opened.append(_OpenIterator(items, pool.submit(items)))
            if not opened:
                return
            current = min(opened, key=lambda iterator: iterator.priority)
            item = current.wait_for_next()
            if item is None:
                opened.remove(current)
            else:
                current.wait_for_next = pool.submit(current.items)
                current.priority = priority(item)
            yield item


def _next_item(items: Iterator[Item]) -> Item | None:
    return next(items, None)
