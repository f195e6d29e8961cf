"""The folder that an archive holds. It is unpacked once, and again when the archive changes."""

import logging
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock

from feedline.addresses import ARCHIVE_MARK, ARCHIVE_SUFFIXES, shown
from feedline.cache import CacheEntry, entry_name, record_size
from feedline.errors import FeedlineError
from feedline.files.places.copies import policy
from feedline.files.places.local import Stamp

log = logging.getLogger(__name__)
_SUFFIX = "|".join(map(re.escape, ARCHIVE_SUFFIXES))
# A link for downloading may lack the suffix.
_INSIDE = re.compile(rf"(?is)(.*(?:{_SUFFIX})|/https?:/.*/[^/.]+){ARCHIVE_MARK}(?:[\\/](.*))?")
_CONTENT, _MARKER = "content", "unpacked"
#: They are held until the process ends, so that no other run removes what a loader may still read.
_entries: dict[str, CacheEntry] = {}


def split(path: str) -> tuple[str, str] | None:
    """The innermost archive that the path leads through, and the rest."""
    match = _INSIDE.fullmatch(path)
    return (match[1], match[2] or "") if match else None


def unpacked_folder(archive: str, stamp: Stamp, open_archive: Callable[[], BinaryIO]) -> Path:
    """In the cache if it is allowed and has room, and else in the temporary folder."""
    name, allowed = entry_name(["archive", archive], stamp), policy()

    def unpack_into(folder: Path, room: float) -> int | None:
        # Most runs meet no archive, and need not wait for the libraries.
        from feedline.files.places.unpacking import unpack

        log.info(f"Unpacking {archive} into {folder}")
        size = None
        try:
            with open_archive() as file:
                shutil.rmtree(folder / _CONTENT, ignore_errors=True)
                (folder / _CONTENT).mkdir()
                size = unpack(archive, file, stamp.size, folder / _CONTENT, room)
        finally:
            if size is None:
                shutil.rmtree(folder / _CONTENT, ignore_errors=True)
        if size is not None:
            (folder / _MARKER).touch()
        return size

    temporary = allowed.temporary_path / name
    if (temporary / _MARKER).exists():
        return temporary / _CONTENT
    with suppress(OSError):  # A cache that cannot be written is no reason to stop.
        if allowed.uses_cache or (CacheEntry.folder_of(name) / _MARKER).exists():
            entry = _held_entry(archive, name, allowed.limit)
            with entry.building():
                if not (entry.folder / _MARKER).exists() and entry.make_room(stamp.size):
                    size = unpack_into(entry.folder, entry.room())
                    if size is not None:
                        record_size(entry.folder, f"unpacked: {shown(archive)}", size)
                        entry.make_room(size)
                if (entry.folder / _MARKER).exists():
                    return entry.folder / _CONTENT
                entry.folder.rmdir()
    with FileLock(allowed.temporary_folder() / f"{name}.lock"):
        temporary.mkdir(exist_ok=True)
        room = shutil.disk_usage(temporary).free
        if not (temporary / _MARKER).exists() and unpack_into(temporary, room) is None:
            raise FeedlineError(
                f"There is no room to unpack {archive} in {temporary.parent}. TMPDIR names another "
                "folder. For training, FEEDLINE_CACHE and loader.cache_limit may give room too."
            )
    return temporary / _CONTENT


def _held_entry(archive: str, name: str, limit: float | str | None) -> CacheEntry:
    entry = CacheEntry(name, limit)
    if earlier := _entries.get(archive):
        earlier.release()
    _entries[archive] = entry
    return entry
