"""Reading a user's file: what its failures mean, and when to try again."""

import errno
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeVar

from zlib_ng import gzip_ng, zlib_ng

from feedline.errors import DamagedSample, FeedlineError
from feedline.files.local import AnyPath, open_binary
from feedline.runtime.activity import announce

Result = TypeVar("Result")
# These errors are about one file. Any other is about the file system, and may pass.
_FILE_ERRORS = {
    errno.ENOENT,
    errno.EACCES,
    errno.EISDIR,
    errno.ENOTDIR,
    errno.ELOOP,
    errno.ENAMETOOLONG,
}
_GZIP_MAGIC = b"\x1f\x8b\x08"
RETRY_SECONDS = (0.5, 1, 2, 4, 8, 16, 32)


def read_file(path: AnyPath, start: int = 0, size: int = -1) -> bytes:
    """A file's bytes. One that is missing is a damaged sample; a failing disk is not."""
    name = os.fsdecode(path)

    def read() -> bytes:
        # A buffer costs more than a small file's read, but without one a sized read may be short.
        with open_binary(name, buffered=size >= 0) as file:
            if start:
                file.seek(start)
            return file.read(size)

    announce(name)
    return retrying(read, name)


def retrying(read: Callable[[], Result], place: str) -> Result:
    """Call `read`, and again after each of `RETRY_SECONDS` while the file system fails."""
    waits = iter(RETRY_SECONDS)
    while True:
        try:
            return read()
        except OSError as error:
            if error.errno in _FILE_ERRORS:
                raise DamagedSample(f"{place}: {error.strerror}.") from None
            wait = next(waits, None)
            if wait is None:
                raise FeedlineError(
                    f"Reading {place} still fails after {sum(RETRY_SECONDS):.0f} seconds: {error}. "
                    "Check the disk or the network file system, then run again."
                ) from None
            time.sleep(wait)


def is_gzip(path: Path) -> bool:
    return read_file(path, 0, len(_GZIP_MAGIC)) == _GZIP_MAGIC


@contextmanager
def open_file(path: Path) -> Iterator[IO[bytes]]:
    """A file to read front to back, unpacked if it is gzip."""
    try:
        is_packed = is_gzip(path)
        with open_binary(path) as file:
            if is_packed:
                with gzip_ng.open(file) as unpacked:
                    yield unpacked  # type: ignore[misc]
            else:
                yield file
    except (EOFError, zlib_ng.error, gzip_ng.BadGzipFile) as error:  # type: ignore[misc]
        raise FeedlineError(f"{path} is a damaged gzip file: {error}. Copy it again.") from None
    except OSError as error:
        raise FeedlineError(f"Cannot read {path}: {error}.") from None
