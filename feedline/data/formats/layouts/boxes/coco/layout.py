"""Finds the COCO files in a folder, and the part that each is for."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from feedline.config.schema import DatasetConfig
from feedline.data.formats.images.names import is_list_folder, part_of_list
from feedline.data.formats.layouts.boxes.coco.kinds import FileKind, kind_of
from feedline.data.formats.layouts.listed import not_scored
from feedline.errors import FeedlineError, listing
from feedline.files.listing import data_path, list_files, list_folder, named_parts
from feedline.files.names.parts import PARTS, part_in
from feedline.files.system import is_folder, real_path

#: COCO ships these beside the instances, and some of them have boxes too.
_FOR_ANOTHER_TASK = re.compile(r"(?i)captions|keypoints|stuff|panoptic|densepose")
_DEPTH = 3
_MOST_SUBFOLDERS = 16
#: A folder with more has a JSON file for each image.
_MOST_JSON_FILES = 40


class FoundFile(NamedTuple):
    path: Path
    kind: FileKind
    #: The part that the file or its folder is named for.
    part: str | None


def is_json_name(name: str) -> bool:
    return name.lower().endswith((".json", ".json.gz"))


def nearby_files(folder: Path, depth: int = _DEPTH) -> Iterator[tuple[Path, list[str]]]:
    """The files' names in a folder, and in those below it that may hold annotations."""
    try:
        folders, files = list_folder(folder)
    except FeedlineError:
        return  # A folder that may not be listed can be anything that lies near the data.
    yield folder, files
    # A lone folder is mostly the one that an archive was unpacked into.
    inner = [name for name in folders if len(folders) == 1 or part_in(name) or is_list_folder(name)]
    for name in inner[:_MOST_SUBFOLDERS] if depth else []:
        yield from nearby_files(folder / name, depth - 1)


def coco_files(path: Path, config: DatasetConfig) -> list[FoundFile]:
    """Those that a folder holds, or that a path or a glob names."""
    if is_folder(path):
        files = []
        for folder, names in nearby_files(path):
            json_files = [folder / name for name in filter(is_json_name, names)]
            files += json_files if len(json_files) <= _MOST_JSON_FILES else []
    else:
        files = list_files(path)[:_MOST_JSON_FILES]
    found = [
        FoundFile(file, kind_of(file, config.encoding), _part_of(file, path)) for file in files
    ]
    return [file for file in found if file.kind in (FileKind.INSTANCES, FileKind.IMAGES)]


def find_parts(config: DatasetConfig) -> tuple[dict[str, FoundFile], list[str]]:
    """Each part's file, and notes. There is always one for training."""
    root, parts, notes = data_path(config.path), {}, []
    named = named_parts(config.val_path, config.test_path)
    for part, path in named.items():
        files = _usable(_files_at(path, config), config)
        if files := [file for file in files if file.part == part] or files:
            parts[part] = _the_one(files)
        else:
            notes.append(not_scored(path, part, config, "annotations"))
    taken = {real_path(file.path) for file in parts.values()}
    found = _files_at(root, config)
    files = [file for file in _usable(found, config) if real_path(file.path) not in taken]
    if not files:
        raise _nothing_to_train_on(root, found, config)
    by_part = {part: [file for file in files if file.part == part] for part in (*PARTS, None)}
    trained = next(part for part in ("train", None, "val", "test") if by_part[part])
    parts["train"] = _the_one(by_part.pop(trained))
    if trained in PARTS[1:] and config.has_target and is_folder(root):
        notes.append(f"No file is named for training, so the data is {parts['train'].path}.")
    for part in PARTS[1:]:
        if part in named or part == trained:
            continue
        if by_part[part]:
            parts[part] = _the_one(by_part.pop(part))
        elif unlabelled := [file for file in found if file.part == part]:
            notes.append(not_scored(unlabelled[0].path, part, config, "objects"))
    if left_out := [file.path for files in by_part.values() for file in files]:
        notes.append(f"Left out, since they are in no part: {listing(left_out)}.")
    return {part: parts[part] for part in PARTS if part in parts}, notes


def _files_at(path: Path, config: DatasetConfig) -> list[FoundFile]:
    """A file that was named is read whatever it looks like, since the parser says what is wrong."""
    if is_folder(path) or len(list_files(path)) > 1:
        return coco_files(path, config)
    [file] = list_files(path)
    if kind_of(file, config.encoding) is FileKind.RESULTS:
        raise FeedlineError(
            f"{file} holds results, as a model writes them: it names no image files and no "
            "categories. Name the file with the images and their annotations."
        )
    return [FoundFile(file, FileKind.INSTANCES, _part_of(file, file))]


def _usable(files: Sequence[FoundFile], config: DatasetConfig) -> list[FoundFile]:
    """Those with the instances. Without a target, a part that lacks them takes any other."""
    with_objects = [file for file in files if file.kind is FileKind.INSTANCES]
    instances = [file for file in with_objects if not _FOR_ANOTHER_TASK.search(file.path.name)]
    instances = instances or with_objects
    if config.has_target:
        return instances
    parts = {None, *(file.part for file in instances)} if instances else set()
    return instances + [file for file in files if file.part not in parts]


def _part_of(file: Path, root: Path) -> str | None:
    folders = file.relative_to(root).parts[:-1] if file.is_relative_to(root) else ()
    in_folders = filter(None, map(part_in, reversed(folders or [file.absolute().parent.name])))
    # The name of the data set's own folder, such as test_data, says nothing about its files.
    is_on_top = file.parent == root
    return part_of_list(file.name) or (None if is_on_top else next(in_folders, None))


def _the_one(files: Sequence[FoundFile]) -> FoundFile:
    if len(files) > 1:
        raise FeedlineError(
            f"{listing([file.path for file in files], 6)} are COCO files for the same part. "
            "Name the ones that you mean with dataset.path, dataset.val_path and dataset.test_path."
        )
    return files[0]


def _nothing_to_train_on(root: Path, found: list[FoundFile], config: DatasetConfig) -> Exception:
    if _usable(found, config):
        return FeedlineError(f"All COCO files at {root} are in the validation or the test part.")
    if found:
        names = listing([file.path.name for file in found], 6)
        return FeedlineError(
            f"{root} has no COCO file with objects. The annotations in {names} have no bbox and no "
            "segmentation, or there are none."
        )
    return FeedlineError(
        f"{root} has no COCO file, such as annotations/instances_train.json or "
        "train/_annotations.coco.json. Name the JSON file itself as the path."
    )
