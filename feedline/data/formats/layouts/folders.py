"""Parts and classes by the names of folders, from a look that never goes through all files."""

import re
from itertools import islice
from pathlib import Path

from feedline.config.schema import DatasetConfig
from feedline.data.formats.images.names import is_image_name, is_mask_folder, stock_name
from feedline.files.listing import data_path, list_folder, named_parts
from feedline.files.names.parts import PARTS, part_in, part_named
from feedline.files.survey import has_file_below, subfolders

FOR_PREDICTING = re.compile(r"(?i)unlabell?ed|pred|unknown|infer|submi")
_ARCHIVE = re.compile(r"(?i)(.*[\W_])?(part|images?|batch|chunk|shard)[\W_]*\d+")


def find_part_folders(config: DatasetConfig) -> tuple[dict[str, Path], list[str]]:
    """Where each part lies, and notes. Beyond `config.paths`, it knows names such as test1."""
    paths = config.paths()
    root = data_path(config.path)
    if config.reads_as_version_1 or paths["train"] != root:
        return paths, []
    folders, others = part_folders_in(root)
    notes = [f"{folder} has no classes, and is not scored." for folder in others]
    found = paths | folders | named_parts(config.val_path, config.test_path)
    return {part: found[part] for part in PARTS if part in found}, notes


def part_folders_in(root: Path) -> tuple[dict[str, Path], list[Path]]:
    """The folders of the parts, and others that are for predicting. Neither, among classes."""
    names = subfolders(root)
    train_names = [name for name in names if _stock_part(name) == "train"]
    train_names = [name for name in train_names if holds_images(root / name)]
    if len(train_names) != 1:
        return {}, []
    folders, others = {"train": root / train_names[0]}, []
    for name in sorted(names, key=lambda name: part_named(name) is None):
        if name in train_names or is_mask_folder(name) or not holds_images(root / name):
            continue
        part = _stock_part(name) or part_in(name)
        if part and part not in folders:
            folders[part] = root / name
        elif part or FOR_PREDICTING.search(name):
            others.append(root / name)
        else:
            return {}, []
    return folders, others


def holds_images(folder: Path) -> bool:
    return has_file_below(folder, is_image_name)


def has_class_folders(folder: Path) -> bool:
    """Whether at least two folders in it hold images."""
    return _are_several(folder, subfolders(folder))


def has_plain_class_folders(folder: Path) -> bool:
    """As above, where images beside masks are not two classes, though face and mask are."""
    names = subfolders(folder)
    if all(map(_ARCHIVE.fullmatch, names)):
        return False  # A large download comes in several, such as images_001 and images_002.
    if not any(stock_name(name) is None and holds_images(folder / name) for name in names):
        names = [name for name in names if not is_mask_folder(name)]
    return _are_several(folder, names)


def inside_wrapper(folder: Path) -> Path:
    """An archive is often unpacked into a folder of its own name, as train/train/cat."""
    names = subfolders(folder)
    if len(names) != 1 or not (names[0] == folder.name or stock_name(names[0])):
        return folder
    inner = folder / names[0]
    has_images_itself = any(map(is_image_name, list_folder(inner).files))
    return inner if has_class_folders(inner) and not has_images_itself else folder


def _stock_part(name: str) -> str | None:
    stock = stock_name(name)
    return stock.part if stock and not stock.is_for_masks else None


def _are_several(folder: Path, names: list[str]) -> bool:
    with_images = (name for name in names if holds_images(folder / name))
    return len(list(islice(with_images, 2))) == 2
