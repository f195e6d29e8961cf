"""The parts of a data set that has a label file for each image."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from feedline.config.schema import DatasetConfig
from feedline.data.formats.images.packed_paths import PackedPaths
from feedline.data.formats.images.source import ImageFiles
from feedline.data.formats.layouts.boxes.label_files import LabelFinder, LabelFormat
from feedline.data.formats.layouts.boxes.part_folders import FoundImages, images_in, inside_wrappers
from feedline.data.formats.layouts.folders import holds_images
from feedline.data.formats.layouts.listed import not_scored
from feedline.errors import FeedlineError, counted, listing
from feedline.files.listing import data_path, named_parts
from feedline.files.names.parts import PARTS, part_in
from feedline.files.system import is_folder, real_path

#: A format's way to the images at a path.
FindImages = Callable[[Path, DatasetConfig], FoundImages]
#: Text files that lie among the labels, and are none.
_OTHER_FILES = ("classes", "labels", "readme", "license")


@dataclass(frozen=True)
class Part:
    #: The path that the user gave for it, or for the data set that it is in.
    given: Path
    images: PackedPaths
    #: Each image's label file. The path is empty where there is none.
    labels: PackedPaths


def unlabelled_sources(config: DatasetConfig, find: FindImages) -> dict[str, ImageFiles]:
    """Every image of a folder, whether a list has it or not."""
    sources = {}
    for part, path in _given_paths(config).items():
        if is_folder(path) and holds_images(path):
            images = images_in(inside_wrappers(path))
        else:
            found = _found_at(path, find, config).parts.values()
            images = sorted({image for of_part in found for image in of_part})
        sources[part] = ImageFiles(images, None)
    return sources


def labelled_parts(
    config: DatasetConfig, find: FindImages, label_format: LabelFormat
) -> tuple[dict[str, Part], list[str]]:
    """With notes on all that was left out."""
    images, given, notes = _images_by_part(config, find)
    finder = LabelFinder(label_format)
    labels = {part: finder.labels_of(of_part) for part, of_part in images.items()}
    if not any(labels["train"]):
        raise _no_labels(given["train"], images["train"][0], label_format)
    _refuse_shared_labels(images, labels)
    parts = {}
    for part in images:
        if any(labels[part]):
            parts[part] = Part(given[part], PackedPaths(images[part]), PackedPaths(labels[part]))
        else:
            notes.append(not_scored(Path(images[part][0]).parent, part, config, "label files"))
    if background := sum(labels[part].count("") for part in parts):
        notes.append(f"{counted(background, 'image')} without a label file: taken as background.")
    return parts, notes + _unused_labels(finder, labels)


def _given_paths(config: DatasetConfig) -> dict[str, Path]:
    return {"train": data_path(config.path)} | named_parts(config.val_path, config.test_path)


def _found_at(path: Path, find: FindImages, config: DatasetConfig) -> FoundImages:
    """Sorted, so that the order in a list does not decide the split."""
    found = find(path, config)
    parts = {part: sorted(set(found.parts[part])) for part in PARTS if found.parts.get(part)}
    if not parts:
        raise FeedlineError(
            f"{path} holds no images. Name the folder that has both the images and their labels."
        )
    return FoundImages(parts, found.notes)


def _images_by_part(
    config: DatasetConfig, find: FindImages
) -> tuple[dict[str, list[str]], dict[str, Path], list[str]]:
    """Also the given path that led to each part, and notes."""
    paths = _given_paths(config)
    found = _found_at(paths["train"], find, config)
    images, notes = dict(found.parts), list(found.notes)
    if "train" not in images:
        first = next(iter(images))
        images["train"] = images.pop(first)
        notes.append(f"{paths['train']} has no train part, so its {first} part takes that place.")
    given = dict.fromkeys(images, paths["train"])
    for part in paths.keys() - {"train"}:
        parts = _found_at(paths[part], find, config).parts
        images[part], given[part] = _one_part(parts, part, paths[part]), paths[part]
    images, overlaps = _without_overlap({part: images[part] for part in PARTS if part in images})
    return images, given, notes + overlaps


def _one_part(parts: dict[str, list[str]], wanted: str, path: Path) -> list[str]:
    if wanted in parts:
        return parts[wanted]
    if len(parts) > 1:
        raise FeedlineError(
            f"dataset.{wanted}_path: {path} has the parts {listing(list(parts))}. Name the folder "
            "or the list of one of them."
        )
    return next(iter(parts.values()))


def _without_overlap(images: dict[str, list[str]]) -> tuple[dict[str, list[str]], list[str]]:
    """A score on images that were trained on would mislead."""
    images, notes = dict(images), []
    for part in [part for part in images if part != "train"]:
        held_out = set(_identities(images[part]))
        pairs = zip(images["train"], _identities(images["train"]), strict=True)
        rest = [image for image, identity in pairs if identity not in held_out]
        if not rest:
            del images[part]
            notes.append(f"The {part} part has all images of the train part, so it is not used.")
        elif shared := len(images["train"]) - len(rest):
            images["train"] = rest
            notes.append(f"Not trained on: {counted(shared, 'image')} of the {part} part.")
    return images, notes


def _identities(images: list[str]) -> Iterator[tuple[Path, str]]:
    real_folder = cache(real_path)
    for image in images:
        folder, name = os.path.split(image)
        yield real_folder(folder), name


def _refuse_shared_labels(images: dict[str, list[str]], labels: dict[str, list[str]]) -> None:
    image_of: dict[str, str] = {}
    for part in images:
        for image, label in zip(images[part], labels[part], strict=True):
            other = image_of.setdefault(label, image)
            if label and other != image and real_path(other) != real_path(image):
                raise FeedlineError(
                    f"{label} may hold the boxes of {other} or of {image}. Rename or remove one."
                )


def _unused_labels(finder: LabelFinder, labels: dict[str, list[str]]) -> list[str]:
    used = {label for of_part in labels.values() for label in of_part}
    names = [os.path.split(file)[1] for file in finder.all_files() if file not in used]
    names = [name for name in names if not _is_other_file(name)]
    if not names:
        return []
    count = counted(len(names), "label file")
    return [f"Not read: {count} without an image in these parts: {listing(names, 3)}."]


def _is_other_file(name: str) -> bool:
    stem = name.partition(".")[0].casefold()
    return stem in _OTHER_FILES or (stem.isalpha() and bool(part_in(stem)))


def _no_labels(path: Path, image: str, label_format: LabelFormat) -> FeedlineError:
    name = Path(image).stem + label_format.suffix
    return FeedlineError(
        f"No image of {path} has a label file. For {image}, that is {name}: beside it, or in a "
        f"folder such as {label_format.folders[0]} beside the folder of images. dataset= names "
        "another format. For images without labels: feedline predict"
    )
