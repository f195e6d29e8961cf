"""Writes CSV that is safe to open in a spreadsheet."""

import csv
import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from feedline.files.writing import replacing


def write_rows(path: Path, rows: list[list[Any]]) -> None:
    with replacing(path) as file, csv_writer(file) as writer:
        writer.writerows(map(as_cell, row) for row in rows)


@contextmanager
def csv_writer(file: BinaryIO, delimiter: str = ",") -> Iterator[Any]:
    """For tables that are written as their rows come. The caller puts text through `as_cell`."""
    text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="", write_through=True)
    yield csv.writer(text, delimiter=delimiter, lineterminator="\n")
    text.detach()  # The file stays open for its owner.


def as_cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe. Numbers do not."""
    if not isinstance(value, str) or not value.lstrip().startswith(("=", "+", "-", "@")):
        return value
    try:
        return value if math.isfinite(float(value)) else f"'{value}"
    except ValueError:
        return f"'{value}"
