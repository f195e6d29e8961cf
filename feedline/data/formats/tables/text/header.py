"""Tells a table's titles, header and rows apart, and names its columns."""

import unicodedata
from collections import Counter
from itertools import pairwise

from feedline.data.formats.tables.cells import MISSING, looks_like_a_value
from feedline.data.formats.tables.text.records import Record, usual_cells

_COMMENT_MARKS = ("#", "//", "%")


def without_preamble(found: list[Record]) -> list[Record]:
    """Leave out the titles and comments at the top."""
    cells = usual_cells(found[len(found) // 2 :])
    width = max(record.width for record in found if len(record.cells) == cells)
    for index, record in enumerate(found[:-1]):
        filled = sum(map(bool, record.cells))
        is_comment = record.cells[0].startswith(_COMMENT_MARKS)
        fits = cells - 1 <= len(record.cells) <= cells + is_comment or record.width == width
        if fits and filled > min(max(width / 2, 1), width - 1):
            is_in_doubt = is_comment or len(record.cells) != cells or filled < width - 1
        else:
            # A row with holes, or a ragged one, is no title and must not vanish.
            could_be_row = (
                any(map(looks_like_a_value, record.cells[:1])) or len(record.cells) > cells
            )
            could_be_row |= len(record.cells) == cells and _recurs(record, found[index + 1 :])
            if is_comment or filled == 1 or not could_be_row:
                continue
            is_in_doubt = True
        later = range(index + 1, min(index + 20, len(found) - 1))
        if not (
            is_in_doubt and any(_names_above_values(found[at], found[at + 1 :]) for at in later)
        ):
            return found[index:]
    return found


def is_header(first: Record, below: list[Record], known_names: list[str]) -> bool:
    known = {name.casefold() for name in known_names if not name.lstrip("-").isdecimal()}
    if known & {cell.casefold() for cell in first.cells}:
        return True
    if len(first.cells) < usual_cells(below or [first]) and any(
        map(looks_like_a_value, first.cells)
    ):
        return False  # A short row, whose cells stand above the wrong columns.
    if _names_above_values(first, below):
        return True
    # Years, wavelengths or pandas' 0, 1, 2. A row of data could count too, but then others would.
    if _counts_up(first) and len(below) > 2:
        return not any(map(_counts_up, below))
    names = first.cells[: first.width]
    if any(map(looks_like_a_value, names)):
        return False
    # In a table of words alone, a name does not come again in its own column.
    return not _recurs(first, below)


def is_units(row: Record, below: list[Record]) -> bool:
    """Whether the row under the header belongs to it, as one with kg and m/s does."""
    is_text = not any(map(looks_like_a_value, row.cells)) and not _recurs(row, below)
    return is_text and _names_above_values(row, below) > 1


def column_names(header: Record, below: list[Record], cells: int) -> tuple[str, ...]:
    used = max((record.width for record in below if len(record.cells) == cells), default=0)
    names = header.cells[: max(header.width, used)]
    if names[0] == "#" and len(names) == cells + 1:
        names = names[1:]
    elif len(names) == cells - 1 == used - 1 and len(below) > 1:
        names = ["", *names]  # R writes no name above the row names.
    names[0] = names[0].removeprefix("# ")  # As NumPy writes a header.
    taken: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for index, given in enumerate(names):
        name = base = tidy_name(given) or f"Unnamed: {index}"
        while name in taken:
            repeats[base] += 1
            name = f"{base}.{repeats[base]}"
        taken[name] = None
    return tuple(taken)


def tidy_name(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()))


def _names_above_values(first: Record, below: list[Record]) -> int:
    """In how many columns this row has text, and those below it have numbers or dates."""
    count = 0
    for index, cell in enumerate(first.cells[:200]):
        if looks_like_a_value(cell) is False:
            kinds = [
                looks_like_a_value(row.cells[index]) for row in below[:50] if index < len(row.cells)
            ]
            count += kinds.count(True) > 4 * kinds.count(False)
    return count


def _counts_up(row: Record) -> bool:
    numbers = [int(cell) for cell in row.cells if cell.isdecimal() and len(cell) < 10]
    steps = {after - before for before, after in pairwise(numbers)}
    return (
        len(numbers) >= max(3, sum(map(bool, map(looks_like_a_value, row.cells))))
        and len(steps) == 1
        and min(steps) > 0
    )


def _recurs(first: Record, below: list[Record]) -> bool:
    """Whether one of this row's words comes again in its own column."""
    pairs = (pair for row in below for pair in zip(first.cells, row.cells, strict=False))
    return any(own == cell and own not in MISSING for own, cell in pairs)
