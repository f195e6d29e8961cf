"""One pass over a COCO file, whose images, annotations and categories may come in any order."""

import math
from array import array
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from feedline.config.schema import DatasetConfig
from feedline.data.formats.layouts.boxes.coco import shapes
from feedline.data.formats.layouts.boxes.coco.contents import CocoFile
from feedline.data.formats.layouts.boxes.coco.json_stream import JsonStream
from feedline.data.store.arrays import stored_arrays
from feedline.data.store.key import StoreKey, parser_version
from feedline.errors import FeedlineError, counted, listing, printable
from feedline.files.stamps import stamp_files
from feedline.files.system import file_size, real_path

Entry = dict[str, Any]
#: Fields of an image that may say which part it is in, without being named.
PART_FIELDS = ("split", "subset", "set", "partition")
#: A smaller file is parsed about as fast as a store is opened.
_LEAST_STORED_BYTES = 2**20
_CROWD_MARKS = (1, "1", "true", "True")
_LONGEST_SIDE = 2**31


def read_coco(file: Path, config: DatasetConfig, *, for_masks: bool) -> CocoFile:
    """Without a target, the annotations are not looked at."""

    def parse() -> CocoFile:
        return _Parser(file, config, for_masks=for_masks).parse()

    if not config.uses_cache or file_size(file) < _LEAST_STORED_BYTES:
        return parse()
    settings = [str(real_path(file)), for_masks, config.has_target, config.split_columns]
    version = [stamp_files([file]).digest, config.encoding, parser_version()]
    key, title = StoreKey(settings, version), f"coco annotations: {file}"
    arrays = stored_arrays(key, title, config.cache_limit, lambda: parse().arrays())
    return CocoFile.of_arrays(file, arrays)


class _Parser:
    def __init__(self, file: Path, config: DatasetConfig, *, for_masks: bool) -> None:
        self._file, self._config, self._for_masks = file, config, for_masks
        self._file_names: dict[str, str] = {}
        self._sizes: list[tuple[int, int]] = []
        self._columns: dict[str, list[str]] = {
            name: [] for name in (*PART_FIELDS, *config.split_columns)
        }
        self._category_names: dict[str, str] = {}
        # An annotation may come before its image, so ids get codes in the order of their use.
        self._image_codes: dict[Any, int] = {}
        self._category_codes: dict[Any, int] = {}
        self._images, self._categories, self._is_crowd = array("q"), array("q"), array("b")
        self._boxes, self._shapes, self._shape_bounds = array("d"), bytearray(), array("q", [0])
        self._without_box = 0

    def parse(self) -> CocoFile:
        adders: dict[str, Callable[[Entry], None]] = {"images": self._add_image}
        if self._config.has_target:
            adders |= {"annotations": self._add_annotation, "categories": self._add_category}
        numbers = Counter[str]()
        for key, entry in JsonStream(self._file, self._config).entries():
            if key not in adders:
                continue
            numbers[key] += 1
            try:
                if not isinstance(entry, dict):
                    raise ValueError("it is no JSON object")
                adders[key](entry)
            except ValueError as error:
                place = f"{self._file}, entry {numbers[key]:,} of {key}"
                raise FeedlineError(f"{place}: {printable(str(error))}.") from None
        if not self._file_names:
            raise FeedlineError(
                f"{self._file} lists no images. A COCO file has the arrays images, annotations "
                "and categories."
            )
        self._sort_images()
        return self._joined()

    def _sort_images(self) -> None:
        """By name, as in the other formats, so that the same images get the same split."""
        listed = list(self._file_names.items())
        order = sorted(range(len(listed)), key=lambda place: listed[place][1])
        self._file_names = dict(listed[place] for place in order)
        self._sizes = [self._sizes[place] for place in order]
        for name, cells in self._columns.items():
            self._columns[name] = [cells[place] for place in order]

    def _add_image(self, image: Entry) -> None:
        image_id = _as_text(_id_in(image, "id"))
        name = image.get("file_name") or image.get("coco_url")
        if not name or not isinstance(name, str):
            raise ValueError("it has no file_name")
        if image_id in self._file_names:
            if self._file_names[image_id] == name:
                return
            raise ValueError(
                f"{name} has the id {image_id}, as {self._file_names[image_id]} has. "
                "When files are joined, their images need new ids"
            )
        self._file_names[image_id] = name
        self._sizes.append((_side(image.get("height")), _side(image.get("width"))))
        for column, cells in self._columns.items():
            cells.append(_cell(image, column))

    def _add_category(self, category: Entry) -> None:
        category_id = _as_text(_id_in(category, "id"))
        name = _cell(category, "name").strip() or category_id
        if (earlier := self._category_names.setdefault(category_id, name)) != name:
            raise ValueError(f"{name} has the id {category_id}, as {earlier} has")

    def _add_annotation(self, annotation: Entry) -> None:
        if "category_id" not in annotation and annotation.keys() & {"caption", "segments_info"}:
            raise ValueError(
                "it has a caption or panoptic segments, and no object. Name the file of instances"
            )
        image_id, category_id = _id_in(annotation, "image_id"), _id_in(annotation, "category_id")
        if self._for_masks:
            self._shapes += shapes.pack(annotation.get("segmentation"))
            self._shape_bounds.append(len(self._shapes))
        elif box := _box_of(annotation):
            self._boxes.fromlist(box)
        else:
            self._without_box += 1
            return
        self._images.append(self._image_codes.setdefault(image_id, len(self._image_codes)))
        codes = self._category_codes
        self._categories.append(codes.setdefault(category_id, len(codes)))
        self._is_crowd.append(annotation.get("iscrowd") in _CROWD_MARKS)

    def _joined(self) -> CocoFile:
        """With the objects in the order of their images."""
        images, notes = self._image_of_each_object()
        order = np.argsort(images, kind="stable")[np.count_nonzero(images < 0) :]
        names, categories = self._category_of_each_object()
        sizes = np.array(self._sizes, np.int64)
        corners, spans = np.empty((0, 4)), np.empty((0, 2), np.int64)
        if self._for_masks:
            ends = np.asarray(self._shape_bounds)
            spans = np.column_stack([ends[order], ends[order + 1]])
        else:
            corners = np.asarray(self._boxes).reshape(-1, 4)[order]
            self._refuse_shares(corners)
            corners[:, 2:] += corners[:, :2]
        if self._without_box:
            if not len(order):
                raise FeedlineError(f"No annotation in {self._file} has a bbox or a segmentation.")
            annotations = counted(self._without_box, "annotation")
            notes.append(f"Left out: {annotations} in {self._file.name} without a bbox or a shape.")
        return CocoFile(
            self._file,
            file_names=list(self._file_names.values()),
            image_ids=list(self._file_names),
            columns={name: cells for name, cells in self._columns.items() if any(cells)},
            category_names=list(names.values()),
            category_ids=list(names),
            notes=notes,
            sizes=sizes,
            bounds=np.searchsorted(images[order], np.arange(len(sizes) + 1)),
            corners=corners,
            categories=categories[order],
            is_crowd=np.asarray(self._is_crowd).astype(bool)[order],
            spans=spans,
            shapes=np.frombuffer(self._shapes, np.uint8),
        )

    def _image_of_each_object(self) -> tuple[np.ndarray, list[str]]:
        """It is -1 for an image that is not listed, as after a split of the images alone."""
        place_of = {image_id: place for place, image_id in enumerate(self._file_names)}
        used = list(map(_as_text, self._image_codes))
        places = np.array([place_of.get(image_id, -1) for image_id in used], np.int64)
        images = places[np.asarray(self._images)]
        unknown = [printable(image_id) for image_id in used if image_id not in place_of]
        if not unknown:
            return images, []
        if len(unknown) == len(used):
            raise FeedlineError(
                f"No annotation in {self._file} belongs to a listed image. Their image_id is "
                f"{listing(unknown, 3)}, and the images' id is {_shown(place_of)}."
            )
        annotations = counted(int(np.count_nonzero(images < 0)), "annotation")
        return images, [
            f"Left out: {annotations} in {self._file.name} whose image is not listed "
            f"(image_id {listing(unknown, 3)})."
        ]

    def _category_of_each_object(self) -> tuple[dict[str, str], np.ndarray]:
        """After each id's name. A file that lists no categories has their ids for names."""
        used = list(map(_as_text, self._category_codes))
        names = self._category_names or {category_id: category_id for category_id in used}
        if unknown := [category_id for category_id in used if category_id not in names]:
            raise FeedlineError(
                f"Annotations in {self._file} have the category_id {_shown(unknown)}, but its "
                f"categories have the ids {_shown(names)}. Add what is missing, or mend the "
                "annotations if they count from another number."
            )
        place_of = {category_id: place for place, category_id in enumerate(names)}
        places = np.array([place_of[category_id] for category_id in used], np.int32)
        return names, places[np.asarray(self._categories)]

    def _refuse_shares(self, boxes: np.ndarray) -> None:
        if len(boxes) and boxes.max() <= 1 and (boxes % 1).any():
            raise FeedlineError(
                f"No bbox in {self._file} has a number above 1, so they look like shares of the "
                "image. COCO's bbox is x, y, width and height in pixels."
            )


def _box_of(annotation: Entry) -> list[float] | None:
    """Its `bbox`, or else the box around its shape. NaN has become None by now."""
    written = annotation.get("bbox")
    if written and not (isinstance(written, list) and None in written):
        try:
            box = list(map(float, written)) if isinstance(written, list) else []
        except (TypeError, ValueError):
            box = []
        if len(box) != 4 or not math.isfinite(sum(box)):
            raise ValueError(f"its bbox is {str(written)[:80]}, and not [x, y, width, height]")
        # Some programs fill in zeros for an object that was drawn as a polygon.
        if any(box) or not annotation.get("segmentation"):
            return box
    shape = shapes.pack(annotation.get("segmentation"))
    return shapes.bounding_box(shape) if shape else None


def _id_in(entry: Entry, key: str) -> int | float | str:
    entry_id = entry.get(key)
    if not isinstance(entry_id, int | float | str):
        raise ValueError(f"it has no {key} that is a number or text")
    return entry_id


def _as_text(value: object) -> str:
    """The ids 7, 7.0 and "7" are one."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _cell(entry: Entry, name: str) -> str:
    """A dot in the name leads into a nested object."""
    outer, dot, inner = name.partition(".")
    if dot and name not in entry and isinstance(entry.get(outer), dict):
        return _cell(entry[outer], inner)
    value = entry.get(name)
    return "" if value is None else _as_text(value)


def _side(value: Any) -> int:
    """It is 0 if unknown, and the image itself then tells."""
    try:
        return round(float(value)) if 0 < float(value) < _LONGEST_SIDE else 0
    except (TypeError, ValueError):
        return 0


def _shown(ids: dict[str, Any] | list[str]) -> str:
    return printable(listing(list(ids), 6))
