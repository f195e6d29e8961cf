"""Tells whether a path is best read as COCO, without parsing its files."""

from pathlib import Path

from feedline.config.schema import DatasetConfig
from feedline.data.formats.images.names import stock_name
from feedline.data.formats.layouts.boxes.coco.kinds import FileKind
from feedline.data.formats.layouts.boxes.coco.layout import FoundFile, coco_files
from feedline.data.formats.layouts.folders import (
    find_part_folders,
    has_plain_class_folders,
    holds_images,
)
from feedline.data.formats.layouts.list_files import find_lists, open_found
from feedline.data.formats.layouts.recognition import holds_mask_files
from feedline.data.formats.lists.listed_paths import ListOptions
from feedline.errors import FeedlineError
from feedline.files.listing import data_path, list_folder
from feedline.files.survey import subfolders
from feedline.files.system import is_folder


def holds_coco(config: DatasetConfig) -> bool:
    """It does not where the images have other labels too, or the settings ask for such."""
    asks_for_others = config.target is not None or config.options.keys() - {"root"}
    if asks_for_others:
        return False
    path = data_path(config.path)
    files = coco_files(path, config)
    has_objects = any(file.kind is FileKind.INSTANCES for file in files)
    if not files or not (has_objects or all(_lists_only_images(file, config) for file in files)):
        return False
    return not (is_folder(path) and _has_other_labels(path, files, config))


def _lists_only_images(file: FoundFile, config: DatasetConfig) -> bool:
    """As `dataset=mapfile` sees it, which takes a label from a field of each image."""
    try:
        return not open_found(file.path, None, config, ListOptions()).has_labels
    except FeedlineError:
        return False


def _has_other_labels(root: Path, files: list[FoundFile], config: DatasetConfig) -> bool:
    own_files = {file.path for file in files}
    if not holds_images(root):
        return any(root / name not in own_files for name in list_folder(root).files)
    # COCO's own annotations/ may hold pictures of the stuff and the panoptic segments.
    has_own_pictures = any(file.name.startswith(("stuff_", "panoptic_")) for file in own_files)
    return (
        _has_class_folders(find_part_folders(config)[0]["train"])
        or (not has_own_pictures and holds_mask_files(root))
        or bool(find_lists(root, config, ListOptions(), without=own_files).for_training())
    )


def _has_class_folders(folder: Path) -> bool:
    """val2017 and test2017 are no classes."""
    own_names = [name for name in subfolders(folder) if stock_name(name) is None]
    return any(holds_images(folder / name) for name in own_names) and has_plain_class_folders(
        folder
    )
