"""Chooses between class folders and lists, for `dataset=imagefolder` and `dataset=mapfile`."""

from collections.abc import Mapping
from pathlib import Path

from feedline.config.schema import Auto, DatasetConfig
from feedline.data.formats.images.class_folders import list_images
from feedline.data.formats.images.source import ImageFiles
from feedline.data.formats.layouts.classified import class_sources, refuse_if_inside
from feedline.data.formats.layouts.folders import (
    find_part_folders,
    has_plain_class_folders,
    holds_images,
)
from feedline.data.formats.layouts.list_files import FoundLists, open_found, the_one
from feedline.data.formats.layouts.listed import listed_sources, lists_for
from feedline.data.formats.lists.image_list import NoImagesListed
from feedline.data.formats.lists.listed_paths import ListOptions
from feedline.data.formats.lists.opening import open_list
from feedline.data.formats.lists.source import only_file, read_lists, sources_of
from feedline.data.formats.lists.tabular.found_images import with_found_images
from feedline.data.formats.lists.tabular.source import sources_with_columns, was_trained_on_columns
from feedline.data.formats.tables.infer_types import TableHints
from feedline.data.formats.tables.opening import open_table
from feedline.data.formats.tables.source import table_sources
from feedline.data.source import StreamedSource
from feedline.errors import FeedlineError
from feedline.files.listing import data_path, files_by_part, named_parts
from feedline.files.system import is_file, is_folder

_MAP_SUFFIXES = (".txt", ".csv", ".manifest")


def image_folder_sources(config: DatasetConfig) -> Mapping[str, ImageFiles | StreamedSource]:
    """Class folders give the labels. Where there are none, a list beside the images does."""
    if was_trained_on_columns(config):
        return image_list_sources(config)
    if not config.has_target:
        return unlabelled_sources(config)
    folders, notes = find_part_folders(config)
    root = data_path(config.path)
    may_have_lists = is_folder(root) and not config.reads_as_version_1
    if may_have_lists and not has_plain_class_folders(folders["train"]):
        found = lists_for(root, config, ListOptions())
        if train := the_one(found.for_training()):
            return listed_sources(train, found, config, ListOptions())
    return class_sources(folders, notes, config)


def image_list_sources(
    config: DatasetConfig,
    *,
    root: str | None = None,
    extension: str | None = None,
    header: Auto | bool = "auto",
) -> Mapping[str, ImageFiles | StreamedSource]:
    """Lists give the labels: the one that the path names, or those that its folder holds."""
    path, options = data_path(config.path), ListOptions(root, extension, header)
    failures = []
    if is_folder(path) and not config.reads_as_version_1:
        found = lists_for(path, config, options)
        if train := the_one(found.for_training() or found.of("train") or found.of(None)):
            return listed_sources(train, found, config, options)
        failures = sorted(found.failures, key=lambda failure: failure[0] != "train")
    elif is_file(path) and _has_held_out_folder(config):
        train = open_found(path, "train", config, options)
        return listed_sources(train, FoundLists([train]), config, options)
    files = files_by_part(config.paths(), _MAP_SUFFIXES)
    if failures and len(files["train"]) > 1:
        raise FeedlineError(f"{path} holds no list of its images. {failures[0][1]}")
    try:
        lists = {
            part: open_list(only_file(paths), config, options) for part, paths in files.items()
        }
    except NoImagesListed:
        if not was_trained_on_columns(config):
            raise
        # New data may lack all of its images, and is then no list but a plain table.
        tables = {part: [open_table(path, config) for path in files[part]] for part in files}
        found_images = with_found_images(tables, config, root=root, extension=extension)
        return table_sources(found_images, config, TableHints.from_options(config.options))
    with_columns = sources_with_columns(lists, config, options)
    return with_columns or sources_of(*read_lists(lists, config), config)


def unlabelled_sources(config: DatasetConfig) -> dict[str, ImageFiles]:
    paths = config.paths()
    return {part: _unlabelled(path, paths["train"]) for part, path in paths.items()}


def _has_held_out_folder(config: DatasetConfig) -> bool:
    paths = named_parts(config.val_path, config.test_path).values()
    return not config.reads_as_version_1 and any(map(holds_images, filter(is_folder, paths)))


def _unlabelled(path: Path, train_path: Path) -> ImageFiles:
    refuse_if_inside(path, train_path)
    return ImageFiles(list_images(path) if is_folder(path) else [path], None)
