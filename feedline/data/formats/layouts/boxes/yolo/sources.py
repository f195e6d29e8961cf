"""YOLO files as sources."""

import os
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path

from feedline.config.schema import DatasetConfig
from feedline.data.formats.images.source import ImageFiles
from feedline.data.formats.layouts.box_markers import BOX_LINE
from feedline.data.formats.layouts.boxes.label_files import LabelFiles, LabelFormat, with_parents
from feedline.data.formats.layouts.boxes.part_folders import inside_wrappers, is_usual_folder
from feedline.data.formats.layouts.boxes.parts import Part, labelled_parts, unlabelled_sources
from feedline.data.formats.layouts.boxes.recognition import is_open_to_boxes, some_labels
from feedline.data.formats.layouts.boxes.source import BoxedImages
from feedline.data.formats.layouts.boxes.yolo.description import (
    Classes,
    Description,
    classes_in,
    descriptions_in,
    is_description,
    only_classes,
)
from feedline.data.formats.layouts.boxes.yolo.images import (
    description_at,
    locate_entry,
    yolo_images,
)
from feedline.data.formats.layouts.boxes.yolo.text_file import TextParser
from feedline.errors import FeedlineError
from feedline.files.listing import data_path
from feedline.files.system import is_folder, real_path

_FORMAT = LabelFormat(".txt", ("labels", "label", "annotations", "annots", "anns", "txt"))
_LEVELS_ABOVE = 3


def holds_yolo(config: DatasetConfig) -> bool:
    """Whether the path describes YOLO data, or has images that only such files label."""
    path = data_path(config.path)
    if is_description(path):
        return True
    return any(map(BOX_LINE.match, some_labels(path, _FORMAT))) and is_open_to_boxes(config)


def yolo_sources(config: DatasetConfig) -> Mapping[str, ImageFiles]:
    if not config.has_target:
        return unlabelled_sources(config, yolo_images)
    parts, notes = labelled_parts(config, yolo_images, _FORMAT)
    parsers = {name: _parser(part, config) for name, part in parts.items()}
    if not parsers["train"].classes.names:
        notes.append("No YAML file or classes.txt names the classes, so they go by their numbers.")
    sources = {}
    for name, part in parts.items():
        parser = parsers[name]
        if not parser.classes.names:
            parser = replace(parser, classes=parsers["train"].classes)
        sources[name] = BoxedImages(
            part.images,
            LabelFiles(part.labels, parser),
            classes=parser.classes.names,
            class_ids=parser.classes.ids,
            label_files=chain(filter(None, [parser.classes.file]), part.labels),
            notes=notes,
        )
    return sources


def _parser(part: Part, config: DatasetConfig) -> TextParser:
    """The names are in the description, or else beside the labels, or else in a folder above."""
    own = description_at(part.given, config)
    descriptions = [own] if own else _descriptions_above(part.given, config)
    keypoint_numbers = descriptions[0].keypoint_numbers if descriptions else 0
    classes = only_classes([description.classes for description in descriptions])
    if not classes:
        folders = dict.fromkeys(os.path.split(label)[0] for label in part.labels if label)
        beside = (classes_in(Path(folder), config) for folder in folders)
        classes = only_classes(list(filter(None, beside)))
    if not classes:
        first_label = Path(next(filter(None, part.labels)))
        folders_above = [*_own_folders(first_label), *_own_folders(part.given)]
        classes = next(filter(None, (classes_in(one, config) for one in folders_above)), None)
    return TextParser(config, classes or Classes(), keypoint_numbers)


def _own_folders(path: Path) -> list[Path]:
    """The path's folder and those above it, up to the data set's own, as from valid/images."""
    folder = with_parents(inside_wrappers(path) if is_folder(path) else path.parent)
    folders = [folder]
    while is_usual_folder(folders[-1].name) and len(folders) <= _LEVELS_ABOVE:
        folders.append(folders[-1].parent)
    return folders


def _descriptions_above(path: Path, config: DatasetConfig) -> list[Description]:
    """One that lies above the data set's own folder counts only if it names the path."""
    own_folders = _own_folders(path)
    for folder in (own_folders[0], *own_folders[0].parents[:_LEVELS_ABOVE]):
        try:
            found = descriptions_in(folder, config)
        except FeedlineError:
            if folder in own_folders:
                raise
            continue
        naming = [description for description in found if _names_path(description, path)]
        if found := naming or (found if folder in own_folders else []):
            return found
    return []


def _names_path(description: Description, path: Path) -> bool:
    entries = chain.from_iterable(description.parts.values())
    located = filter(None, (locate_entry(entry, description) for entry in entries))
    real = real_path(path)
    return any(real.is_relative_to(one) or one.parent == real for one in map(real_path, located))
