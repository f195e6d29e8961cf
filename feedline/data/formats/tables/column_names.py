"""Finds the columns that a setting names."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.text.header import tidy_name
from feedline.errors import FeedlineError, listing, suggestion


def find_column(wanted: str, names: Sequence[str], key: str) -> str:
    """By name, else by name in another letter case, else by position from 0."""
    wanted = wanted if wanted in names else tidy_name(wanted)
    if wanted in names:
        return wanted
    alike = [name for name in names if name.casefold() == wanted.casefold()]
    if len(alike) == 1:
        return alike[0]
    if re.fullmatch(r"-?\d+", wanted) and -len(names) <= int(wanted) < len(names):
        return names[int(wanted)]
    raise FeedlineError(
        f"{key}={wanted} matches {'several columns' if alike else 'no column'}."
        f"{suggestion(wanted, names)} There are {listing(names, 30)}."
        + " If the first row has the names, set dataset.header=true."
        * (names[0] == "0")
    )


def find_targets(asked: str | None, names: Sequence[str], default: str) -> list[str]:
    """One name, several in brackets, or a glob."""
    if asked is None or asked in names:
        return [default if asked is None else asked]
    if asked.casefold() == "none":
        return []
    is_list = asked.startswith("[") and asked.endswith("]")
    found = []
    for item in [one.strip(" '\"") for one in asked[1:-1].split(",")] if is_list else [asked]:
        matches = [name for name in names if "*" in item and fnmatchcase(name, item)]
        found += matches or [find_column(item, names, "dataset.target")]
    return list(dict.fromkeys(found))


def named_column(wanted: str | None, names: Sequence[str]) -> str | None:
    """As `find_column`, for a name that may well be none of them."""
    try:
        return None if wanted is None else find_column(wanted, names, "")
    except FeedlineError:
        return None


def dropped_columns(names: Sequence[str], config: DatasetConfig, *, keeps_time: bool) -> set[str]:
    """Those of `dataset.drop`, and those that only the split uses."""
    of_split = [named_column(one, names) for one in (config.group, config.time)[: 2 - keeps_time]]
    return {find_column(one, names, "dataset.drop") for one in config.drop} | {
        *filter(None, of_split)
    }
