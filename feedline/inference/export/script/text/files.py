"""Texts that no table holds: lines, a folder of files, or strings from Python."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

from feedline.inference.export.script.batches import About, InputError, files_below
from feedline.inference.export.script.rows import Row, as_text_or_float, is_table, read_rows

#: Not a README or a licence. Collections of mail name a file by a number, or by a checksum.
TEXT_NAME = (
    r"(?is)(?!(readme|licen[cs]e|copying)(\.\w+)?$|_)([^.]*|.*\.(txt|text|md|eml|\d+|[0-9a-f]{32}))"
)
FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__\S+[ \t]*")
LINES_LOOKED_AT = 1000
#: With this share of its lines in one form, a file is in that form.
MOSTLY = 0.6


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
    is_named_like_table = is_table(path) and path.suffix.lower() != ".txt"
    if is_named_like_table or has_header(path, table):
        return read_rows(path, table)
    return rows_of_lines(path, table)


def rows_of_list(items: list[Any], table: About) -> Iterator[Row]:
    if items and isinstance(items[0], Mapping):
        yield from read_rows(items, table)
        return
    for number, item in enumerate(items):
        cell = as_text_or_float(item)
        if cell != "" and not isinstance(item, str):
            raise InputError(f"Item {number} must be text or None, not {type(item).__name__}.")
        yield Row(f"Item {number}", [cell])


def rows_of_lines(path: Path, table: About) -> Iterator[Row]:
    """A blank line is an empty text. As in training, lines may have their labels."""
    lines = enumerate(lines_of(path, table["encoding"]), 1)
    top = list(islice(lines, LINES_LOOKED_AT))
    text_in = line_parser([line for _, line in top if line.strip()])
    for number, line in chain(top, lines):
        place = f"{path}, line {number}"
        try:
            text = text_in(line)
        except ValueError as error:
            raise InputError(f"{place} {error}.") from None
        if text is not None:
            yield Row(place, [text.strip()])


def lines_of(path: Path, encoding: str) -> Iterator[str]:
    try:
        with path.open(encoding=encoding) as file:
            for line in file:
                if "\0" in line:
                    raise UnicodeError
                yield line.removeprefix("\ufeff").removesuffix("\n")
    except UnicodeError:
        raise InputError(f"{path} is not text in {encoding}.") from None


def line_parser(top: list[str]) -> Callable[[str], str | None]:
    """From a line to its text, or to None if it is no sample."""
    if sum(bool(FASTTEXT_LABEL.search(line)) for line in top) > (1 - MOSTLY) * len(top):
        return lambda line: FASTTEXT_LABEL.sub("", line) if line.strip() else None
    if sum("\t" in line.strip() for line in top) <= MOSTLY * len(top):
        return lambda line: line
    rows = [line.rstrip().split("\t") for line in top]
    width = Counter(map(len, rows)).most_common(1)[0][0]
    rows = [row for row in rows if len(row) == width]
    # Without a header, the text is what has the most characters. It may have tabs of its own.
    place = max(range(width), key=lambda at: sum(len(row[at]) for row in rows))

    def text_in(line: str) -> str | None:
        if not line.strip():
            return None
        cells = line.split("\t")
        if len(cells) < width:
            raise ValueError("has fewer tabs than the other lines")
        return "\t".join(cells[place : place + len(cells) - width + 1])

    return text_in


def has_header(path: Path, table: About) -> bool:
    """Whether a file that is not named like a table begins with the name of the run's column."""
    with path.open(encoding=table["encoding"], errors="replace") as file:
        cells = re.split(r"[,;|\t]", file.readline(2**12).removeprefix("\ufeff"))
    name = table["columns"][0]["name"].casefold()
    return not name.isdecimal() and name in (cell.strip('" \n').casefold() for cell in cells)


def rows_of_folder(folder: Path, encoding: str) -> Iterator[Row]:
    for path in files_below(folder, TEXT_NAME):
        try:
            text = path.read_bytes().decode(encoding)
        except UnicodeError:
            raise InputError(f"{path} is not text in {encoding}.") from None
        text = text.removeprefix("\ufeff").replace("\r\n", "\n").strip()
        yield Row(str(path), [text], key=str(path))
