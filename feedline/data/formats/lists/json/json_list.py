"""A list of images as JSON or JSON lines. Its fields are columns, as in a map file."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from feedline.config.schema import DatasetConfig
from feedline.data.formats.infer.labels import CELL_SEPARATOR
from feedline.data.formats.lists.columns import (
    COLUMNS_LOOKED_AT,
    LABEL_WORD,
    ROWS_LOOKED_AT,
    Columns,
    ListHead,
)
from feedline.data.formats.lists.image_list import ImageList, Line, NoImagesListed, line_from
from feedline.data.formats.lists.json.manifest import Manifest, is_manifest_entry
from feedline.data.formats.lists.json.records import Entries, FlatRecord, as_cell, flatten, readings
from feedline.data.formats.lists.list_text import ListText
from feedline.data.formats.lists.listed_paths import ListedPaths, score_as_paths
from feedline.data.formats.tables.text.records import Record
from feedline.data.targets.label_forms import LABEL_SEPARATOR
from feedline.errors import FeedlineError
from feedline.files.json_text import parse_json

# Fields are taken from so many records, since the first may have no label yet.
_RECORDS_FOR_FIELDS = 10_000
_MOST_READINGS = 30
# Annotation programs export these beside the labels that people chose.
_NOT_THE_ANSWER = re.compile(r"(?i)predict|draft")
# What a catalogue says about an image's file is no label.
_ABOUT_THE_FILE = re.compile(r"(?i)(image_)?id|width|height|license|date_captured|.*url")


class _PathField(NamedTuple):
    name: str
    leads_mostly_to_files: bool


def open_json(text: ListText, ways: Sequence[ListedPaths], config: DatasetConfig) -> ImageList:
    def entries_of_lines() -> Iterator[Any]:
        for number, line in text.numbered_lines():
            yield parse_json(line, f"{text.path}, line {number:,}")

    if _has_an_entry_on_each_line(text):
        first_entries = list(islice(entries_of_lines(), ROWS_LOOKED_AT))
        choices: list[Entries] = [entries_of_lines]
    else:
        document = parse_json(text.document(), text.path)
        first_entries = [document]
        choices = list(islice(readings(document), _MOST_READINGS))
    if any(map(is_manifest_entry, first_entries)):
        return Manifest(text, ways, config)
    return open_entries(text.path, choices, ways, config)


def open_entries(
    file: Path, choices: Sequence[Entries], ways: Sequence[ListedPaths], config: DatasetConfig
) -> ImageList:
    """Of these readings of the file, the first with a field that leads to images."""
    for paths in ways:
        fitting = [
            (entries, field) for entries in choices if (field := _path_field(entries, paths))
        ]
        if fitting:
            entries, field = max(fitting, key=lambda choice: choice[1].leads_mostly_to_files)
            return JsonList(file, entries, field.name, paths, config)
    raise NoImagesListed(
        f"No field of the first entries in {file} leads to an image that exists. Relative "
        "paths start from the file's folder, or from dataset.root."
    )


class JsonList(ImageList):
    unit = "entry"

    def __init__(
        self,
        file: Path,
        entries: Entries,
        path_name: str,
        paths: ListedPaths,
        config: DatasetConfig,
    ) -> None:
        self._entries = entries
        records = list(map(flatten, islice(entries(), _RECORDS_FOR_FIELDS)))
        values_of: dict[str, list[Any]] = {}
        for record in records:
            for name, value in record.items():
                values_of.setdefault(name, []).append(value)
        if len(values_of) > config.max_columns:
            raise FeedlineError(
                f"{file} has more fields than dataset.max_columns={config.max_columns}."
            )
        asked_for = {path_name, *config.drop, *config.split_columns}
        self._names = [
            name
            for name in values_of
            if config.target or name in asked_for or not _ABOUT_THE_FILE.fullmatch(name)
        ]
        self._vector_lengths = {name: _vector_length(values) for name, values in values_of.items()}
        self.array_names = {
            name for name, values in values_of.items() if any(type(one) is list for one in values)
        }
        path_column = self._names.index(path_name)
        rows = islice(self._rows(), ROWS_LOOKED_AT)
        head = ListHead(
            names=self._names,
            has_names=True,
            path_column=path_column,
            samples=[row for row in rows if paths.has_file(row.cells[path_column])],
            paths=paths,
            all_rows=self._rows,
            likeliest_label=_likeliest_label(self._names, path_column),
        )
        super().__init__(file, head)

    def lines(self, columns: Columns) -> Iterator[Line]:
        paths = self.head.paths.for_all_lines()
        for row in self._rows():
            if not (row.cells[columns.path] or columns.are_inputs):
                raise FeedlineError(
                    f"{self.file}, entry {row.line:,} has no {self._names[columns.path]}."
                )
            yield line_from(row.line, row.cells, columns, paths)

    def label_names(self, columns: Columns) -> list[str]:
        """An array of numbers counts as a column for each."""
        names = []
        for name in columns.label_names:
            length = self._vector_lengths[name]
            prefix = f"{name}." if len(columns.labels) > 1 else ""
            names += [f"{prefix}{index}" for index in range(length)] or [name]
        return names

    def label_separator(self, columns: Columns) -> str | None:
        has_arrays = any(name in self.array_names for name in columns.label_names)
        return LABEL_SEPARATOR if has_arrays else None

    def _rows(self) -> Iterator[Record]:
        for number, entry in enumerate(self._entries(), 1):
            record = flatten(entry)
            yield Record(number, number, [self._cell(record, name) for name in self._names])

    def _cell(self, record: FlatRecord, name: str) -> str:
        value = record.get(name)
        if length := self._vector_lengths[name]:
            numbers = value if isinstance(value, list) else [value] * length
            return CELL_SEPARATOR.join(map(as_cell, numbers))
        return as_cell(value).strip()


def _has_an_entry_on_each_line(text: ListText) -> bool:
    """In a document, either the first line is the only one, or it ends in the midst of a value."""
    lines = text.numbered_lines()
    try:
        _, first_line = next(lines)
        parse_json(first_line, text.path)
    except FeedlineError:
        return False
    return next(lines, None) is not None


def _path_field(entries: Entries, paths: ListedPaths) -> _PathField | None:
    records = list(map(flatten, islice(entries(), ROWS_LOOKED_AT)))
    # An array of images is a member of something else, such as a class or a part.
    names = {name: None for record in records for name in record if not _has_many(record[name])}
    scores = {}
    for column, name in enumerate(islice(names, COLUMNS_LOOKED_AT)):
        cells = [as_cell(record.get(name)) for record in records]
        scores[name] = score_as_paths(cells, column, name, paths)
    best = max(scores, key=scores.__getitem__, default=None)
    if best is None or not scores[best][0]:
        return None
    return _PathField(best, 2 * scores[best][2] > len(records))


def _has_many(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 1


def _likeliest_label(names: list[str], path_column: int) -> int | None:
    """A field that is named like a label: the one that ends so, and a name before a number."""
    rank_of = {
        column: (bool(LABEL_WORD.search(name.rpartition(".")[2])), not name.endswith("id"))
        for column, name in enumerate(names)
        if column != path_column and LABEL_WORD.search(name) and not _NOT_THE_ANSWER.search(name)
    }
    return max(rank_of, key=rank_of.__getitem__, default=None)


def _vector_length(values: list[Any]) -> int:
    """Of a field that always has as many flags or measurements. It is 0 for a list of classes."""
    arrays = [value for value in values if value is not None]
    lengths = {len(array) if isinstance(array, list) else 0 for array in arrays}
    if len(lengths) != 1 or min(lengths) < 2:
        return 0
    numbers = [number for array in arrays for number in array]
    if not all(isinstance(number, int | float) for number in numbers):
        return 0
    has_floats = any(isinstance(number, float) for number in numbers)
    return min(lengths) if has_floats or set(numbers) <= {0, 1} else 0
