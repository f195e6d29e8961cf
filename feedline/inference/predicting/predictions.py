"""The rows that `predict` gives: what each is about, the task's cells, and the input's own."""

import logging
import math
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, repeat
from typing import Any

import numpy as np

from feedline.data.columns.positions import pieces
from feedline.data.formats.tables.column_names import find_column
from feedline.data.sampling.windows.multi_step import MultiStepView
from feedline.errors import FeedlineError
from feedline.inference.predicting.drawing import Painter
from feedline.inference.predicting.input_columns import InputColumns, Row
from feedline.inference.predicting.options import PredictOptions
from feedline.inference.predicting.pool import Cells, Pool
from feedline.tasks.detection.task import DetectionTask

log = logging.getLogger(__name__)
#: What a row is about, such as a sample's path, and its cells: None if the sample cannot be read.
Prediction = tuple[list[Any], Cells | None]
TARGET = "target"


class Predictions:
    """One for each input, in their order, or for each step of each forecast."""

    def __init__(self, pool: Pool, options: PredictOptions) -> None:
        self._pool, self.options = pool, options
        self.data, self.task, self.run = pool.data, pool.task, pool.lead.run
        self._view = self.data.splits.view
        self.key_columns = self._view.key_columns
        self.columns = pool.columns(options.interval)
        self.painter = Painter(options.draw, self.data, self.task) if options.draw else None
        #: How many samples have been predicted so far, and how many of those take no row.
        self.count = self.count_without_rows = 0

    def __iter__(self) -> Iterator[Prediction]:
        # A damaged row is a sample of its own only where samples are single rows.
        skipped = deque([] if self._view.spans_rows else sorted(self._pool.skipped.items()))

        def skipped_before(position: float) -> Iterator[Prediction]:
            while skipped and skipped[0][0] < position:
                damaged, why = skipped.popleft()
                log.warning(f"No prediction for {why}")
                yield self.data.keys(np.array([damaged]))[0], None

        for positions, rows in self._pool.predicted(self.options.interval):
            position_of_row = positions.repeat(len(rows) // len(positions)).tolist()
            of_batch = self.data.keys(positions)
            for position, keys, cells in zip(position_of_row, of_batch, rows, strict=True):
                yield from skipped_before(position)
                if self.painter:
                    self.painter.paint(position, cells)
                self.count += 1
                self.count_without_rows += not self.task.table_rows(cells)
                yield keys, cells
        yield from skipped_before(math.inf)

    def all_keys(self) -> Iterator[list[Any]]:
        """What each row will be about. Nothing is predicted for this."""
        positions = self._pool.positions
        if not self._view.spans_rows:
            positions = np.arange(self.data.splits.index.count)
        return chain.from_iterable(self.data.keys(positions[at]) for at in pieces(len(positions)))

    @cached_property
    def input(self) -> InputColumns:
        return InputColumns(self.data, self.run.config.dataset)

    def aligned(self, input_rows: Iterator[Row]) -> Iterator[Row]:
        """Given something of each of the input's rows, that of the row each prediction is for."""
        if not self._view.spans_rows:
            return input_rows
        rows = list(input_rows)  # Windows have all rows in memory anyway.
        blank = [None] * len(rows[0])
        return (rows[at] if 0 <= at < len(rows) else blank for at in self._forecast_rows())

    def _forecast_rows(self) -> list[int]:
        """The position of the row that each forecast is for, or -1 if the input has none."""
        view = self._view
        if not isinstance(view, MultiStepView):
            return [row if isinstance(row, int) else -1 for (row,) in self.all_keys()]
        timeline = view.timeline
        origins = timeline.slot_of[self._pool.positions][:, None]
        slots = origins + np.arange(view.horizon, view.reach + 1)
        is_own = timeline.series_of.take(slots, mode="clip") == timeline.series_of[origins]
        has_row = is_own & (slots < len(timeline.rows)) & timeline.has_row.take(slots, mode="clip")
        return np.where(has_row, timeline.rows.take(slots, mode="clip"), -1).ravel().tolist()


class PredictionTable:
    """The predictions with `top`, and then with the input's label and the columns of `keep`."""

    def __init__(self, predictions: Predictions, *, with_labels: bool) -> None:
        self._predictions, keep = predictions, predictions.options.keep
        self._top = _TopClasses(predictions) if predictions.options.top else None
        self.key_columns = predictions.key_columns
        self.columns = self._top.columns if self._top else predictions.columns
        # The steps of a forecast lie after the last label.
        wants_labels = (with_labels or TARGET in keep) and not predictions.run.config.dataset.steps
        # Neither a folder's name nor a cell is the label of a box.
        wants_labels = wants_labels and predictions.task.spec.outputs_per != "box"
        labels = predictions.input.label_names if wants_labels else []
        self.label_columns = [TARGET] if len(labels) == 1 else [f"{TARGET}_{one}" for one in labels]
        #: For each further column, the input's name for it.
        self.kept: dict[str, str] = {}
        for wanted in keep:
            if not (labels and wanted == TARGET and self._stands_for_labels(labels)):
                self._keep(wanted)

    def _stands_for_labels(self, labels: list[str]) -> bool:
        """Whether `keep=[target]` means them, and no other column that has this name."""
        return TARGET in labels or TARGET not in self._predictions.input.names

    def _keep(self, wanted: str) -> None:
        names = self._predictions.input.names
        if not names:
            raise FeedlineError(
                f"keep={wanted} copies a column, but this input has none. "
                "Give a table or a list of images."
            )
        title = name = find_column(wanted, names, "keep")
        if name in self.kept.values():
            return
        while title in self.header:
            title = f"input_{title}"
        self.kept[title] = name

    @property
    def header(self) -> list[str]:
        return [*self.key_columns, *self.columns, *self.label_columns, *self.kept]

    def __iter__(self) -> Iterator[tuple[list[Any], Cells | None, list[Any]]]:
        """Each row's keys, its cells, and what is copied from the input."""
        predictions, sources = self._predictions, []
        if self.label_columns:
            sources.append(predictions.aligned(predictions.input.labels()))
        if self.kept:
            sources.append(predictions.aligned(predictions.input.rows(list(self.kept.values()))))
        copies = zip(*sources, strict=True) if sources else repeat(())
        for (keys, cells), copied in zip(predictions, copies, strict=bool(sources)):
            if cells and self._top:
                cells = self._top.of(cells)
            for row in [None] if cells is None else predictions.task.table_rows(cells):
                yield keys, None if row is None else list(row), list(chain.from_iterable(copied))


class _TopClasses:
    """The likeliest classes, each with its probability, take the place of all probabilities."""

    def __init__(self, predictions: Predictions) -> None:
        task, columns = predictions.task, predictions.columns
        column_of = task.probability_columns()
        if not column_of:
            remedy = " or, for fewer boxes, set trainer.threshold=0.5"
            raise FeedlineError(
                f"top= limits the probabilities of classes, and {task.spec.task} has no such "
                f"columns. Leave it out{remedy if isinstance(task, DetectionTask) else ''}."
            )
        place_of = {column: place for place, column in enumerate(columns)}
        self._classes = list(column_of)
        self._places = [place_of.pop(column) for column in column_of.values()]
        self._other_places = list(place_of.values())
        self._count = min(predictions.options.top or 1, len(column_of))
        ranks = range(1, self._count + 1)
        self.columns = [*place_of, *(f"top{n}{end}" for n in ranks for end in ("", "_probability"))]

    def of(self, cells: Cells) -> Cells:
        probabilities = [cells[place] for place in self._places]
        row = [cells[place] for place in self._other_places]
        for label in likeliest(probabilities, self._count):
            row += [self._classes[label], probabilities[label]]
        return row


def likeliest(probabilities: Sequence[float], count: int) -> list[int]:
    """The places of the largest, from the largest down. Of equal ones, the first comes first."""
    return np.argsort(-np.array(probabilities), kind="stable")[:count].tolist()
