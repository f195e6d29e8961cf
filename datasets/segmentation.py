"""Images and their masks, matched by name: two folders, or the Pascal VOC layout."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from feedline import DatasetConfig, FeedlineError, ImageFiles, counted, listing
from feedline.data.formats import (
    MaskedImages,
    existing_path,
    is_file,
    is_folder,
    list_folder,
    list_images,
    part_named,
    read_text,
    write_masks,
)

write_sample = write_masks
# The likelier names are first.
_IMAGE_FOLDERS = ("jpegimages", "images", "image", "imgs", "img", "img_dir", "photos", "frames")
_MASK_FOLDERS = (
    *("segmentationclass", "masks", "mask", "trimaps", "labels", "label"),
    *("annotations", "ann_dir", "segmentations", "gt"),
)
_MASK_SUFFIX = re.compile(r"(?i)[-_.](mask|seg|segmentation|label|labelids|gt|l)$")
_EXTENSION = re.compile(r"\.\w{3,4}$")
_VOC_NAME = re.compile(r"VOC20(0[7-9]|1[0-2])")
_VOC_CLASSES = (
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat"),
    *("chair", "cow", "diningtable", "dog", "horse", "motorbike", "person", "pottedplant"),
    *("sheep", "sofa", "train", "tvmonitor"),
)


def sources(
    config: DatasetConfig, *, masks: str | None = None, classes: list[str] | None = None
) -> dict[str, ImageFiles]:
    roots = {part: _inside_voc_kit(root) for part, root in config.paths().items()}
    if not config.has_target:
        return {part: _without_masks(root) for part, root in roots.items()}
    pairs_of: dict[str, list[tuple[str, str]]] = {}
    classes_of: dict[str, list[str]] = {}
    notes = []
    for root_part, root in roots.items():
        folders = _find_folders(root, masks if root_part == "train" else None)
        # Kaggle's test folder has no masks, and is only for predicting.
        if folders is None and root_part == "test" and not config.test_path:
            notes.append(f"{root} has no masks, and is not scored.")
            continue
        if folders is None:
            raise _needs_two_folders(root)
        image_folder, mask_folder = folders
        classes = classes or _class_names(root, config)
        image_of = _images_by_name(image_folder, mask_folder)
        mask_of = _masks_by_name(mask_folder, image_of)
        unused = sorted(mask_of.keys() - image_of.keys())
        if unused:
            notes.append(f"{counted(len(unused), 'mask')} without an image: {listing(unused, 3)}.")
        names_of = _names_by_part(root, list(image_of), config)
        if root_part != "train":
            names_of = {root_part: names_of["train"]}
        for part, names in names_of.items():
            classes_of[part] = classes
            # A listed image that does not exist gets its usual path, for the message to name.
            pairs_of[part] = [
                (image_of.get(name) or str(image_folder / f"{name}.jpg"), mask_of.get(name, ""))
                for name in names
            ]
    return {
        part: MaskedImages(
            (image for image, _ in pairs),
            (mask for _, mask in pairs),
            classes=classes_of[part],
            notes=notes,
        )
        for part, pairs in pairs_of.items()
    }


def _without_masks(root: Path) -> ImageFiles:
    if not is_folder(root):
        return ImageFiles([root], None)
    return ImageFiles(list_images(_subfolder(root, _IMAGE_FOLDERS) or root), None)


def _inside_voc_kit(root: Path) -> Path:
    """From VOCdevkit down to its only year."""
    folders, files = list_folder(root)
    names = folders + files
    if len(names) == 1 and names[0].startswith("VOC"):
        return _inside_voc_kit(root / names[0])
    return root


def _find_folders(root: Path, masks: str | None) -> tuple[Path, Path] | None:
    """The folders of the images and of the masks. None if there are no masks."""
    image_folder = _subfolder(root, _IMAGE_FOLDERS)
    if masks:
        return image_folder or root, existing_path(masks, "dataset.masks")
    mask_folder = _subfolder(root, _MASK_FOLDERS)
    if mask_folder is None:
        return None
    if image_folder is None:
        raise _needs_two_folders(root)
    return image_folder, mask_folder


def _needs_two_folders(root: Path) -> FeedlineError:
    return FeedlineError(
        f"{root} needs two folders, such as images and masks. Or point dataset.path at the "
        "images, and dataset.masks at the masks."
    )


def _subfolder(root: Path, names: Sequence[str]) -> Path | None:
    """The folder with the first of these names, in any letter case."""
    folders = {folder.casefold(): folder for folder in list_folder(root).folders}
    return next((root / folders[name] for name in names if name in folders), None)


def _images_by_name(folder: Path, mask_folder: Path) -> dict[str, str]:
    # The masks' folder may lie inside the images'.
    images = [
        path for path in map(Path, list_images(folder)) if not path.is_relative_to(mask_folder)
    ]
    return _by_name(((_name_in(folder, path), path) for path in images), folder)


def _masks_by_name(folder: Path, image_of: dict[str, str]) -> dict[str, str]:
    def image_name(mask: Path) -> str:
        """The masks `cat_mask.png` and `cat.jpg.png` both belong to the image `cat`."""
        name = _name_in(folder, mask)
        if name not in image_of:
            name = _MASK_SUFFIX.sub("", name)
        if name not in image_of:
            name = _EXTENSION.sub("", name)
        return name

    return _by_name(((image_name(path), path) for path in map(Path, list_images(folder))), folder)


def _name_in(folder: Path, path: Path) -> str:
    """A sample's name is its file's path in the folder, without the extension."""
    return path.relative_to(folder).with_suffix("").as_posix()


def _by_name(named_files: Iterable[tuple[str, Path]], folder: Path) -> dict[str, str]:
    file_of: dict[str, str] = {}
    for name, path in named_files:
        earlier = file_of.setdefault(name, str(path))
        if earlier != str(path):
            raise FeedlineError(f"{earlier} and {path} are both the sample {name}. Remove one.")
    if not file_of:
        raise FeedlineError(f"{folder} holds no images.")
    return file_of


def _names_by_part(root: Path, names: list[str], config: DatasetConfig) -> dict[str, list[str]]:
    """By VOC's lists, or by folders such as images/train and images/val."""
    lists = {part: root / "ImageSets" / "Segmentation" / f"{part}.txt" for part in ("train", "val")}
    if is_file(lists["train"]):
        return {part: _read_lines(file, config) for part, file in lists.items() if is_file(file)}
    parts: dict[str, list[str]] = {}
    for name in names:
        folder, is_nested, _ = name.partition("/")
        part = part_named(folder) if is_nested else None
        if part is None:
            return {"train": names}
        parts.setdefault(part, []).append(name)
    return parts if "train" in parts else {"train": names}


def _class_names(root: Path, config: DatasetConfig) -> list[str]:
    for folder in (root, root.parent):
        for name in ("classes.txt", "class_names.txt"):
            if is_file(folder / name):
                return _read_lines(folder / name, config)
    # Other data borrows VOC's layout, but not the year in its name.
    return list(_VOC_CLASSES) if _VOC_NAME.fullmatch(root.name) else []


def _read_lines(file: Path, config: DatasetConfig) -> list[str]:
    lines = [line.strip() for line in read_text(file, config).splitlines()]
    return [line for line in lines if line]
