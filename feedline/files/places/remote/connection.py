"""Runs requests side by side on fsspec's event loop, and tries again while they may yet succeed."""

import asyncio
import atexit
import os
import random
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Any, TypeVar

from fsspec.asyn import get_loop

from feedline.addresses import Request, request_for
from feedline.errors import FeedlineError, Refused, Unreachable
from feedline.files.places.local import not_found
from feedline.files.places.remote.client import Client, Hiccup, NoConnection, Refusal

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_AT_ONCE = 64
RETRY_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 16, 32)
_RETRIES_WITH_A_SILENT_HOST = 2
_LONGEST_WAIT = 60
_SECONDS_TO_CLOSE = 2
#: By process, since a fork must neither use nor close the connections of its parent.
_clients: dict[tuple[int, str], Client] = {}
_hosts_that_answered: set[str] = set()
_jitter = random.Random()
#: Code that probes for files may swallow one, so they are raised again when a format has opened.
outages: list[Unreachable] = []


def client_for(request: Request) -> Client:
    kind = "web" if request.is_for_web else request.scheme
    key = (os.getpid(), kind)
    if key not in _clients:
        _clients[key] = _new_client(kind)
    return _clients[key]


def _new_client(kind: str) -> Client:
    from feedline.files.places.remote import buckets, s3, web

    if kind == "web":
        return web.WebClient()
    return s3.S3Client() if kind == "s3" else buckets.BucketClient(kind)


@atexit.register
def disconnect() -> None:
    """The next request finds its credentials and its endpoint anew."""
    outages.clear()
    for key in [key for key in _clients if key[0] == os.getpid()]:
        closing = asyncio.run_coroutine_threadsafe(_clients.pop(key).close(), get_loop())
        with suppress(TimeoutError):
            closing.result(_SECONDS_TO_CLOSE)


def wait_for(work: Coroutine[Any, Any, Result]) -> Result:
    future = asyncio.run_coroutine_threadsafe(work, get_loop())
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C, the requests must not go on.


async def for_each(work: Callable[[Item], Awaitable[object]], items: Iterable[Item]) -> None:
    """`MOST_AT_ONCE` at a time. The first failure ends the others."""
    waiting = iter(items)

    async def take_turns() -> None:
        for item in waiting:
            await work(item)

    tasks = [asyncio.ensure_future(take_turns()) for _ in range(MOST_AT_ONCE)]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def ask(path: str, call: Callable[[Client, Request], Awaitable[Result]]) -> Result:
    """Where nothing is there, it raises `FileNotFoundError`."""
    request = request_for(path)
    if request.user and not request.is_for_web:
        raise FeedlineError(
            f"{path} was given with a key in it. Credentials come from the environment instead."
        )
    if outages:
        raise outages[0]  # Each further file would wait as long again.
    retry = 0
    while True:
        try:
            result = await call(client_for(request), request)
        except FileNotFoundError:
            raise not_found(path) from None
        except Refusal as refusal:
            raise Refused(path, str(refusal)) from None
        except Hiccup as hiccup:
            await _wait_after(hiccup, retry, path, request.host)
            retry += 1
        else:
            _hosts_that_answered.add(request.host)
            return result


async def _wait_after(hiccup: Hiccup, retry: int, path: str, host: str) -> None:
    is_silent = isinstance(hiccup, NoConnection) and host not in _hosts_that_answered
    if retry >= (_RETRIES_WITH_A_SILENT_HOST if is_silent else len(RETRY_SECONDS)):
        outages.append(
            Unreachable(path, f"{hiccup}, in {retry + 1} tries. Check the address and the network")
        )
        raise outages[-1] from None
    # Requests that were throttled together should not all come back together.
    seconds = RETRY_SECONDS[retry] * _jitter.uniform(0.5, 1.5)
    await asyncio.sleep(max(seconds, min(hiccup.wait_seconds, _LONGEST_WAIT)))
