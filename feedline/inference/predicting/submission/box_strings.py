"""Kaggle's `PredictionString`: all of an image's boxes in one cell, with blanks between."""

import math
import re
from collections.abc import Sequence

from feedline.data.targets.stored import parse_number
from feedline.errors import FeedlineError, listing, suggestion
from feedline.files.spreadsheets import as_cell
from feedline.inference.predicting.predictions import Predictions
from feedline.inference.predicting.submission.cells import Filling
from feedline.inference.predicting.submission.sample import Sample
from feedline.tasks.predictions import FoundBox

_COLUMN_NAME = re.compile(r"(?i)prediction[\W_]?string")
_CORNERS = ("x_min", "y_min", "x_max", "y_max")
_CORNER_AND_SIZE = ("x_min", "y_min", "width", "height")
_LENGTHS = (*_CORNERS, "width", "height")
_ITEMS = ("prediction", "category_id", "score", *_LENGTHS)


class BoxStrings:
    """In the place of `Fillings`, for a run that finds boxes."""

    def __init__(self, sample: Sample, predictions: Predictions) -> None:
        self._sample, self._options = sample, predictions.options
        spec = predictions.task.spec
        self._id_of_class = dict(zip(spec.classes, spec.class_ids, strict=True))
        self.named = [name for name in sample.names if _COLUMN_NAME.fullmatch(name)]
        if len(sample.names) > 2:
            raise FeedlineError(
                f"With boxes, like= takes a sample with an id and one column for all of an image's "
                f"boxes, such as PredictionString. {sample.path} has {listing(sample.names, 6)}. "
                "Leave like= out for a row for each box."
            )

    def of(self, names: list[str]) -> dict[str, Filling]:
        if self._options.top:
            raise FeedlineError("top= is for classes. To write fewer boxes: trainer.threshold=0.5")
        name = names[-1]
        examples = [cell.split() for cell in dict.fromkeys(self._sample.columns[name])]
        order = list(self._options.fill) or self._evident_order(examples)
        if order is None:
            raise FeedlineError(
                f"{name} of {self._sample.path} does not show beyond doubt what a box's numbers "
                "are. Name them as the competition does, such as "
                "fill=[score,x_min,y_min,width,height] or "
                "fill=[category_id,score,x_min,y_min,x_max,y_max]."
            )
        self._check(order, name, examples)
        lengths = [
            word
            for box in _boxes_in(examples, len(order))
            for item, word in zip(order, box, strict=True)
            if item in _LENGTHS
        ]
        are_whole = bool(lengths) and all(map(str.isdecimal, lengths))
        if not are_whole and lengths and all(0 <= _number(word) <= 1 for word in lengths):
            raise FeedlineError(
                f"{name} of {self._sample.path} seems to hold shares of the image, and like= "
                "writes pixels. Leave like= out for a row for each box."
            )

        def cell(cells: list) -> str:
            return as_cell(" ".join(self._text_of(box, order, are_whole) for box in cells[0]))

        unit = "whole pixels" if are_whole else "pixels"
        return {name: Filling(cell, f"{' '.join(order)} of each box, in {unit}")}

    def _evident_order(self, examples: list[list[str]]) -> list[str] | None:
        """A score and a box, after a class if the run has several. Any far corner could as well
        be a size, so only a size shows for what it is: by being less than the near corner."""
        has_class = any(words and words[0] in self._id_of_class for words in examples)
        orders = [["prediction", "score", *_CORNER_AND_SIZE]] if has_class else []
        if len(self._id_of_class) == 1:
            orders.append(["score", *_CORNER_AND_SIZE])
        fitting = [order for order in orders if self._shows(order, examples)]
        return fitting[0] if len(fitting) == 1 else None

    def _shows(self, order: list[str], examples: list[list[str]]) -> bool:
        if any(len(words) % len(order) for words in examples):
            return False
        shows_size = False
        for box in _boxes_in(examples, len(order)):
            score, left, top, width, height = map(_number, box[-5:])
            has_known_classes = all(name in self._id_of_class for name in box[:-5])
            if not (has_known_classes and 0 <= score <= 1 and width > 1 and height > 1):
                return False
            shows_size = shows_size or width < left or height < top
        return shows_size

    def _check(self, order: list[str], name: str, examples: list[list[str]]) -> None:
        if unknown := [item for item in order if item not in _ITEMS]:
            raise FeedlineError(
                f"fill={unknown[0]} is not valid.{suggestion(unknown[0], _ITEMS)} "
                f"A box has {listing(_ITEMS, len(_ITEMS))}."
            )
        if odd := next((words for words in examples if len(words) % len(order)), None):
            raise FeedlineError(
                f"fill= has {len(order)} items, but a cell in {name} of {self._sample.path} has "
                f"{len(odd)}. Name each of a box's numbers."
            )
        with_blanks = [label for label in self._id_of_class if label.split() != [label]]
        if with_blanks and "prediction" in order:
            raise FeedlineError(
                f"Blanks separate the items in {name}, so it cannot hold the class "
                f"{with_blanks[0]}. Name category_id in fill=, in the place of prediction."
            )

    def _text_of(self, box: FoundBox, order: Sequence[str], are_whole: bool) -> str:
        left, top, right, bottom = (round(side) if are_whole else side for side in box[2:])
        lengths = left, top, right, bottom, right - left, bottom - top
        texts = {item: f"{length:.8g}" for item, length in zip(_LENGTHS, lengths, strict=True)}
        texts["score"], texts["prediction"] = f"{box.score:.8g}", box.prediction
        texts["category_id"] = str(self._id_of_class[box.prediction])
        return " ".join(texts[item] for item in order)


def _boxes_in(examples: list[list[str]], size: int) -> list[list[str]]:
    return [words[at : at + size] for words in examples for at in range(0, len(words), size)]


def _number(word: str) -> float:
    number = parse_number(word)
    return math.nan if number is None else number
