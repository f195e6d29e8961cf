"""Images and their masks as sources, in parts by folders, by lists or by a column."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from feedline.config.schema import DatasetConfig
from feedline.data.formats.images.class_folders import list_images
from feedline.data.formats.images.names import is_image_name, is_mask_folder, part_of_path
from feedline.data.formats.images.source import ImageFiles, MaskedImages
from feedline.data.formats.layouts.box_markers import is_laid_out_for_boxes
from feedline.data.formats.layouts.folders import holds_images
from feedline.data.formats.layouts.list_files import (
    FoundList,
    FoundLists,
    find_lists,
    open_found,
    path_key,
    paths_and_parts,
    the_one,
)
from feedline.data.formats.layouts.listed import not_scored
from feedline.data.formats.layouts.mask_folders import (
    PairedFolder,
    image_folder_in,
    inside_voc_kit,
    pair_folder,
)
from feedline.data.formats.layouts.pairing import masks_among
from feedline.data.formats.lists.image_list import NoImagesListed
from feedline.data.formats.lists.listed_paths import ImageIndex, ListOptions
from feedline.data.formats.lists.repeats import warn_of_repeats
from feedline.data.formats.lists.source import dividing_column, read_part
from feedline.data.formats.tables.text.pieces import read_text
from feedline.errors import FeedlineError, counted, listing
from feedline.files.listing import data_path, existing_path, named_parts
from feedline.files.names.parts import PARTS, part_named
from feedline.files.survey import subfolders
from feedline.files.system import is_file, is_folder

_VOC_NAME = re.compile(r"VOC20(0[7-9]|1[0-2])")
_VOC_CLASSES = (
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat"),
    *("chair", "cow", "diningtable", "dog", "horse", "motorbike", "person", "pottedplant"),
    *("sheep", "sofa", "train", "tvmonitor"),
)


@dataclass(frozen=True)
class _Part:
    #: The paths of each image and its mask.
    pairs: list[tuple[str, str]]
    columns: Mapping[str, pa.Array] = field(default_factory=dict)
    part_column: str | None = None


def mask_sources(
    config: DatasetConfig,
    *,
    masks: str | None = None,
    classes: Sequence[str] | None = None,
    root: str | None = None,
) -> dict[str, ImageFiles]:
    """`masks` names the folder of the training masks, and `classes` the values in them.

    `root` is where the images of a list of pairs lie.
    """
    options = ListOptions(root)
    if not config.has_target:
        return {
            part: _images(inside_voc_kit(path), config) for part, path in config.paths().items()
        }
    mask_folder = existing_path(masks, "dataset.masks") if masks else None
    parts: dict[str, _Part] = {}
    classes_of, notes = {}, []
    for given_part, path in _roots(config, has_mask_folder=bool(masks)).items():
        found, found_notes = _parts_at(
            path, mask_folder if given_part == "train" else None, options, config
        )
        notes += found_notes
        if not found and given_part == "train":
            raise _no_masks(path)
        if not found:
            notes.append(not_scored(path, given_part, config, "masks"))
            continue
        classes = classes or _class_names(path if is_folder(path) else path.parent, config)
        for part, pairs in (
            found if given_part == "train" else {given_part: found["train"]}
        ).items():
            parts[part], classes_of[part] = pairs, classes
    if not config.reads_as_version_1:
        parts, unscored = _without_unlabelled(parts, config)
        notes += unscored
    return {
        name: MaskedImages(
            (image for image, _ in part.pairs),
            (mask for _, mask in part.pairs),
            classes=classes_of[name],
            notes=notes,
            columns=part.columns,
            part_column=part.part_column,
        )
        for name, part in parts.items()
    }


def pair_lists(path: Path, config: DatasetConfig, options: ListOptions) -> FoundLists:
    """The lists of images and masks that the path is, or that it holds."""
    if is_folder(path):
        lists = find_lists(path, config, options).lists
    else:
        lists = [open_found(path, None, config, options)]
    return FoundLists([found for found in lists if found.columns.mask is not None])


def _images(root: Path, config: DatasetConfig) -> ImageFiles:
    if not is_folder(root):
        return ImageFiles([root], None)
    paths = list(list_images(image_folder_in(root) or root))
    masks = set() if config.reads_as_version_1 else set(masks_among(paths))
    return ImageFiles((path for path in paths if path not in masks), None)


def _roots(config: DatasetConfig, *, has_mask_folder: bool) -> dict[str, Path]:
    """Where train/ lies beside trainannot/, the parts are told apart only once they are paired."""
    root = data_path(config.path)
    names = [] if has_mask_folder or config.reads_as_version_1 else subfolders(root)
    mask_names = [name for name in names if is_mask_folder(name) and holds_images(root / name)]
    if mask_names and any(part_of_path(f"{name}/") for name in set(names) - set(mask_names)):
        return {"train": root} | named_parts(config.val_path, config.test_path)
    return {part: inside_voc_kit(path) for part, path in config.paths().items()}


def _parts_at(
    root: Path, masks: Path | None, options: ListOptions, config: DatasetConfig
) -> tuple[dict[str, _Part], list[str]]:
    """There are none without masks."""
    may_be_listed = not masks and not config.reads_as_version_1 and not is_image_name(root.name)
    if may_be_listed:
        found = pair_lists(root, config, options)
        if train := the_one(found.of("train") or found.of(None) or found.lists):
            held_out = {part: found.for_part(part) for part in PARTS[1:]}
            lists = {part: one for part, one in held_out.items() if one and one is not train}
            return _from_pair_lists({"train": train} | lists, config)
    paired = pair_folder(root, masks, config) if is_folder(root) else None
    if paired is None:
        return {}, []
    if lists_of_parts := _lists_of_parts(root, paired, config):
        parts, notes = _by_lists(paired, lists_of_parts)
    else:
        parts, notes = _by_folders(paired, config)
    return {part: _Part(pairs) for part, pairs in parts.items()}, paired.notes + notes


def _from_pair_lists(
    lists: dict[str, FoundList], config: DatasetConfig
) -> tuple[dict[str, _Part], list[str]]:
    parts, listed = {}, {}
    notes = [f"The pairs are listed in {listing([one.images.file for one in lists.values()])}."]
    for part, found in lists.items():
        assert found.columns.mask is not None
        columns = replace(found.columns, labels=[found.columns.mask])
        images = read_part(found.images, columns, part)
        if name := images.origin.part_column:
            cells = zip(images.columns[name].to_pylist(), images.labels.to_pylist(), strict=True)
            is_kept = [bool(mask) or part_named(cell) in ("train", None) for cell, mask in cells]
            if not all(is_kept):
                notes.append(_without_masks_note(is_kept.count(False)))
                images = images.take(np.flatnonzero(is_kept))
        paths = found.images.head.paths.for_all_lines()
        masks = [cell and paths.complete(cell) for cell in images.labels.to_pylist()]
        pairs = list(zip(images.paths, masks, strict=True))
        parts[part], listed[part] = _Part(pairs, images.columns, dividing_column(images)), images
    warn_of_repeats(listed, config)
    return parts, notes


def _lists_of_parts(root: Path, paired: PairedFolder, config: DatasetConfig) -> list[FoundList]:
    """VOC keeps lists for several tasks, so those for masks are asked for by name."""
    voc_lists = {part: root / "ImageSets" / "Segmentation" / f"{part}.txt" for part in PARTS}
    if not is_file(voc_lists["train"]):
        if not config.finds_part_column:
            return []
        return find_lists(root, config, ListOptions(), images=paired.image_folder).dividing()
    if config.reads_as_version_1:
        del voc_lists["test"]
    nearby = ImageIndex.of_some(paired.image_folder).of_all
    lists = []
    for part, file in voc_lists.items():
        try:
            if is_file(file):
                lists.append(open_found(file, part, config, ListOptions(header=False), nearby))
        except NoImagesListed:
            if part != "test":
                raise
    return lists


def _by_lists(
    paired: PairedFolder, lists: list[FoundList]
) -> tuple[dict[str, list[tuple[str, str]]], list[str]]:
    mask_of = {path_key(image): mask for image, mask in paired.pairs.values()}
    parts: dict[str, list[tuple[str, str]]] = {}
    for found in lists:
        for image, part in paths_and_parts(found):
            parts.setdefault(part, []).append((image, mask_of.get(path_key(image), "")))
    files = listing([found.images.file for found in lists])
    if "train" not in parts:
        raise FeedlineError(f"{files} lists no image for training.")
    notes = [f"The parts are listed in {files}."]
    listed = {path_key(image) for pairs in parts.values() for image, _ in pairs}
    if in_none := sum(bool(mask) for key, mask in mask_of.items() if key not in listed):
        notes.append(f"Left out: {counted(in_none, 'image')} with a mask, in none of those lists.")
    return parts, notes


def _by_folders(
    paired: PairedFolder, config: DatasetConfig
) -> tuple[dict[str, list[tuple[str, str]]], list[str]]:
    """Such as images/train and images/val."""
    parts: dict[str | None, list[tuple[str, str]]] = {}
    for name, pair in paired.pairs.items():
        folder, slash, _ = name.partition("/")
        part = part_named(folder) if slash else None
        if not config.reads_as_version_1:
            part = part_of_path(name)
        parts.setdefault(part, []).append(pair)
    others = parts.pop(None, [])
    # Beside other folders, one named train is a class, as in cars, planes and train.
    if "train" not in parts or (others and (len(parts) == 1 or config.reads_as_version_1)):
        return {"train": list(paired.pairs.values())}, []
    with_masks = [pair for pair in others if pair[1]]
    parts["train"] += with_masks
    notes = [_without_masks_note(len(others) - len(with_masks))] if others != with_masks else []
    return {part: parts[part] for part in PARTS if part in parts}, notes


def _without_unlabelled(
    parts: dict[str, _Part], config: DatasetConfig
) -> tuple[dict[str, _Part], list[str]]:
    """A test image needs no mask. Nor does a validation image, if none of them has one."""
    kept, notes = {}, []
    for name, part in parts.items():
        has_mask = np.array([bool(mask) for _, mask in part.pairs])
        if name != "train" and not has_mask.any():
            notes.append(not_scored(Path(part.pairs[0][0]).parent, name, config, "masks"))
        elif name == "test" and not has_mask.all():
            notes.append(_without_masks_note(int((~has_mask).sum())))
            columns = {key: cells.filter(has_mask) for key, cells in part.columns.items()}
            kept[name] = _Part([pair for pair in part.pairs if pair[1]], columns)
        else:
            kept[name] = part
    return kept, notes


def _without_masks_note(count: int) -> str:
    return f"Left out: {counted(count, 'image')} without a mask, outside the training part."


def _no_masks(root: Path) -> FeedlineError:
    return FeedlineError(
        f"{root} has no masks. It needs two folders, such as images and masks; or a.png beside "
        "a_mask.png; or a list with an image and its mask on each line. Or point dataset.path at "
        "the images, and dataset.masks at the masks."
        + (" Its boxes are for dataset=voc or dataset=yolo." if is_laid_out_for_boxes(root) else "")
    )


def _class_names(root: Path, config: DatasetConfig) -> list[str]:
    for folder in (root, root.parent):
        for name in ("classes.txt", "class_names.txt"):
            if is_file(folder / name):
                lines = read_text(folder / name, config).splitlines()
                return list(filter(None, map(str.strip, lines)))
    # Other data borrows VOC's layout, but not the year in its name.
    return list(_VOC_CLASSES) if _VOC_NAME.fullmatch(root.name) else []
