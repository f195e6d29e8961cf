"""Opens a database so that neither it nor its folder changes, and words what goes wrong."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

from feedline.config.schema import DatasetConfig
from feedline.errors import FeedlineError, printable
from feedline.files.reading import read_file
from feedline.files.system import (
    Stamp,
    is_file,
    is_remote,
    local_path,
    open_binary,
    real_path,
    stamp,
)

#: SQLite keeps these beside a database: the write-ahead log, its index, and the rollback journal.
SIDE_SUFFIXES = ("-wal", "-shm", "-journal")
_SECONDS_FOR_A_LOCK = 10
#: This byte of the header is 2 in a database that has a write-ahead log.
_READ_VERSION = 19
#: A value up to this size is read, so that a row which is too large can be skipped.
_ALWAYS_READ = 2**24
_LARGEST_LIMIT = 2**31 - 1
_COPIED_AT_ONCE = 2**20


class Database:
    """It keeps no connection, so it can go to any thread or process."""

    def __init__(self, path: Path, config: DatasetConfig) -> None:
        self.path = path
        self._file = real_path(path)  # SQLite looks for its other files at the end of all links.
        self._has_log = read_file(path, _READ_VERSION, 1) == b"\2"
        self._max_record_bytes = config.max_record_bytes
        # Local ones come and go with their writers. A server is asked only while data is opened.
        self._sides = [
            suffix
            for suffix in SIDE_SUFFIXES
            if not is_remote(path) or is_file(self._beside(suffix))
        ]

    @property
    def logs(self) -> list[Path]:
        """The write-ahead log, if it holds anything. Rows that were committed may be only there."""
        log = self._beside("-wal")
        return [log] if "-wal" in self._sides and stamp(log).size else []

    @property
    def size(self) -> int:
        return sum(stamp(file).size for file in [self._file, *self.logs])

    def table_names(self) -> list[str]:
        """Those of tables and views, without the ones that SQLite keeps for itself."""
        with self.connected() as connection:
            entries = connection.execute(
                "SELECT name, type = 'table' AND rootpage = 0 FROM sqlite_master "
                "WHERE type IN ('table', 'view') ORDER BY name"
            ).fetchall()
        # A virtual table, such as a full-text index, has its data in tables that start like it.
        inner = ("sqlite_", *(f"{name}_" for name, is_virtual in entries if is_virtual))
        return [name for name, _ in entries if not name.startswith(inner)]

    @contextmanager
    def connected(self) -> Iterator[sqlite3.Connection]:
        before = stamp(self._file)
        try:
            file, access = self._way_in()
            # An iterator may go on in another thread, but never in two at once.
            connection = sqlite3.connect(
                f"{Path(file).absolute().as_uri()}?mode=ro&{access}",
                timeout=_SECONDS_FOR_A_LOCK,
                isolation_level=None,
                check_same_thread=False,
                uri=True,
            )
            with closing(connection):
                longest = min(max(self._max_record_bytes, _ALWAYS_READ), _LARGEST_LIMIT)
                connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, longest)
                connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
                connection.execute("PRAGMA query_only = ON")
                connection.execute("PRAGMA cell_size_check = ON")
                yield connection
        except (sqlite3.Error, UnicodeError, MemoryError) as error:
            raise self._explained(error) from None
        if "immutable" in access and stamp(self._file) != before:
            raise FeedlineError(f"{self.path} was written to while it was read. Run again.")

    def _way_in(self) -> tuple[str, str]:
        """The file to open, and the parameters with which SQLite makes no file beside it."""
        file = local_path(self._file)
        sides = [suffix for suffix in self._sides if is_file(self._beside(suffix))]
        lie_beside = all(local_path(self._beside(suffix)) == file + suffix for suffix in sides)
        if lie_beside and {"-wal", "-shm"} <= set(sides):
            return file, "readonly_shm=1"  # Another program may have it open.
        if self.logs or not lie_beside:
            stamps = tuple((suffix, stamp(self._beside(suffix))) for suffix in ("", *sides))
            return str(Path(_private_copy(self._file, stamps).name, "copy")), ""
        # Even a reader would make a log and its index, and would leave both behind.
        return file, "immutable=1" if self._has_log else ""

    def _beside(self, suffix: str) -> Path:
        return self._file.with_name(self._file.name + suffix)

    def _explained(self, error: Exception) -> FeedlineError:
        code, reason = getattr(error, "sqlite_errorname", ""), printable(str(error)[:300])
        if code == "SQLITE_NOTADB":
            return not_a_database(self.path)
        if code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            problem = "is locked by a program that writes to it. Let that finish, or read a copy."
        elif code == "SQLITE_READONLY_ROLLBACK":
            problem = (
                "was left in the middle of a write. Read it once with the sqlite3 program, which "
                "undoes that from the -journal file."
            )
        elif code == "SQLITE_TOOBIG":
            problem = (
                f"gives a value of more than dataset.max_record_bytes={self._max_record_bytes}. "
                "If that is as it should be, raise the key."
            )
        elif code.startswith("SQLITE_CORRUPT") or isinstance(error, UnicodeError):
            problem = f"is a damaged SQLite database: {reason}. Copy it again."
        else:
            problem = f"cannot be read: {reason or 'it needs too much memory'}."
        return FeedlineError(f"{self.path} {problem}")


def not_a_database(path: Path) -> FeedlineError:
    return FeedlineError(
        f"{path} is no SQLite database, or is encrypted or packed. Give a plain database."
    )


def quoted(name: str) -> str:
    """The name of a table or a column, as SQL spells it."""
    return '"' + name.replace('"', '""') + '"'


@cache
def _private_copy(file: Path, stamps: tuple[tuple[str, Stamp], ...]) -> tempfile.TemporaryDirectory:
    """For a log without its index, which SQLite has to write. It goes when the process ends."""
    try:
        folder = tempfile.TemporaryDirectory(prefix="feedline-database-")
        for suffix, _ in stamps:
            with (
                open_binary(file.with_name(file.name + suffix)) as original,
                tempfile.NamedTemporaryFile(dir=folder.name, delete=False) as copy,
            ):
                copy.writelines(iter(lambda: original.read(_COPIED_AT_ONCE), b""))
            Path(copy.name).rename(Path(folder.name, f"copy{suffix}"))
    except OSError as error:
        raise FeedlineError(
            f"{file} has rows in its -wal file, and is read from a copy, which cannot be made: "
            f"{error.strerror}. TMPDIR names another folder for it."
        ) from None
    return folder
