"""Finds the table on a sheet, among the titles, remarks and footnotes around it."""

import re
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc

from feedline.data.formats.tables.cells import MISSING, is_text, is_value, to_mask
from feedline.data.formats.tables.column_names import loosely
from feedline.data.formats.tables.totals import OPENS_WITH_SUMMARY
from feedline.data.formats.tables.typed.workbook.grid import Grid, Kind
from feedline.data.formats.tables.typed.workbook.header import Layout, find_header, own_cells
from feedline.data.formats.tables.typed.workbook.markup.facts import column_letters
from feedline.errors import listing

_ALL = slice(None)
_ROWS_COMPARED = 50
_MOST_FOOTNOTES = 50
_MOST_GAPS_LOOKED_AT = 200
_WORDS_IN_A_SENTENCE = 6
#: Below rows of so many cells, one word alone is no sample.
_WIDE_ROW = 5
_OPENS_A_FOOTNOTE = re.compile(r"(?i)[*†‡]|# |(source|note|footnote|remark|legend)s?\b")


@dataclass(frozen=True)
class Region:
    #: The samples.
    body: Grid
    header: Grid
    #: As in `Header`.
    names: list[str] | None
    #: What was left out from the table's rows, and beside them.
    warnings: list[str]
    #: The sheet's row, from 1, on which a larger table starts below this one.
    larger_table: int | None = None


def find_region(sheet: Grid, layout: Layout) -> Region | None:
    """None for a sheet that holds nothing."""
    if layout.skip_rows != "auto":
        sheet = sheet.select(sheet.rows >= layout.skip_rows, _ALL)
    if not sheet.cells.any():
        return None
    is_in_table = _likely_columns(sheet, layout)
    beside = sheet.columns[~is_in_table & own_cells(sheet.cells).any(axis=0)]
    grid = _only_columns(sheet, is_in_table)
    header = find_header(grid, layout)
    heading = grid.select(slice(header.rows.start, header.rows.stop), _ALL)
    body = grid.select(slice(header.rows.stop, None), _ALL)
    body = body.select(~_repeat(body, heading), _ALL)

    warnings, larger_table = [], None
    if (end := _start_of_second_table(body)) is not None:
        first_row = int(body.rows[end]) + 1
        warnings.append(f"another table starts in row {first_row:,}, and is left out.")
        larger_table = first_row if 2 * end < len(body.rows) else None
        body = body.select(slice(end), _ALL)
    is_remark = _are_remarks(body)
    if is_remark.any():
        rows = listing((body.rows[is_remark] + 1).tolist(), 6)
        warnings.append(f"left out, as headings or footnotes: row {rows}.")
        body = body.select(~is_remark, _ALL)

    is_column = _are_columns(body, header.names)
    beside = np.union1d(beside, body.columns[~is_column & body.cells.any(axis=0)])
    if len(body.rows):
        beside = _filled_between(sheet, beside, body.rows[0], body.rows[-1])
        if len(beside):
            letters = listing(list(map(column_letters, beside.tolist())), 6)
            warnings.append(
                f"the cells in column {letters} are left out, as notes beside the table."
            )
    names = header.names and [header.names[column] for column in np.flatnonzero(is_column)]
    body = _only_columns(body, is_column)
    return Region(body, heading.select(_ALL, is_column), names, warnings, larger_table)


def _only_columns(grid: Grid, is_kept: np.ndarray) -> Grid:
    """Without the rows that are then empty."""
    return grid.select(np.flatnonzero(grid.cells[:, is_kept].any(axis=1)), is_kept)


def _filled_between(sheet: Grid, columns: np.ndarray, first_row: int, last_row: int) -> np.ndarray:
    rows = (sheet.rows >= first_row) & (sheet.rows <= last_row)
    return columns[sheet.cells[rows][:, sheet.columns.searchsorted(columns)].any(axis=0)]


def _likely_columns(sheet: Grid, layout: Layout) -> np.ndarray:
    """Empty columns part a sheet into blocks. One that is much shorter than the table is a note."""
    is_own = own_cells(sheet.cells)
    # A title or a footnote is alone in its row, and says nothing about the columns.
    in_rows = is_own[is_own.sum(axis=1) > 1]
    if len(in_rows) < 2 < len(is_own) - len(in_rows) or not len(in_rows):
        in_rows = is_own
    counts = in_rows.sum(axis=0)
    used = np.flatnonzero(counts)
    is_likely = np.zeros(len(counts), bool)
    known = {*map(loosely, layout.known_names)}
    for block in np.split(used, np.flatnonzero(np.diff(sheet.columns[used]) > 1) + 1):
        is_full = 2 * counts[block].max() >= counts.max()
        is_spread = counts[block].max() > 1 and in_rows[len(in_rows) // 2 :, block].any()
        top = sheet.texts_of(sheet.cells[:_ROWS_COMPARED, block].ravel())
        is_likely[block] = is_full or is_spread or not known.isdisjoint(map(loosely, top))
    # A column may have nothing but its name.
    return _first_to_last(is_likely) & (counts > 0)


def _first_to_last(flags: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(flags) & np.maximum.accumulate(flags[::-1])[::-1]


def _are_columns(body: Grid, names: list[str] | None) -> np.ndarray:
    """One without a name must be mostly filled, as an index is. Others hold remarks on rows."""
    counts = own_cells(body.cells).sum(axis=0)
    if names is None:
        return counts > 0
    is_named = np.array(list(map(bool, names)))
    # A name that is merged over two columns, as its values are, names one.
    continues = np.array([False, *(left == right for left, right in pairwise(names))])
    is_column = is_named | (2 * counts > len(body.rows)) | (_first_to_last(is_named) & (counts > 0))
    return is_column & ~(continues & (counts == 0))


def _repeat(body: Grid, heading: Grid) -> np.ndarray:
    """Which rows repeat one of the header, as they do on each page of a report."""
    repeats = np.zeros(len(body.rows), bool)
    for cells in heading.cells:
        texts = heading.texts_of(cells)
        if not any(map(is_text, texts)):
            continue  # A sample may have the same numbers.
        rows = np.arange(len(body.rows))
        for column, text in enumerate(texts):
            rows = rows[to_mask(pc.equal(body.texts.take(body.cells[rows, column]), text))]
        repeats[rows] = True
    return repeats


def _start_of_second_table(body: Grid) -> int | None:
    """After an empty row, it has words above numbers where the first table has numbers."""
    after_gaps = np.flatnonzero(np.diff(body.rows) > 1) + 1
    for start in after_gaps[:_MOST_GAPS_LOOKED_AT].tolist():
        above = body.kinds[body.cells[max(start - _ROWS_COMPARED, 0) : start]]
        has_numbers = (above == Kind.NUMBER).any(axis=0) & (above != Kind.TEXT).all(axis=0)
        # The table may have a title of its own.
        row = start + int(own_cells(body.cells[start]).sum() == 1)
        if row + 1 >= len(body.rows):
            return None
        texts = body.texts_of(body.cells[row])
        filled = [text for text in texts if text]
        are_names = len(set(filled)) == len(filled) > 1 and all(map(is_text, filled))
        if are_names and (np.array(list(map(bool, texts))) & has_numbers).any():
            is_header = (body.kinds[body.cells[row + 1]] == Kind.NUMBER).any()
            if is_header:
                return start
    return None


def _are_remarks(body: Grid) -> np.ndarray:
    """Headings that are merged across the table, and the footnotes below it."""
    height, width = body.cells.shape
    if not height:
        return np.zeros(0, bool)
    kinds = body.kinds[body.cells]
    is_own = own_cells(body.cells) & (kinds != Kind.UNSAVED)
    counts = is_own.sum(axis=1)
    is_remark = (counts == 1) & ((kinds == Kind.TEXT).sum(axis=1) > max(width // 2, 1))
    usual_count = np.ceil(np.median(counts))
    is_sparse = 2 * counts <= usual_count
    is_lone_text = (counts == 1) & (kinds == Kind.TEXT).any(axis=1) & (usual_count >= _WIDE_ROW)
    # Even in a narrow table, a footnote may have a second cell, as Source: has.
    may_be_footnote = is_sparse | (counts <= 2)
    end = height
    while end > max(height - _MOST_FOOTNOTES, 1) and may_be_footnote[end - 1]:
        end -= 1
    for row in range(end, height):
        are_sparse = bool(is_sparse[row:].all())
        if (are_sparse and is_lone_text[row]) or _starts_footnotes(
            body, row, is_own[row], are_sparse=are_sparse
        ):
            is_remark[row:] = True
            break
    return is_remark


def _starts_footnotes(body: Grid, row: int, is_own: np.ndarray, *, are_sparse: bool) -> bool:
    """`are_sparse` says that from this row on, all have far fewer cells than a sample."""
    column = int(is_own.argmax())
    *others, text = body.texts_of(body.cells[max(row - _ROWS_COMPARED, 0) : row + 1, column])
    others = [other for other in others if other not in MISSING]
    if not is_text(text) or text in others:
        return False
    # Where rows stand apart throughout, a gap says nothing.
    *earlier_gaps, has_gap = np.diff(body.rows[max(row - 2, 0) : row + 1]) > 1
    is_detached = bool(has_gap) and not any(earlier_gaps)
    is_marked = bool(_OPENS_A_FOOTNOTE.match(text)) or text.endswith(":")
    most_words = max((len(other.split()) for other in others), default=0)
    is_below_sentences = most_words >= _WORDS_IN_A_SENTENCE
    if not are_sparse:
        return is_marked and is_detached
    if is_detached or is_below_sentences:
        return is_detached
    if is_own.sum() > 1:
        return is_marked  # Totals are told later, by their numbers.
    is_total = re.match(OPENS_WITH_SUMMARY, text) and Kind.UNSAVED in body.kinds[body.cells[row]]
    is_below_values = bool(others) and all(map(is_value, others))
    is_wordy = len(text.split()) > most_words + 2
    return bool(is_marked or is_total or is_below_values or is_wordy)
