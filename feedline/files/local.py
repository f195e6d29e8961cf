"""The local file system: the only code that asks the operating system about the user's data."""

import os
from stat import S_ISREG
from typing import BinaryIO, NamedTuple

AnyPath = str | bytes | os.PathLike


class Stamp(NamedTuple):
    """What any edit to a file changes."""

    size: int = 0
    modified: int = 0
    changed: int = 0
    inode: int = 0


def stamp(path: AnyPath) -> Stamp:
    """All zeros for anything but a file."""
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path costs more than the call)
    except (OSError, ValueError):
        return Stamp()
    if not S_ISREG(status.st_mode):
        return Stamp()
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def open_binary(path: AnyPath, *, buffered: bool = True) -> BinaryIO:
    return open(path, "rb", buffering=-1 if buffered else 0)  # noqa: PTH123 (as for `stamp`)
