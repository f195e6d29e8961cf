"""Reads lines of a path and a label. The right separator is the one that gives paths that exist."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

from feedline.data.tables.columns import find_column
from feedline.data.tables.pieces import TextFile
from feedline.data.tables.splitting import Record, records
from feedline.errors import FeedlineError

# The rarer character first, since a path may hold the commoner ones. Empty: a path alone.
_SEPARATORS = ("\t", "|", ";", ",", " ", "")
_LOOKED_AT = 50
_LAST_FIELD = re.compile(r'(.+?)\s+("[^"]*"|\S+(?:(?<=,)\s+\S+)*)')


@dataclass(frozen=True)
class Line:
    number: int
    path: str
    label: str


def read_map(
    file: TextFile,
    resolve: Callable[[str], str],
    target: str | None,
    header: Literal["auto"] | bool,
) -> Iterator[Line]:
    """`resolve` turns what a line says into a path."""

    def exists(cell: str) -> bool:
        return bool(cell) and os.path.isfile(resolve(cell))  # noqa: PTH113 (a Path may raise)

    head = file.head(2**16)
    found = {one: list(islice(_split(head, one, 1), _LOOKED_AT)) for one in _SEPARATORS}
    if not found[""]:
        raise FeedlineError(f"{file.path} is empty. Each line needs a path and a label.")
    layouts = [(one, column) for one in _SEPARATORS for column in range(4 if one.strip(" ") else 1)]

    def score(layout: tuple[str, int]) -> int:
        rows = [row.cells for row in found[layout[0]] if len(row.cells) > bool(layout[0])]
        return sum(exists(cells[layout[1]]) for cells in rows if len(cells) > layout[1])

    separator, column = max(layouts, key=score)
    if not score((separator, column)):
        raise _nothing_found(file, found, resolve)
    rows = found[separator]
    first = next(
        at for at, row in enumerate(rows) if any(map(exists, row.cells[column : column + 1]))
    )
    above = rows[:1] if header is True else []
    if header == "auto" or (header and first > 1):
        above = _above_the_rows(rows, first, column) or above
    names = above[-1].cells[: above[-1].width] if above else []
    width = max(
        row.width for row in rows[first:] if any(map(exists, row.cells[column : column + 1]))
    )
    if len(names) != width:
        names = list(map(str, range(width)))
    labels_at = _label_column(file, names, column, target)
    for piece in file.pieces(None, above[-1].last_line if above else 0):
        for row in _split(file.text(piece), separator, piece.line):
            cells = row.cells[: row.width]
            if cells[0].startswith("#") and not exists(cells[0]):
                continue
            if width == 2 < len(cells) and not column and not exists(cells[0]):
                cells = [separator.join(cells[:-1]), cells[-1]]  # The separator is in the path.
            if separator == " " and exists(" ".join(cells)):
                cells = [" ".join(cells)]
            if row.last_line > row.line:
                raise FeedlineError(
                    f"{file.path}, line {row.line:,}: a quote runs on into the next line."
                )
            if len(cells) > width or len(cells) <= column:
                raise FeedlineError(
                    f"{file.path}, line {row.line:,}: {len(cells)} fields, where the others have "
                    f"{width}. Each line needs one path and one label."
                )
            label = cells[labels_at] if labels_at is not None and labels_at < len(cells) else ""
            yield Line(row.line, resolve(cells[column]), label)


def _split(text: str, separator: str, first_line: int) -> Iterator[Record]:
    if separator.strip(" "):
        yield from records(text, separator, first_line)
        return
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), first_line):
        match = _LAST_FIELD.fullmatch(line.strip()) if separator else None
        cells = [cell.strip().strip('"') for cell in (match.groups() if match else [line])]
        if cells[0].strip(",;"):
            yield Record(number, number, cells)


def _above_the_rows(rows: list[Record], first: int, column: int) -> list[Record]:
    """Titles and the header, as against rows whose files are missing."""
    suffix = Path(rows[first].cells[column]).suffix
    labels = {row.cells[row.width - 1] for row in rows[first:]}

    def is_row(row: Record) -> bool:
        cell = row.cells[column] if column < len(row.cells) else ""
        has_file_name = re.search(r"\.[A-Za-z]{3,4}$", cell) if suffix else re.search(r"\d", cell)
        return bool(has_file_name or row.cells[row.width - 1] in labels) and cell[:1] != "#"

    last = max((at for at in range(first) if not is_row(rows[at])), default=-1)
    return rows[: last + 1]


def _label_column(file: TextFile, names: list[str], paths: int, target: str | None) -> int | None:
    if target is not None:
        is_none = target.casefold() == "none"
        return None if is_none else names.index(find_column(target, names, "dataset.target"))
    others = [index for index in range(len(names)) if index != paths]
    if not others:
        raise FeedlineError(f"{file.path} lists paths without labels. Each line needs both.")
    if len(others) > 1:
        usual = [at for at in others if names[at].casefold() in ("label", "class", "target")]
        return (usual or others)[-1]
    return others[0]


def _nothing_found(
    file: TextFile, found: dict[str, list[Record]], resolve: Callable
) -> FeedlineError:
    separator = next(
        one for one in _SEPARATORS if not one or (found[one] and len(found[one][-1].cells) > 1)
    )
    row = found[separator][-1]
    return FeedlineError(
        f"None of the first files that {file.path} lists exists. Line {row.line} leads to "
        f"{resolve(row.cells[0])}. Relative paths start from the map file's folder, or from "
        "dataset.root; dataset.extension=.jpg completes a bare id."
    )
