"""Works out a map file's layout. The right one is the one that gives paths that exist."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from feedline.config.schema import Auto, DatasetConfig
from feedline.data.formats.images.names import is_image_name
from feedline.data.formats.lists.columns import COLUMNS_LOOKED_AT, ROWS_LOOKED_AT
from feedline.data.formats.lists.image_list import NoImagesListed
from feedline.data.formats.lists.list_text import ListText
from feedline.data.formats.lists.listed_paths import ListedPaths, is_path_name, score_as_paths
from feedline.data.formats.lists.text.separators import (
    CUTS_AT_A_BLANK,
    DELIMITERS,
    SEPARATORS,
    WHOLE_LINE,
    split_lines,
    without_empty_cells,
)
from feedline.data.formats.tables.cells import is_number
from feedline.data.formats.tables.text.header import map_file_heading
from feedline.data.formats.tables.text.pieces import BLANKS
from feedline.data.formats.tables.text.records import Record
from feedline.data.targets.label_forms import LabelForm, label_form
from feedline.errors import FeedlineError
from feedline.files.names.parts import are_part_names

_HEAD_BYTES = 2**16


@dataclass(frozen=True)
class MapLayout:
    separator: str
    #: Whether tabs line the labels up, so that several in a row are one separator.
    is_aligned: bool
    path_column: int
    paths: ListedPaths
    #: The titles and the header.
    heading: list[Record]
    #: The first rows that lead to a file.
    samples: list[Record]
    width: int
    #: Whether a header that comes again, as in joined files, is passed over.
    skips_headers: bool = False

    @property
    def names(self) -> list[str] | None:
        """Those in the header, if there is one with a name for each column."""
        if not self.heading:
            return None
        header = self.heading[-1]
        names = header.cells[: header.width]
        if self.separator == BLANKS and self.path_column == 0 and len(names) == self.width - 1:
            return ["image", *names]  # Lists of attributes have no name above the paths.
        return names if len(names) == self.width else None


def infer_layout(
    file: ListText, ways: Sequence[ListedPaths], config: DatasetConfig, header: Auto | bool
) -> MapLayout:
    text = file.head(_HEAD_BYTES)
    rows_of = {
        separator: list(islice(split_lines(text, separator), ROWS_LOOKED_AT))
        for separator in SEPARATORS
        if separator != BLANKS or not config.reads_as_version_1
    }
    if not rows_of[WHOLE_LINE]:
        raise NoImagesListed(f"{file.path} is empty. Each line needs a path and a label.")
    for paths in ways:
        if found := _find_paths(rows_of, paths, prefers_tables=config.reading_version >= 3):
            break
    else:
        raise _no_files(file, rows_of, ways[0])
    separator, path_column = found
    if not config.reads_as_version_1:
        rows_of = {one: _distinct(rows) for one, rows in rows_of.items()}
    rows = rows_of[separator]
    if config.reading_version >= 3:
        rows = _without_first_blanks(rows, path_column, paths)
    layout = _layout(rows, separator, path_column, paths, header)
    if separator in CUTS_AT_A_BLANK and BLANKS in rows_of:
        layout = _in_columns(layout, rows_of[BLANKS], config, header) or layout
    if layout.width > config.max_columns:
        raise FeedlineError(
            f"{file.path} has {layout.width:,} columns, more than "
            f"dataset.max_columns={config.max_columns}."
        )
    if config.reads_as_version_1:
        return layout
    return replace(layout, width=_width_with_blank_columns(layout), skips_headers=True)


def _find_paths(
    rows_of: dict[str, list[Record]], paths: ListedPaths, *, prefers_tables: bool
) -> tuple[str, int] | None:
    """The separator, and the column, that lead to files best."""
    scores = {}
    for separator, rows in rows_of.items():
        rows = _rows_cut_by(separator, rows)
        width = max((len(row.cells) for row in rows), default=0)
        for column in range(min(width, COLUMNS_LOOKED_AT)):
            cells = [row.cell(column) for row in rows]
            scores[separator, column] = score_as_paths(cells, column, cells[0], paths)
    # Where a cell is blank, a cut at the first blank finds more files, but in two columns.
    tables = [one for one in DELIMITERS if prefers_tables and _are_table_rows(rows_of[one])]
    # Cutting at every blank would cut paths too, so it is the last resort.
    best = max(
        scores, key=lambda cut: (scores[cut][0], cut[0] != BLANKS, cut[0] in tables, scores[cut])
    )
    has_files, _, _ = scores[best]
    return best if has_files else None


def _are_table_rows(rows: list[Record]) -> bool:
    counts = {len(row.cells) for row in rows}
    return len(counts) == 1 and min(counts) > 2


def _rows_cut_by(separator: str, rows: list[Record]) -> list[Record]:
    return rows if separator == WHOLE_LINE else [row for row in rows if len(row.cells) > 1]


def _no_files(file: ListText, rows_of: dict[str, list[Record]], paths: ListedPaths) -> Exception:
    rows = next(filter(None, (_rows_cut_by(*item) for item in rows_of.items())))
    row = rows[-1]
    names_paths = any(map(is_path_name, row.cells)) and not any(map(is_image_name, row.cells))
    if len(rows_of[WHOLE_LINE]) == 1 and names_paths:
        return NoImagesListed(f"{file.path} has a header, but no line below it.")
    return NoImagesListed(
        f"None of the first files that {file.path} lists exists. Line {row.line} leads to "
        f"{paths.complete(row.cells[0][:300])}, and no image nearby has such a name. Relative "
        "paths start from the map file's folder, or from dataset.root; dataset.extension=.jpg "
        "completes a bare id."
    )


def _distinct(rows: list[Record]) -> list[Record]:
    """A header that comes again would seem to hold a label, since its last cell does too."""
    seen: set[tuple[str, ...]] = set()
    kept = []
    for row in rows:
        cells = tuple(cell.removeprefix("\ufeff").strip('"') for cell in row.cells)
        if cells not in seen:
            kept.append(row)
        seen.add(cells)
    return kept


def _without_first_blanks(rows: list[Record], path_column: int, paths: ListedPaths) -> list[Record]:
    """Lines without an image that follow the header are samples, and no part of the heading."""
    first = next(index for index, row in enumerate(rows) if paths.has_file(row.cell(path_column)))
    above = [index for index in range(first) if rows[index].cell(path_column)]
    if not above or rows[above[-1]].width < max(rows[first].width, 3):
        return rows
    return [*rows[: above[-1] + 1], *rows[first:]]


def _layout(
    rows: list[Record], separator: str, path_column: int, paths: ListedPaths, header: Auto | bool
) -> MapLayout:
    is_aligned = separator == "\t" and all(map(_is_path_and_one_label, rows))
    if is_aligned:
        rows = [without_empty_cells(row) for row in rows]
        path_column = min(path_column, 1)
    with_files = [index for index, row in enumerate(rows) if paths.has_file(row.cell(path_column))]
    heading = _find_heading(rows, with_files[0], path_column, header)
    samples = [rows[index] for index in with_files]
    width = max(row.width for row in samples)
    return MapLayout(separator, is_aligned, path_column, paths, heading, samples, width)


def _in_columns(
    layout: MapLayout, rows: list[Record], config: DatasetConfig, header: Auto | bool
) -> MapLayout | None:
    """The layout with a column for each word, where the words are not one label such as big cat."""
    lines = {row.line for row in layout.samples}
    samples = [row for row in rows if row.line in lines]
    widths = {len(row.cells) for row in samples}
    if len(widths) != 1 or min(widths) < 3:
        return None
    path_column = 0 if layout.path_column == 0 else min(widths) - 1
    whole_paths = [row.cell(layout.path_column) for row in layout.samples]
    if whole_paths != [row.cells[path_column] for row in samples]:
        return None
    by_words = _layout(rows, BLANKS, path_column, layout.paths, header)
    others = [[row.cells[column] for row in samples] for column in range(min(widths))]
    del others[path_column]
    has_full_header = bool(by_words.heading) and by_words.heading[-1].width == by_words.width
    if has_full_header or any(map(are_part_names, others)):
        return by_words
    if any(all(map(is_image_name, cells)) for cells in others):
        return by_words
    are_numbers = all(is_number(cell, "point") for cells in others for cell in set(cells))
    wants_one_label = label_form(config) in (LabelForm.ANY, LabelForm.ONE_LABEL)
    return by_words if are_numbers and (wants_one_label or by_words.names) else None


def _width_with_blank_columns(layout: MapLayout) -> int:
    """The first rows may leave the last column blank, as the test rows do with their label."""
    header_width = layout.heading[-1].width if layout.heading else 0
    has_its_cells = all(len(row.cells) >= header_width for row in layout.samples)
    return max(layout.width, header_width) if has_its_cells else layout.width


def _is_path_and_one_label(row: Record) -> bool:
    return bool(row.cells[0]) and sum(map(bool, row.cells)) <= 2


def _find_heading(
    rows: list[Record], first_with_file: int, path_column: int, header: Auto | bool
) -> list[Record]:
    """The titles and the header. With `dataset.header=true`, they are at least the first row."""
    if header == "auto":
        return map_file_heading(rows, first_with_file, path_column)
    if not header:
        return []
    if first_with_file > 1:
        return map_file_heading(rows, first_with_file, path_column) or rows[:1]
    return rows[:1]
