"""JSON lines, as cells of text."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from feedline.inference.export.script.batches import InputError

#: It stands between the strings of a list.
LIST_SEPARATOR = "\x1e"


def json_records(path: Path, encoding: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Each line's place and cells. A number stays as it is spelt, as in a CSV file."""
    with path.open(encoding=encoding) as file:
        for number, line in enumerate(file, 1):
            place, line = f"{path}, line {number}", line.removeprefix("\ufeff").strip()
            if not line:
                continue
            try:
                record = json.loads(line, parse_int=Spelt, parse_float=Spelt, parse_constant=Spelt)
                cells = dict(json_cells(record, ""))
            except (ValueError, AttributeError, RecursionError):
                raise InputError(f"{place} is no JSON object. Write one on each line.") from None
            yield place, cells


class Spelt(str):
    """A number in a JSON file."""


def json_cells(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    """A nested key is `outer.inner`, and each number of a list is `key.0`, `key.1` and so on."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from json_cells(value, f"{prefix}{key}.")
        elif not isinstance(value, list):
            yield prefix + key, "" if value is None else str(value).strip()
        elif any(type(item) is str for item in value) or not value:
            yield prefix + key, LIST_SEPARATOR.join(str(item).strip() for item in value)
        else:
            yield from json_cells(
                {str(at): item for at, item in enumerate(value)}, f"{prefix}{key}."
            )
