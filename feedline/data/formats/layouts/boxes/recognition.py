"""A quick look for label files, for the formats that have one for each image."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from feedline.config.schema import DatasetConfig
from feedline.data.formats.images.names import is_image_name
from feedline.data.formats.layouts.box_markers import root_of_list
from feedline.data.formats.layouts.boxes.label_files import (
    LabelFinder,
    LabelFormat,
    marked_encoding,
)
from feedline.data.formats.layouts.recognition import (
    holds_class_folders,
    holds_image_list,
    holds_masks,
)
from feedline.files.reading import read_file
from feedline.files.survey import survey
from feedline.files.system import is_folder

_DEPTH = 5
_ENTRIES_OF_A_FOLDER = 1000
_IMAGE_FOLDERS = 8
_FILES_OF_A_FOLDER = 20
_START_BYTES = 2048


def some_labels(path: Path, label_format: LabelFormat) -> Iterator[str]:
    """The starts of a few label files that belong to images in this folder, or near this list."""
    root = path if is_folder(path) else root_of_list(path)
    if root is None:
        return
    finder = LabelFinder(label_format)
    images_by_folder = (
        [str(root.joinpath(*names, name)) for name in filter(is_image_name, files)]
        for names, files in survey(root, _DEPTH, most_in_a_folder=_ENTRIES_OF_A_FOLDER)
    )
    for images in islice(filter(None, images_by_folder), _IMAGE_FOLDERS):
        for label in islice(filter(None, finder.labels_of(images)), _FILES_OF_A_FOLDER):
            start = read_file(label, 0, _START_BYTES)
            yield start.decode(marked_encoding(start) or "utf-8", "replace")


def is_open_to_boxes(config: DatasetConfig) -> bool:
    """Images that have classes, masks or a list of labels too are read for those."""
    others = (holds_class_folders, holds_masks, holds_image_list)
    return config.has_target and not any(holds(config) for holds in others)
