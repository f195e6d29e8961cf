"""The images of each part: as a description says, by lists such as train.txt, or by folders."""

import logging
import os
from pathlib import Path

from feedline.config.schema import DatasetConfig
from feedline.data.formats.images.names import is_image_name
from feedline.data.formats.layouts.boxes.label_files import with_parents
from feedline.data.formats.layouts.boxes.part_folders import (
    FoundImages,
    images_by_folders,
    images_in,
    inside_wrappers,
)
from feedline.data.formats.layouts.boxes.yolo.description import (
    Description,
    descriptions_in,
    read_description,
)
from feedline.data.formats.layouts.boxes.yolo.locating import locate
from feedline.data.formats.layouts.mask_folders import image_folder_in
from feedline.data.formats.tables.text.pieces import read_text
from feedline.errors import FeedlineError, listing
from feedline.files.listing import list_folder
from feedline.files.names.parts import part_named
from feedline.files.system import exists, is_file, is_folder, working_folder

log = logging.getLogger(__name__)


def yolo_images(path: Path, config: DatasetConfig) -> FoundImages:
    description = description_at(path, config)
    if description and description.parts:
        return _as_described(description, config)
    root = description.file.parent if description else inside_wrappers(path)
    if is_file(root) and not is_image_name(root.name):
        return FoundImages({"train": _listed_in(root, config)})
    lists = _lists_in(root, config)
    if "train" not in lists:
        return images_by_folders(root)
    parts = {part: _listed_in(file, config) for part, file in lists.items()}
    return FoundImages(parts, [f"The parts are listed in {listing(list(lists.values()))}."])


def description_at(path: Path, config: DatasetConfig) -> Description | None:
    """The one that the path is, or holds."""
    if not is_folder(path):
        is_one = path.suffix.casefold() in (".yaml", ".yml", ".data")
        return read_description(path, config) if is_one else None
    found = descriptions_in(inside_wrappers(path), config)
    if len(found) > 1:
        raise FeedlineError(
            f"{path} has {listing([one.file.name for one in found])}, which differ. Name one, "
            f"such as dataset.path={found[0].file}"
        )
    return found[0] if found else None


def locate_entry(entry: str, description: Description) -> Path | None:
    """A folder or a list that the description names."""
    folder = description.file.parent
    bases = [folder]
    if description.root:
        above = with_parents(folder).parent
        if root := locate(description.root, [folder, above, working_folder()], is_folder):
            bases.insert(0, root)
    # A file among a project's settings names the data from the folder above, or from the project.
    nearby = [with_parents(folder).parent, working_folder()]
    further = (base / entry for base in nearby if description.root or "/" in entry.strip("./"))
    return locate(entry, bases, exists) or next(filter(exists, further), None)


def _as_described(description: Description, config: DatasetConfig) -> FoundImages:
    parts: dict[str, list[str]] = {}
    notes = [f"The parts are named in {description.file}."]
    for part, entries in description.parts.items():
        paths = {entry: locate_entry(entry, description) for entry in entries}
        missing = [entry for entry, path in paths.items() if path is None]
        problem = f"{description.file} names {listing(missing, 3)} for {part}, which is not there."
        if missing and (part == "train" or len(missing) < len(paths)):
            raise FeedlineError(
                f"{problem} Nothing is downloaded. Mend the path, or give dataset.path the folder "
                "of the images."
            )
        if missing:
            # Roboflow names a test part whether the export has one or not.
            notes.append(problem)
            if part == "val" and not config.val_path:
                log.warning(problem)
        for path in filter(None, paths.values()):
            images = images_in(path) if is_folder(path) else _listed_in(path, config)
            if not images and part == "train":
                raise FeedlineError(f"{path}, which {description.file} names, has no images.")
            parts.setdefault(part, []).extend(images)
    return FoundImages(parts, notes)


def _lists_in(folder: Path, config: DatasetConfig) -> dict[str, Path]:
    files = [folder / name for name in list_folder(folder).files if _part_of_list(name)]
    return {
        str(_part_of_list(file.name)): file
        for file in files
        if any(map(is_image_name, _lines(file, config)[:1]))
    }


def _part_of_list(name: str) -> str | None:
    return part_named(name[:-4]) if name.casefold().endswith(".txt") else None


def _lines(file: Path, config: DatasetConfig) -> list[str]:
    return [line.strip() for line in read_text(file, config).splitlines() if line.strip()]


def _listed_in(file: Path, config: DatasetConfig) -> list[str]:
    """An image that is not there keeps its place, and is then a damaged sample."""
    lines = _lines(file, config)
    if others := [line for line in lines if not is_image_name(line)]:
        raise FeedlineError(
            f"{file} needs the path of an image on each line, but has '{others[0][:80]}'."
        )
    folder = file.parent
    bases = [folder, image_folder_in(folder) or folder, with_parents(folder).parent]
    # The images of one folder lie together here too, so one search serves them all.
    located: dict[str, Path] = {}
    images = []
    for line in lines:
        written_folder, _, name = line.replace("\\", "/").rpartition("/")
        if written_folder not in located:
            image = locate(line, bases, is_file) or (Path(line) if is_file(line) else None)
            if image:
                located[written_folder] = image.parent
        images.append((written_folder, name))
    if lines and not located:
        raise FeedlineError(
            f"None of the images that {file} lists, such as {lines[0][:200]}, is there. Mend the "
            "list, or give dataset.path the folder of the images."
        )
    return [f"{located.get(written) or folder / written}{os.sep}{name}" for written, name in images]
