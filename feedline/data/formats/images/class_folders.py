"""Lists a folder of images for each class, and explains a layout that is something else."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from feedline.data.fields.image.decoding import EXTENSIONS
from feedline.data.formats.images.packed_paths import PackedPaths
from feedline.errors import FeedlineError, counted, listing
from feedline.files.listing import entries, is_folder, natural, part_in, walk


@dataclass
class Listing:
    paths: PackedPaths = field(default_factory=PackedPaths)
    labels: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def images_below(folder: str | Path, others: Counter[str] | None = None) -> Iterator[str]:
    """`others` counts the files that are no images, by their extensions."""
    for path in walk(folder):
        if path.lower().endswith(EXTENSIONS):
            yield path
        elif others is not None:
            others[Path(path).suffix.lower() or "no extension"] += 1


def list_classes(root: Path) -> Listing:
    if not root.is_dir():
        raise FeedlineError(
            f"{root} is not a folder. For a table or a list of images, choose a dataset=."
        )
    inside = entries(root)
    folders = sorted(filter(is_folder, inside), key=lambda entry: natural(entry.name))
    loose = [entry.name for entry in inside if entry.name.lower().endswith(EXTENSIONS)]
    others: Counter[str] = Counter()
    real = (os.path.realpath(root),)
    found = {
        entry.name: PackedPaths(images_below(entry.path, others))
        for entry in folders
        if not Path(real[0]).is_relative_to(os.path.realpath(entry.path))
    }
    classes = {name: paths for name, paths in found.items() if paths}
    kinds = listing([f"{count:,} {suffix}" for suffix, count in others.most_common()], 5)
    if not classes and loose:
        raise _wrong_layout(root, "has images, but no class folders", str(root / loose[0]))
    if not classes:
        held = f" It has only: {kinds}." if others else ""
        raise _wrong_layout(root, f"holds no images in class folders.{held}".rstrip("."), "nothing")
    for name, paths in classes.items():
        below = {
            Path(path).relative_to(root / name).parts[0]
            for path in islice(paths, 0, None, len(paths) // 64 + 1)
        }
        is_only_folders = all((root / name / one).is_dir() for one in below)
        if is_only_folders and len(below) > 1 and (len(classes) == 1 or part_in(name)):
            problem = f"is one level above the classes. Try dataset.path={root / name}"
            raise _wrong_layout(root, problem, paths[0])
    listed = Listing()
    for name, paths in classes.items():
        listed.paths.extend(paths)
        listed.labels += [os.fsencode(name).decode(errors="backslashreplace")] * len(paths)
    if others:
        listed.notes.append(f"Not read as images in {root}: {kinds}.")
    if loose:
        listed.notes.append(
            f"Left out: {counted(len(loose), 'image')} in {root}, in no class folder."
        )
    if empty := [name for name in found if name not in classes]:
        listed.notes.append(f"No images in these folders of {root}: {listing(empty)}.")
    return listed


def _wrong_layout(root: Path, problem: str, example: str) -> FeedlineError:
    return FeedlineError(
        f"{root} {problem}.\n  Found:    {example}\n  Expected: {root / 'CLASS' / 'image.jpg'}\n"
        "Where a file lists the labels, use dataset=mapfile."
    )
