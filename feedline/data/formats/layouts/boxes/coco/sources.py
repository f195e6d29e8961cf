"""COCO files as sources: of boxes, of masks, or of the images alone."""

from pathlib import Path

import pyarrow as pa

from feedline.config.schema import DatasetConfig
from feedline.data.formats.images.names import is_image_name
from feedline.data.formats.images.source import ImageFiles
from feedline.data.formats.layouts.boxes.coco.classes import Classes, as_numbers
from feedline.data.formats.layouts.boxes.coco.contents import CocoFile
from feedline.data.formats.layouts.boxes.coco.images import image_paths
from feedline.data.formats.layouts.boxes.coco.layout import coco_files, find_parts
from feedline.data.formats.layouts.boxes.coco.masks import ImagesWithShapes, mask_values
from feedline.data.formats.layouts.boxes.coco.parsing import PART_FIELDS, read_coco
from feedline.data.formats.layouts.boxes.source import BoxedImages, PackedAnnotations
from feedline.data.formats.layouts.listed import not_scored
from feedline.data.formats.layouts.sources import unlabelled_sources
from feedline.errors import FeedlineError, counted
from feedline.files.listing import data_path, existing_path
from feedline.files.names.parts import are_part_names
from feedline.files.system import is_folder


def coco_sources(config: DatasetConfig, *, root: str | None = None) -> dict[str, ImageFiles]:
    """`root` is where the images lie. A task that takes masks gets them in place of boxes."""
    if not config.has_target and _holds_plain_images(data_path(config.path), config):
        return unlabelled_sources(config)
    image_root = existing_path(root, "dataset.root") if root else None
    for_masks = "mask" in config.target_kinds
    found, notes = find_parts(config)
    files, images = {}, {}
    for part, (path, _, named_part) in found.items():
        file = read_coco(path, config, for_masks=for_masks)
        if config.has_target and not len(file.categories):
            if part == "train":
                raise FeedlineError(
                    f"{path} has no annotations, so there is nothing to learn or to score."
                )
            notes.append(not_scored(path, part, config, "annotations"))
            continue
        # A file that a setting names for a part need not say so itself.
        own_part = named_part or (part if len(found) > 1 else None)
        files[part], images[part] = file, image_paths(path, file.file_names, own_part, image_root)
        notes += file.notes
    classes = Classes.of(list(files.values()))
    notes += classes.notes + _notes_on_shared_images(images)

    def source(file: CocoFile, paths: list[str]) -> ImageFiles:
        columns = _columns(file)
        part_column = _part_column(file, config) if len(files) == 1 else None
        if not config.has_target:
            return ImageFiles(paths, None, notes=notes, columns=columns, listed_in=file.path)
        if for_masks:
            values = mask_values(classes.names, config.trained_mask_values)
            return ImagesWithShapes(
                paths, file, values, config, notes=notes, columns=columns, part_column=part_column
            )
        labels = classes.labels(file)
        return BoxedImages(
            paths,
            PackedAnnotations(file.corners, labels, file.is_crowd, file.bounds, file.sizes),
            classes=classes.names,
            class_ids=classes.ids,
            label_files=[file.path],
            notes=notes,
            columns=columns,
            part_column=part_column,
        )

    return {part: source(file, images[part]) for part, file in files.items()}


def _holds_plain_images(path: Path, config: DatasetConfig) -> bool:
    return not coco_files(path, config) if is_folder(path) else is_image_name(path.name)


def _columns(file: CocoFile) -> dict[str, pa.Array]:
    columns = {name: pa.array(cells, pa.string()) for name, cells in file.columns.items()}
    return columns | {"image_id": pa.array(as_numbers(file.image_ids) or file.image_ids)}


def _part_column(file: CocoFile, config: DatasetConfig) -> str | None:
    """The field of the images that says `train` for some and another part for others."""
    for name in PART_FIELDS if config.finds_part_column else ():
        cells = set(file.columns.get(name, ())) - {""}
        if len(cells) > 1 and are_part_names(cells):
            return name
    return None


def _notes_on_shared_images(images: dict[str, list[str]]) -> list[str]:
    trained = set(images["train"])
    shared = {part: trained.intersection(images[part]) for part in images if part != "train"}
    return [
        f"The {part} part shares {counted(len(paths), 'image')} with the training part, such as "
        f"{min(paths)}, so its scores are too good."
        for part, paths in shared.items()
        if paths
    ]
