"""A search's Optuna study, in a journal file that the machines of a cluster can share."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import optuna
from filelock import SoftFileLock, Timeout
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage

from feedline.errors import FeedlineError, printable
from feedline.files.writing import replacing

JOURNAL = "study.journal"
# Earlier releases kept the study in SQLite, whose locks are not safe on NFS.
_DATABASE = "study.db"
_STUDY_NAME = "feedline"
# The lock is held only to append a line, so one that stays this long was left by a killed process.
_STALE_LOCK_SECONDS = 30.0


class StoredStudy:
    """The study in a sweep's folder. It is begun if the folder has none."""

    def __init__(self, folder: Path) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        journal, database = folder / JOURNAL, folder / _DATABASE
        file = database if database.exists() and not journal.exists() else journal
        # In someone else's folder, a link may lead to any file, and a pipe may never end.
        if file.is_symlink() or (file.exists() and not file.is_file()):
            raise FeedlineError(f"{file} is no ordinary file. Choose another hydra.sweep.dir.")
        try:
            if file == database:
                _convert(database, journal)
            self._storage = _journal_storage(journal)
            self.study = _study_in(self._storage)
        except OSError:
            raise
        except Exception as error:  # A damaged journal or database fails in any number of ways.
            raise FeedlineError(
                f"{file} cannot be read: {printable(repr(error))}. Choose another hydra.sweep.dir."
            ) from None

    def forget(self) -> None:
        """The next `StoredStudy` of this folder has no trials."""
        self._storage.delete_study(self._storage.get_study_id_from_name(_STUDY_NAME))

    def running_trial(self, number: int) -> optuna.Trial:
        """A trial that another process, or an earlier start, has asked for."""
        study_id = self._storage.get_study_id_from_name(_STUDY_NAME)
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, number)
        return optuna.Trial(self.study, trial_id)


def _study_in(storage: JournalStorage) -> optuna.Study:
    # Even with `load_if_exists`, creating a study would add a line to the journal.
    if _STUDY_NAME in optuna.get_all_study_names(storage):
        return optuna.load_study(study_name=_STUDY_NAME, storage=storage)
    return optuna.create_study(study_name=_STUDY_NAME, storage=storage, direction="maximize")


def _journal_storage(journal: Path) -> JournalStorage:
    return JournalStorage(JournalFileBackend(str(journal), _JournalLock(journal)))


def _convert(database: Path, journal: Path) -> None:
    """It works on a local copy, since Optuna writes to a database even to read it."""
    with tempfile.TemporaryDirectory(prefix="feedline-", ignore_cleanup_errors=True) as scratch:
        # SQLite undoes a write that a kill has cut from the rollback file beside the database.
        for file in (database, database.with_name(f"{database.name}-journal")):
            if file.is_file():
                shutil.copyfile(file, Path(scratch, file.name))
        old_storage = optuna.storages.RDBStorage(f"sqlite:///{Path(scratch, database.name)}")
        new_journal = Path(scratch, JOURNAL)
        new_storage = _journal_storage(new_journal)
        if _STUDY_NAME in optuna.get_all_study_names(old_storage):
            optuna.copy_study(
                from_study_name=_STUDY_NAME, from_storage=old_storage, to_storage=new_storage
            )
        old_storage.engine.dispose()
        with replacing(journal) as journal_file:
            journal_file.write(new_journal.read_bytes())


class _JournalLock(JournalFileOpenLock):
    """A file that only one process can create, which works on NFS and on Windows.

    Optuna's own never clears up the line of a killed process, nor, in 4.0, its lock.
    """

    def __init__(self, journal: Path) -> None:
        self._journal = journal
        self._file = journal.with_name(f"{journal.name}.lock")
        self._file_lock = SoftFileLock(self._file)

    def acquire(self) -> bool:
        while not self._file_lock.is_locked:
            # The clocks of two machines may differ, so the wait is timed here.
            holder = self._holder()
            try:
                self._file_lock.acquire(timeout=_STALE_LOCK_SECONDS)
            except Timeout:
                if self._holder() == holder:
                    self._file.unlink(missing_ok=True)
        try:
            self._drop_cut_line()
        except BaseException:
            self.release()
            raise
        return True

    def release(self) -> None:
        self._file_lock.release()

    def _holder(self) -> tuple[int, int] | None:
        """What tells one holder's lock file from the next one's."""
        with suppress(FileNotFoundError):
            status = self._file.lstat()
            return status.st_ino, status.st_mtime_ns
        return None

    def _drop_cut_line(self) -> None:
        """Optuna skips half a line at the end, but fails once another line has joined it."""
        with self._journal.open("r+b") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - 1, 0))
            if file.read(1) != b"\n":
                file.seek(0)
                file.truncate(file.read().rfind(b"\n") + 1)
