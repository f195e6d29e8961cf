"""Local copies of remote files, each named for its path and its version.

Those of one bucket or host are one entry of the cache. They take at most half of its budget, since
the decoded store is worth more.
"""

import hashlib
import os
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, lru_cache
from pathlib import Path

from filelock import FileLock

from feedline.addresses import shown
from feedline.cache import CacheEntry, StoreOnDisk, entry_name, record_size, recorded_size
from feedline.errors import FeedlineError
from feedline.files.places.copies import policy
from feedline.files.places.remote import transfer
from feedline.files.places.remote.client import Info
from feedline.files.places.remote.connection import wait_for
from feedline.files.places.remote.transfer import RemoteFile
from feedline.files.writing import NO_ROOM, size_text
from feedline.runtime.terminal import log

_BLOCK_BYTES = 4096
_PIECES_AT_ONCE = 8
_LOCKS = 256
_SIZE_WORTH_A_LINE = 2**26
#: They are held until the process ends, so that no other run removes what a loader may still read.
_entries: dict[Path, CacheEntry] = {}


def name_of(file: RemoteFile) -> str:
    identity = f"{file.path}\n{file.info.version}\n{file.size}"
    return hashlib.sha256(os.fsencode(identity)).hexdigest()[:32]


@lru_cache(maxsize=2048)
def _file_name(file: RemoteFile) -> str:
    """Some libraries go by the suffix."""
    suffix = os.path.splitext(file.path)[1]  # noqa: PTH122 (faster)
    return name_of(file) + (suffix if suffix[1:].isalnum() and len(suffix) < 16 else "")


@cache
def _entry_name(host: str) -> str:
    return entry_name(["downloads", host], 1)


@cache
def _folders(host: str, cache_variable: str | None, temporary_name: str) -> tuple[str, str]:
    """Working them out for each file would be slow. The last two arguments only key the cache."""
    return str(CacheEntry.folder_of(_entry_name(host))), str(policy().temporary_path)


def find(file: RemoteFile) -> str | None:
    """A copy that is there already."""
    name, variable = _file_name(file), os.environ.get("FEEDLINE_CACHE")
    for folder in _folders(file.host, variable, policy().temporary_name):
        copy = f"{folder}{os.sep}{name}"
        # After a power cut, a file may have its name and not its content.
        with suppress(OSError):
            if os.stat(copy).st_size == file.size:  # noqa: PTH116 (faster)
                return copy
    return None


def _entry(host: str) -> CacheEntry | None:
    allowed = policy()
    if not allowed.uses_cache:
        return None
    folder = CacheEntry.folder_of(_entry_name(host))
    try:
        if folder not in _entries:
            _entries[folder] = CacheEntry(folder.name, None)
        _entries[folder].set_limit(allowed.limit)
        folder.mkdir(exist_ok=True)
        os.utime(folder)
    except OSError:
        return None  # The store says that the cache cannot be written.
    return _entries[folder]


def on_disk(files: Collection[RemoteFile]) -> int:
    return sum(-(-file.size // _BLOCK_BYTES) * _BLOCK_BYTES for file in files)


def has_room_for(host: str, files: Collection[RemoteFile]) -> bool:
    """If only the copies of other files or versions are in the way, they go."""
    entry = _entry(host)
    if entry is None or on_disk(files) > entry.room() / 2:
        return False
    room = entry.room() / 2 - (recorded_size(entry.folder) or 0)
    if on_disk(files) <= room or on_disk([file for file in files if not find(file)]) <= room:
        return True
    _entries.pop(entry.folder).release()
    return StoreOnDisk(entry.folder, 0, 0).remove()


def _claim(host: str, size: int) -> Path | None:
    """The folder in which so many more bytes may be kept. Several processes share the count."""
    entry = _entry(host) if policy().stage != "streamed" else None
    if entry is None:
        return None
    with suppress(OSError), entry.building():
        total = (recorded_size(entry.folder) or 0) + size
        if total <= entry.room() / 2 and entry.make_room(total):
            record_size(entry.folder, f"downloads: {shown(host)}", total)
            return entry.folder
    return None


def turn_for(file: RemoteFile) -> FileLock | nullcontext:
    """Ranks and jobs that want the same file take turns, and all but the first find its copy."""
    entry = _entry(file.host) if policy().stage != "streamed" else None
    if entry is None:
        return nullcontext()
    return FileLock(entry.folder / f"{int(name_of(file), 16) % _LOCKS}.lock")


def keep(contents: dict[RemoteFile, bytes]) -> None:
    """Small files, if there is room."""
    for host in {file.host for file in contents}:
        files = [file for file in contents if file.host == host]
        if folder := _claim(host, on_disk(files)):
            # `find` goes by the size, so it cannot take a file that is being written.
            with suppress(OSError):
                for file in files:
                    with open(f"{folder}{os.sep}{_file_name(file)}", "wb", 0) as copy:  # noqa: PTH123
                        copy.write(contents[file])


def copy_of(file: RemoteFile, *, is_needed: bool, content: bytes | None = None) -> str | None:
    """In the cache if there is room. Else one that `is_needed` goes to the temporary folder.

    With its `content` at hand, it is not fetched again.
    """
    with turn_for(file):
        if copy := find(file):
            return copy
        if folder := _claim(file.host, on_disk([file])):
            return _download(file, folder, content)
    if not is_needed:
        return None
    folder = policy().temporary_folder()
    with FileLock(folder / f"{name_of(file)}.lock"):
        return find(file) or _download(file, folder, content)


def _download(file: RemoteFile, folder: Path, content: bytes | None) -> str:
    with _downloaded(file, folder, content) as partial:
        return str(partial.replace(folder / _file_name(file)))


def measured(file: RemoteFile) -> Info:
    """For a server that cannot say whether a file has changed. Its digest is its version."""
    folder = policy().temporary_folder()
    with _downloaded(file._replace(info=Info(False, has_ranges=False)), folder) as partial:
        with partial.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()
        info = Info(False, partial.stat().st_size, digest, has_ranges=False)
        partial.replace(folder / _file_name(file._replace(info=info)))
    return info


@contextmanager
def _downloaded(file: RemoteFile, folder: Path, content: bytes | None = None) -> Iterator[Path]:
    partial = folder / f"{uuid.uuid4().hex}.partial"
    no_room = FeedlineError(
        f"{file.path} must be read from a local copy, and {folder} has no room for it. "
        "FEEDLINE_CACHE and TMPDIR name other folders."
    )
    if file.size > shutil.disk_usage(folder).free:
        raise no_room
    if file.size >= _SIZE_WORTH_A_LINE:
        log.info(f"Downloading {file.path}, {size_text(file.size)}")
    try:
        with partial.open("wb") as target:
            if content is None:
                wait_for(transfer.write_to(target, file, _PIECES_AT_ONCE))
            else:
                target.write(content)
        yield partial
    except OSError as error:
        raise (no_room if error.errno in NO_ROOM else error) from None
    finally:
        partial.unlink(missing_ok=True)
