"""A folder whose training images are labelled by their class folders."""

import logging
from dataclasses import replace
from itertools import compress
from pathlib import Path

from feedline.config.schema import DatasetConfig
from feedline.data.columns.categories import Vocabulary, one_spelling
from feedline.data.formats.images.class_folders import LabelledImages, list_classes
from feedline.data.formats.images.packed_paths import PackedPaths
from feedline.data.formats.images.source import ImageFiles
from feedline.data.formats.layouts.folders import FOR_PREDICTING, has_class_folders, inside_wrapper
from feedline.data.formats.layouts.list_files import FoundList, FoundLists, ListedParts, find_lists
from feedline.data.formats.layouts.listed import lists_for, not_scored
from feedline.data.formats.layouts.pairing import masks_among
from feedline.data.formats.lists.columns import Training
from feedline.data.formats.lists.image_list import ImageList
from feedline.data.formats.lists.listed_paths import ListOptions
from feedline.data.formats.lists.opening import open_list
from feedline.data.formats.lists.source import read_part
from feedline.errors import FeedlineError, counted, listing
from feedline.files.listing import data_path, list_folder
from feedline.files.names.parts import PARTS
from feedline.files.system import is_file, real_path

log = logging.getLogger(__name__)


def class_sources(
    folders: dict[str, Path], notes: list[str], config: DatasetConfig
) -> dict[str, ImageFiles]:
    for folder in folders.values():
        refuse_if_inside(folder, folders["train"])
    if config.reads_as_version_1:
        parts, further_notes = _as_version_1(folders, config)
    else:
        parts, further_notes = _parts(folders, config)
    notes = notes + further_notes
    return {
        part: ImageFiles(images.paths, images.labels, notes=images.notes + notes)
        for part, images in parts.items()
    }


def refuse_if_inside(folder: Path, train_folder: Path) -> None:
    if real_path(train_folder) in real_path(folder).parents:
        raise FeedlineError(f"{folder} lies inside the training data, {train_folder}. Move it out.")


def _as_version_1(
    folders: dict[str, Path], config: DatasetConfig
) -> tuple[dict[str, LabelledImages], list[str]]:
    """Only folders count, and the test folder may have none."""
    test = folders.get("test")
    if test is None or config.test_path or list_folder(test).folders:
        return {part: list_classes(folder) for part, folder in folders.items()}, []
    parts = {part: list_classes(folder) for part, folder in folders.items() if part != "test"}
    return parts, [not_scored(test, "test", config)]


def _parts(
    folders: dict[str, Path], config: DatasetConfig
) -> tuple[dict[str, LabelledImages], list[str]]:
    root = data_path(config.path)
    is_root = folders["train"] == root
    train = _without_masks(list_classes(root if is_root else inside_wrapper(folders["train"])))
    classes = list(dict.fromkeys(train.labels))
    found = find_lists(folders["train"], config, ListOptions(), skip=set(classes))
    parts, notes = _divided_by_lists(train, found if is_root else FoundLists(), config)
    if len(parts) == 1 and (unused := [one.images.file for one in found.lists if one.has_labels]):
        notes.append(f"The folders give the classes. dataset=mapfile reads {listing(unused)}.")
    for part, path in folders.items():
        if part == "train":
            continue
        if images := _held_out(path, part, classes, config):
            parts[part] = images
        else:
            notes.append(not_scored(path, part, config))
    return parts, notes


def _without_masks(images: LabelledImages) -> LabelledImages:
    masks = set(masks_among(images.paths))
    if not masks:
        return images
    kept = _where(images, [path not in masks for path in images.paths])
    advice = "dataset=segmentation learns the masks."
    if len(set(kept.labels)) < len(set(images.labels)):
        log.warning(f"Files such as {min(masks)} look like masks, but are a class here. {advice}")
        return images
    note = f"Left out: {counted(len(masks), 'mask')}, such as {min(masks)}. {advice}"
    return replace(kept, notes=[*images.notes, note])


def _divided_by_lists(
    images: LabelledImages, found: FoundLists, config: DatasetConfig
) -> tuple[dict[str, LabelledImages], list[str]]:
    """Lists beside class folders give the parts. Whatever else lies there changes nothing."""
    try:
        dividing = found.dividing() if config.finds_part_column else []
    except FeedlineError:
        dividing = []  # There are lists for several ways to divide the data.
    listed = ListedParts(dividing)
    own_parts = list(map(listed.part_of, images.paths)) if dividing else []
    parts = {
        part: _where(images, [own == part for own in own_parts])
        for part in PARTS
        if part in own_parts
    }
    if "train" not in parts:
        return {"train": images}, []
    notes = [f"The parts are listed in {listing(listed.files)}. split.column=none ignores that."]
    if in_none := own_parts.count(None):
        notes.append(f"Left out: {counted(in_none, 'image')} in none of those lists.")
    return parts, notes


def _where(images: LabelledImages, kept: list[bool]) -> LabelledImages:
    paths = PackedPaths(compress(images.paths, kept))
    return replace(images, paths=paths, labels=list(compress(images.labels, kept)))


def _held_out(
    path: Path, part: str, classes: list[str], config: DatasetConfig
) -> LabelledImages | None:
    """By its class folders, or else by a list. None if nothing gives it the training classes."""
    if is_file(path):
        return _from_list(open_list(path, config, ListOptions()), part, classes, config)
    folder = inside_wrapper(path)
    known = Vocabulary(list(map(one_spelling, classes)))
    names = list_folder(folder).folders
    if any(known.find(one_spelling(name)) is not None for name in names):
        in_folders = _without_masks(list_classes(folder))
        return _without_unlabelled(in_folders, known) if part == "test" else in_folders
    lists: list[FoundList] = lists_for(path, config, ListOptions()).lists
    for found in lists:
        if images := _from_list(found.images, part, classes, config):
            return images
    if part == "val" and has_class_folders(folder):
        return list_classes(folder)  # The classes that training lacks are then named.
    if has_class_folders(folder) or any(found.has_labels for found in lists):
        log.warning(f"Nothing in {path} names one of the training classes, {listing(classes, 5)}.")
    return None


def _without_unlabelled(images: LabelledImages, known: Vocabulary) -> LabelledImages:
    """Beside the test classes, a folder such as unknown/ is there to be predicted."""
    names = filter(FOR_PREDICTING.match, set(images.labels))
    unlabelled = sorted(name for name in names if known.find(one_spelling(name)) is None)
    if not unlabelled:
        return images
    kept = _where(images, [label not in unlabelled for label in images.labels])
    note = f"Not scored: the test images in {listing(unlabelled)}, which is no training class."
    return replace(kept, notes=[*images.notes, note])


def _from_list(
    image_list: ImageList, part: str, classes: list[str], config: DatasetConfig
) -> LabelledImages | None:
    columns = image_list.columns(config, Training(classes=classes))
    if not columns.has_labels:
        return None
    images = read_part(image_list, columns, part)
    note = f"The {part} labels are in {image_list.file}."
    return LabelledImages(images.paths, images.labels.to_pylist(), [note])
