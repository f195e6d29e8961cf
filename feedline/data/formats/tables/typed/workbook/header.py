"""Finds a sheet's header as a text table's is found, and makes one row of a merged one."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from feedline.config.schema import Auto
from feedline.data.formats.tables.cells import is_value
from feedline.data.formats.tables.column_names import loosely
from feedline.data.formats.tables.text.dialect import dialect_of
from feedline.data.formats.tables.text.header import is_table_header, without_preamble
from feedline.data.formats.tables.text.numbered_header import is_numbered_header
from feedline.data.formats.tables.text.pieces import TextFile
from feedline.data.formats.tables.text.records import Record
from feedline.data.formats.tables.typed.workbook.grid import Grid

_ROWS_LOOKED_AT = 300
_MOST_HEADER_ROWS = 4


@dataclass(frozen=True)
class Layout:
    """What the user, or a trained run, says about how the table lies on its sheet."""

    header: Auto | bool
    skip_rows: Auto | int
    known_names: tuple[str, ...]
    #: It is never read, but has the settings by which a header is told.
    file: TextFile


@dataclass(frozen=True)
class Header:
    #: A name for each column, which may be empty or repeated. None where there is no header.
    names: list[str] | None
    #: The grid's rows from the header's first to the first sample.
    rows: range


def own_cells(cells: np.ndarray) -> np.ndarray:
    """Which cells are filled, and not only by being merged with the one to their left."""
    is_own = cells != 0
    is_own[..., 1:] &= cells[..., 1:] != cells[..., :-1]
    return is_own


def find_header(grid: Grid, layout: Layout) -> Header:
    records = _first_records(grid)
    start = without_preamble(records)[0].line if layout.skip_rows == "auto" else 0
    header = _header_from(start, grid, records, layout)
    if header.names and layout.skip_rows == "auto":
        for record in records[start + 1 : header.rows.stop]:
            if _is_better_header(record, header.names):
                return _header_from(record.line, grid, records, layout)
    return header


def _is_better_header(record: Record, names: list[str]) -> bool:
    """Below a remark that nearly fills its row, the names were taken for units."""
    return "" in names[1:] and all(record.cells) and len(set(record.cells)) == len(names)


def _header_from(start: int, grid: Grid, records: list[Record], layout: Layout) -> Header:
    band = range(start, start + 1)
    if layout.header is not False:
        band = _header_band(grid, records, start, layout)
    names = _joined_names(grid, band, {*map(loosely, layout.known_names)})
    first = _record(band[-1], names)
    header = True if start < band[-1] else layout.header
    dialect = dialect_of(
        [first, *records[band.stop :]], ",", header, layout.known_names, layout.file
    )
    if not dialect.has_header:
        return Header(None, range(start, start))
    return Header(names, range(band.start, dialect.skip_lines + 1))


def _first_records(grid: Grid) -> list[Record]:
    """Their lines are the grid's rows. A title counts as one cell, however far it is merged."""
    records = []
    for row, cells in enumerate(grid.cells[:_ROWS_LOOKED_AT]):
        is_own = own_cells(cells)
        texts = grid.texts_of(np.where(is_own, cells, 0) if is_own.sum() == 1 else cells)
        records.append(_record(row, texts))
    return records


def _record(row: int, texts: list[str]) -> Record:
    """A record must have some text, even for a row of errors or of formulas without values."""
    return Record(row, row, texts if any(texts) else ["?", *texts[1:]])


def _header_band(grid: Grid, records: list[Record], start: int, layout: Layout) -> range:
    """The rows that make the names: the lowest, and those above it that name groups of columns."""
    top = bottom = start
    while bottom - top < _MOST_HEADER_ROWS - 1 and _goes_on_below(grid, records, bottom, layout):
        bottom += 1
    while top and bottom - top < _MOST_HEADER_ROWS - 1 and _goes_on_above(grid, top):
        top -= 1
    return range(top, bottom + 1)


def _goes_on_below(grid: Grid, records: list[Record], row: int, layout: Layout) -> bool:
    if row + 2 >= len(records):
        return False
    upper: np.ndarray = grid.cells[row]
    lower: np.ndarray = grid.cells[row + 1]
    is_merged_down = (upper != 0) & (upper == lower)
    if not is_merged_down.any() and not _in_groups(upper).any():
        return False
    below = records[row + 2 :]
    own_texts = grid.texts_of(np.where(is_merged_down, 0, lower))
    if any(map(is_value, own_texts)):
        # These may be years below the name of their group, or else the first sample.
        own = Record(row + 1, row + 1, own_texts)
        is_all_merged = (is_merged_down | _in_groups(upper))[upper != 0].all()
        has_both = is_all_merged and is_merged_down.any() and _in_groups(upper).any()
        return bool(has_both) or is_numbered_header(own, below)
    names = _record(row + 1, grid.texts_of(np.where(lower != 0, lower, upper)))
    return is_table_header(names, below, layout.known_names)


def _goes_on_above(grid: Grid, row: int) -> bool:
    """A title is merged too, but over all columns."""
    upper = grid.cells[row - 1]
    is_adjacent = grid.rows[row - 1] + 1 == grid.rows[row]
    is_title = own_cells(upper).sum() == 1 and upper[0] != 0
    return bool(is_adjacent and _in_groups(upper).any() and not is_title)


def _in_groups(cells: np.ndarray) -> np.ndarray:
    """Which cells of a row are merged with one beside them."""
    continues = (cells != 0) & ~own_cells(cells)
    return continues | np.roll(continues, -1)


def _joined_names(grid: Grid, band: range, known: Collection[str]) -> list[str]:
    """Each column has its lowest name. Its group's comes before that where it is needed."""
    cells = grid.cells[band.start : band.stop]
    if len(band) > 1 and not any(_in_groups(row).any() for row in cells[:-1]):
        cells = cells[:1]  # Without groups, the lower rows hold units.
    levels = [
        [text for text in grid.texts_of(np.array(list(dict.fromkeys(column)))) if text] or [""]
        for column in cells.T
    ]
    depths = [1] * len(levels)
    for _ in range(len(cells) - 1):
        names = _last_levels(levels, depths)
        counts = Counter(names)
        unclear_groups = {
            tuple(texts[:-depth])
            for texts, depth, name in zip(levels, depths, names, strict=True)
            if counts[name] > 1 or is_value(name) or name.startswith(("(", "["))
        }
        depths = [
            depth + (tuple(texts[:-depth]) in unclear_groups)
            for texts, depth in zip(levels, depths, strict=True)
        ]
    names = _last_levels(levels, depths)
    return [_as_known(name, texts, known) for name, texts in zip(names, levels, strict=True)]


def _last_levels(levels: list[list[str]], depths: list[int]) -> list[str]:
    return [" ".join(texts[-depth:]) for texts, depth in zip(levels, depths, strict=True)]


def _as_known(name: str, levels: Sequence[str], known: Collection[str]) -> str:
    """A run that was trained on a CSV file may have Sepal_length for length below Sepal."""
    spellings = [name, *(joint.join(levels) for joint in (" ", "_", ".", " - "))]
    return next((spelling for spelling in spellings if loosely(spelling) in known), name)
