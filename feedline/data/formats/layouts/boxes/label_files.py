"""Finds the file with each image's boxes, for the formats that have one for each image."""

import codecs
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from feedline.config.schema import DatasetConfig
from feedline.data.formats.images.names import is_image_name, one_form
from feedline.data.formats.images.packed_paths import PackedPaths
from feedline.data.formats.layouts.mask_folders import image_folder_in
from feedline.data.targets.boxes.annotation import Annotation
from feedline.errors import DamagedSample, FeedlineError
from feedline.files.listing import list_folder
from feedline.files.reading import read_file
from feedline.files.survey import subfolders
from feedline.files.system import read_ahead, stamp

_IMAGE_WORD = re.compile(r"(?i)(?<![a-z])(jpegimages|images?|imgs?|photos|frames)(?![a-z])")
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # It begins like that of UTF-16, and so comes first.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@dataclass(frozen=True)
class LabelFormat:
    suffix: str
    #: The usual names of a folder of label files, in lower case.
    folders: tuple[str, ...]
    #: Gives the name of the image that a label file says it is for, if the format has that.
    image_named_in: Callable[[str], str | None] | None = None


@dataclass(frozen=True)
class LabelFiles:
    """Each image's annotation, which is parsed only when it is asked for."""

    #: The path is empty for an image without a label file.
    paths: PackedPaths
    parse: Callable[[str], Annotation]

    def take(self, images: list[int]) -> list[Annotation]:
        paths = read_ahead(self.paths[image] for image in images)
        return [self.parse(path) if path else Annotation.empty() for path in paths]


class LabelFinder:
    """The images of one folder have their labels in one folder: that which fits most of them."""

    def __init__(self, label_format: LabelFormat) -> None:
        self.format = label_format
        self._subfolders: dict[Path, dict[str, str]] = {}
        self._files: dict[Path, dict[str, str]] = {}
        self._chosen_folders: dict[Path, None] = {}

    def labels_of(self, images: list[str]) -> list[str]:
        """The path of each image's label file, or an empty one."""
        places_by_folder: dict[str, list[int]] = {}
        for place, image in enumerate(images):
            places_by_folder.setdefault(os.path.split(image)[0], []).append(place)
        labels = [""] * len(images)
        for folder, places in places_by_folder.items():
            names = [os.path.split(images[place])[1] for place in places]
            for place, label in zip(places, self._labels_in(Path(folder), names), strict=True):
                labels[place] = label
        return labels

    def all_files(self) -> Iterator[str]:
        """The label files of the folders that were chosen so far, with an image or without."""
        for folder in self._chosen_folders:
            yield from (f"{folder}{os.sep}{name}" for name in self._files[folder].values())

    def _labels_in(self, image_folder: Path, names: list[str]) -> list[str]:
        folders = [folder for folder in self._candidates(image_folder) if self._files_in(folder)]
        if not folders:
            return [""] * len(names)
        matches = {folder: list(self._by_own_names(folder, names)) for folder in folders}
        folder = min(folders, key=lambda folder: matches[folder].count(""))
        files = matches[folder]
        if not all(files) and self.format.image_named_in:
            file_of = self._by_names_inside(folder, image_folder, self.format.image_named_in)
            pairs = zip(files, names, strict=True)
            files = [file or file_of.get(_stem(name), "") for file, name in pairs]
        if any(files):
            self._chosen_folders[folder] = None
        return [file and f"{folder}{os.sep}{file}" for file in files]

    def _by_own_names(self, folder: Path, image_names: Iterable[str]) -> Iterator[str]:
        """The labels of `a.jpg` are in `a.xml`, or in `a.jpg.xml`."""
        files = self._files_in(folder)
        return (files.get(one_form(name)) or files.get(_stem(name), "") for name in image_names)

    def _by_names_inside(
        self, folder: Path, image_folder: Path, image_named_in: Callable[[str], str | None]
    ) -> dict[str, str]:
        """Of the files that no image is named like, by the stem of the image that each names.

        This comes second, since the name inside is often stale.
        """
        images = filter(is_image_name, list_folder(image_folder).files)
        taken = set(self._by_own_names(folder, images))
        files_of: dict[str, list[str]] = {}
        for file in self._files_in(folder).values():
            if file not in taken and (name := image_named_in(f"{folder}{os.sep}{file}")):
                files_of.setdefault(_stem(name), []).append(file)
        return {stem: files[0] for stem, files in files_of.items() if len(files) == 1}

    def _candidates(self, image_folder: Path) -> Iterator[Path]:
        """The likeliest first."""
        folder = with_parents(image_folder)
        # As images/train has labels/train, and train_images has train_labels.
        for above in (folder, *folder.parents):
            if _IMAGE_WORD.search(above.name):
                names = [_IMAGE_WORD.sub(word, above.name) for word in self.format.folders]
                for sibling in self._folders_in(above.parent, names):
                    yield sibling / folder.relative_to(above)
                    if above == folder.parent:
                        yield sibling
                break
        yield folder
        yield from self._folders_in(folder, self.format.folders)
        for sibling in self._folders_in(folder.parent, self.format.folders):
            yield sibling / folder.name
            # Beside images and labels, the files of a third folder only happen to have like names.
            if image_folder_in(folder.parent) in (None, folder):
                yield sibling

    def _folders_in(self, parent: Path, names: Iterable[str]) -> list[Path]:
        if parent not in self._subfolders:
            self._subfolders[parent] = {}
            with suppress(FeedlineError):  # A folder above the data may be closed to the user.
                self._subfolders[parent] = {name.casefold(): name for name in subfolders(parent)}
        stored = self._subfolders[parent]
        return [parent / stored[name] for name in map(str.casefold, names) if name in stored]

    def _files_in(self, folder: Path) -> dict[str, str]:
        """The names of the label files, by their stems."""
        if folder not in self._files:
            names = list_folder(folder).files
            suffix = self.format.suffix
            self._files[folder] = {
                _stem(name): name for name in names if name.lower().endswith(suffix)
            }
        return self._files[folder]


def with_parents(path: Path) -> Path:
    """The absolute path without any `..`. Links stay, since the labels lie beside the link."""
    return Path(os.path.normpath(path.absolute()))


def read_bytes(path: str | Path, config: DatasetConfig) -> bytes:
    if stamp(path).size > config.max_record_bytes:
        raise DamagedSample(
            f"{path} is larger than dataset.max_record_bytes={config.max_record_bytes}."
        )
    return read_file(path)


def marked_encoding(content: bytes) -> str | None:
    """The encoding that a byte-order mark stands for."""
    return next(
        (name for mark, name in _BYTE_ORDER_MARKS.items() if content.startswith(mark)), None
    )


def _stem(name: str) -> str:
    return one_form(name.rpartition(".")[0] or name)
