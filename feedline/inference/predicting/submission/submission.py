"""Pairs each row of the sample with a prediction, and fills its columns."""

import csv
import logging
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from feedline.errors import FeedlineError, counted, listing
from feedline.inference.predicting.predictions import Predictions
from feedline.inference.predicting.submission.box_strings import BoxStrings
from feedline.inference.predicting.submission.cells import Filling, Fillings
from feedline.inference.predicting.submission.ids import NOWHERE, Identifiers
from feedline.inference.predicting.submission.pairing import pair
from feedline.inference.predicting.submission.sample import read_sample
from feedline.tasks.base import Task
from feedline.tasks.detection.task import DetectionTask

log = logging.getLogger(__name__)


class Submission:
    """Ids and columns are settled at once, so that a mistake shows before anything is predicted."""

    def __init__(self, predictions: Predictions) -> None:
        task, options = predictions.task, predictions.options
        if type(task).prediction_files is not Task.prediction_files:
            raise FeedlineError(
                f"like= fills a table, but the predictions of {task.spec.task} are files. "
                "Leave it out."
            )
        self._predictions = predictions
        self.sample = sample = read_sample(options.like, predictions.data.config.dataset)
        fillings = (BoxStrings if isinstance(task, DetectionTask) else Fillings)(
            sample, predictions
        )
        identifiers = Identifiers(predictions)
        targets = {predictions.run.saved.target_name, predictions.run.config.dataset.target}
        answers = {*fillings.named, *targets}
        candidates = [name for name in sample.names if name not in answers]
        if len(candidates) == len(sample.names) == 1:
            candidates = []
        #: How many predictions make one row: a forecast's steps may each have a column.
        self._stride = self._steps_in_a_row(candidates, identifiers)
        self._pairing = pair(sample, candidates, identifiers, self._stride)
        others = [name for name in sample.names if name not in self._pairing.id_columns]
        # What the input has too, such as a date beside the id, stays as the sample has it.
        asked = [name for name in others if name in answers or not identifiers.named(name)]
        asked = asked or others[-1:]
        if not asked:
            raise FeedlineError(f"{sample.path} has no column for the predictions beside its ids.")
        if self._stride > 1:
            steps = enumerate(asked)
            self._fillings = {name: Filling(itemgetter(at), "each step") for at, name in steps}
        else:
            self._fillings = fillings.of(asked)
        self._describe()

    def _steps_in_a_row(self, candidates: list[str], identifiers: Identifiers) -> int:
        steps = self._predictions.run.config.dataset.steps or 1
        unknown = [name for name in candidates[1:] if not identifiers.named(name)]
        is_wide = len(unknown) == len(self.sample.names) - 1 == steps
        return steps if is_wide and len(self._predictions.columns) == 1 else 1

    def _describe(self) -> None:
        ids = listing(self._pairing.id_columns) or "The rows"
        log.info(f"{ids}: {self._pairing.meaning}")
        for meaning, group in groupby(self._fillings.items(), lambda item: item[1].meaning):
            names, fillings = zip(*group, strict=True)
            if doubt := fillings[0].doubt:
                log.warning(f"{listing(names, 4)}: {meaning}, which is a guess. {doubt}")
            else:
                log.info(f"{listing(names, 4)}: {meaning}")

    @property
    def input_rows(self) -> np.ndarray:
        """For each row of the sample, the number of its prediction."""
        places = self._pairing.places
        return np.argsort(places)[np.count_nonzero(places == NOWHERE) :]

    def columns(self) -> dict[str, list[Any]]:
        """The sample's, with the predictions filled in."""
        columns: dict[str, list[Any]] = dict(self.sample.columns)
        makers = {name: filling.cell for name, filling in self._fillings.items() if filling.cell}
        columns |= {name: [None] * len(self.sample) for name in makers}
        rows, unreadable = (cells for _, cells in self._predictions), []
        for place in self._pairing.places.tolist():
            parts = list(islice(rows, self._stride))
            if place == NOWHERE:
                continue
            if None in parts:
                unreadable.append(self._id_at(place))
                continue
            cells = [cell for part in parts for cell in part or ()]
            for name, make in makers.items():
                columns[name][place] = make(cells)
        if unreadable:
            raise FeedlineError(
                f"A submission needs every row, but {counted(len(unreadable), 'input')} cannot be "
                f"read: {listing(unreadable, 5)}. Mend those."
            )
        return columns

    def _id_at(self, place: int) -> str:
        cells = [self.sample.columns[name][place] for name in self._pairing.id_columns]
        return " ".join(cells) or f"row {place}"

    def was_written_to(self, path: Path) -> bool:
        """Whether it is an earlier submission. A train.csv may have its header, but not its ids."""
        sample = self.sample
        places = list(map(sample.names.index, self._pairing.id_columns))
        with path.open(encoding="utf-8", errors="replace", newline="") as file:
            rows, count = csv.reader(file, delimiter=sample.delimiter), 0
            try:
                if next(rows, None) != sample.header:
                    return False
                for count, row in enumerate(rows, 1):
                    ids = [sample.columns[sample.names[at]][count - 1] for at in places]
                    if [row[at] for at in places] != ids:
                        return False
            except (csv.Error, IndexError):
                return False
        return count == len(sample)
