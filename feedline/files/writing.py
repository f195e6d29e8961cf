"""Writing files so that a reader, or a crash, never meets half of one."""

import errno
import json
import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count, takewhile
from pathlib import Path
from typing import Any, BinaryIO

#: A write that fails for one of these reasons does not say which file it was.
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# A virus scanner or an indexer lets go of a small file within this time.
_BRIEF_SECONDS = 1.0
_SECONDS_BETWEEN_TRIES = 0.05
_MOST_STAND_INS = 9


class FileInUse(PermissionError):
    """Windows refuses to replace or to rename what another program has open."""

    def __str__(self) -> str:
        return f"{self.filename}: {self.strerror}."


@contextmanager
def replacing(
    path: Path, *, previous: Path | None = None, wait_seconds: float | None = None
) -> Iterator[BinaryIO]:
    """A file that takes `path`'s place once it is whole. What was there moves to `previous`.

    If `path` stays open in another program, the file is kept beside it, and `FileInUse` says where.
    """
    # It does not repeat the file's own name, which may be as long as the file system allows.
    partial = path.with_name(f".{uuid.uuid4().hex[:16]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _put_in_place(partial, path, previous, wait_seconds)
    except OSError as error:
        is_unnamed = error.errno in NO_ROOM and error.filename is None
        if is_unnamed or error.filename == str(partial):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with suppress(OSError):  # It is gone, or could not be made. The first error says more.
            partial.unlink()


def _put_in_place(
    partial: Path, path: Path, previous: Path | None, wait_seconds: float | None
) -> None:
    stand_ins = _stand_ins(path)
    if wait_seconds is None:
        # A file that was open at the last write is in a spreadsheet, so waiting would not help.
        wait_seconds = 0 if stand_ins else _BRIEF_SECONDS
    try:
        if previous and path.exists():
            move(path, previous, wait_seconds)
        move(partial, path, wait_seconds)
    except FileInUse as error:
        reason = error.strerror
        if stand_in := _keep_beside(partial, path):
            reason = f"{reason}, so its new content is in {stand_in.name}"
        raise FileInUse(errno.EACCES, reason, str(path)) from None
    for stand_in in stand_ins:
        with suppress(OSError):
            stand_in.unlink()


def _keep_beside(partial: Path, path: Path) -> Path | None:
    """The user may have opened the first stand-in too, and then the next one serves."""
    for stand_in in _stand_in_names(path):
        with suppress(OSError):
            return partial.replace(stand_in)
    return None


def move(source: Path, target: Path, wait_seconds: float = _BRIEF_SECONDS) -> None:
    """Rename a file or a folder, and wait this long for other programs to let go of it."""
    deadline = time.monotonic() + wait_seconds
    while True:
        try:
            source.replace(target)
            return
        except PermissionError:
            if time.monotonic() >= deadline:
                reason = "It is open in another program, or is protected"
                raise FileInUse(errno.EACCES, reason, str(source)) from None
            time.sleep(_SECONDS_BETWEEN_TRIES)


def newest_version(path: Path) -> Path:
    """`path`, or the file beside it that took the last write because `path` was open."""
    with suppress(OSError):
        return max([*_stand_ins(path), path], key=lambda file: file.stat().st_mtime_ns)
    return path


def _stand_ins(path: Path) -> list[Path]:
    return list(takewhile(os.path.lexists, _stand_in_names(path)))


def _stand_in_names(path: Path) -> Iterator[Path]:
    """The next write that succeeds removes them, so the names are none that a user would give."""
    for number in range(1, _MOST_STAND_INS + 1):
        yield path.with_name(f"{path.stem}.feedline-{number}{path.suffix}")


class FreeNames:
    """Gives out each file name once. Names that differ only in case are one on some systems."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def __len__(self) -> int:
        return len(self._taken)

    def take(self, name_with: Callable[[str], str]) -> str:
        """`name_with` is given nothing, then `_2`, `_3` and so on, until its name is free."""
        name, numbers = name_with(""), count(2)
        while name.lower() in self._taken:
            name = name_with(f"_{next(numbers)}")
        self._taken.add(name.lower())
        return name


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"
