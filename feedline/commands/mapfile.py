"""`feedline mapfile`: a map file from class folders."""

import csv
import io
import os
from pathlib import Path

from feedline.commands.arguments import output_path, refuse, take
from feedline.data.formats.images.class_folders import list_classes
from feedline.errors import FeedlineError, counted
from feedline.files.listing import existing, find_parts
from feedline.files.writing import write_text
from feedline.runtime.terminal import log


def run(arguments: list[str]) -> int:
    own, rest = take(arguments, ["input"], ["output"])
    refuse(rest)
    root, output = existing(own["input"], "input"), output_path(own.get("output", "map.txt"))
    parts = find_parts(str(root), None, None)
    if len(parts) > 1:
        raise FeedlineError(
            f"{root} has {' and '.join(parts)}. Write a map of each: input={parts['train']}"
        )
    listed = list_classes(parts["train"])
    paths = [_relative(path, output.resolve().parent) for path in listed.paths]
    # With a blank as the separator, the label is the last word.
    needs_tabs = any(len(label.split()) > 1 for label in listed.labels)
    text = io.StringIO()
    if needs_tabs:
        csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
            zip(paths, listed.labels, strict=True)
        )
    else:
        text.writelines(
            f"{path} {label}\n" for path, label in zip(paths, listed.labels, strict=True)
        )
    if output.exists() and output.read_bytes() != text.getvalue().encode(errors="backslashreplace"):
        raise FeedlineError(
            f"{output} exists, with other content. Remove it, or name another output."
        )
    write_text(output, text.getvalue())
    for note in listed.notes:
        log.info(note)
    log.info(
        f"Wrote {counted(len(paths), 'line')}, of {len(set(listed.labels))} classes, to {output}"
    )
    return 0


def _relative(path: str, folder: Path) -> str:
    real = Path(path).parent.resolve() / Path(path).name
    try:
        return Path(os.path.relpath(real, folder)).as_posix()
    except ValueError:
        return real.as_posix()  # On another drive.
