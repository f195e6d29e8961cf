"""Signs of a layout for boxes, whose folders and files would else pass for classes and lists."""

import re
from pathlib import Path

from feedline.data.formats.layouts.folders import holds_images
from feedline.data.formats.lists.listed_paths import ImageIndex
from feedline.files.reading import read_file
from feedline.files.survey import has_file_below, subfolders

#: How a line of YOLO starts: a class, and at least four numbers.
BOX_LINE = re.compile(r"\s*\d+(\.0*)?([ \t,]+-?[\d.][\d.eE+-]*){4,}")
_START_BYTES = 256
_VOC_YEAR = re.compile(r"VOC\d{4}")
_CVAT_PART = re.compile(r"obj_.+_data")
_CVAT_LINE = re.compile(r"(data/)?obj_[^/]+_data/.*\.[A-Za-z]+\s*$", re.MULTILINE)
_LABEL_FOLDERS = {"annotations": ".xml", "labels": ".txt"}


def voc_years(root: Path) -> list[str]:
    """The folders in a VOCdevkit that have boxes."""
    years = filter(_VOC_YEAR.fullmatch, subfolders(root))
    return [year for year in years if "Annotations" in subfolders(root / year)]


def is_laid_out_for_boxes(root: Path) -> bool:
    """As VOCdevkit and CVAT's exports are, and images beside a folder of label files."""
    names = {name.casefold(): name for name in subfolders(root)}
    if voc_years(root) or any(map(_CVAT_PART.fullmatch, names)):
        return True
    if not names.keys() & {"images", "jpegimages"}:
        return False
    return any(
        _has_only_labels(root / names[name], suffix)
        for name, suffix in _LABEL_FOLDERS.items()
        if name in names
    )


def root_of_list(file: Path) -> Path | None:
    """The data set with boxes whose train.txt or ImageSets/Main/train.txt this may be."""
    if file.suffix.casefold() != ".txt":
        return None
    root = file.absolute().parent
    for name in ("main", "imagesets"):
        if root.name.casefold() == name:
            root = root.parent
    return root if is_laid_out_for_boxes(root) else None


def is_file_of_boxes(file: Path, root: Path) -> bool:
    """For a file near `root` that seems to list images with labels.

    VOC's cat_train.txt does so, CVAT's train.txt with its folders, and YOLO's `0 0.5 0.5 0.1 0.1`
    where there is a 0.jpg.
    """
    if file.parent.name.casefold() == "main" and root_of_list(file):
        return True
    if file.suffix.casefold() != ".txt":
        return False
    start = read_file(file, 0, _START_BYTES).decode("utf-8-sig", "replace")
    if _CVAT_LINE.match(start):
        return True
    if not BOX_LINE.match(start):
        return False
    return file.stem in {Path(image).stem for image in ImageIndex.of_some(root).paths}


def _has_only_labels(folder: Path, suffix: str) -> bool:
    return has_file_below(folder, lambda name: name.endswith(suffix)) and not holds_images(folder)
