"""The cache folder: which stores it holds, who uses them, and their shared disk budget."""

import atexit
import hashlib
import json
import logging
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from filelock import FileLock, Timeout
from platformdirs import user_cache_path

log = logging.getLogger(__name__)
STATE_FILE = "state.json"
#: An entry of many files says here what they take, since counting them would be slow.
_SIZE_FILE = "size.json"
_STORE_NAME = re.compile(r"[0-9a-f]{16}-[0-9a-f]{16}")
_NETWORK_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "fuse.sshfs")


def cache_folder() -> Path:
    named = os.environ.get("FEEDLINE_CACHE")
    return Path(named).expanduser().absolute() if named else user_cache_path("feedline")


@dataclass(frozen=True)
class StoreOnDisk:
    folder: Path
    size: int
    last_used: float

    def source(self) -> str:
        for name in (STATE_FILE, _SIZE_FILE):
            with suppress(OSError, ValueError, KeyError):
                return json.loads((self.folder / name).read_bytes())["source"]
        return "(unfinished)"

    def in_use(self) -> bool:
        for file in _locks().glob(f"{self.folder.name}.*.reader"):
            try:
                with FileLock(file, timeout=0):
                    pass
            except Timeout:
                return True
            with suppress(OSError):  # Windows refuses while another run is testing the same lock.
                file.unlink()
        return False

    def remove(self) -> bool:
        """Remove the store, unless a run is building or reading it."""
        try:
            with FileLock(_locks() / f"{self.folder.name}.lock", timeout=0):
                if self.in_use():
                    return False
                shutil.rmtree(self.folder)
        except OSError:
            return False
        return True


def stores() -> list[StoreOnDisk]:
    """feedline's own stores, the least recently used first."""
    on_disk = []
    for folder in (cache_folder() / "stores").glob("*"):
        if _STORE_NAME.fullmatch(folder.name) and not folder.is_symlink():
            with suppress(OSError):  # Another run may be removing it.
                size = recorded_size(folder)
                if size is None:
                    size = sum(file.stat().st_size for file in folder.iterdir())
                on_disk.append(StoreOnDisk(folder, size, folder.stat().st_mtime))
    return sorted(on_disk, key=lambda store: store.last_used)


def entry_name(settings: object, version: object) -> str:
    """From plain values. A new entry takes the place of those with the same settings."""
    texts = (json.dumps(content, sort_keys=True) for content in (settings, version))
    return "-".join(hashlib.sha256(text.encode()).hexdigest()[:16] for text in texts)


def record_size(folder: Path, source: str, size: int) -> None:
    partial = folder / f"{_SIZE_FILE}.partial"
    partial.write_text(json.dumps({"source": source, "size": size}), "utf-8")
    partial.replace(folder / _SIZE_FILE)


def recorded_size(folder: Path) -> int | None:
    with suppress(OSError, ValueError, KeyError):
        return int(json.loads((folder / _SIZE_FILE).read_bytes())["size"])
    return None


class StoreIsBusy(Exception):
    """Another process is building the store."""


class CacheEntry:
    """The folder of the store that this run uses. No one removes it until it is released."""

    def __init__(self, name: str, limit: float | str | None) -> None:
        self.folder = self.folder_of(name)
        self.set_limit(limit)
        _locks().mkdir(parents=True, exist_ok=True)
        self.folder.parent.mkdir(exist_ok=True)
        self._reader = FileLock(_locks() / f"{name}.{uuid.uuid4().hex}.reader", thread_local=False)
        self._reader.acquire()
        self._has_waited = False

    @staticmethod
    def folder_of(name: str) -> Path:
        return cache_folder() / "stores" / name

    def set_limit(self, limit: float | str | None) -> None:
        self._limit = _bytes(limit) if isinstance(limit, str) else limit

    def release(self) -> None:
        self._reader.release()
        with suppress(OSError):
            Path(self._reader.lock_file).unlink()

    @contextmanager
    def building(self, *, waits: bool = True) -> Iterator[None]:
        """Only one process builds at a time. Those that waited then find the store whole.

        Unless it `waits`, it raises `StoreIsBusy` after a moment.
        """
        lock = FileLock(_locks() / f"{self.folder.name}.lock")
        try:
            lock.acquire(timeout=2)
        except Timeout:
            if not self._has_waited:
                log.info(f"Waiting for another process to build the store in {self.folder}")
            self._has_waited = True
            if not waits:
                raise StoreIsBusy from None
            lock.acquire()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            os.utime(self.folder)
            for store in self._others():
                if _data_of(store.folder) == _data_of(self.folder):
                    store.remove()  # It holds the same data, from before an edit or an upgrade.
            yield
        finally:
            lock.release()

    def room(self) -> float:
        """The most that this store may take, once all that are not in use have gone."""
        return self._budget() - sum(store.size for store in self._others() if store.in_use())

    def make_room(self, size: float) -> bool:
        """Remove the least recently used stores until this one can take `size` bytes."""
        if size > self.room():
            return False
        others = self._others()
        excess = size + sum(store.size for store in others) - self._budget()
        for store in others:
            if excess > 0 and store.remove():
                excess -= store.size
        return excess <= 0

    def _budget(self) -> float:
        available = shutil.disk_usage(self.folder).free + sum(store.size for store in stores())
        return available / 2 if self._limit is None else min(self._limit, available)

    def _others(self) -> list[StoreOnDisk]:
        return [store for store in stores() if store.folder != self.folder]


def entry_if_writable(name: str, limit: float | str | None) -> CacheEntry | None:
    try:
        return CacheEntry(name, limit)
    except OSError as error:
        log.warning(
            f"The cache {cache_folder()} cannot be written ({error.strerror}), so the data "
            "is read from the source. FEEDLINE_CACHE names another folder."
        )
        return None


def is_on_network(folder: Path) -> bool:
    all_mounts = psutil.disk_partitions(all=True)
    mounts = [mount for mount in all_mounts if folder.is_relative_to(mount.mountpoint)]
    nearest = max(mounts, key=lambda mount: len(mount.mountpoint), default=None)
    return nearest is not None and nearest.fstype.startswith(_NETWORK_SYSTEMS)


def sample_folder(name: str, write: Callable[[Path], Path], *, keep: bool) -> Path:
    """The path of a built-in sample, which `write` generates in a folder of its own."""
    if keep:
        with suppress(OSError):  # A cache that cannot be written is no reason to stop.
            folder = cache_folder() / "samples" / name
            folder.mkdir(parents=True, exist_ok=True)
            _locks().mkdir(exist_ok=True)
            with FileLock(_locks() / f"{name}.lock"):
                marker = folder / ".written"
                if not marker.exists() or not marker.stat().st_size:
                    marker.write_text(write(folder).relative_to(folder).as_posix(), "utf-8")
                return folder / marker.read_text("utf-8")
    folder = Path(tempfile.mkdtemp(prefix="feedline-sample-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return write(folder)


def _locks() -> Path:
    return cache_folder() / "locks"


def _data_of(store_folder: Path) -> str:
    return store_folder.name.partition("-")[0]


def _bytes(text: str) -> float:
    """Of a size such as 20GB or 1.5GiB."""
    unit = text.lstrip("0123456789. ").lower()
    step = 1024 if "i" in unit else 1000
    return float(text[: -len(unit)]) * step ** "bkmgt".index(unit[0])
