"""Lists of images as sources."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import pyarrow as pa

from feedline.config.schema import Auto, DatasetConfig
from feedline.data.formats.images.class_folders import class_name
from feedline.data.formats.images.names import one_form, stock_name
from feedline.data.formats.images.source import ImageFiles
from feedline.data.formats.infer.labels import infer_targets
from feedline.data.formats.lists.columns import Columns, Training
from feedline.data.formats.lists.gathered import ListedImages, Origin, gather
from feedline.data.formats.lists.image_list import ImageList, Line
from feedline.data.formats.lists.listed_paths import ListOptions
from feedline.data.formats.lists.opening import open_list
from feedline.data.formats.lists.repeats import warn_of_repeats, with_repeats_merged
from feedline.data.formats.tables.cells import MISSING
from feedline.errors import FeedlineError, counted, listing
from feedline.files.names.parts import PARTS, part_in
from feedline.files.system import real_path

log = logging.getLogger(__name__)
#: Gives the part of an image, by its path. None leaves it in the part of its list.
PartOf = Callable[[str], str | None]
#: What a `PartOf` gives for an image that is in no part.
LEFT_OUT = "no part"


def map_file_sources(
    files: Mapping[str, Sequence[Path]],
    config: DatasetConfig,
    *,
    root: str | None = None,
    extension: str | None = None,
    header: Auto | bool = "auto",
) -> dict[str, ImageFiles]:
    """A source for each part's list of images. A manifest may give several parts.

    Relative paths start from `root`, or else from the list's folder. `extension` completes them.
    """
    options = ListOptions(root, extension, header)
    lists = {part: open_list(only_file(paths), config, options) for part, paths in files.items()}
    return sources_of(*read_lists(lists, config), config)


def only_file(candidates: Sequence[Path]) -> Path:
    if len(candidates) > 1:
        first, second, *_ = candidates
        raise FeedlineError(
            f"Several files could be the map, such as {first} and {second}. Name one."
        )
    return candidates[0]


def read_lists(
    lists: Mapping[str, ImageList], config: DatasetConfig, part_of: PartOf | None = None
) -> tuple[dict[str, ListedImages], list[str]]:
    """Each part's lines, and notes. `part_of` divides the lines of the training list."""
    train_list = lists["train"]
    columns = train_list.columns(config, Training())
    parts = read_training_list(train_list, columns, config, part_of)
    notes = choice_of(columns)
    if columns.further_inputs and columns.has_labels:
        advice = "dataset.images=auto learns from all of them together."
        if config.images == "auto":
            advice = "They are ids, or repeat the label. dataset.categorical keeps one."
        notes.append(
            f"Only the images are inputs, and not {listing(columns.further_inputs)}. {advice}"
        )
    if left_out := parts.pop(LEFT_OUT, None):
        notes.append(left_out_note(left_out))
    if config.has_target and not columns.has_labels:
        notes.append(f"{train_list.file} has no labels, so an image's class is its folder.")
    training = Training(columns=None if config.reads_as_version_1 else columns)
    for part in (part for part in PARTS[1:] if part in lists):
        held_out = lists[part].columns(config, training)
        images = read_part(lists[part], held_out, part)
        if config.has_target and not held_out.has_labels:
            images = _with_folder_labels(images)
            if not _share_labels(images, parts["train"]):
                notes.append(_not_scored(lists[part], part))
                continue
        parts[part] = images
        notes += choice_of(held_out)
    return parts, notes


def left_out_note(images: ListedImages) -> str:
    return f"Left out: {counted(len(images.paths), 'image')} in no part's list."


def read_part(image_list: ImageList, columns: Columns, part: str) -> ListedImages:
    """All lines, whatever part they say that they are in."""
    lines = (line._replace(part=None) if line.part else line for line in image_list.lines(columns))
    return _gather_some(lines, _origin(image_list, columns), part)[part]


def sources_of(
    parts: dict[str, ListedImages], notes: list[str], config: DatasetConfig
) -> dict[str, ImageFiles]:
    targets = {}
    if config.has_target:
        if not config.reads_as_version_1:
            parts, merge_notes = with_repeats_merged(parts, config)
            notes = notes + merge_notes
        targets = infer_targets({part: one.label_cells() for part, one in parts.items()}, config)
        warn_of_repeats(parts, config)
    split_names = {name for images in parts.values() for name in images.columns}
    sources = {}
    for part, images in parts.items():
        labels, field = targets.get(part, (None, None))
        # Only the training list needs the columns of the split.
        absent = dict.fromkeys(split_names, pa.nulls(len(images.paths), pa.string()))
        sources[part] = ImageFiles(
            images.paths,
            labels,
            notes=notes,
            listed_in=images.origin.file,
            target=field,
            columns=absent | images.columns,
            part_column=dividing_column(images) if part == "train" else None,
            lines=images.numbers,
        )
    return sources


def dividing_column(images: ListedImages) -> str | None:
    """The column of parts, unless all of its rows are in one, as in the list of a single part."""
    name = images.origin.part_column
    if name is None:
        return None
    cells = images.columns[name].unique().to_pylist()
    if others := [cell for cell in cells if cell not in MISSING and not part_in(cell)]:
        log.warning(
            f"The column {name} of {images.origin.file} gives no split, since it holds "
            f"{listing(others, 5)} beside train, val and test. split.column=none ends this warning."
        )
        return None
    return name if len({part_in(cell) or "train" for cell in cells}) > 1 else None


def has_folder_labels(image_list: ImageList) -> bool:
    """Whether the first images lie in folders that may be classes, and not beside the list."""
    root = real_path(image_list.head.paths.root)
    folders = {_class_folder(str(Path(path).parent)) for path in image_list.first_images()}
    if any(root.is_relative_to(real_path(folder)) for folder in folders):
        return False
    # A lone folder named train is a part. Beside others, it may be a class.
    return not all(stock_name(folder.name) for folder in folders)


def read_training_list(
    image_list: ImageList, columns: Columns, config: DatasetConfig, part_of: PartOf | None
) -> dict[str, ListedImages]:
    if columns.mask is not None and columns.labels == [columns.mask]:
        raise FeedlineError(
            f"{image_list.file} has a second image on each line, and no label. If those are masks, "
            "use dataset=segmentation."
        )
    lines = image_list.lines(columns)
    if part_of:
        lines = (line._replace(part=line.part or part_of(line.path)) for line in lines)
    parts = _gather_some(lines, _origin(image_list, columns), "train")
    if unknown := sorted(parts.keys() - {*PARTS, LEFT_OUT}):
        raise FeedlineError(f"{parts[unknown[0]].locate(0)}: the usage {unknown[0]} is unknown.")
    if "train" not in parts:
        raise FeedlineError(f"{image_list.file} lists no image for training.")
    if config.has_target and not columns.has_labels:
        parts = {part: _with_folder_labels(images) for part, images in parts.items()}
        if not has_folder_labels(image_list) or len(parts["train"].labels.unique()) < 2:
            raise without_labels(image_list)
    return parts


def _gather_some(lines: Iterable[Line], origin: Origin, part: str) -> dict[str, ListedImages]:
    parts = gather(lines, origin, part)
    if not parts:
        raise FeedlineError(f"{origin.file} lists no image below its header (dataset.header).")
    return parts


def _origin(image_list: ImageList, columns: Columns) -> Origin:
    part_name = None if columns.part is None else columns.names[columns.part]
    return Origin(
        image_list.file,
        image_list.unit,
        image_list.label_names(columns),
        image_list.label_separator(columns),
        list(columns.for_split),
        part_name if part_name in columns.for_split else None,
    )


def choice_of(columns: Columns) -> list[str]:
    if columns.is_guess:
        log.warning(columns.choice)
        return []
    return [columns.choice] if columns.choice else []


def _with_folder_labels(images: ListedImages) -> ListedImages:
    labels: Iterator[str] = map(_folder_label, map(os.path.dirname, images.paths))
    return replace(images, labels=pa.array(labels, pa.string(), size=len(images.paths)))


@lru_cache(maxsize=4096)
def _folder_label(folder: str) -> str:
    return one_form(class_name(_class_folder(folder).name))


def _class_folder(folder: str) -> Path:
    """The folder itself, or for cat/images the one above."""
    path = Path(folder)
    stock = stock_name(path.name)
    return path.parent if stock and not stock.part and not stock.is_for_masks else path


def _share_labels(images: ListedImages, train: ListedImages) -> bool:
    classes = set(map(one_form, train.labels.unique().to_pylist())) - {""}
    return not classes.isdisjoint(images.labels.unique().to_pylist())


def _not_scored(image_list: ImageList, part: str) -> str:
    if part != "test":
        raise without_labels(image_list)
    return f"{image_list.file} has no labels, and is not scored."


def without_labels(image_list: ImageList) -> FeedlineError:
    return FeedlineError(
        f"{image_list.file} lists paths without labels. Each line needs both. A column of train "
        "and test gives the parts, unless dataset.target names it."
    )
