"""Works out a map file's layout. The right one is the one that gives paths that exist."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from feedline.config.schema import Auto, DatasetConfig
from feedline.data.formats.lists.listed_paths import ListedPaths
from feedline.data.formats.lists.separators import (
    SEPARATORS,
    WHOLE_LINE,
    split_lines,
    without_empty_cells,
)
from feedline.data.formats.tables.column_names import (
    dropped_columns,
    find_optional_column,
    find_targets,
)
from feedline.data.formats.tables.text.header import map_file_heading
from feedline.data.formats.tables.text.pieces import TextFile
from feedline.data.formats.tables.text.records import Record
from feedline.data.targets.label_forms import LabelForm, label_form
from feedline.data.targets.point_names import are_point_names
from feedline.errors import FeedlineError, listing

_PATH_NAME = re.compile(r"(?i)(.*[\W_])?(id|path|file|filename|filepath|image|img)")
_LABEL_NAME = re.compile(r"(?i)labels?|class|target|category")
_FLAGS = {"0", "1", "0.0", "1.0", "true", "false"}
_HEAD_BYTES = 2**16
_ROWS_LOOKED_AT = 50
_COLUMNS_LOOKED_AT = 100


@dataclass(frozen=True)
class MapLayout:
    separator: str
    #: Whether tabs line the labels up, so that several in a row are one separator.
    is_aligned: bool
    #: The lines before the first sample.
    skip_lines: int
    #: A name for each column. Without a header, it is the column's position.
    names: list[str]
    path_column: int
    #: Whether a line has as many cells after its path as it has labels. It has no columns then.
    lists_labels: bool
    label_columns: list[int]
    #: The column of `split.group` or `split.time`.
    split_column: int | None
    notes: list[str]


def infer_layout(
    file: TextFile, paths: ListedPaths, config: DatasetConfig, header: Auto | bool
) -> MapLayout:
    head = file.head(_HEAD_BYTES)
    rows_by_separator = {
        separator: list(islice(split_lines(head, separator), _ROWS_LOOKED_AT))
        for separator in SEPARATORS
    }
    separator, path_column = _find_paths(rows_by_separator, file, paths)
    rows = rows_by_separator[separator]
    is_aligned = separator == "\t" and all(map(_is_path_and_one_label, rows))
    if is_aligned:
        rows = [without_empty_cells(row) for row in rows]
    with_files = [index for index, row in enumerate(rows) if paths.has_file(row.cell(path_column))]
    samples = [rows[index] for index in with_files]

    heading = _find_heading(rows, with_files[0], path_column, header)
    width = max(row.width for row in samples)
    has_names = bool(heading) and heading[-1].width == width
    names = heading[-1].cells[:width] if has_names else [str(column) for column in range(width)]
    split_name = find_optional_column(config.group or config.time, names)

    has_columns = has_names or path_column > 0 or bool(config.target) or bool(split_name)
    lists_labels = not has_columns and _lists_labels(samples, width, label_form(config))
    label_names: list[str] = []
    notes: list[str] = []
    if config.has_target and not lists_labels:
        label_names, notes = _choose_labels(names, path_column, samples, file, config)
    return MapLayout(
        separator=separator,
        is_aligned=is_aligned,
        skip_lines=heading[-1].last_line if heading else 0,
        names=names,
        path_column=path_column,
        lists_labels=lists_labels,
        label_columns=[names.index(name) for name in label_names],
        split_column=None if split_name is None else names.index(split_name),
        notes=notes,
    )


def _find_paths(
    rows_by_separator: dict[str, list[Record]], file: TextFile, paths: ListedPaths
) -> tuple[str, int]:
    """The separator, and the column, that lead to files best."""
    if not rows_by_separator[WHOLE_LINE]:
        raise FeedlineError(f"{file.path} is empty. Each line needs a path and a label.")
    scores = {}
    for separator, rows in rows_by_separator.items():
        if separator != WHOLE_LINE:
            rows = [row for row in rows if len(row.cells) > 1]
        width = max((len(row.cells) for row in rows), default=0)
        for column in range(min(width, _COLUMNS_LOOKED_AT)):
            scores[separator, column] = _score_as_paths(rows, column, paths)
    best = max(scores, key=scores.__getitem__)
    has_files, _, _ = scores[best]
    if has_files:
        return best
    likeliest_separator, _ = next(iter(scores))
    row = rows_by_separator[likeliest_separator][-1]
    raise FeedlineError(
        f"None of the first files that {file.path} lists exists. Line {row.line} leads to "
        f"{paths.complete(row.cells[0])}. Relative paths start from the map file's folder, or from "
        "dataset.root; dataset.extension=.jpg completes a bare id."
    )


def _score_as_paths(rows: list[Record], column: int, paths: ListedPaths) -> tuple[bool, bool, int]:
    """Whether a column leads to files, whether it is also named like paths, and to how many."""
    files = {row.cell(column) for row in rows if paths.has_file(row.cell(column))}
    # With bare ids, a column of row numbers or of labels leads to files too, so the name counts.
    has_path_name = bool(_PATH_NAME.fullmatch(rows[0].cell(column)))
    has_half_of_the_files = 2 * len(files) >= len(rows) - 1
    return bool(files), has_path_name and has_half_of_the_files, len(files)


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


def _lists_labels(samples: list[Record], width: int, form: LabelForm) -> bool:
    """Whether lines without a header have a cell for each of their labels."""
    if width > 2 and _are_flags(samples, range(1, width)):
        return False
    if form is LabelForm.ANY:
        widths_with_labels = {row.width for row in samples} - {1}
        return len(widths_with_labels) > 1
    return form is LabelForm.LABEL_LIST


def _choose_labels(
    names: list[str], path_column: int, samples: list[Record], file: TextFile, config: DatasetConfig
) -> tuple[list[str], list[str]]:
    """The names of the label columns, and a note if they were one choice of several."""
    if config.target is not None:
        return find_targets(config.target, names, default=""), []
    not_labels = {"", names[path_column], *dropped_columns(names, config, keeps_time=False)}
    candidates = [name for name in names if name not in not_labels]
    if not candidates:
        raise FeedlineError(f"{file.path} lists paths without labels. Each line needs both.")
    form = label_form(config)
    if form is LabelForm.NUMBER_ROW or are_point_names(candidates):
        return candidates, []
    named_like_labels = [name for name in candidates if _LABEL_NAME.fullmatch(name)]
    are_flags = _are_flags(samples, map(names.index, candidates))
    if not named_like_labels and (form.takes_several_columns or are_flags):
        return candidates, []
    chosen = (named_like_labels or candidates)[-1]
    if len(candidates) == 1:
        return [chosen], []
    note = f"The labels are column {chosen}, out of {listing(candidates)} (dataset.target)."
    return [chosen], [note]


def _are_flags(rows: list[Record], columns: Iterable[int]) -> bool:
    return {row.cell(column).casefold() for column in columns for row in rows} <= _FLAGS
