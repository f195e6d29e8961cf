"""The images of each part: by the lists in ImageSets/Main, or else by folders."""

import re
from pathlib import Path

from feedline.config.schema import DatasetConfig
from feedline.data.formats.images.names import is_image_name, one_form
from feedline.data.formats.layouts.box_markers import voc_years
from feedline.data.formats.layouts.boxes.label_files import with_parents
from feedline.data.formats.layouts.boxes.part_folders import (
    FoundImages,
    images_by_folders,
    images_in,
    inside_wrappers,
)
from feedline.data.formats.layouts.mask_folders import image_folder_in
from feedline.data.formats.tables.text.pieces import read_text
from feedline.errors import FeedlineError, listing
from feedline.files.listing import list_folder
from feedline.files.names.parts import part_named
from feedline.files.survey import subfolders
from feedline.files.system import is_folder

#: After the name, a class's own list has 1, 0 or -1, and PaddleDetection's has the XML file.
_AFTER_NAME = re.compile(r"\s+(-?[01]|\S+\.xml)$")
_TRAINVAL = "trainval"


def voc_images(path: Path, config: DatasetConfig) -> FoundImages:
    if not is_folder(path):
        return images_by_folders(path) if is_image_name(path.name) else _of_one_list(path, config)
    root = inside_wrappers(path)
    if len(years := voc_years(root)) > 1:
        raise FeedlineError(
            f"{root} holds {listing(years)}. Name one, such as dataset.path={root / years[-1]}. "
            "dataset.val_path and dataset.test_path may name another."
        )
    root = root / years[0] if years else root
    folder = _list_folder(root)
    lists = _lists_by_part(folder)
    if not lists:
        return images_by_folders(root)
    images = _ImagesByName(root)
    parts = {part: images.listed_in(files, config) for part, files in lists.items()}
    trainval = parts.pop(_TRAINVAL, [])
    if parts.get("train") and not parts.get("val"):
        parts["val"] = list(set(trainval) - set(parts["train"]))
    elif not parts.get("train"):
        held_out = {image for of_part in parts.values() for image in of_part}
        parts["train"] = [image for image in trainval or images.all if image not in held_out]
    return FoundImages(parts, [f"The parts are listed in {folder}."])


def _of_one_list(file: Path, config: DatasetConfig) -> FoundImages:
    if file.suffix.casefold() != ".txt":
        raise FeedlineError(
            f"{file} is no folder, image or list of images. Name the folder that has both the "
            "images and their XML files."
        )
    parents = with_parents(file).parents[:3]
    root = next(filter(image_folder_in, parents), file.parent)
    return FoundImages({"train": _ImagesByName(root).listed_in([file], config)})


def _list_folder(root: Path) -> Path:
    folder = root
    for wanted in ("imagesets", "main"):
        names = [name for name in subfolders(folder) if name.casefold() == wanted]
        if not names:
            break
        folder /= names[0]
    return folder


def _lists_by_part(folder: Path) -> dict[str, list[Path]]:
    """The lists of single classes, such as cat_val.txt, count only where there are no others."""
    plain: dict[str, list[Path]] = {}
    of_classes: dict[str, list[Path]] = {}
    for name in list_folder(folder).files:
        if name.casefold().endswith(".txt"):
            of_class, _, word = Path(name).stem.casefold().rpartition("_")
            if part := _TRAINVAL if word == _TRAINVAL else part_named(word):
                (of_classes if of_class else plain).setdefault(part, []).append(folder / name)
    return plain or (of_classes if folder.name.casefold() == "main" else {})


class _ImagesByName:
    def __init__(self, root: Path) -> None:
        self._folder = image_folder_in(root) or root
        self.all = images_in(root)
        self._by_file_name: dict[str, list[str]] = {}
        for image in self.all:
            self._by_file_name.setdefault(_key(image).rpartition("/")[2], []).append(image)

    def listed_in(self, files: list[Path], config: DatasetConfig) -> list[str]:
        """An image that is not there keeps its place, and is then a damaged sample."""
        listed = []
        for file in files if self.all else []:
            lines = [line.strip() for line in read_text(file, config).splitlines()]
            names = [line for line in lines if line]
            found = [self._find(name) or self._find(_AFTER_NAME.sub("", name)) for name in names]
            if names and not any(found):
                raise FeedlineError(
                    f"None of the images that {file} lists, such as {names[0][:80]}, is in "
                    f"{self._folder}. Mend the list, or remove it."
                )
            for name, images in zip(names, found, strict=True):
                listed += images or [self._missing(_AFTER_NAME.sub("", name))]
        return listed

    def _find(self, name: str) -> list[str]:
        """Folders in the name decide among images of the same name."""
        key = _key(name.removesuffix(".xml"))
        images = self._by_file_name.get(key.rpartition("/")[2], [])
        if len(images) < 2:
            return images
        in_folder = [image for image in images if _key(image) == _key(f"{self._folder}/{key}")]
        ending = "/" + key.removeprefix("./")
        return in_folder or [image for image in images if _key(image).endswith(ending)]

    def _missing(self, name: str) -> str:
        extension = "" if is_image_name(name) else Path(self.all[0]).suffix
        return str(self._folder / f"{Path(name).name}{extension}")


def _key(path: str) -> str:
    """With slashes, and without an image's extension."""
    path = path.rpartition(".")[0] if is_image_name(path) else path
    return one_form(path.replace("\\", "/"))
