"""Runs a query, which may be a stranger's, so that it only reads, repeats itself and ends."""

import random
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from feedline.data.formats.tables.typed.sqlite.database import Database
from feedline.errors import FeedlineError, listing, printable

_READS = re.compile(r"(?is)(\s|--[^\n]*+|/\*.*?\*/)*+(select|with|values)\b")
#: These take addresses of code, or load some.
_UNSAFE_FUNCTIONS = {"load_extension", "fts3_tokenizer"}
_CLOCKS = {"current_date", "current_time", "current_timestamp"}
_TIME_FUNCTIONS = {"date", "time", "datetime", "julianday", "unixepoch", "strftime", "timediff"}
#: Those give the present when they get 'now', or no time at all.
_ASKS_FOR_NOW = re.compile(
    rf"""(?i)['"]now['"]|\b({"|".join(_TIME_FUNCTIONS)})\s*\(\s*\)|strftime\s*\(\s*'[^']*'\s*\)"""
)
# A plain read takes less than one step of SQLite's for each byte. It does some 10^8 in a second.
_STEPS_FOR_ANY_DATABASE, _STEPS_FOR_EACH_BYTE = 5 * 10**8, 2000
_STEPS_BETWEEN_CHECKS = 10**6
_ROWS_FOR_ANY_DATABASE = 10**6
_ONLY_READS = "dataset.query takes one SELECT statement, since the database is only read."


def check_is_a_query(text: str) -> None:
    if not _READS.match(text):
        raise FeedlineError(f"{_ONLY_READS} For a whole table, there is dataset.table.")


class Query:
    """`title` names it in messages."""

    def __init__(self, database: Database, text: str, title: str) -> None:
        self._database, self._text, self._title = database, text, title
        #: A result with more rows than this is taken to have no end.
        self.most_rows = _ROWS_FOR_ANY_DATABASE + database.size
        self.draws_numbers = False

    @contextmanager
    def run(self, parameters: Sequence[object], decode: object) -> Iterator[sqlite3.Cursor]:
        """`decode` makes text of a cell's bytes."""
        with self._database.connected() as connection:
            views = dict(
                connection.execute("SELECT name, sql FROM sqlite_master WHERE type = 'view'")
            )
            watch = _Watch(self._text, views, self._database.size)
            connection.set_authorizer(watch.authorize)
            connection.set_progress_handler(watch.has_run_too_long, _STEPS_BETWEEN_CHECKS)
            connection.text_factory = decode  # type: ignore[assignment]
            _seed(connection)
            try:
                cursor = connection.execute(self._text, parameters)
                self.draws_numbers = watch.draws_numbers
                yield cursor
            except sqlite3.Error as error:
                raise self._explained(error, watch) from None

    def endless(self) -> FeedlineError:
        return FeedlineError(
            f"{self._title} on {self._database.path} does far more work than a database of its "
            "size calls for, and may never end. If it does end, save its result as a table."
        )

    def _explained(self, error: sqlite3.Error, watch: "_Watch") -> BaseException:
        """An error that is about the file, and not about the query, is passed on."""
        code, reason = getattr(error, "sqlite_errorname", ""), printable(str(error)[:300])
        if watch.objection:
            return FeedlineError(f"{self._title} {watch.objection}")
        if code == "SQLITE_INTERRUPT":
            # SQLite swallows what is raised while it calls back, as Ctrl-C may be.
            return self.endless() if watch.steps_left < 0 else KeyboardInterrupt()
        if code == "SQLITE_READONLY" or "one statement" in reason:
            return FeedlineError(_ONLY_READS)
        if code not in ("SQLITE_ERROR", ""):
            return error
        message = f"{self._title} fails on {self._database.path}: {reason.rstrip('.')}."
        if reason.startswith("no such table"):
            message += f" It has {printable(listing(self._database.table_names(), 30))}."
        return FeedlineError(message)


class _Watch:
    """SQLite asks it about each function that a query names, and now and then whether to go on."""

    def __init__(self, text: str, views: dict[str, str], database_bytes: int) -> None:
        self._text, self._views = text, views
        self.steps_left = _STEPS_FOR_ANY_DATABASE + _STEPS_FOR_EACH_BYTE * database_bytes
        self.objection: str | None = None
        self.draws_numbers = False

    def authorize(
        self, action: int, _: str | None, name: str | None, __: str | None, view: str | None
    ) -> int:
        if action != sqlite3.SQLITE_FUNCTION:
            return sqlite3.SQLITE_OK
        function, text = str(name).lower(), self._views.get(str(view), self._text)
        self.draws_numbers |= function in ("random", "randomblob")
        if function in _UNSAFE_FUNCTIONS:
            self.objection = f"calls {function}(), which is not allowed."
        elif function in _CLOCKS or (function in _TIME_FUNCTIONS and _ASKS_FOR_NOW.search(text)):
            self.objection = (
                "asks for the present time, so its rows would change during a run, and before "
                "one is resumed. Write a date in its place, such as '2025-06-30'."
            )
        return sqlite3.SQLITE_DENY if self.objection else sqlite3.SQLITE_OK

    def has_run_too_long(self) -> bool:
        self.steps_left -= _STEPS_BETWEEN_CHECKS
        return self.steps_left < 0


def _seed(connection: sqlite3.Connection) -> None:
    """A query is run many times, and must give the same rows in the same order each time."""
    numbers = random.Random(0)
    connection.create_function("random", 0, lambda: numbers.getrandbits(64) - 2**63)
    connection.create_function("randomblob", 1, lambda size: numbers.randbytes(max(size, 1)))
