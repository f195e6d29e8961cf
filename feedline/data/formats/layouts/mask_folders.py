"""The images in a folder, each with its mask from a sibling folder or from beside it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from feedline.config.schema import DatasetConfig
from feedline.data.formats.layouts.folders import holds_images
from feedline.data.formats.layouts.pairing import (
    by_name,
    likeliest_masks,
    masks_by_name,
    sample_name,
    with_looser_matches,
)
from feedline.data.formats.lists.listed_paths import relative_images
from feedline.errors import FeedlineError, counted, listing
from feedline.files.listing import list_folder
from feedline.files.survey import subfolders

# The likelier names are first.
_IMAGE_FOLDERS = ("jpegimages", "images", "image", "imgs", "img", "img_dir", "photos", "frames")
_MASK_FOLDERS = (
    *("segmentationclass", "masks", "mask", "trimaps", "labels", "label"),
    *("annotations", "ann_dir", "segmentations", "gt"),
)
_MOST_KIT_FOLDERS = 4


@dataclass(frozen=True)
class PairedFolder:
    image_folder: Path
    #: The paths of an image and its mask, by the image's name. A missing mask is empty.
    pairs: dict[str, tuple[str, str]]
    notes: list[str]


def pair_folder(root: Path, masks: Path | None, config: DatasetConfig) -> PairedFolder | None:
    """None if there are no masks."""
    image_folder, mask_folder = image_folder_in(root), masks or mask_folder_in(root)
    if mask_folder and (masks or image_folder) and (masks or holds_images(mask_folder)):
        image_folder = image_folder or root
        # The masks' folder may lie inside the images'.
        images = [
            path
            for path in relative_images(image_folder)
            if not (image_folder / path).is_relative_to(mask_folder)
        ]
        return _paired(
            image_folder, images, mask_folder, list(relative_images(mask_folder)), config
        )
    if config.reads_as_version_1:
        return None
    files = list(relative_images(root))
    mask_files = likeliest_masks(files)
    if not mask_files:
        return None
    is_mask = set(mask_files)
    images = [path for path in files if path not in is_mask]
    paired = _paired(root, images, root, mask_files, config)
    return paired if any(mask for _, mask in paired.pairs.values()) else None


def image_folder_in(root: Path) -> Path | None:
    return _subfolder(root, _IMAGE_FOLDERS)


def mask_folder_in(root: Path) -> Path | None:
    return _subfolder(root, _MASK_FOLDERS)


def inside_voc_kit(root: Path) -> Path:
    """From VOCdevkit down to its only year."""
    for _ in range(_MOST_KIT_FOLDERS):
        names = subfolders(root)
        if len(names) != 1 or not names[0].startswith("VOC") or list_folder(root).files:
            break
        root /= names[0]
    return root


def _paired(
    image_folder: Path,
    images: list[str],
    mask_folder: Path,
    masks: list[str],
    config: DatasetConfig,
) -> PairedFolder:
    for folder, files in ((image_folder, images), (mask_folder, masks)):
        if not files:
            raise FeedlineError(f"{folder} holds no images.")
    image_of = by_name(((sample_name(path), path) for path in images), image_folder)
    mask_of = masks_by_name(masks, image_of, mask_folder)
    if not config.reads_as_version_1:
        mask_of = with_looser_matches(mask_of, image_of)
    pairs = {
        name: (_joined(image_folder, image), _joined(mask_folder, mask_of.get(name)))
        for name, image in image_of.items()
    }
    notes = []
    if unused := sorted(mask_of.keys() - image_of.keys()):
        notes.append(f"{counted(len(unused), 'mask')} without an image: {listing(unused, 3)}.")
    return PairedFolder(image_folder, pairs, notes)


def _joined(folder: Path, relative: str | None) -> str:
    return "" if relative is None else os.fspath(folder / relative)


def _subfolder(root: Path, names: Sequence[str]) -> Path | None:
    """The folder with the first of these names, in any letter case."""
    folders = {folder.casefold(): folder for folder in subfolders(root)}
    return next((root / folders[name] for name in names if name in folders), None)
