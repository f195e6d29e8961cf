"""Reading a user's file: what its failures mean, and when to try again."""

import errno
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TypeVar

from zlib_ng import gzip_ng, zlib_ng

from feedline.errors import DamagedSample, FeedlineError
from feedline.files.places.copies import MOST_PACKING
from feedline.files.system import AnyPath, file_size, open_binary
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
if sys.platform == "win32":
    _FILE_ERRORS.add(errno.EINVAL)  # The name has a character that Windows forbids.
_GZIP_MAGIC = b"\x1f\x8b\x08"
_PACKED_BLOCK_BYTES = 2**14
_GZIP_WINDOW_BITS = 31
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


def check_unpacked_size(path: Path, unpacked_bytes: int, max_record_bytes: int) -> None:
    """Refuses a small file that would fill the memory."""
    if unpacked_bytes > max_record_bytes and unpacked_bytes > MOST_PACKING * file_size(path):
        raise _unpacks_too_far(path, max_record_bytes)


def check_gzip_ratio(path: Path, max_record_bytes: int) -> None:
    """As `check_unpacked_size`, for a file that does not state its size.

    It unpacks only for as long as the ratio is over the limit, which for data is one block.
    """
    if not is_gzip(path):
        return
    packed_bytes = unpacked_bytes = 0
    stream = zlib_ng.decompressobj(_GZIP_WINDOW_BITS)
    # Damage is left to the reader of the file, which can name the place.
    with suppress(zlib_ng.error, OSError), open_binary(path) as file:  # type: ignore[arg-type]
        while block := stream.unused_data or file.read(_PACKED_BLOCK_BYTES):
            if stream.eof:  # Several gzip files may be joined into one.
                stream = zlib_ng.decompressobj(_GZIP_WINDOW_BITS)
            unpacked_bytes += len(stream.decompress(block))
            packed_bytes += len(block) - len(stream.unused_data)
            if (
                packed_bytes >= _PACKED_BLOCK_BYTES
                and unpacked_bytes <= MOST_PACKING * packed_bytes
            ):
                return
            if unpacked_bytes > max(max_record_bytes, MOST_PACKING * packed_bytes):
                raise _unpacks_too_far(path, max_record_bytes)


def _unpacks_too_far(path: Path, max_record_bytes: int) -> FeedlineError:
    return DamagedSample(
        f"{path} unpacks to more than {MOST_PACKING} times its size, and to more than "
        f"dataset.max_record_bytes={max_record_bytes}. If that is as it should be, raise the key."
    )
