"""Names that show a layout for boxes, whose folders would otherwise pass for classes."""

import re
from pathlib import Path

from feedline.data.formats.layouts.folders import holds_images
from feedline.files.survey import has_file_below, subfolders

_VOC_YEAR = re.compile(r"VOC\d{4}")
_CVAT_PART = re.compile(r"obj_.+_data")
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


def _has_only_labels(folder: Path, suffix: str) -> bool:
    return has_file_below(folder, lambda name: name.endswith(suffix)) and not holds_images(folder)
