"""A folder whose images are labelled by lists."""

import logging
import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from feedline.config.schema import DatasetConfig
from feedline.data.formats.images.class_folders import list_classes
from feedline.data.formats.images.names import one_form, part_of_path
from feedline.data.formats.images.source import ImageFiles
from feedline.data.formats.layouts.box_markers import is_laid_out_for_boxes
from feedline.data.formats.layouts.folders import (
    find_part_folders,
    has_class_folders,
    holds_images,
    inside_wrapper,
    part_folders_in,
)
from feedline.data.formats.layouts.list_files import (
    FoundList,
    FoundLists,
    ListedParts,
    find_lists,
    the_one,
)
from feedline.data.formats.lists.gathered import ListedImages, Origin, gather
from feedline.data.formats.lists.image_list import ImageList, Line
from feedline.data.formats.lists.listed_paths import ListOptions
from feedline.data.formats.lists.opening import folder_above, open_list
from feedline.data.formats.lists.source import LEFT_OUT, PartOf, read_lists, sources_of
from feedline.data.formats.lists.tabular.source import sources_with_columns
from feedline.data.source import StreamedSource
from feedline.errors import FeedlineError, listing
from feedline.files.listing import data_path, named_parts
from feedline.files.names.parts import PARTS
from feedline.files.survey import subfolders
from feedline.files.system import is_folder, real_path

log = logging.getLogger(__name__)
# Parts may lie one level down, as in images/train. Among more folders, that is a class.
_MOST_FOLDERS_AROUND_PARTS = 6


def lists_for(root: Path, config: DatasetConfig, options: ListOptions) -> FoundLists:
    """Those in a folder or, if it has only images, those beside it that list them."""
    found = find_lists(root, config, options)
    if found.lists or not holds_images(root):
        return found
    own_part = part_of_path(f"{real_path(root).name}/")
    beside = []
    for one in find_lists(folder_above(root), config, options, images=root, depth=0).lists:
        folders = (real_path(Path(path).parent) for path in one.images.first_images())
        is_about_root = all(folder.is_relative_to(real_path(root)) for folder in folders)
        if is_about_root and own_part is None:
            beside.append(one)
        elif is_about_root and one.part in (None, own_part):
            beside.append(replace(one, part=one.part and "train"))
    if beside or _has_labels_without_list(root, config):
        return FoundLists(beside, found.failures)
    in_workbooks = find_lists(root, config, options, in_workbooks=True)
    return FoundLists(in_workbooks.lists, found.failures + in_workbooks.failures)


def _has_labels_without_list(root: Path, config: DatasetConfig) -> bool:
    """A workbook among such images only describes them."""
    train = find_part_folders(config)[0]["train"]
    return has_class_folders(inside_wrapper(train)) or is_laid_out_for_boxes(root)


def listed_sources(
    train: FoundList, found: FoundLists, config: DatasetConfig, options: ListOptions
) -> Mapping[str, ImageFiles | StreamedSource]:
    """`train` is the list that labels the training images, and perhaps the others too."""
    folders, notes = find_part_folders(config)
    named = named_parts(config.val_path, config.test_path)
    held_out = {part: one for part in PARTS[1:] if (one := found.for_part(part))}
    dividing: list[FoundList] = []
    part_of = None
    if train not in found.of("train") and train.columns.part is None:
        dividing = _lists_of_names(train, found, held_out)
        part_of = _by_lists(dividing) if dividing else _by_folders(folders, config)
    lists = {part: one.images for part, one in held_out.items() if one not in dividing}
    for part, path in named.items():
        lists.pop(part, None)
        if image_list := _list_at(path, part, config, options):
            lists[part] = image_list

    used = [train.images, *(one.images for one in dividing), *lists.values()]
    notes.append(f"The images are listed in {listing([one.file for one in used])}.")
    unused = [one.images.file for one in found.lists if one.images not in used]
    about_unused = [f"These lists are not used: {listing(unused)}."] if unused else []
    all_lists = {"train": train.images} | lists
    if tables := sources_with_columns(all_lists, config, options, part_of, notes + about_unused):
        for part in folders.keys() - tables.keys() - lists.keys():
            if part == "test" or train.columns.part is None:
                not_scored(folders[part], part, config, lacking="list of its images' columns")
        _warn_of_unread_val(found, tables)
        return tables

    parts, list_notes = read_lists(all_lists, config, part_of)
    notes += [*list_notes, *about_unused]
    for part, folder in folders.items():
        if part in parts or part in lists or (part == "val" and train.columns.part is not None):
            continue
        if images := _from_class_folders(inside_wrapper(folder), part, parts["train"]):
            parts[part] = images
        else:
            notes.append(not_scored(folder, part, config))
    _warn_of_unread_val(found, parts)
    return sources_of(parts, notes, config)


def _warn_of_unread_val(found: FoundLists, parts: Collection[str]) -> None:
    for failed_part, error in found.failures:
        if failed_part == "val" and "val" not in parts:
            log.warning(f"This gives no validation part: {error}")


def not_scored(path: Path, part: str, config: DatasetConfig, lacking: str = "classes") -> str:
    """The note on a part without labels. Only a test part that was not asked for is ordinary."""
    note = f"{path} has no {lacking}, and is not scored."
    if part == "val" and config.val_path:
        raise FeedlineError(f"dataset.val_path: {path} has no {lacking} to validate against.")
    if part == "val" or config.test_path:
        log.warning(note)
    return note


def _lists_of_names(
    train: FoundList, found: FoundLists, held_out: dict[str, FoundList]
) -> list[FoundList]:
    """The lists that give only parts, where another gives all labels."""
    lists = found.dividing() or held_out.values()
    return [one for one in lists if one is not train and not one.has_labels and train.has_labels]


def _by_lists(lists: list[FoundList]) -> PartOf:
    listed = ListedParts(lists)
    rest = LEFT_OUT if any(one.part in ("train", None) for one in lists) else None
    return lambda path: listed.part_of(path) or rest


def _by_folders(folders: dict[str, Path], config: DatasetConfig) -> PartOf | None:
    root = data_path(config.path)
    names = subfolders(root)
    if folders["train"] == root and len(names) <= _MOST_FOLDERS_AROUND_PARTS:
        inner = (part_folders_in(root / name)[0] for name in names)
        folders = next((parts for parts in inner if len(parts) > 1), {})
    starts = {part: _absolute(folders[part]) + os.sep for part in PARTS[1:] if part in folders}
    if not starts:
        return None

    def part_of(path: str) -> str | None:
        absolute = _absolute(path)
        return next((part for part, start in starts.items() if absolute.startswith(start)), None)

    return part_of


def _absolute(path: str | Path) -> str:
    return os.path.abspath(path)  # noqa: PTH100 (it also folds .. away)


def _list_at(
    path: Path, part: str, config: DatasetConfig, options: ListOptions
) -> ImageList | None:
    """The list that `dataset.val_path` or `dataset.test_path` names, or that its folder holds."""
    if not is_folder(path):
        return open_list(path, config, options)
    found = lists_for(path, config, options)
    one = found.for_part(part) or the_one(found.for_training() or found.lists)
    return one.images if one else None


def _from_class_folders(folder: Path, part: str, train: ListedImages) -> ListedImages | None:
    """None unless the folders are named as the training list names its classes."""
    classes = set(map(one_form, train.labels.unique().to_pylist()))
    if not has_class_folders(folder) or classes.isdisjoint(map(one_form, subfolders(folder))):
        return None
    images = list_classes(folder)
    pairs = enumerate(zip(images.paths, images.labels, strict=True), 1)
    lines = (Line(number, path, label) for number, (path, label) in pairs)
    return gather(lines, Origin(folder, "image"), part)[part]
