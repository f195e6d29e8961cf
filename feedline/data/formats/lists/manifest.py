"""A MindSpore manifest: a JSON object on each line, with an image, its labels and its usage."""

import json
from collections.abc import Iterator

from feedline.data.formats.lists.listed_paths import ListedPaths
from feedline.data.formats.lists.map_lines import Line
from feedline.data.formats.tables.text.pieces import TextFile
from feedline.errors import FeedlineError
from feedline.files.part_names import part_named


def is_manifest(file: TextFile) -> bool:
    return file.head(1).lstrip().startswith('{"')


def read_manifest(file: TextFile, paths: ListedPaths, file_part: str) -> Iterator[tuple[str, Line]]:
    """Each line, after its part. Only in the training file does a line's usage give the part."""
    for number, text in _numbered_lines(file):
        try:
            entry = json.loads(text)
            path = paths.complete(entry["source"])
            usage = entry.get("usage", "train").lower()
            labels = [str(annotation["name"]) for annotation in entry.get("annotation") or []]
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise FeedlineError(
                f"{file.path}, line {number:,} is no manifest entry with a source and "
                f"annotation names: {error!r}"
            ) from None
        if usage == "inference":
            continue
        part = part_named(usage) if file_part == "train" else file_part
        if part is None:
            raise FeedlineError(f"{file.path}, line {number:,}: the usage {usage} is unknown.")
        yield part, Line(number, path, [",".join(labels)])


def _numbered_lines(file: TextFile) -> Iterator[tuple[int, str]]:
    for piece in file.pieces():
        for number, text in enumerate(file.decode(piece).split("\n"), piece.line):
            if text.strip():
                yield number, text
