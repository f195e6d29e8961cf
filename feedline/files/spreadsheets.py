"""Writes CSV that is safe to open in a spreadsheet."""

import csv
import io
import math
from pathlib import Path
from typing import Any

from feedline.files.writing import write_text


def write_rows(path: Path, rows: list[list[Any]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([map(as_cell, row) for row in rows])
    write_text(path, text.getvalue())


def as_cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe. Numbers do not."""
    if not isinstance(value, str) or not value.lstrip().startswith(("=", "+", "-", "@")):
        return value
    try:
        return value if math.isfinite(float(value)) else f"'{value}"
    except ValueError:
        return f"'{value}"
