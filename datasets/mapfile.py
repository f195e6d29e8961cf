"""A list of images and their labels: lines of `path label`, a CSV, or a MindSpore manifest."""

import json
import os
from collections.abc import Callable, Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Literal

from feedline import DatasetConfig, FeedlineError, ImageFiles
from feedline.data.formats.images.class_folders import list_classes
from feedline.data.formats.lists.map_labels import Listed, targets_of
from feedline.data.formats.lists.map_lines import Line, MapReader
from feedline.data.formats.sample_data import write_shapes
from feedline.data.formats.tables.text.pieces import TextFile
from feedline.files.listing import existing, files_by_part, part_named


def sources(
    config: DatasetConfig,
    *,
    root: str | None = None,
    extension: str | None = None,
    header: Literal["auto"] | bool = "auto",
) -> dict[str, ImageFiles]:
    parts: dict[str, Listed] = {}
    notes: list[str] = []
    of_split = None
    for part, (path, *others) in files_by_part(
        config.paths(), (".txt", ".csv", ".manifest")
    ).items():
        if others:
            raise FeedlineError(
                f"Several files could be the map, such as {path} and {others[0]}. Name one."
            )
        file = TextFile(path, config.encoding, config.max_record_bytes)
        resolve = _resolver(existing(root, "dataset.root") if root else path.parent, extension)
        if file.head(1).lstrip().startswith('{"'):
            for side, lines in groupby(_manifest(file, resolve, part), itemgetter(0)):
                parts.setdefault(side, Listed(path, [], True)).add(map(itemgetter(1), lines))
            continue
        reader = MapReader(file, resolve, config, header)
        parts[part] = Listed(path, reader.label_names, reader.lists_labels)
        parts[part].add(reader.lines())
        notes += reader.notes
        of_split = of_split or (reader.split_at is not None and (config.group or config.time))
    targets = targets_of(parts, config.task) if config.has_target else {}
    found = {}
    for part, listed in parts.items():
        labels, target = targets.get(part, (None, None))
        columns = {of_split: listed.of_split} if of_split else {}
        found[part] = ImageFiles(
            listed.paths,
            labels,
            notes=notes,
            listed_in=listed.file,
            target=target,
            columns=columns,
        )
    return found


def _resolver(root: Path, extension: str | None) -> Callable[[str], str]:
    suffix = "." + extension.lstrip(".") if extension else ""

    def resolve(written: str) -> str:
        path = written.replace("\\", "/")
        path += "" if path.lower().endswith(suffix.lower()) else suffix
        return os.path.join(root, path)  # noqa: PTH118 (several times faster, on millions of lines)

    return resolve


def _manifest(
    file: TextFile, resolve: Callable[[str], str], part: str
) -> Iterator[tuple[str, Line]]:
    for piece in file.pieces(None, 0):
        for number, text in enumerate(file.text(piece).split("\n"), piece.line):
            if not text.strip():
                continue
            try:
                entry = json.loads(text)
                path, usage = resolve(entry["source"]), entry.get("usage", "train").lower()
                names = [str(one["name"]) for one in entry.get("annotation") or []]
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise FeedlineError(
                    f"{file.path}, line {number:,} is no manifest entry with a source and "
                    f"annotation names: {error!r}"
                ) from None
            side = part_named(usage) if part == "train" else part
            if side is None and usage != "inference":
                raise FeedlineError(f"{file.path}, line {number:,}: the usage {usage} is unknown.")
            if side and usage != "inference":
                yield side, Line(number, path, [",".join(names)])


def write_sample(folder: Path) -> Path:
    listed = list_classes(write_shapes(folder))
    lines = zip(listed.paths, listed.labels, strict=True)
    text = "".join(
        f"{Path(path).relative_to(folder).as_posix()} {label}\n" for path, label in lines
    )
    (folder / "map.txt").write_text(text)
    return folder / "map.txt"
