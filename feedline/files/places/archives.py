"""The folder that an archive holds. It is unpacked once, and again when the archive changes."""

import logging
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from filelock import FileLock

from feedline.addresses import ANY_ARCHIVE_SUFFIX, ARCHIVE_MARK, shown
from feedline.cache import CacheEntry, entry_name, record_size
from feedline.errors import FeedlineError
from feedline.files.places.copies import policy
from feedline.files.places.local import Stamp

log = logging.getLogger(__name__)
# A link for downloading may lack the suffix.
_INSIDE = re.compile(
    rf"(?is)(.*(?:{ANY_ARCHIVE_SUFFIX})|/https?:/.*/[^/.]+){ARCHIVE_MARK}(?:[\\/](.*))?"
)
_CONTENT, _MARKER = "content", "unpacked"
#: They are held until the process ends, so that no other run removes what a loader may still read.
_entries: dict[str, CacheEntry] = {}


def split(path: str) -> tuple[str, str] | None:
    """The innermost archive that the path leads through, and the rest."""
    match = _INSIDE.fullmatch(path)
    return (match[1], match[2] or "") if match else None


class Archive(NamedTuple):
    path: str
    stamp: Stamp
    open: Callable[[], BinaryIO]


def unpacked_folder(archive: Archive) -> Path:
    """In the cache if it is allowed and has room, and else in the temporary folder."""
    name = entry_name(["archive", archive.path], archive.stamp)
    temporary = policy().temporary_path / name
    if _is_unpacked_in(temporary):
        return temporary / _CONTENT
    with suppress(OSError):  # A cache that cannot be written is no reason to stop.
        if folder := _in_cache(archive, name):
            return folder
    return _in_temporary_folder(archive, name)


def _is_unpacked_in(folder: Path) -> bool:
    return (folder / _MARKER).exists()


def _in_cache(archive: Archive, name: str) -> Path | None:
    """A run that may not write to the cache still takes what is there."""
    if not (policy().uses_cache or _is_unpacked_in(CacheEntry.folder_of(name))):
        return None
    entry = _held_entry(archive.path, name, policy().limit)
    with entry.building():
        if not _is_unpacked_in(entry.folder) and entry.make_room(archive.stamp.size):
            size = _unpack_into(entry.folder, archive, entry.room())
            if size is not None:
                record_size(entry.folder, f"unpacked: {shown(archive.path)}", size)
                entry.make_room(size)
        if _is_unpacked_in(entry.folder):
            return entry.folder / _CONTENT
        entry.folder.rmdir()
    return None


def _in_temporary_folder(archive: Archive, name: str) -> Path:
    folder = policy().temporary_folder() / name
    with FileLock(f"{folder}.lock"):
        folder.mkdir(exist_ok=True)
        room = shutil.disk_usage(folder).free
        if not _is_unpacked_in(folder) and _unpack_into(folder, archive, room) is None:
            raise FeedlineError(
                f"There is no room to unpack {archive.path} in {folder.parent}. TMPDIR names "
                "another folder. For training, FEEDLINE_CACHE and loader.cache_limit may give "
                "room too."
            )
    return folder / _CONTENT


def _unpack_into(folder: Path, archive: Archive, room: float) -> int | None:
    """Gives the bytes that it took. If they would be more than `room`, it leaves nothing."""
    # Most runs meet no archive, and need not wait for the libraries.
    from feedline.files.places.unpacking import unpack

    log.info(f"Unpacking {archive.path} into {folder}")
    content, size = folder / _CONTENT, None
    try:
        with archive.open() as file:
            shutil.rmtree(content, ignore_errors=True)
            content.mkdir()
            size = unpack(archive.path, file, archive.stamp.size, content, room)
    finally:
        if size is None:
            shutil.rmtree(content, ignore_errors=True)
    if size is not None:
        (folder / _MARKER).touch()
    return size


def _held_entry(archive: str, name: str, limit: float | str | None) -> CacheEntry:
    entry = CacheEntry(name, limit)
    if earlier := _entries.get(archive):
        earlier.release()
    _entries[archive] = entry
    return entry
