"""Finds the columns that a setting names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase

from feedline.config.schema import DatasetConfig
from feedline.errors import FeedlineError, listing, suggestion

_LABEL_NAME = re.compile(r"(?i)(labels?|targets?|class(es)?|tags|y)(\.\d+)?")


def is_named_like_label(name: str) -> bool:
    return _LABEL_NAME.fullmatch(name) is not None


def made_distinct(names: Sequence[str], *, tidy: bool = True) -> tuple[str, ...]:
    """Empty and repeated names become what pandas makes of them: `Unnamed: 0`, and `x.1`."""
    distinct: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for index, written in enumerate(names):
        base = (tidy_name(written) if tidy else written) or f"Unnamed: {index}"
        name = base
        while name in distinct:
            repeats[base] += 1
            name = f"{base}.{repeats[base]}"
        distinct[name] = None
    return tuple(distinct)


def tidy_name(name: str) -> str:
    """The name with single blanks, and with one spelling for each accent."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def loosely(name: str) -> str:
    """What two files' spellings of a name have in common."""
    return tidy_name(name).casefold()


def find_column(wanted: str, names: Sequence[str], key: str) -> str:
    """By name, else by name in another letter case, else by position from 0."""
    if wanted in names:
        return wanted
    wanted = tidy_name(wanted)
    if wanted in names:
        return wanted
    alike = [name for name in names if tidy_name(name).casefold() == wanted.casefold()]
    if len(alike) == 1:
        return alike[0]
    if re.fullmatch(r"-?\d+", wanted) and -len(names) <= int(wanted) < len(names):
        return names[int(wanted)]
    message = (
        f"{key}={wanted} matches {'several columns' if alike else 'no column'}."
        f"{suggestion(wanted, names)} There are {listing(names, 30)}."
    )
    if names and names[0] == "0":
        message += " If the first row has the names, set dataset.header=true."
    raise FeedlineError(message)


def find_columns(wanted: str, names: Sequence[str], key: str) -> list[str]:
    """As `find_column`, but the name of a list or a struct gives all of its columns."""
    members = [name for name in names if name.startswith(f"{wanted}.")]
    if members and not find_optional_column(wanted, names):
        return members
    return [find_column(wanted, names, key)]


def find_optional_column(wanted: str | None, names: Sequence[str]) -> str | None:
    """As `find_column`, but None where nothing is wanted or no column matches."""
    if wanted is None:
        return None
    try:
        return find_column(wanted, names, "")
    except FeedlineError:
        return None


def find_targets(setting: str | None, names: Sequence[str], default: str) -> list[str]:
    """The columns that `dataset.target` names: one name, several in brackets, or a glob."""
    if setting is None:
        return [default]
    if setting in names:
        return [setting]
    if setting.casefold() == "none":
        return []
    patterns = [setting]
    if setting.startswith("[") and setting.endswith("]"):
        patterns = [pattern.strip(" '\"") for pattern in setting[1:-1].split(",")]
    targets = []
    for pattern in patterns:
        matches = [name for name in names if "*" in pattern and fnmatchcase(name, pattern)]
        targets += matches or find_columns(pattern, names, "dataset.target")
    return list(dict.fromkeys(targets))


def dropped_columns(names: Sequence[str], config: DatasetConfig, *, keeps_time: bool) -> set[str]:
    """Those of `dataset.drop`, and those that only the split uses."""
    dropped = {
        name for wanted in config.drop for name in find_columns(wanted, names, "dataset.drop")
    }
    for wanted in config.split_columns:
        name = find_optional_column(wanted, names)
        if name and not (keeps_time and wanted == config.time):
            dropped.add(name)
    return dropped
