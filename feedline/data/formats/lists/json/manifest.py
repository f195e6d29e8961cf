"""A MindSpore manifest: a JSON object on each line, with an image, its labels and its usage."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from feedline.config.schema import DatasetConfig
from feedline.data.formats.lists.columns import ROWS_LOOKED_AT, Columns, ListHead, Training
from feedline.data.formats.lists.image_list import ImageList, Line
from feedline.data.formats.lists.json.records import as_cell
from feedline.data.formats.lists.list_text import ListText
from feedline.data.formats.lists.listed_paths import ListedPaths
from feedline.data.formats.tables.text.records import Record
from feedline.data.targets.label_forms import LABEL_SEPARATOR
from feedline.errors import FeedlineError
from feedline.files.json_text import parse_json
from feedline.files.names.parts import part_named


def is_manifest_entry(entry: Any) -> bool:
    if not isinstance(entry, dict) or not isinstance(entry.get("source"), str):
        return False
    return "usage" in entry or isinstance(entry.get("annotation"), list)


class Manifest(ImageList):
    def __init__(self, text: ListText, ways: Sequence[ListedPaths], config: DatasetConfig) -> None:
        self._text = text
        self._separator = "," if config.reads_as_version_1 else LABEL_SEPARATOR
        rows = list(islice(self._rows(), ROWS_LOOKED_AT))
        with_files = (way for way in ways if any(way.has_file(row.cells[0]) for row in rows))
        paths = next(with_files, ways[0])
        samples = [row for row in rows if paths.has_file(row.cells[0])]
        head = ListHead(["source", "label"], True, 0, samples, paths, self._rows)
        super().__init__(text.path, head)

    def columns(self, config: DatasetConfig, training: Training) -> Columns:
        return Columns(self.head.names, has_names=False, path=0, lists_labels=True)

    def label_separator(self, columns: Columns) -> str:
        return self._separator

    def lines(self, columns: Columns) -> Iterator[Line]:
        paths = self.head.paths.for_all_lines()
        for row in self._rows():
            source, label, usage = row.cells
            yield Line(row.line, paths.complete(source), label, part=part_named(usage) or usage)

    def _rows(self) -> Iterator[Record]:
        for number, text in self._text.numbered_lines():
            place = f"{self._text.path}, line {number:,}"
            entry = parse_json(text, place)
            try:
                source = as_cell(entry["source"])
                usage = entry.get("usage", "train").strip().lower()
                labels = [
                    as_cell(annotation["name"]) for annotation in entry.get("annotation") or []
                ]
            except (KeyError, TypeError, AttributeError) as error:
                raise FeedlineError(
                    f"{place} is no manifest entry with a source and annotation names: {error!r}"
                ) from None
            if usage != "inference":
                yield Record(number, number, [source, self._separator.join(labels), usage])
