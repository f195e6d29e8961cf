"""Limits on a run's files, which may be damaged or someone else's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from feedline.files.json_text import MOST_NESTING
from feedline.files.writing import size_text

MOST_YAML_BYTES, MOST_YAML_VALUES = 4_000_000, 200_000
MOST_JSON_BYTES = 32_000_000
#: A pickle can list one list many times, and so stand for far more values than it holds.
MOST_REPEATED_VALUES = 10_000_000
# A sweep's job reads the files of its siblings, and the parser in C is ten times as fast.
_SafeLoader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_COLLECTIONS = (dict, list, tuple, set)
_TOO_DEEP = f"it is nested more than {MOST_NESTING} levels deep"


def read_limited(file: Path, most_bytes: int) -> bytes:
    if file.stat().st_size > most_bytes:
        raise ValueError(f"it is larger than {size_text(most_bytes)}")
    if not file.is_file():
        raise ValueError("it is no ordinary file")  # Reading a pipe or a device might never end.
    return file.read_bytes()


def read_yaml(file: Path) -> Any:
    content = read_limited(file, MOST_YAML_BYTES)
    # The parser in C refuses the escapes that stand for a file name which is not UTF-8.
    loader = yaml.SafeLoader if b"\\uDC" in content else _SafeLoader
    _check_events(content, loader)
    value = yaml.load(content, loader)
    check_structure(value)
    return value


def _check_events(content: bytes, loader: Any) -> None:
    """Before anything is built: the parser in C crashes on deep nesting, and aliases multiply."""
    value_count = 0
    # For each open list or mapping, its anchor and the count at its start.
    open_collections: list[tuple[str | None, int]] = []
    anchored_counts: dict[str | None, int] = {}
    for event in yaml.parse(content, loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, value_count))
            # An alias inside its own anchor stands for an endless value.
            anchored_counts[event.anchor] = MOST_YAML_VALUES
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, count_at_start = open_collections.pop()
            anchored_counts[anchor] = value_count - count_at_start
        if isinstance(event, yaml.AliasEvent):
            value_count += anchored_counts.get(event.anchor, 1)
        elif isinstance(event, yaml.NodeEvent):
            value_count += 1
        if len(open_collections) > MOST_NESTING:
            raise ValueError(_TOO_DEEP)
        if value_count > MOST_YAML_VALUES:
            raise ValueError(f"it stands for more than {MOST_YAML_VALUES:,} values")


def check_structure(content: object) -> None:
    """For what a pickle gave. Aliases in YAML can make it deep in the same way."""
    # The number of values and the depth of each collection that has been met, by its identity.
    measures: dict[int, tuple[int, int]] = {}
    repeated_count = 0

    def measure(value: Any, level: int) -> tuple[int, int]:
        nonlocal repeated_count
        if id(value) in measures:
            repeated_count += measures[id(value)][0]
        elif level <= MOST_NESTING:
            items = [*value, *value.values()] if isinstance(value, Mapping) else value
            inner = [measure(item, level + 1) for item in items if isinstance(item, _COLLECTIONS)]
            count = len(items) + sum(count for count, _ in inner)
            measures[id(value)] = count, 1 + max((depth for _, depth in inner), default=0)
        if level > MOST_NESTING or level + measures[id(value)][1] > MOST_NESTING + 1:
            raise ValueError(_TOO_DEEP)
        if repeated_count > MOST_REPEATED_VALUES:
            raise ValueError(f"it repeats more than {MOST_REPEATED_VALUES:,} values")
        return measures[id(value)]

    if isinstance(content, _COLLECTIONS):
        measure(content, 1)
