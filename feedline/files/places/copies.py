"""Where downloads and unpacked archives go: to the cache, or to a folder that ends with the run."""

import atexit
import json
import os
import platform
import shutil
import tempfile
import uuid
import zlib
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

import psutil

from feedline.addresses import host_of

#: No file may unpack further. Data packs to a tenth or so, and a run of zeros to a thousandth.
MOST_PACKING = 200
#: Workers inherit the environment, however they are started.
_VARIABLE = "FEEDLINE_COPIES"
#: Several machines may share a temporary folder, and their processes' numbers mean nothing here.
_START = f"feedline-{zlib.crc32(platform.node().encode()):08x}-"


@dataclass(frozen=True)
class Policy:
    #: What `loader.cache` and `loader.cache_limit` allow.
    uses_cache: bool = False
    limit: float | str | None = None
    #: While a format is `opening`, it only peeks into large files. Then all of its files are
    #: `copied` as they are read, or none is, and they are `streamed`.
    stage: Literal["opening", "copied", "streamed"] = "opening"
    #: The remote paths that the user has given.
    named: list[str] = field(default_factory=list)
    #: The process that removes the temporary folder when it ends.
    owner: int = field(default_factory=os.getpid)
    temporary_name: str = field(default_factory=lambda: f"{_START}{os.getpid()}-{uuid.uuid4().hex}")

    @cached_property
    def hosts(self) -> set[str]:
        """No other is asked, whatever a data file says."""
        return set(filter(None, map(host_of, self.named)))

    def covers(self, path: str) -> bool:
        """Whether a remote path is part of the data that was named, and not merely near it."""
        return any(f"{path}/".startswith(f"{named}/") for named in self.named)

    @property
    def temporary_path(self) -> Path:
        return Path(tempfile.gettempdir(), self.temporary_name)

    def temporary_folder(self) -> Path:
        """It is made only when there is something to put into it."""
        if not self.temporary_path.exists():
            _remove_abandoned_folders()
            self.temporary_path.mkdir(mode=0o700, exist_ok=True)
        return self.temporary_path


def policy() -> Policy:
    """A worker has that of the process that started it."""
    if _VARIABLE not in os.environ:
        set_policy()
    return _parsed(os.environ[_VARIABLE])


@cache
def _parsed(text: str) -> Policy:
    return Policy(**json.loads(text))


def set_policy(**changes: Any) -> None:
    """For the main process of a run."""
    current = policy() if _VARIABLE in os.environ else None
    if current is None or current.owner != os.getpid():
        current = Policy(named=current.named if current else [])
        atexit.register(_remove_temporary_folder, current)
    os.environ[_VARIABLE] = json.dumps(asdict(replace(current, **changes)))


def _remove_temporary_folder(owners: Policy) -> None:
    if owners.owner == os.getpid():
        shutil.rmtree(owners.temporary_path, ignore_errors=True)


def _remove_abandoned_folders() -> None:
    """Those of runs that were killed."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_START}*-*"):
        owner = folder.name.removeprefix(_START).partition("-")[0]
        if owner.isdecimal() and not psutil.pid_exists(int(owner)):
            shutil.rmtree(folder, ignore_errors=True)
