"""Images and their masks, matched by name: two folders, or the Pascal VOC layout."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from feedline import DatasetConfig, FeedlineError, Field, ImageFiles
from feedline.data.formats.images.class_folders import images_below
from feedline.data.formats.images.packed_paths import PackedPaths
from feedline.data.formats.sample_data import write_masks
from feedline.data.formats.tables.text.pieces import TextFile
from feedline.data.source import Chunk
from feedline.errors import counted, listing
from feedline.files.listing import entries, existing, is_folder, part_named

write_sample = write_masks
# The likelier names first.
_IMAGES = ("jpegimages", "images", "image", "imgs", "img", "img_dir", "photos", "frames")
_MASKS = (
    *("segmentationclass", "masks", "mask", "trimaps", "labels", "label"),
    *("annotations", "ann_dir", "segmentations", "gt"),
)
_MASK_SUFFIX = re.compile(r"(?i)[-_.](mask|seg|segmentation|label|labelids|gt|l)$")
_VOC_CLASSES = (
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat"),
    *("chair", "cow", "diningtable", "dog", "horse", "motorbike", "person", "pottedplant"),
    *("sheep", "sofa", "train", "tvmonitor"),
)


class MaskedImages(ImageFiles):
    def __init__(
        self, images: list[str], masks: list[str], classes: Sequence[str], notes: list[str]
    ) -> None:
        """An image without a mask has an empty path for it."""
        super().__init__(images, None, notes=notes)
        self._masks = PackedPaths(masks)
        self.fields = [*self.fields, Field("mask", "mask", "target", tuple(classes))]

    @property
    def files(self) -> Iterator[Any]:  # type: ignore[override]
        yield from super().files
        yield from self._masks

    def read(self, positions: np.ndarray) -> Chunk:
        masks = [self._masks[position] or None for position in positions.tolist()]
        return {**super().read(positions), "mask": masks}


def sources(
    config: DatasetConfig, *, masks: str | None = None, classes: list[str] | None = None
) -> dict[str, ImageFiles]:
    found: dict[str, ImageFiles] = {}
    paths, notes = config.paths(), list[str]()
    for outer, root in paths.items():
        root = _descend(root)
        image_folder = _folder(root, _IMAGES) or root
        if not config.has_target:
            found[outer] = ImageFiles(images_below(image_folder) if root.is_dir() else [root], None)
            continue
        named = masks and outer == "train" and existing(masks, "dataset.masks")
        mask_folder = named or _folder(root, _MASKS)
        if not mask_folder and outer == "test" and not config.test_path:
            notes.append(f"{root} has no masks, and is not scored.")
            continue
        if not mask_folder or (image_folder == root and not named):
            raise FeedlineError(
                f"{root} needs two folders, such as images and masks. Or point dataset.path at the "
                "images, and dataset.masks at the masks."
            )
        classes = classes or _class_names([root, root.parent], config)
        images = _by_name(image_folder, without=mask_folder)
        of_image = _by_name(mask_folder, suffix_unless_in=images)
        if unused := sorted(of_image.keys() - images.keys()):
            notes.append(f"{counted(len(unused), 'mask')} without an image: {listing(unused, 3)}.")
        for part, names in _parts(root, images, config).items():
            if part == "train" or outer == "train":
                found[outer if part == "train" else part] = MaskedImages(
                    [images.get(name, str(image_folder / f"{name}.jpg")) for name in names],
                    [of_image.get(name, "") for name in names],
                    classes,
                    notes,
                )
    return found


def _descend(root: Path) -> Path:
    """From VOCdevkit to its only year."""
    inside = [Path(entry.path) for entry in entries(root)] if root.is_dir() else []
    is_wrapper = len(inside) == 1 and inside[0].name.startswith("VOC")
    return _descend(inside[0]) if is_wrapper else root


def _folder(root: Path, names: Sequence[str]) -> Path | None:
    inside = entries(root) if root.is_dir() else []
    folders = {entry.name.casefold(): Path(entry.path) for entry in inside if is_folder(entry)}
    return next((folders[name] for name in names if name in folders), None)


def _by_name(
    folder: Path, without: Path | None = None, suffix_unless_in: dict[str, str] | None = None
) -> dict[str, str]:
    """The files by their place in the folder, without the extension or a mask's suffix."""
    found: dict[str, str] = {}
    for path in map(Path, images_below(folder)):
        if without and path.is_relative_to(without):
            continue
        name = path.relative_to(folder).with_suffix("").as_posix()
        if suffix_unless_in is not None and name not in suffix_unless_in:
            name = _MASK_SUFFIX.sub("", name)
            name = name if name in suffix_unless_in else re.sub(r"\.\w{3,4}$", "", name)
        if found.setdefault(name, str(path)) != str(path):
            raise FeedlineError(f"{found[name]} and {path} are both the sample {name}. Remove one.")
    if not found:
        raise FeedlineError(f"{folder} holds no images.")
    return found


def _parts(root: Path, images: dict[str, str], config: DatasetConfig) -> dict[str, list[str]]:
    """By VOC's lists, or by folders such as images/train and images/val."""
    lists = {part: root / "ImageSets" / "Segmentation" / f"{part}.txt" for part in ("train", "val")}
    if lists["train"].is_file():
        return {part: _lines(file, config) for part, file in lists.items() if file.is_file()}
    parts: dict[Any, list[str]] = {}
    for name in images:
        parts.setdefault(part_named(name.partition("/")[0]) if "/" in name else None, []).append(
            name
        )
    return parts if "train" in parts and None not in parts else {"train": list(images)}


def _class_names(folders: list[Path], config: DatasetConfig) -> list[str]:
    for file in (one / name for one in folders for name in ("classes.txt", "class_names.txt")):
        if file.is_file():
            return _lines(file, config)
    # Other data borrows the layout, but not the year.
    return list(_VOC_CLASSES) if re.fullmatch(r"VOC20(0[7-9]|1[0-2])", folders[0].name) else []


def _lines(file: Path, config: DatasetConfig) -> list[str]:
    text = TextFile(file, config.encoding, config.max_record_bytes).whole()
    return list(filter(None, map(str.strip, text.splitlines())))
