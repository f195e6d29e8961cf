"""The functions of `files/system.py`, for remote paths."""

import io
import mimetypes
import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO, TypeVar

from feedline.addresses import host_of
from feedline.errors import Refused
from feedline.files.places import archives
from feedline.files.places.copies import policy, set_policy
from feedline.files.places.local import Entry, ListedEntry, Stamp, not_found
from feedline.files.places.remote import catalog, connection, downloads, small_files
from feedline.files.places.remote.client import Info
from feedline.files.places.remote.transfer import RemoteFile, RemoteReader
from feedline.files.writing import size_text
from feedline.runtime.terminal import log

Value = TypeVar("Value")
#: While a format is opening, a large file is copied once this much of it has been read.
_MOST_PEEKED_BYTES = 2**22
_VALUES_AHEAD = 512
_THREADS = 8
#: After so many files of a folder have been fetched one by one, the next ones come along.
_SINGLE_FILES = 3
_fetched_singly_in: Counter[str] = Counter()
#: Code that probes for files may swallow a refusal, so they are looked at when a format has opened.
_refusals: list[Refused] = []
#: Refusals to say whether a name exists. While a format is opening, such a name counts as absent.
_refused_names: list[Refused] = []


def forget() -> None:
    catalog.forget()
    small_files.forget()
    connection.disconnect()
    for known in (_fetched_singly_in, _refusals, _refused_names):
        known.clear()


@lru_cache(maxsize=4 * _VALUES_AHEAD)
def _normal(path: str) -> str:
    return posixpath.normpath(os.path.splitdrive(path)[1].replace(os.sep, "/"))


def _info(path: str) -> Info | None:
    """A format tries many names, and a server that hides what it has refuses all that it lacks."""
    path = _normal(path)
    try:
        return catalog.info(path) if host_of(path) else None
    except Refused as refusal:
        if policy().stage != "opening":
            raise
        _refused_names.append(refusal)
        return None


@contextmanager
def _noting_refusals() -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        if policy().covers(refusal.path):
            _refusals.append(refusal)
        raise


def exists(path: str) -> bool:
    return _info(path) is not None


def is_file(path: str) -> bool:
    info = _info(path)
    return info is not None and not info.is_folder


def is_folder(path: str) -> bool:
    info = _info(path)
    return info is not None and info.is_folder


def obstacle(path: str) -> str | None:
    try:
        catalog.info(_normal(path))
    except Refused as refusal:
        return refusal.cause
    return None


def scan_folder(folder: str, most: int | None) -> list[Entry]:
    path = _normal(folder)
    with _noting_refusals():
        listed = catalog.listing(path, is_glimpse=most is not None and not policy().covers(path))
    if listed is None:
        raise not_found(folder)
    inside = os.path.join(folder, "")  # noqa: PTH118 (as a local listing joins them)
    entries = islice(listed.items(), most)
    return [ListedEntry(name, inside + name, info.is_folder) for name, info in entries]


def _file(path: str) -> RemoteFile | None:
    """With its size and its version."""
    path = _normal(path)
    info = catalog.info(path, in_full=True)
    if info is None or info.is_folder:
        return None
    if not info.is_complete:
        info = downloads.measured(RemoteFile(path, info))
        catalog.settle(path, info)
    return RemoteFile(path, info)


def stamp(path: str) -> Stamp:
    file = _file(path)
    return Stamp(file.size, int(downloads.name_of(file), 16)) if file else Stamp()


def open_binary(path: str, *, buffered: bool) -> BinaryIO:
    with _noting_refusals():
        return _opened(path, buffered=buffered)


def _opened(path: str, *, buffered: bool) -> BinaryIO:
    file = _file(path)
    if file is None:
        raise not_found(path)
    if (content := small_files.recent(file)) is not None:
        return io.BytesIO(content)
    if copy := downloads.find(file):
        with suppress(FileNotFoundError):  # Another run may have cleared the cache just now.
            return open(copy, "rb", buffering=-1 if buffered else 0)  # noqa: PTH123
    if small_files.is_small(file):
        _fetch_with_the_next(file)
        return io.BytesIO(small_files.read(file))
    stage = policy().stage
    head = b"" if stage == "copied" else small_files.head(file, may_fetch=stage == "opening")
    return io.BufferedReader(RemoteReader(file, head, partial(_copy_instead, file)))


def _fetch_with_the_next(file: RemoteFile) -> None:
    """For code that goes through a folder's files without `read_ahead`."""
    folder = posixpath.dirname(file.path)
    _fetched_singly_in[folder] += 1
    if _fetched_singly_in[folder] > _SINGLE_FILES and policy().covers(folder):
        next_files = islice(catalog.files_after(file.path), connection.MOST_AT_ONCE - 1)
        # Asking for the first value fetches the whole group that it is in.
        next(read_ahead([file.path, *next_files]))


def _copy_instead(file: RemoteFile, wanted_bytes: int, is_jump: bool) -> str | None:
    if is_jump and not file.info.has_ranges:
        return downloads.copy_of(file, is_needed=True)
    stage = policy().stage
    is_only_a_peek = stage == "opening" and wanted_bytes <= _MOST_PEEKED_BYTES
    if stage == "streamed" or (is_only_a_peek and file.info.has_ranges):
        return None
    return downloads.copy_of(file, is_needed=False)


def local_path(path: str) -> str:
    if is_folder(path):
        return _local_folder(path)
    file = _file(path)
    if file is None:
        raise not_found(path)
    content = small_files.recent(file)
    return str(downloads.find(file) or downloads.copy_of(file, is_needed=True, content=content))


def _local_folder(folder: str) -> str:
    """For code that knows only the local disk. It has links to the copies, under their names."""
    folder = _normal(folder)
    files = list(_files_below(folder))
    versions = str([stamp(file) for file in look_ahead(files)])
    name = downloads.name_of(RemoteFile(folder, Info(True, version=versions)))
    root = policy().temporary_folder() / name / posixpath.basename(folder)
    root.mkdir(parents=True, exist_ok=True)
    for file in read_ahead(files):
        link = Path(root, posixpath.relpath(file, folder))
        link.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            link.symlink_to(local_path(file))
    return str(root)


def _files_below(folder: str) -> Iterator[str]:
    for name, info in (catalog.listing(folder) or {}).items():
        path = f"{folder}/{name}"
        yield from _files_below(path) if info.is_folder else [path]


def _windows(values: Iterable[Value]) -> Iterator[list[tuple[Value, RemoteFile | None]]]:
    """Each value with the file that it names, if that is remote and the server tells of it."""
    waiting = iter(values)
    while window := list(islice(waiting, _VALUES_AHEAD)):
        paths = list(map(_remote_path, window))
        remote_paths = list(filter(None, paths))
        catalog.look_up(remote_paths, in_full=True)
        if unmeasured := list(filter(catalog.lacks_a_version, remote_paths)):
            with ThreadPoolExecutor(_THREADS) as threads:
                list(threads.map(_file_unless_refused, unmeasured))
        files = list(map(_file_unless_refused, paths))
        yield list(zip(window, files, strict=True))


def _file_unless_refused(path: str | None) -> RemoteFile | None:
    """The code whose turn it is then meets the refusal, and knows whether it matters."""
    with suppress(Refused):
        return _file(path) if path else None
    return None


def _remote_path(value: object) -> str | None:
    if not isinstance(value, str | os.PathLike):
        return None
    path = os.fspath(value)
    # A member of a remote archive is on the local disk by now.
    is_remote = host_of(path) in policy().hosts and not archives.split(path)
    return _normal(path) if is_remote else None


def look_ahead(values: Iterable[Value]) -> Iterator[Value]:
    return (value for window in _windows(values) for value, _ in window)


def read_ahead(values: Iterable[Value]) -> Iterator[Value]:
    for window in _windows(values):
        for group in small_files.in_groups(window):
            small_files.fetch([file for _, file in group if file])
            yield from (value for value, _ in group)


def report_what_was_withheld() -> None:
    """Without this, a part that a server withholds would pass for one that the data lacks."""
    if failures := connection.outages or _refusals:
        raise failures[0]
    images = [refusal for refusal in _refused_names if _is_an_image(refusal.path)]
    _refused_names.clear()
    if images:
        log.warning(f"Images that the server refuses count as absent. {images[0]}")


def _is_an_image(path: str) -> bool:
    return (mimetypes.guess_type(posixpath.basename(path))[0] or "").startswith("image/")


def file_name(path: str) -> str:
    """What a browser would save it as. A link for downloading may say nothing of that."""
    info = _info(path)
    return info.file_name if info else ""


def finish_opening(paths: Iterable[str], *, is_trial: bool) -> None:
    if is_trial:
        return  # It reads only a little of each file.
    files_at: dict[str, list[RemoteFile]] = defaultdict(list)
    for window in _windows(paths):
        for file in filter(None, (file for _, file in window)):
            files_at[file.host].append(file)
    too_large = [
        host for host, files in files_at.items() if not downloads.has_room_for(host, files)
    ]
    is_copied = policy().uses_cache and not too_large
    if too_large and policy().uses_cache:
        size = size_text(sum(file.size for file in files_at[too_large[0]]))
        log.info(
            f"The {size} at {too_large[0]} would take over half of the cache, so they are "
            "streamed and no copies are kept."
        )
    set_policy(stage="copied" if is_copied else "streamed")
