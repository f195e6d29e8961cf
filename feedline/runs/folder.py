"""A run's folder: choosing it, locking it, and the files that say how the run was started."""

import logging
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Self

import yaml
from filelock import FileLock, Timeout

from feedline.config.compose import Job
from feedline.config.schema import Config, to_plain
from feedline.errors import FeedlineError, listing
from feedline.files.writing import write_text
from feedline.runs.resume_config import SavedJob, with_absolute_paths
from feedline.runtime.terminal import log

OUTPUTS = Path("outputs")
_LOCK = ".lock"
_OWN = (".hydra", "train.log", "checkpoints", "result.json", "metrics.csv")


def new_folder(label: str) -> Path:
    """A folder that no other run gets, even one that starts in the same second."""
    name = f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{label}"
    for number in count(1):
        path = OUTPUTS / (name if number == 1 else f"{name}_{number}")
        with suppress(FileExistsError):
            _make(path, exist_ok=False)
            break
    return path


class RunFolder:
    def __init__(self, path: Path, *, is_fresh: bool = False) -> None:
        self.path, self._is_fresh = path, is_fresh
        self._is_discarded = False

    @classmethod
    def new(cls, label: str) -> Self:
        return cls(new_folder(label), is_fresh=True)

    @classmethod
    def existing(cls, path: Path, key: str) -> Self:
        """The folder of a run, given that or its last checkpoint."""
        folder = cls(path.parent.parent if path.name == "last.pt" else path)
        if not folder.holds_run():
            runs = sorted(one.parent.parent.name for one in path.glob("*/.hydra/config.yaml"))
            hint = f" It holds these runs: {listing(runs[::-1], 5)}." if runs else ""
            problem = "is not the folder of a run" if path.exists() else "does not exist"
            raise FeedlineError(f"{key}: {path} {problem}.{hint}")
        return folder

    def holds_run(self) -> bool:
        return (self.path / ".hydra" / "config.yaml").is_file()

    def quoted(self) -> str:
        return shlex.quote(str(self.path))

    @contextmanager
    def held(self) -> Iterator[Self]:
        """The system lets go of the lock when its process dies, so none is ever stale."""
        self._is_fresh |= not self.path.exists()
        _make(self.path, exist_ok=True)
        lock = FileLock(self.path / _LOCK)
        try:
            lock.acquire(timeout=3)
        except Timeout:
            raise FeedlineError(
                f"Another process is running in {self.path}. Wait for it, or end it."
            ) from None
        except OSError as error:
            raise FeedlineError(f"Cannot write to {self.path}: {error.strerror}.") from None
        self._log = logging.FileHandler(
            self.path / "train.log", encoding="utf-8", errors="backslashreplace", delay=True
        )
        self._log.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        self._log.handleError = lambda record: None  # type: ignore[method-assign]
        try:
            yield self
        finally:
            log.removeHandler(self._log)
            with suppress(OSError):
                self._log.close()
            lock.release()
            if self._is_discarded:
                self._remove()

    def claim(self, job: Job) -> None:
        """Make this the folder of a new run."""
        # A .hydra without its config is from a run that was killed as it began.
        taken = [name for name in _OWN[1:] if (self.path / name).exists()]
        if self.holds_run() or taken:
            raise FeedlineError(
                f"{self.path} already holds a run. Go on with it (resume={self.quoted()}), "
                "or choose another hydra.run.dir."
            )
        self._record(self.path / ".hydra", job, with_absolute_paths(job.config))

    def record_resume(self, job: Job, config: Config) -> None:
        number = len(list((self.path / "resumes").glob("*"))) + 1
        self._record(self.path / "resumes" / str(number), job, config)

    def _record(self, folder: Path, job: Job, config: Config) -> None:
        _make(folder, exist_ok=True)
        # The config comes last, since it is what marks the folder as a run's.
        contents = {
            "overrides": job.overrides,
            "hydra": {"hydra": {"runtime": {"choices": job.choices, "cwd": str(Path.cwd())}}},
            "config": to_plain(config) | {"resume": None},
        }
        for name, content in contents.items():
            write_text(
                folder / f"{name}.yaml",
                yaml.safe_dump(content, sort_keys=False, allow_unicode=True),
            )
        log.addHandler(self._log)

    def saved_job(self) -> SavedJob:
        try:
            settings, hydra, overrides = (
                yaml.safe_load((self.path / ".hydra" / f"{name}.yaml").read_bytes())
                for name in ("config", "hydra", "overrides")
            )
            return SavedJob(dict(settings), hydra["hydra"]["runtime"]["choices"], overrides)
        except (OSError, yaml.YAMLError, KeyError, TypeError, ValueError) as error:
            raise FeedlineError(f"{self.path / '.hydra'} cannot be read: {error}") from None

    def discard(self) -> None:
        self._is_discarded = True

    def _remove(self) -> None:
        shutil.rmtree(self.path / ".hydra", ignore_errors=True)
        with suppress(OSError):
            for name in ("train.log", _LOCK):
                (self.path / name).unlink(missing_ok=True)
            if self._is_fresh:
                self.path.rmdir()


def _make(folder: Path, *, exist_ok: bool) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=exist_ok)
    except OSError as error:
        if isinstance(error, FileExistsError) and not exist_ok and folder.exists():
            raise
        raise FeedlineError(
            f"Cannot make {folder}: {error.strerror}. hydra.run.dir names another."
        ) from None
