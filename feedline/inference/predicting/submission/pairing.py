"""Which of the sample's columns says what a row is about, and which prediction each row gets."""

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from feedline.data.sampling.neighbourhoods import NeighbourhoodView
from feedline.errors import FeedlineError, counted, listing
from feedline.files.system import is_folder
from feedline.inference.predicting.predictions import Predictions
from feedline.inference.predicting.submission.ids import NOWHERE, Identifiers, SampleIds, joined
from feedline.inference.predicting.submission.sample import Sample

log = logging.getLogger(__name__)
_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|key|index|name|file|filename|path|image|img|row))|.*[a-z](Id|ID)|Unnamed: 0"
)
_ROWS_LOOKED_AT = 200


@dataclass(frozen=True)
class Pairing:
    id_columns: list[str]
    #: For each prediction, its row in the sample, or `NOWHERE`.
    places: np.ndarray
    #: What the ids were found to be, in words.
    meaning: str


def pair(sample: Sample, candidates: list[str], identifiers: Identifiers, stride: int) -> Pairing:
    """`candidates` may be ids. With a `stride`, so many predictions share a row of the sample."""
    predictions = identifiers.predictions
    columns = _id_columns(sample, candidates, identifiers)
    if not columns:
        return _in_order(sample, [], predictions, stride)
    names = [name for name in map(identifiers.named, columns) if name]
    source = predictions.data.source.train
    has_file_names = source.has_file_names or source.has_keys
    ids = SampleIds(sample, columns, are_paths=has_file_names and not names)

    def file_names() -> Iterator[str]:
        return (str(path) for (path,) in predictions.all_keys())

    if not names and has_file_names and any(ids.find(path) != NOWHERE for path in file_names()):
        meaning = "the samples' keys" if source.has_keys else "the images' names"
        return _by_ids(sample, columns, ids, file_names(), predictions, meaning)
    if names := names or _column_with(ids, identifiers, stride):
        texts = map(joined, islice(identifiers.rows(names), 0, None, stride))
        return _by_ids(sample, columns, ids, texts, predictions, f"the input's {listing(names)}")
    return _in_order(sample, columns, predictions, stride)


def _id_columns(sample: Sample, candidates: list[str], identifiers: Identifiers) -> list[str]:
    def are_distinct(*names: str) -> bool:
        return len(set(zip(*(sample.columns[name] for name in names), strict=True))) == len(sample)

    candidates = sorted(candidates, key=lambda name: not _ID_NAME.fullmatch(name))
    in_input = [name for name in candidates if identifiers.named(name)]
    for name in in_input:
        if are_distinct(name):
            return [name]
    if len(in_input) > 1 and are_distinct(*in_input):
        return in_input
    if candidates and _ID_NAME.fullmatch(candidates[0]):
        return candidates[:1]
    return ([name for name in candidates if are_distinct(name)] or candidates)[:1]


def _column_with(ids: SampleIds, identifiers: Identifiers, stride: int) -> list[str]:
    """The input may have the ids under another name."""
    names = sorted(identifiers.names, key=lambda name: not _ID_NAME.fullmatch(name))
    rows = islice(identifiers.rows(names), 0, _ROWS_LOOKED_AT * stride, stride) if names else ()

    def count_found(cells: Iterable[Any]) -> int:
        places = {ids.find(joined([cell])) for cell in cells if not isinstance(cell, bytes)}
        return len(places - {NOWHERE})

    for name, first_cells in zip(names, zip(*rows, strict=True), strict=False):
        # A column that is named like an id counts even with a few strays, which are then named.
        if _ID_NAME.fullmatch(name) and 2 * count_found(first_cells) > len(first_cells):
            return [name]
        if name != "step" and count_found(first_cells) == len(first_cells):
            all_cells = (cell for (cell,) in identifiers.rows([name]))
            if count_found(all_cells) == len(ids.texts):
                return [name]
    return []


def _by_ids(
    sample: Sample,
    columns: list[str],
    ids: SampleIds,
    texts: Iterable[str],
    predictions: Predictions,
    meaning: str,
) -> Pairing:
    places, unmatched, repeated = [], [], []
    is_taken = np.zeros(len(sample), bool)
    for text in texts:
        places.append(place := ids.find(text))
        if place == NOWHERE:
            unmatched.append(text or "<blank>")
            continue
        if is_taken[place]:
            repeated.append(ids.texts[place])
        is_taken[place] = True
    if repeated:
        raise FeedlineError(
            f"The input has these ids of {sample.path} more than once: "
            f"{listing(list(dict.fromkeys(repeated)), 5)}. Give an input that has each once."
        )
    strays = f"{counted(len(unmatched), 'id')} that {sample.path} lacks: {listing(unmatched, 5)}."
    if missing := [ids.texts[place] for place in np.flatnonzero(~is_taken)]:
        raise FeedlineError(
            f"No prediction has {counted(len(missing), 'id')} of {sample.path}: "
            f"{listing(missing, 5)}. They were looked for in {meaning}."
            + (f" The input has {strays}" if unmatched else "")
            + _advice(predictions)
        )
    # A folder may hold the training images too, and a forecast may reach further than is asked.
    # A graph must hold all its nodes.
    view = predictions.data.splits.view
    has_more = view.spans_rows or isinstance(view, NeighbourhoodView)
    if unmatched and not (_is_folder_of_images(predictions) or has_more):
        raise FeedlineError(f"The input has {strays} Are they of the same competition?")
    if unmatched and not has_more:
        log.warning(f"Left out of the submission: the input has {strays}")
    return Pairing(columns, np.array(places), meaning)


def _in_order(sample: Sample, columns: list[str], predictions: Predictions, stride: int) -> Pairing:
    """The ids are row numbers, or there are none."""
    keys = list(islice(predictions.all_keys(), 0, None, stride)) if columns else []
    count = sum(1 for _ in predictions.all_keys()) // stride
    texts = sample.columns[columns[0]] if columns else list(map(str, range(len(sample))))
    numbers = np.array([int(text) if re.fullmatch(r"\d{1,18}", text) else -1 for text in texts])
    first = int(numbers.min())
    are_row_numbers = first in (0, 1) and np.array_equal(
        np.sort(numbers) - first, range(len(texts))
    )
    is_forecast = predictions.data.splits.view.spans_rows
    has_several_series = is_forecast and len({key[0] for key in keys}) > 1
    if not are_row_numbers or _is_folder_of_images(predictions) or has_several_series:
        ids = f"The ids in {columns[0]}, such as {listing(texts[:3])}," if columns else "The rows"
        raise FeedlineError(
            f"{ids} of {sample.path} match no column of the input and no image's name, and cannot "
            f"be taken for row numbers. Give an input that has them.{_advice(predictions)}"
        )
    if count != len(sample):
        lone = range(first + min(count, len(sample)), first + max(count, len(sample)))
        raise FeedlineError(
            f"{sample.path} has {counted(len(sample), 'row')}, which can only go by their order, "
            f"but there are {counted(count, 'prediction')}. Unmatched: {listing(lone, 5)}."
        )
    return Pairing(columns, np.argsort(numbers), f"the input's rows, counted from {first}")


def _is_folder_of_images(predictions: Predictions) -> bool:
    path = predictions.data.config.dataset.path
    has_file_names = predictions.data.source.train.has_file_names
    return bool(path and is_folder(path) and has_file_names and not predictions.input.names)


def _advice(predictions: Predictions) -> str:
    if not predictions.run.config.dataset.steps:
        return ""
    return (
        " A forecast has dataset.steps rows after each series' last target. If the ids are in a "
        "test file, add its rows below the training rows, with the target blank."
    )
