"""The local file system: the only code that asks the operating system about the user's data."""

import errno
import glob
import os
from itertools import islice
from pathlib import Path
from stat import S_ISREG
from typing import BinaryIO, NamedTuple

AnyPath = str | bytes | os.PathLike
#: A file or folder in a listing. Other modules use only its `name` and its `path`.
Entry = os.DirEntry[str]
# Windows gives this error for a name that no file may have, such as any with a glob's * or ?.
_WINDOWS_INVALID_NAME = 123


class Stamp(NamedTuple):
    """What any edit to a file changes. On Windows, `changed` is only the time of its creation."""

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


def local_path(path: str | Path) -> str:
    """The path to hand to a library that opens or memory-maps the file by itself."""
    return os.fspath(path)


def exists(path: str | Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (a Path raises where a name is too long)


def is_file(path: Path) -> bool:
    return path.is_file()


def is_folder(path: str | Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (as for `exists`)


def names_a_file(text: str) -> bool:
    """Like `is_file`, for any text. Text that is too long to be a path raises no error."""
    return os.path.isfile(text)  # noqa: PTH113 (a Path would raise)


def obstacle(path: Path) -> str | None:
    """What keeps a path from being reached, other than that nothing is there."""
    try:
        path.stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            return "it is a link that leads back to itself"
        is_invalid_name = getattr(error, "winerror", None) == _WINDOWS_INVALID_NAME
        if error.errno not in (errno.ENOENT, errno.ENOTDIR) and not is_invalid_name:
            return error.strerror
    except ValueError as error:
        return str(error)
    return None


def file_size(path: Path) -> int:
    return path.stat().st_size


def real_path(path: str | Path) -> Path:
    """The absolute path with all links followed. Two paths to one file give the same."""
    return Path(os.path.realpath(path))


def working_folder() -> Path:
    return Path.cwd()


def scan_folder(folder: str | Path, most: int | None = None) -> list[Entry]:
    """Everything in a folder, or the first `most` entries, in the file system's order."""
    with os.scandir(folder) as entries:
        return list(islice(entries, most))


def entry_is_folder(entry: Entry) -> bool:
    """Faster than `is_folder`, since the listing mostly holds the answer already."""
    try:
        return entry.is_dir()
    except OSError:
        return False  # The entry is a link that leads to itself.


def expand_glob(pattern: Path) -> list[Path]:
    """`**` is like `*` here, since the library would follow it into loops and to any depth."""
    return [Path(match) for match in glob.glob(str(pattern))]  # noqa: PTH207 (it may be absolute)
