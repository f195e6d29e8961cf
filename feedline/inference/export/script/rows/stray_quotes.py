"""Tables of texts, in which a quote may be part of a text."""

import csv
import re
from collections import deque
from collections.abc import Iterator


def split_with_stray_quotes(
    lines: Iterator[str], delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    """Each record after its line number.

    Some programs quote a file with tabs as a CSV, and others write each text as it is. So a quote
    counts only if it encloses a whole cell, and if the lines make no whole rows without it.
    """
    read_ahead: deque[str] = deque()
    taken: list[str] = []
    number, width = 0, 0

    def next_line() -> str:
        taken.append(read_ahead.popleft() if read_ahead else next(lines, ""))
        return taken[-1]

    while True:
        taken.clear()
        rest = iter(next_line, "")
        try:
            cells = next(csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True))
        except StopIteration:
            return
        except csv.Error:
            cells = None
        are_rows = width > 1 and all(line.count(delimiter) + 1 == width for line in taken)
        if cells is None or (are_rows and len(taken) > 1):
            read_ahead.extendleft(reversed(taken[1:]))
            del taken[1:]
            cells = list(map(without_quotes, taken[0].split(delimiter)))
        number += len(taken)
        cells = [cell.strip() for cell in cells]
        # In one column, "" is how pandas writes an empty text.
        if any(cells) or (width == 1 and taken[0].strip()):
            width = width or len(cells)
            yield number, cells


def without_quotes(cell: str) -> str:
    quoted = re.fullmatch(r'\s*"((?:[^"]++|"")*+)"\s*', cell)
    return quoted[1].replace('""', '"') if quoted else cell
