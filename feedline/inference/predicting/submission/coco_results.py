"""Boxes in COCO's results format: a JSON list with an object for each."""

import json
import logging
from collections.abc import Iterator
from itertools import chain, repeat
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa

from feedline.errors import FeedlineError, listing
from feedline.files.writing import replacing
from feedline.inference.predicting.predictions import Predictions
from feedline.tasks.predictions import FoundBox

log = logging.getLogger(__name__)
_ID_COLUMN = "image_id"
#: How a file begins that was written here: with a box, or without any.
_STARTS = (b'[\n{"image_id": ', b"[\n]\n")


def write(path: Path, predictions: Predictions) -> int:
    """It gives the number of boxes."""
    if predictions.options.keep or predictions.options.top:
        raise FeedlineError(
            "COCO's results have fixed keys, so keep= and top= have no place in them. "
            "Leave them out, or name a .csv file in output=."
        )
    _check_are_distinct(predictions)
    spec, count = predictions.task.spec, 0
    id_of_class = dict(zip(spec.classes, spec.class_ids, strict=True))
    named_ids = [f"{number} for {name}" for name, number in id_of_class.items()]
    log.info(f"category_id is as in training: {listing(named_ids)}")
    with replacing(path) as file:
        file.write(b"[")
        for image_id, (_, cells) in zip(_image_ids(predictions), predictions, strict=True):
            for box in cells[0] if cells else ():
                record = _record(image_id, id_of_class[box.prediction], box)
                file.write(f"{',' if count else ''}\n{json.dumps(record)}".encode())
                count += 1
        file.write(b"\n]\n")
    return count


def holds_results(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(max(map(len, _STARTS))).startswith(_STARTS)


def _record(image_id: int | str, category_id: int, box: FoundBox) -> dict[str, Any]:
    bbox = [box.x_min, box.y_min, box.x_max - box.x_min, box.y_max - box.y_min]
    *bbox, score = (float(f"{number:.8g}") for number in (*bbox, box.score))
    return {"image_id": image_id, "category_id": category_id, "bbox": bbox, "score": score}


def _image_ids(predictions: Predictions) -> Iterator[int | str]:
    """For each sample: the input's own id, or else its file's stem or name, or else its place."""
    for given, (key,) in zip(_given_ids(predictions), predictions.all_keys(), strict=True):
        if given is not None:
            yield given
        elif isinstance(key, str):
            file = PurePath(key)
            yield int(file.stem) if file.stem.isdecimal() else file.name
        else:
            yield key


def _given_ids(predictions: Predictions) -> Iterator[Any]:
    """None for a sample without one."""
    if _ID_COLUMN in predictions.input.names:
        for (cell,) in predictions.input.rows([_ID_COLUMN]):
            text = "" if cell is None else str(cell)
            yield int(text) if text.isdecimal() else text or None
        return
    data = predictions.data
    for part, source in data.source.parts.items():
        chunks = source.column(_ID_COLUMN)
        if chunks is None:
            yield from repeat(None, len(data.splits.index.parts[part]))
        else:
            yield from chain.from_iterable(pa.array(chunk).to_pylist() for chunk in chunks)


def _check_are_distinct(predictions: Predictions) -> None:
    """The boxes of two images with one id would be scored as those of one image."""
    seen = set()
    for image_id, (key,) in zip(_image_ids(predictions), predictions.all_keys(), strict=True):
        if image_id in seen:
            raise FeedlineError(
                f"{key} and an earlier image both have the image_id {image_id}, so COCO's results "
                "cannot tell them apart. Give one part or folder at a time, or name a .csv file "
                "in output=."
            )
        seen.add(image_id)
