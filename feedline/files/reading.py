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
from feedline.runtime.activity import announce

T = TypeVar("T")
# These say something about the file. Any other says something about the file system.
_ABOUT_THE_FILE = {errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ENOTDIR, errno.ELOOP}
RETRY_SECONDS = (0.5, 1, 2, 4, 8, 16, 32)


def read_file(path: str | bytes | os.PathLike, start: int = 0, size: int = -1) -> bytes:
    """A file's bytes. One that is missing is a damaged sample; a failing disk is not."""
    name = os.fsdecode(path)

    def read() -> bytes:
        # A Path, or a buffer, costs more than a small read. Without one, a sized read may be short.
        with open(name, "rb", buffering=0 if size < 0 else -1) as file:  # noqa: PTH123
            if start:
                file.seek(start)
            return file.read(size)

    announce(name)
    return retrying(read, name)


def retrying(read: Callable[[], T], place: str) -> T:
    waits = iter(RETRY_SECONDS)
    while True:
        try:
            return read()
        except OSError as error:
            if error.errno in _ABOUT_THE_FILE or error.errno == errno.ENAMETOOLONG:
                raise DamagedSample(f"{place}: {error.strerror}.") from None
            if (wait := next(waits, None)) is None:
                raise FeedlineError(
                    f"Reading {place} still fails after {sum(RETRY_SECONDS):.0f} seconds: {error}. "
                    "Check the disk or the network file system, then run again."
                ) from None
            time.sleep(wait)


def is_gzip(path: Path) -> bool:
    return read_file(path, 0, 3) == b"\x1f\x8b\x08"


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """A file to read front to back, unpacked if it is gzip."""
    try:
        with gzip_ng.open(path) if is_gzip(path) else path.open("rb") as file:
            yield file  # type: ignore[misc]
    except (EOFError, zlib_ng.error, gzip_ng.BadGzipFile) as error:  # type: ignore[misc]
        raise FeedlineError(f"{path} is a damaged gzip file: {error}. Copy it again.") from None
    except OSError as error:
        raise FeedlineError(f"Cannot read {path}: {error}.") from None
