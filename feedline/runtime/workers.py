"""Runs one function over many tasks, in threads or processes, and keeps their order.

Results travel through pipes, so a small /dev/shm does not matter.
"""

import logging
import multiprocessing
import os
import pickle
import signal
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from multiprocessing.util import Finalize
from queue import Empty, SimpleQueue
from typing import Any, Self

import cv2
import torch

from feedline.errors import FeedlineError, FieldsInDoubt
from feedline.runtime.activity import Activity
from feedline.runtime.machine import STOP_SIGNALS

log = logging.getLogger(__name__)
_CLOSED = "The loader has been closed."


class Workers:
    """With a count of 0 nothing is read ahead, and the user's code runs in the caller's thread."""

    def __init__(
        self,
        work: Callable[[Any], Any],
        count: int,
        timeout: float,
        *,
        user_code: bool = False,
        holds_gil: bool = False,
        then: Callable[[Any], Any] | None = None,
    ) -> None:
        """`then` is applied to each result in this process, ahead of the caller."""
        # Threads would share the random state that the user's code draws from.
        in_processes = count > 0 and (user_code or (holds_gil and forks()))
        if in_processes and (obstacle := _obstacle(work)):
            if user_code:
                log.warning(f"Loading without workers: {obstacle}")
                count = 0
            in_processes = False
        if count > 1 and not in_processes:
            cv2.setNumThreads(0)  # The workers fill the cores, and its own would be in their way.
        self._work, self._timeout, self._ahead = work, timeout, 2 * count
        self._inline = user_code and not count
        self._tasks: SimpleQueue = SimpleQueue()
        wanted = 0 if self._inline else max(count, 1)
        self._boards = [Activity() for _ in range(wanted)]
        children = [_Child(work, board) for board in self._boards if in_processes]
        threads = []
        for index, board in enumerate(self._boards):
            arguments = (children[index] if children else work, then, self._tasks, board)
            # As daemons, so that one stuck on a dead mount cannot keep the program from ending.
            threads.append(threading.Thread(target=_serve, args=arguments, daemon=True))
            threads[-1].start()
        self.close = Finalize(self, _stop, (self._tasks, threads, children), exitpriority=10)

    def submit(self, task: Any) -> Callable[[], Any]:
        """Start a task, and give the function that waits for its result."""
        if self._inline:
            return lambda: self._work(task)
        if not self.close.still_active():
            raise FeedlineError(_CLOSED)
        future: Future = Future()
        self._tasks.put((future, task))
        return lambda: self._result(future)

    def map(self, tasks: Iterable[Any]) -> Iterator[Any]:
        pending: deque[Callable[[], Any]] = deque()
        for task in tasks:
            pending.append(self.submit(task))
            if len(pending) > self._ahead:
                yield pending.popleft()()
        while pending:
            yield pending.popleft()()

    def _result(self, future: Future) -> Any:
        if not future.done() and not wait([future], self._timeout or None).done:
            busy = sorted({board.read() for board in self._boards} - {""})
            raise FeedlineError(
                f"No data came for {self._timeout:g} seconds while reading "
                f"{' and '.join(busy) or 'the source'}. Check it, or raise loader.timeout."
            )
        return future.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class LazyWorkers:
    """Workers that start when they are first needed, and then serve every epoch."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self._start = partial(Workers, *arguments, **keywords)
        self._running: Workers | None = None

    def map(self, tasks: Iterable[Any]) -> Iterator[Any]:
        self._running = self._running or self._start()
        return self._running.map(tasks)

    def close(self) -> None:
        if self._running:
            self._running.close()
            self._running = None


def forks() -> bool:
    """Whether a new process is cheap. One that is spawned takes seconds to import torch."""
    return _start_method() == "fork"


def _start_method() -> str:
    chosen = multiprocessing.get_start_method(allow_none=True)
    usual = multiprocessing.get_all_start_methods()
    return chosen if chosen and chosen in usual else usual[0]  # joblib sets a method of its own.


def _obstacle(work: Any) -> str | None:
    if multiprocessing.current_process().daemon:
        return "this process may not start others."
    if not forks():
        try:
            pickle.dumps(work)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            return f"the dataset or a transform cannot be sent to another process ({error})."
    return None


def _serve(work: Callable[[Any], Any], then: Any, tasks: SimpleQueue, board: Any) -> None:
    board.adopt()
    while item := tasks.get():
        try:
            item[0].set_result(then(work(item[1])) if then else work(item[1]))
        except BaseException as error:
            item[0].set_exception(error)
        board.write("")
        del item


def _stop(tasks: SimpleQueue, threads: list[threading.Thread], children: list["_Child"]) -> None:
    with suppress(Empty):
        while True:
            tasks.get_nowait()[0].set_exception(FeedlineError(_CLOSED))
    for _ in threads:
        tasks.put(None)
    for child in children:
        child.process.kill()
        child.process.join(5)
    # A thread that is still inside torch or OpenCV when Python ends aborts the process.
    deadline = time.monotonic() + 3
    for thread in threads if threading.current_thread() not in threads else ():
        thread.join(max(deadline - time.monotonic(), 0))


class _Child:
    """A process, called like the function that it runs."""

    def __init__(self, work: Callable[[Any], Any], board: Any) -> None:
        context: Any = multiprocessing.get_context(_start_method())
        self._pipe, theirs = context.Pipe()
        self._board = board
        self.process = context.Process(target=_child_main, args=(work, theirs, board), daemon=True)
        self.process.start()
        theirs.close()

    def __call__(self, task: Any) -> Any:
        try:
            self._pipe.send_bytes(pickle.dumps(task))
            result, error = pickle.loads(self._pipe.recv_bytes())
        except (EOFError, OSError):
            self.process.join(5)
            raise FeedlineError(
                f"A loader worker died (exit code {self.process.exitcode}) while reading "
                f"{self._board.read() or 'the source'}. If memory ran out, lower "
                "loader.num_workers; loader.num_workers=0 shows a crash in this process."
            ) from None
        if error:
            raise error
        return result


def _child_main(work: Callable[[Any], Any], pipe: Any, board: Any) -> None:
    # A signal to the whole process group must leave the step in hand able to finish.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    board.adopt()
    while True:
        try:
            task = pickle.loads(pipe.recv_bytes())
        except (EOFError, OSError):
            return
        try:
            answer = pickle.dumps((work(task), None))
        except (FeedlineError, FieldsInDoubt) as error:
            answer = pickle.dumps((None, error))
        except Exception:
            answer = pickle.dumps((None, RuntimeError(f"In a worker:\n{traceback.format_exc()}")))
        try:
            pipe.send_bytes(answer)
        except OSError:
            return


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
