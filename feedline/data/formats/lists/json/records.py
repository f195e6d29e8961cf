"""The shapes in which JSON lists images, each as flat records."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from feedline.data.formats.lists.columns import LABEL_WORD
from feedline.data.formats.lists.listed_paths import is_path_name
from feedline.data.targets.label_forms import LABEL_SEPARATOR
from feedline.files.names.parts import part_named

#: Gives the same entries each time: records, rows or bare names.
Entries = Callable[[], Iterable[Any]]
#: The value of each field by its dotted name. It is a list where the JSON has an array on the way.
FlatRecord = dict[str, Any]
_MEMBERS_LOOKED_AT = 8
_MOST_WRAPPERS = 3
_SURROGATE = re.compile("[\ud800-\udfff]")


def readings(value: Any, wrappers: int = 0) -> Iterator[Entries]:
    """Each way to see a JSON value as entries, the likeliest first."""
    if isinstance(value, list):
        yield lambda: value
    if not isinstance(value, dict) or not value:
        return
    containers = {key: inner for key, inner in value.items() if isinstance(inner, list | dict)}
    if wrappers < _MOST_WRAPPERS and _are_parts(containers):
        members = [readings(inner, wrappers + 1) for inner in containers.values()]
        for entries_of_parts in zip(*members, strict=False):
            yield partial(_with_parts, dict(zip(containers, entries_of_parts, strict=True)))
    if _are_columns(value):
        yield partial(_rows_of_columns, value)
    yield lambda: (_named(name, inner) for name, inner in value.items())
    if len(value) > 1 and all(map(_is_list_of_texts, value.values())):
        yield lambda: (_named(name, label) for label, names in value.items() for name in names)
    if wrappers < _MOST_WRAPPERS:
        for inner in islice(containers.values(), _MEMBERS_LOOKED_AT):
            yield from readings(inner, wrappers + 1)
    yield lambda: [value]


def flatten(entry: Any) -> FlatRecord:
    """A row's fields are named by their positions."""
    if isinstance(entry, list):
        entry = {str(position): cell for position, cell in enumerate(entry)}
    elif not isinstance(entry, dict):
        entry = {"image": entry}
    record: FlatRecord = {}
    for name, value in entry.items():
        _add(record, name, value, is_in_array=False)
    return record


def as_cell(value: Any) -> str:
    if isinstance(value, list):
        # Several annotators may have chosen the same label.
        is_text = all(isinstance(item, str) for item in value)
        return LABEL_SEPARATOR.join(map(as_cell, dict.fromkeys(value) if is_text else value))
    text = "" if value is None else str(value)
    # JSON can write half of a character, which no text may hold.
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _add(record: FlatRecord, name: str, value: Any, *, is_in_array: bool) -> None:
    if isinstance(value, dict):
        for key, inner in value.items():
            _add(record, f"{name}.{key}", inner, is_in_array=is_in_array)
    elif isinstance(value, list):
        for inner in value:
            _add(record, name, inner, is_in_array=True)
    elif not is_in_array:
        record[name] = value
    elif isinstance(record.get(name), list):
        record[name].append(value)
    else:
        record[name] = [value]


def _are_parts(containers: dict[str, Any]) -> bool:
    return 0 < len(containers) <= _MEMBERS_LOOKED_AT and all(map(part_named, containers))


def _with_parts(entries_of: dict[str, Entries]) -> Iterator[FlatRecord]:
    for part, entries in entries_of.items():
        for entry in entries():
            yield flatten(entry) | {"split": part}


def _are_columns(value: dict[str, Any]) -> bool:
    """As pandas writes a table: each column is an array, or an object by the rows' numbers."""
    if len(value) < 2 or not all(isinstance(inner, list | dict) for inner in value.values()):
        return False
    has_one_length = len(set(map(len, value.values()))) == 1
    return has_one_length and any(
        is_path_name(name) or LABEL_WORD.fullmatch(name) for name in value
    )


def _rows_of_columns(columns: dict[str, Any]) -> Iterator[FlatRecord]:
    cells = [inner.values() if isinstance(inner, dict) else inner for inner in columns.values()]
    return (dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True))


def _named(name: str, value: Any) -> FlatRecord:
    return {"key": name, **value} if isinstance(value, dict) else {"image": name, "label": value}


def _is_list_of_texts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str | int) for name in value[:1])
