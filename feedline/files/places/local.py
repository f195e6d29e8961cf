"""The local file system."""

import errno
import os
from itertools import islice
from pathlib import Path
from stat import S_ISREG
from typing import BinaryIO, NamedTuple, Protocol

# Windows gives this error for a name that no file may have, such as any with a glob's * or ?.
_WINDOWS_INVALID_NAME = 123


class Stamp(NamedTuple):
    """What any edit to a file changes. On Windows, `changed` is only the time of its creation."""

    size: int = 0
    modified: int = 0
    changed: int = 0
    inode: int = 0


class Entry(Protocol):
    """A file or a folder in a listing."""

    @property
    def name(self) -> str: ...

    @property
    def path(self) -> str: ...

    def is_dir(self) -> bool: ...


class ListedEntry(NamedTuple):
    """An `Entry` of any other place than the local disk."""

    name: str
    path: str
    is_folder: bool

    def is_dir(self) -> bool:
        return self.is_folder


def not_found(path: str) -> FileNotFoundError:
    """As the operating system raises it."""
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)


def stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path costs more than the call)
    except (OSError, ValueError):
        return Stamp()
    if not S_ISREG(status.st_mode):
        return Stamp()
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def open_binary(path: str, *, buffered: bool = True) -> BinaryIO:
    return open(path, "rb", buffering=-1 if buffered else 0)  # noqa: PTH123 (as for `stamp`)


def exists(path: str) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (a Path raises where a name is too long)


def is_folder(path: str) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (as for `exists`)


def is_file(path: str) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (as for `exists`)


def local_path(path: str) -> str:
    return path


def obstacle(path: str) -> str | None:
    try:
        Path(path).stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            return "it is a link that leads back to itself"
        is_invalid_name = getattr(error, "winerror", None) == _WINDOWS_INVALID_NAME
        if error.errno not in (errno.ENOENT, errno.ENOTDIR) and not is_invalid_name:
            return error.strerror
    except ValueError as error:
        return str(error)
    return None


def scan_folder(folder: str, most: int | None = None) -> list[Entry]:
    with os.scandir(folder) as entries:
        return list(islice(entries, most))
