"""Reads lines of a path and a label. The right layout is the one that gives paths that exist."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal

from feedline.config.schema import DatasetConfig
from feedline.data.fields.image.decoding import EXTENSIONS
from feedline.data.formats.tables.column_names import dropped_columns, find_targets, named_column
from feedline.data.formats.tables.text.pieces import TextFile
from feedline.data.formats.tables.text.records import Record, records
from feedline.data.targets.point_names import are_point_names
from feedline.errors import FeedlineError, listing

_ENDING = "|".join(map(re.escape, EXTENSIONS))
# Ways to cut a line at blanks, into two cells or one.
_PATTERNS = {
    "last word": re.compile(r'(.+?)\s+("[^"]*"|\S+(?:(?<=,)\s+\S+)*)'),
    "after the extension": re.compile(rf"(?i)(.+(?:{_ENDING}))\s+(\D.*)"),
    "first word": re.compile(r"(\S+)\s+(.+)"),
    "whole line": re.compile(r"(.+)"),
}
# The rarer character first, since a path may hold the commoner ones.
_SEPARATORS = ("\t", "|", ";", ",", *_PATTERNS)
_PATH_NAME = re.compile(r"(?i)(.*[\W_])?(id|path|file|filename|filepath|image|img)")
_LABEL_NAME = re.compile(r"(?i)labels?|class|target|category")
_LOOKED_AT = 50


@dataclass(frozen=True)
class Line:
    number: int
    path: str
    labels: list[str]
    #: Its cell in the column of `split.group` or `split.time`.
    of_split: str | None = None


class MapReader:
    """`resolve` turns what a line says into a path."""

    def __init__(
        self,
        file: TextFile,
        resolve: Callable[[str], str],
        config: DatasetConfig,
        header: Literal["auto"] | bool,
    ) -> None:
        self._file, self._resolve, self._is_aligned = file, resolve, False
        self.notes: list[str] = []
        head = file.head(2**16)
        self._separator, self._column = self._layout(head)
        rows = list(islice(_split(head, self._separator, 1), _LOOKED_AT))
        # Tabs that line the labels up are one separator, however many they are.
        self._is_aligned = self._separator == "\t" and all(
            sum(map(bool, one.cells)) <= 2 and one.cells[0] for one in rows
        )
        rows = list(map(self._tidy, rows))
        found = [at for at, row in enumerate(rows) if self._has_file(row, self._column)]
        above = rows[:1] if header is True else []
        if header == "auto" or (header and found[0] > 1):
            above = _above_the_rows(rows, found[0], self._column) or above
        self._skip_lines = above[-1].last_line if above else 0
        self._width = max(rows[at].width for at in found)
        names = above[-1].cells[: above[-1].width] if above else []
        if not (has_names := len(names) == self._width):
            names = list(map(str, range(self._width)))
        of_split = named_column(config.group or config.time, names)
        self.split_at = None if of_split is None else names.index(of_split)
        examples = [rows[at] for at in found]
        is_ragged = len({row.width for row in examples} - {1}) > 1 and config.task == "auto"
        #: Whether a line has as many cells as it has labels.
        self.lists_labels = not (has_names or self._column or config.target or of_split) and (
            (is_ragged or config.task == "multilabel")
            and not (self._width > 2 and _are_flags(examples, range(1, self._width)))
        )
        self._labels_at: list[int] = []
        if config.has_target and not self.lists_labels:
            self._labels_at = self._label_columns(names, examples, config)
        self.label_names = [names[at] for at in self._labels_at]

    def lines(self) -> Iterator[Line]:
        for piece in self._file.pieces(None, self._skip_lines):
            for row in map(self._tidy, _split(self._file.text(piece), self._separator, piece.line)):
                if not row.cells[0].startswith("#") or self._has_file(row, self._column):
                    yield self._line(row)

    def _line(self, row: Record) -> Line:
        cells, place = row.cells[: row.width], f"{self._file.path}, line {row.line:,}"
        if self._width == 2 < len(cells) and not self._column and not self._exists(cells[0]):
            cells = [self._separator.join(cells[:-1]), cells[-1]]  # The separator is in the path.
        if cells[-1].lower().endswith(EXTENSIONS) and self._exists(" ".join(cells)):
            cells = [" ".join(cells)]  # A path with a blank, and no label.
        if row.last_line > row.line:
            raise FeedlineError(f"{place}: a quote runs on into the next line.")
        if self.lists_labels:
            return Line(row.line, self._resolve(cells[0]), [",".join(filter(None, cells[1:]))])
        is_short = len(self._labels_at) > 1 and len(row.cells) < self._width
        if is_short or not self._column < len(cells) <= self._width:
            raise FeedlineError(
                f"{place}: {len(cells)} fields, where the others have {self._width}. "
                "Each line needs a path and as many labels, unless dataset.task=multilabel."
            )
        cells += [""] * (self._width - len(cells))
        labels = [cells[at] for at in self._labels_at]
        of_split = None if self.split_at is None else cells[self.split_at]
        return Line(row.line, self._resolve(cells[self._column]), labels, of_split)

    def _layout(self, head: str) -> tuple[str, int]:
        found = {one: list(islice(_split(head, one, 1), _LOOKED_AT)) for one in _SEPARATORS}
        if not found["whole line"]:
            raise FeedlineError(f"{self._file.path} is empty. Each line needs a path and a label.")
        scores = {}
        for separator, rows in found.items():
            rows = [row for row in rows if len(row.cells) > 1 or separator == "whole line"]
            for column in range(min(max((len(row.cells) for row in rows), default=0), 100)):
                files = {row.cells[column] for row in rows if self._has_file(row, column)}
                # With bare ids, a column of row numbers or of labels leads to files too.
                is_named = any(map(_PATH_NAME.fullmatch, rows[0].cells[column : column + 1]))
                scores[separator, column] = (
                    bool(files),
                    is_named and 2 * len(files) >= len(rows) - 1,
                    len(files),
                )
        best = max(scores, key=scores.__getitem__)
        if not scores[best][0]:
            row = found[next(iter(scores))[0]][-1]
            raise FeedlineError(
                f"None of the first files that {self._file.path} lists exists. Line {row.line} "
                "leads "
                f"to {self._resolve(row.cells[0])}. Relative paths start from the map file's "
                "folder, "
                "or from dataset.root; dataset.extension=.jpg completes a bare id."
            )
        return best

    def _label_columns(
        self, names: list[str], rows: list[Record], config: DatasetConfig
    ) -> list[int]:
        if config.target is not None:
            return [names.index(name) for name in find_targets(config.target, names, "")]
        dropped = {"", names[self._column], *dropped_columns(names, config, keeps_time=False)}
        if not (others := [name for name in names if name not in dropped]):
            raise FeedlineError(
                f"{self._file.path} lists paths without labels. Each line needs both."
            )
        named = [name for name in others if _LABEL_NAME.fullmatch(name)]
        columns = [names.index(name) for name in others]
        takes_several = config.task in ("multilabel", "regression") or _are_flags(rows, columns)
        if config.task == "keypoints" or are_point_names(others) or (takes_several and not named):
            return columns
        chosen = (named or others)[-1]
        if len(others) > 1:
            self.notes.append(
                f"The labels are column {chosen}, out of {listing(others)} (dataset.target)."
            )
        return [names.index(chosen)]

    def _tidy(self, row: Record) -> Record:
        return replace(row, cells=list(filter(None, row.cells))) if self._is_aligned else row

    def _has_file(self, row: Record, column: int) -> bool:
        return column < len(row.cells) and self._exists(row.cells[column])

    def _exists(self, cell: str) -> bool:
        return bool(cell) and os.path.isfile(self._resolve(cell))  # noqa: PTH113 (a Path may raise)


def _are_flags(rows: list[Record], columns: Iterable[int]) -> bool:
    cells = {"".join(row.cells[at : at + 1]).casefold() for at in columns for row in rows}
    return cells <= {"0", "1", "0.0", "1.0", "true", "false"}


def _split(text: str, separator: str, first_line: int) -> Iterator[Record]:
    if separator not in _PATTERNS:
        yield from records(text, separator, first_line)
        return
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), first_line):
        match = _PATTERNS[separator].fullmatch(line.strip())
        if not match and separator == "after the extension":
            match = _PATTERNS["last word"].fullmatch(line.strip())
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
