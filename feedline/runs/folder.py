"""A run's folder: choosing it, locking it, and recording each start in it."""

import logging
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from feedline.addresses import shown
from feedline.config.job import Job
from feedline.config.schema import Config
from feedline.errors import FeedlineError, listing
from feedline.files.system import is_file
from feedline.files.writing import FileInUse, move
from feedline.plugins.origins import RUN_MARKER
from feedline.runs.format.job import (
    SavedJob,
    first_start_folder,
    next_resume_folder,
    read_job,
    write_job,
)
from feedline.runs.resume_config import with_absolute_paths
from feedline.runtime.terminal import log

OUTPUTS = Path("outputs")
MOST_FOLDER_DEPTH = 100
_LOCK = ".lock"
_LOG = "train.log"
# `.hydra` is not among these: without its config, it is from a run that was killed as it began.
_SIGNS_OF_A_RUN = (RUN_MARKER, _LOG, "checkpoints", "result.json", "metrics.csv")
#: A run would replace these, which may be the user's own.
_FURTHER_FILES = ("val_predictions.csv", "oof.csv", "lr_find.csv", "lr_find.png")


def new_folder(label: str) -> Path:
    """A folder that no other run gets, even one that starts in the same second."""
    name = f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{label}"
    for number in count(1):
        path = OUTPUTS / (name if number == 1 else f"{name}_{number}")
        with suppress(FileExistsError):
            _make_folder(path, exist_ok=False)
            break
    return path


def runs_in(parent: Path) -> list[Path]:
    """The folders of the runs directly below `parent`, by name."""
    return sorted(marker.parent.parent for marker in parent.glob(f"*/{RUN_MARKER}"))


def is_set_aside(folder: Path) -> bool:
    return re.fullmatch(r"\.old\d+", folder.suffix) is not None


def runs_below(root: Path) -> list[Path]:
    """At any depth up to the limit. Links are not followed, so they cannot lead round in a loop."""
    runs, level = [], [root]
    for _ in range(MOST_FOLDER_DEPTH + 1):
        runs += [folder for folder in level if is_file(str(folder / RUN_MARKER))]
        level = [inner for folder in level for inner in _folders_in(folder)]
    if level:
        log.warning(f"Folders more than {MOST_FOLDER_DEPTH} levels below {root} are left out.")
    return runs


def _folders_in(folder: Path) -> list[Path]:
    """None for one that cannot be listed, which must not hide the runs beside it."""
    with suppress(OSError), os.scandir(folder) as entries:
        return [Path(entry.path) for entry in entries if entry.is_dir(follow_symlinks=False)]
    return []


class _LogFile(logging.FileHandler):
    """`train.log`, which is not made until there is a line to write."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, encoding="utf-8", errors="backslashreplace", delay=True)
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))

    def format(self, record: logging.LogRecord) -> str:
        return shown(super().format(record))

    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported by the checkpoint that fails, and not for every line."""


class RunFolder:
    def __init__(self, path: Path, *, is_fresh: bool = False) -> None:
        """`is_fresh` says that the folder was made for this run, and so may be removed with it."""
        self.path = path
        self._is_fresh = is_fresh
        self._is_discarded = False
        self._log_file = _LogFile(path / _LOG)

    @classmethod
    def new(cls, label: str) -> Self:
        return cls(new_folder(label), is_fresh=True)

    @classmethod
    def existing(cls, path: Path, key: str) -> Self:
        """The folder of a run, given that or its last checkpoint."""
        folder = cls(path.parent.parent if path.name == "last.pt" else path)
        if folder.holds_run():
            return folder
        problem = "is not the folder of a run" if path.exists() else "does not exist"
        newest_first = [run.name for run in reversed(runs_in(path))]
        hint = f" It holds these runs: {listing(newest_first, 5)}." if newest_first else ""
        raise FeedlineError(f"{key}: {path} {problem}.{hint}")

    def holds_run(self) -> bool:
        return (self.path / RUN_MARKER).is_file()

    def saved_job(self) -> SavedJob:
        return read_job(self.path)

    def quoted(self) -> str:
        # A backslash would need quotes, which Windows' cmd.exe takes as part of the name.
        return shlex.quote(self.path.as_posix())

    @contextmanager
    def held(self) -> Iterator[Self]:
        """Lock the folder. The system unlocks it when this process dies, so no lock is stale."""
        self._is_fresh |= not self.path.exists()
        _make_folder(self.path, exist_ok=True)
        lock = self._acquire_lock()
        try:
            yield self
        finally:
            log.removeHandler(self._log_file)
            with suppress(OSError):
                self._log_file.close()
            lock.release()
            if self._is_discarded:
                self._remove()

    def _acquire_lock(self) -> FileLock:
        lock = FileLock(self.path / _LOCK)
        try:
            lock.acquire(timeout=3)
        except Timeout:
            raise FeedlineError(
                f"Another process is running in {self.path}. Wait for it, or end it."
            ) from None
        except OSError as error:
            raise FeedlineError(f"Cannot write to {self.path}: {error.strerror}.") from None
        return lock

    def claim(self, job: Job) -> None:
        """Make this the folder of a new run."""
        if any((self.path / name).exists() for name in _SIGNS_OF_A_RUN):
            raise FeedlineError(
                f"{self.path} already holds a run. Go on with it (resume={self.quoted()}), "
                "or choose another hydra.run.dir."
            )
        if taken := [name for name in _FURTHER_FILES if (self.path / name).exists()]:
            raise FeedlineError(
                f"{self.path} holds {listing(taken)}, which a run may replace. Move that away, or "
                "choose another hydra.run.dir."
            )
        self.record_anew(job)

    def record_anew(self, job: Job) -> None:
        """Record the job as the first start. A folder of folds has that of its latest command."""
        self._record_start(first_start_folder(self.path), job, with_absolute_paths(job.config))

    def set_aside(self) -> Path:
        """Rename the folder, and give its new path."""
        with self.held():
            pass  # This fails if the job is running elsewhere.
        names = (self.path.with_name(f"{self.path.name}.old{number}") for number in count(1))
        old_folder = next(name for name in names if not name.exists())
        try:
            move(self.path, old_folder)
        except FileInUse:
            raise FeedlineError(
                f"The job has changed, but its old folder {self.path} cannot be renamed. Close "
                "what has a file in it open, such as TensorBoard, and repeat the command."
            ) from None
        return old_folder

    def record_resume(self, job: Job, config: Config) -> None:
        self._record_start(next_resume_folder(self.path), job, config)

    def _record_start(self, folder: Path, job: Job, config: Config) -> None:
        _make_folder(folder, exist_ok=True)
        write_job(folder, job, config)
        if (self.path / _LOG).is_symlink():
            (self.path / _LOG).unlink()  # In someone else's run it may lead to any file.
        # The log starts only now, so that a start which is refused leaves the folder as it was.
        log.addHandler(self._log_file)

    def log_error(self, message: str) -> None:
        """Add to `train.log` alone, since the terminal gets an error from whoever catches it."""
        if not self.holds_run():
            return  # Rank 0 has discarded the folder, or this machine does not share its disk.
        # A full disk must not hide the error.
        with suppress(OSError), closing(_LogFile(self.path / _LOG)) as log_file:
            log_file.emit(logging.makeLogRecord({"levelname": "ERROR", "msg": message}))

    def discard(self) -> None:
        """Remove what this run has written, once the folder is no longer held."""
        self._is_discarded = True

    def _remove(self) -> None:
        shutil.rmtree(first_start_folder(self.path), ignore_errors=True)
        with suppress(OSError):
            for name in (_LOG, _LOCK):
                (self.path / name).unlink(missing_ok=True)
            if self._is_fresh:
                self.path.rmdir()


def _make_folder(folder: Path, *, exist_ok: bool) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=exist_ok)
    except OSError as error:
        if isinstance(error, FileExistsError) and not exist_ok and folder.exists():
            raise
        raise FeedlineError(
            f"Cannot make {folder}: {error.strerror}. hydra.run.dir names another."
        ) from None
