"""Lists a folder of images for each class, and explains a layout that is something else."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from feedline.data.fields.image.decoding import EXTENSIONS
from feedline.data.formats.images.packed_paths import PackedPaths
from feedline.errors import FeedlineError, counted, listing
from feedline.files.listing import entries, natural_key, walk
from feedline.files.names.parts import part_in
from feedline.files.system import entry_is_folder, is_folder, real_path

# This many of a class's paths are enough to tell whether they all lie in further folders.
_PATHS_LOOKED_AT = 64


@dataclass(frozen=True)
class LabelledImages:
    paths: PackedPaths
    labels: list[str]
    #: Lines about what was left out.
    notes: list[str]


def list_images(folder: Path) -> Iterator[str]:
    """The image files at any depth below a folder, by their extensions."""
    return _images_below(folder, Counter())


def list_classes(root: Path) -> LabelledImages:
    """The images below each folder in `root`, with that folder's name as their label."""
    if not is_folder(root):
        raise FeedlineError(
            f"{root} is not a folder. For a table or a list of images, choose a dataset=."
        )
    inside = entries(root)
    loose_images = [entry.name for entry in inside if entry.name.lower().endswith(EXTENSIONS)]
    folder_names = sorted(
        (entry.name for entry in inside if entry_is_folder(entry)), key=natural_key
    )
    other_files: Counter[str] = Counter()
    images_of = _images_by_folder(root, folder_names, other_files)
    classes = {name: paths for name, paths in images_of.items() if paths}
    if not classes:
        raise _no_classes(root, loose_images, other_files)
    _refuse_a_level_too_high(root, classes)

    all_paths = PackedPaths()
    labels: list[str] = []
    for name, paths in classes.items():
        all_paths.extend(paths)
        labels += [class_name(name)] * len(paths)
    empty_folders = [name for name in images_of if name not in classes]
    return LabelledImages(all_paths, labels, _notes(root, other_files, loose_images, empty_folders))


def class_name(folder_name: str) -> str:
    """A folder's name may hold bytes that are no UTF-8, which a label cannot."""
    return os.fsencode(folder_name).decode(errors="backslashreplace")


def _images_by_folder(
    root: Path, names: list[str], other_files: Counter[str]
) -> dict[str, PackedPaths]:
    real_root = real_path(root)
    images_of = {}
    for name in names:
        folder = os.path.join(root, name)  # noqa: PTH118 (a Path would drop a leading ./)
        links_back_up = real_root.is_relative_to(real_path(folder))
        if not links_back_up:
            images_of[name] = PackedPaths(_images_below(folder, other_files))
    return images_of


def _images_below(folder: str | Path, other_files: Counter[str]) -> Iterator[str]:
    """The files that are no images are counted in `other_files`, by their extensions."""
    for path in walk(folder):
        if path.lower().endswith(EXTENSIONS):
            yield path
        else:
            other_files[Path(path).suffix.lower() or "no extension"] += 1


def _refuse_a_level_too_high(root: Path, classes: dict[str, PackedPaths]) -> None:
    """A lone folder, or one named like a part, that holds only folders is no class."""
    for name, paths in classes.items():
        folder = root / name
        spread = islice(paths, 0, None, len(paths) // _PATHS_LOOKED_AT + 1)
        children = {Path(path).relative_to(folder).parts[0] for path in spread}
        holds_only_folders = all(is_folder(folder / child) for child in children)
        if holds_only_folders and len(children) > 1 and (len(classes) == 1 or part_in(name)):
            problem = f"is one level above the classes. Try dataset.path={folder}"
            raise _wrong_layout(root, problem, paths[0])


def _no_classes(root: Path, loose_images: list[str], other_files: Counter[str]) -> FeedlineError:
    if loose_images:
        return _wrong_layout(root, "has images, but no class folders", str(root / loose_images[0]))
    problem = "holds no images in class folders"
    if other_files:
        problem += f". It has only: {_describe(other_files)}".rstrip(".")
    return _wrong_layout(root, problem, "nothing")


def _wrong_layout(root: Path, problem: str, example: str) -> FeedlineError:
    return FeedlineError(
        f"{root} {problem}.\n  Found:    {example}\n  Expected: {root / 'CLASS' / 'image.jpg'}\n"
        "Where a file lists the labels, use dataset=mapfile. For boxes, use dataset=coco, voc or "
        "yolo."
    )


def _notes(
    root: Path, other_files: Counter[str], loose_images: list[str], empty_folders: list[str]
) -> list[str]:
    notes = []
    if other_files:
        notes.append(f"Not read as images in {root}: {_describe(other_files)}.")
    if loose_images:
        count = counted(len(loose_images), "image")
        notes.append(f"Left out: {count} in {root}, in no class folder.")
    if empty_folders:
        notes.append(f"No images in these folders of {root}: {listing(empty_folders)}.")
    return notes


def _describe(other_files: Counter[str]) -> str:
    return listing([f"{count:,} {suffix}" for suffix, count in other_files.most_common()], 5)
