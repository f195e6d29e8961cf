"""Chooses the tables of a database that are read, and the part that each is."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.table_file import TableFile
from feedline.data.formats.tables.typed.sqlite.database import SIDE_SUFFIXES, Database
from feedline.data.formats.tables.typed.sqlite.queries import check_is_a_query
from feedline.data.formats.tables.typed.sqlite.table import DatabaseTable
from feedline.errors import FeedlineError, listing, printable, suggestion
from feedline.files.names.parts import PARTS, part_in, part_named

log = logging.getLogger(__name__)


def database_tables(
    files: Mapping[str, Sequence[Path]],
    config: DatasetConfig,
    *,
    table: str | None = None,
    query: str | None = None,
) -> dict[str, list[TableFile]]:
    """Each part's tables, from its databases. Tables named `train` and `test` are parts too."""
    if table is not None and query is not None:
        raise FeedlineError("dataset.table and dataset.query both say what to read. Keep one.")
    if query is not None:
        check_is_a_query(query)
    tables: dict[str, list[TableFile]] = {}
    for part, paths in files.items():
        for path in [path for path in paths if not path.name.endswith(SIDE_SUFFIXES)] or paths:
            database = Database(path, config)
            if query is not None:
                tables.setdefault(part, []).append(DatabaseTable(database, config, query=query))
                continue
            chosen = _unnamed(database, part) if table is None else {part: _named(database, table)}
            for own_part, name in chosen.items():
                # A part that has files of its own takes nothing from another's.
                if own_part == part or own_part not in files:
                    opened = DatabaseTable(database, config, name=name)
                    tables.setdefault(own_part, []).append(opened)
    return tables


def open_only_table(path: Path, config: DatasetConfig) -> TableFile:
    database = Database(path, config)
    return DatabaseTable(database, config, name=_only_name(database))


def find_table(wanted: str, names: Sequence[str]) -> str | None:
    """By its name, or else by that in another letter case, as SQL does."""
    alike = (name for name in names if name.casefold() == wanted.casefold())
    return wanted if wanted in names else next(alike, None)


def _named(database: Database, wanted: str) -> str:
    names = database.table_names()
    if (name := find_table(wanted, names)) is not None:
        return name
    raise FeedlineError(
        printable(
            f"{database.path} has no table {wanted}.{suggestion(wanted, names)} "
            f"It has {listing(names, 30) or 'none'}."
        )
    )


def _unnamed(database: Database, part: str) -> dict[str, str]:
    """The table of each part, in a database that was given for `part`."""
    names = database.table_names()
    by_part = _by_part(names)
    if part != "train" and part in by_part:
        return {part: by_part[part]}
    if part != "train" or "train" not in by_part or len(by_part) == 1:
        return {part: _only_name(database)}
    summary = "; ".join(f"{part}: {name}" for part, name in by_part.items())
    log.info(printable(f"Parts, by the names of the tables: {summary}"))
    return by_part


def _by_part(names: Sequence[str]) -> dict[str, str]:
    """Nothing if two tables are named for one part, as x_train and y_train are."""
    for part_of in (part_named, part_in):
        named = {part: [name for name in names if part_of(name) == part] for part in PARTS}
        if named["train"] and max(map(len, named.values())) == 1:
            return {part: of_part[0] for part, of_part in named.items() if of_part}
    return {}


def _only_name(database: Database) -> str:
    names = database.table_names()
    if not names:
        raise FeedlineError(f"{database.path} has no tables.")
    if len(names) > 1:
        raise FeedlineError(
            f"{database.path} has {len(names):,} tables: {printable(listing(names, 30))}. Name "
            "one with dataset.table, or join them with dataset.query."
        )
    return names[0]
