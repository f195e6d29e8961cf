"""Texts that no table holds: lines, a folder of files, or strings from Python."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from feedline.inference.export.script.batches import About, InputError, files_below
from feedline.inference.export.script.rows import Row, as_text_or_float, read_rows


def rows_of_texts(source: Any, table: About) -> Iterator[Row]:
    """`source` is a path, a list of texts, or rows as dicts."""
    if isinstance(source, Mapping):
        return read_rows(source, table)
    if not isinstance(source, str | os.PathLike):
        return rows_of_list(list(source), table)
    if not os.path.exists(source):  # noqa: PTH110 (a long text is no valid path)
        raise InputError(f"There is no file {str(source)!r:.80}. Give texts themselves in a list.")
    path = Path(source)
    if path.is_dir():
        return rows_of_folder(path, table["encoding"])
    if path.suffix.lower() in ("", ".txt"):
        return rows_of_lines(path, table["encoding"])
    return read_rows(path, table)


def rows_of_list(items: list[Any], table: About) -> Iterator[Row]:
    if items and isinstance(items[0], Mapping):
        yield from read_rows(items, table)
        return
    for number, item in enumerate(items):
        cell = as_text_or_float(item)
        if cell != "" and not isinstance(item, str):
            raise InputError(f"Item {number} must be text or None, not {type(item).__name__}.")
        yield Row(f"Item {number}", [cell])


def rows_of_lines(path: Path, encoding: str) -> Iterator[Row]:
    """An empty line is no sample."""
    try:
        with path.open(encoding=encoding) as file:
            for number, line in enumerate(file, 1):
                if text := line.removeprefix("\ufeff").strip():
                    yield Row(f"{path}, line {number}", [text])
    except UnicodeError:
        raise InputError(f"{path} is not text in {encoding}.") from None


def rows_of_folder(folder: Path, encoding: str) -> Iterator[Row]:
    for path in files_below(folder, r"(?is).*\.txt"):
        try:
            text = path.read_bytes().decode(encoding)
        except UnicodeError:
            raise InputError(f"{path} is not text in {encoding}.") from None
        yield Row(str(path), [text.removeprefix("\ufeff").strip()], key=str(path))
