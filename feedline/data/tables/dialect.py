"""Works out how a table was saved: its delimiter, the lines above it, and its header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from feedline.data.tables.cells import looks_like_a_value
from feedline.data.tables.records import BLANKS, TextFile
from feedline.errors import FeedlineError

Auto = Literal["auto"]
_CANDIDATES = ("\t", ";", "|", ",", BLANKS)
_NAMES = {"tab": "\t", "\\t": "\t", "space": BLANKS, " ": BLANKS, "comma": ",", "semicolon": ";"}
_LOOKED_AT = 300
_BLANK_SEPARATED = re.compile(r'"((?:[^"]|"")*)"|([^ \t]+)')

# dataset.max_record_bytes is the limit here.
csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True)
class Record:
    line: int
    last_line: int
    cells: list[str]

    @property
    def width(self) -> int:
        """Without empty cells at the end."""
        return next((at for at in range(len(self.cells), 0, -1) if self.cells[at - 1]), 0)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    #: Lines before the first row, the header's included.
    skip_lines: int
    has_header: bool
    #: Without a header, the positions.
    names: tuple[str, ...]
    #: Cells in a row, empty trailing columns included.
    cells: int

    def describe(self) -> str:
        delimiter = {"\t": "tabs", BLANKS: "blanks"}.get(self.delimiter, repr(self.delimiter))
        header = f"the header ends on line {self.skip_lines}" if self.has_header else "no header"
        return f"Separated by {delimiter} (dataset.delimiter); {header} (dataset.header)."


def records(text: str, delimiter: str, first_line: int = 1) -> Iterator[Record]:
    """Each record that is not empty, with the blanks around its cells removed."""
    lines = io.StringIO(text, newline="")
    if delimiter == BLANKS:
        for number, line in enumerate(lines, first_line):
            found = _BLANK_SEPARATED.findall(line.rstrip("\r\n"))
            if cells := [bare or quoted.replace('""', '"').strip() for quoted, bare in found]:
                yield Record(number, number, cells)
        return
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), first_line
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield Record(start, first_line + reader.line_num - 1, cells)
        start = first_line + reader.line_num


def sniff(
    file: TextFile,
    delimiter: str,
    header: Auto | bool,
    skip_rows: Auto | int,
    known_names: list[str],
) -> Dialect:
    """`known_names` are those that the user or a saved run gave: a row with one is the header."""
    lines = io.StringIO(file.head(), newline="").readlines()
    skipped = 0 if skip_rows == "auto" else skip_rows
    hint = lines and re.fullmatch(r'"?sep=(.)"?[,;\t]*\s*', lines[0], re.IGNORECASE)
    if hint:
        skipped = max(skipped, 1)
    text = "".join(lines[skipped:])
    if delimiter != "auto":
        candidates = [_NAMES.get(delimiter, delimiter)]
        if len(candidates[0].encode()) != 1 and candidates[0] != BLANKS:
            raise FeedlineError(
                f"dataset.delimiter={delimiter} must be one character, tab or blanks."
            )
    else:
        candidates = [hint[1]] if hint else list(_CANDIDATES)
    parsed = {one: list(islice(records(text, one, skipped + 1), _LOOKED_AT)) for one in candidates}
    chosen = max(candidates, key=lambda one: _fit(one, parsed[one]))
    if _fit(chosen, parsed[chosen])[0] == 0 and len(candidates) > 1:
        chosen = ","
    found = parsed[chosen]
    if not found:
        raise FeedlineError(f"{file.path} holds no rows.")
    if skip_rows == "auto":
        found = _without_preamble(found)
    first, below = found[0], found[1:]
    cells = _usual(len(record.cells) for record in below or found)
    if header == "auto":
        header = _is_header(first, below, known_names)
    if not header:
        width = max(record.width for record in found if len(record.cells) == cells)
        return Dialect(chosen, first.line - 1, False, tuple(map(str, range(width))), cells)
    names = first.cells[: first.width]
    used = max((record.width for record in below if len(record.cells) == cells), default=0)
    if len(first.cells) == cells - 1 == used - 1 and names[0] != "#" and len(below) > 1:
        names = ["", *first.cells]  # R writes no name above the row names.
    elif len(first.cells) >= used:
        names = first.cells[: max(first.width, used)]
    if names[0] == "#" and len(names) == cells + 1:
        names = names[1:]
    names[0] = names[0].removeprefix("# ")  # As NumPy writes a header.
    return Dialect(chosen, first.last_line, True, _distinct(names), max(cells, len(names)))


def _usual(widths: Iterator[int]) -> int:
    return max(Counter(widths).items(), key=lambda item: item[::-1])[0]


def _fit(delimiter: str, found: list[Record]) -> tuple[float, ...]:
    """Higher is better. Of those that split every row alike, the rarer character wins."""
    rows = [record for record in found if not record.cells[0].startswith("#")] or found
    if not rows:
        return (0,)
    usual = _usual(len(record.cells) for record in rows)
    alike = sum(len(record.cells) == usual for record in rows) / len(rows)
    # Text has blanks and the odd bar or semicolon, without being separated by them.
    weight = 0.6 if delimiter == BLANKS else 1
    return (
        round(alike * weight, 1) if usual > 1 else 0,
        -_CANDIDATES.index(delimiter) if delimiter in _CANDIDATES else 0,
    )


def _without_preamble(found: list[Record]) -> list[Record]:
    """Leave out titles and comments: rows at the top that are narrower than the table."""
    cells = _usual(len(record.cells) for record in found[len(found) // 2 :])
    width = max(record.width for record in found if len(record.cells) == cells)
    for index, record in enumerate(found[:-1]):
        following = found[index + 1 :]
        filled = sum(map(bool, record.cells))
        is_comment = record.cells[0].startswith(("#", "//", "%"))
        fits = cells - 1 <= len(record.cells) <= cells + is_comment or record.width == width
        if fits and filled > min(max(width / 2, 1), width - 1):
            is_odd = is_comment or len(record.cells) != cells or filled < width - 1
            if not (is_odd and _header_follows(following)):
                return found[index:]
        elif not is_comment and filled > 1 and not _header_follows(following):
            if (
                all(map(looks_like_a_value, filter(None, record.cells[:1])))
                or len(record.cells) > cells
            ):
                return found[index:]  # A row with holes, or a ragged one: no title.
    return found


def _header_follows(found: list[Record]) -> bool:
    return any(_stands_out(found[at], found[at + 1 :]) for at in range(min(len(found) - 1, 20)))


def _stands_out(first: Record, below: list[Record]) -> bool:
    """Whether a row has text above a column of numbers or dates."""
    for index, cell in enumerate(first.cells):
        if looks_like_a_value(cell) is False:
            kinds = [
                looks_like_a_value(row.cells[index]) for row in below[:50] if index < len(row.cells)
            ]
            if kinds.count(True) > 4 * kinds.count(False):
                return True
    return False


def _is_header(first: Record, below: list[Record], known_names: list[str]) -> bool:
    known = {name.casefold() for name in known_names if not name.lstrip("-").isdecimal()}
    if known & {cell.casefold() for cell in first.cells}:
        return True
    names = first.cells[: first.width]
    counted = [str(number) for number in range(len(names) + 1)]
    if len(names) > 2 and names in (counted[:-1], ["", *counted[:-2]]):
        # pandas numbers its columns so. A row of data could count too, but then others would.
        return not any(row.cells[1:3] == [str(int(row.cells[0]) + 1), str(int(row.cells[0]) + 2)] or row.cells == first.cells
                       for row in below if row.cells[0].isdecimal())  # fmt: skip
    if _stands_out(first, below):
        return True
    if any(map(looks_like_a_value, names)):
        return False
    # In a table of words alone, a name does not come again in its own column.
    repeats = [
        any(row.cells[at : at + 1] == [name] for row in below) for at, name in enumerate(names)
    ]
    return not any(repeats)


def _distinct(names: list[str]) -> tuple[str, ...]:
    taken: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for index, given in enumerate(names):
        name = base = " ".join(given.split()) or f"Unnamed: {index}"
        while name in taken:
            repeats[base] += 1
            name = f"{base}.{repeats[base]}"
        taken[name] = None
    return tuple(taken)
