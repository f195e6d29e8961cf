"""Small remote files come whole, many at a time. The latest stay in memory, for their reader."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from feedline.errors import Refused
from feedline.files.places.remote import downloads, transfer
from feedline.files.places.remote.connection import for_each, wait_for
from feedline.files.places.remote.transfer import RemoteFile

Value = TypeVar("Value")
MOST_BYTES = 2**23
HEAD_BYTES = 2**20
_BYTES_IN_A_GROUP = 2**24
_BYTES_IN_MEMORY = 2**26
_BYTES_BESIDE_EACH = 512
# Threads share these without a lock, which a fork could inherit while it is held.
_recent: dict[RemoteFile, bytes] = {}
_groups: deque[tuple[int, list[RemoteFile]]] = deque()


def forget() -> None:
    _recent.clear()
    _groups.clear()


def is_small(file: RemoteFile) -> bool:
    return file.size <= MOST_BYTES


def recent(file: RemoteFile) -> bytes | None:
    return _recent.get(file)


def in_groups(
    pairs: Sequence[tuple[Value, RemoteFile | None]],
) -> Iterator[Sequence[tuple[Value, RemoteFile | None]]]:
    """So many at a time that their small files fit into memory."""
    start = size = 0
    for end, (_, file) in enumerate(pairs, 1):
        size += file.size if file and is_small(file) else 0
        if size >= _BYTES_IN_A_GROUP or end == len(pairs):
            yield pairs[start:end]
            start, size = end, 0


def head(file: RemoteFile, *, may_fetch: bool) -> bytes:
    """The start of a large file, which each format in turn looks at."""
    start = file._replace(path=f"{file.path}/")  # No file has this name.
    content = _recent.get(start, b"")
    if may_fetch and not content:
        content = wait_for(transfer.read(file, range(min(file.size, HEAD_BYTES))))
        _remember({start: content})
    return content


def read(file: RemoteFile) -> bytes:
    content = fetch([file]).get(file, recent(file))
    if content is None and (copy := downloads.find(file)):
        with open(copy, "rb") as opened:  # noqa: PTH123
            return opened.read()
    return wait_for(transfer.read(file)) if content is None else content


def fetch(files: Sequence[RemoteFile]) -> dict[RemoteFile, bytes]:
    """Those that are not at hand yet. One that is gone or refused is left to its reader."""
    contents: dict[RemoteFile, bytes] = {}

    async def fetch_one(file: RemoteFile) -> None:
        with suppress(FileNotFoundError, Refused):
            contents[file] = await transfer.read(file)

    small = [file for file in dict.fromkeys(files) if is_small(file) and file not in _recent]
    if missing := [file for file in small if not downloads.find(file)]:
        with downloads.turn_for(missing[0]):
            if downloads.find(missing[0]):  # Another process had its turn first.
                missing = [file for file in missing if not downloads.find(file)]
            wait_for(for_each(fetch_one, missing))
            downloads.keep(contents)
        _remember(contents)
    return contents


def _remember(contents: dict[RemoteFile, bytes]) -> None:
    """Each entry of `_groups` has the bytes of all that came up to it."""
    size = sum(len(content) + _BYTES_BESIDE_EACH for content in contents.values())
    _recent.update(contents)
    with suppress(IndexError):
        size += _groups[-1][0]
    _groups.append((size, list(contents)))
    with suppress(IndexError):
        while size - _groups[0][0] > _BYTES_IN_MEMORY:
            for file in _groups.popleft()[1]:
                _recent.pop(file, None)
