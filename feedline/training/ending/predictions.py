"""Tables of scored samples: val_predictions.csv, and the oof.csv of a cross-validation."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from feedline.data.columns.positions import pieces
from feedline.data.loading.data import Data
from feedline.files.spreadsheets import as_cell, csv_writer
from feedline.files.writing import FileInUse, replacing
from feedline.reporting.pages.rendering import going_on_without
from feedline.reporting.report import RunState
from feedline.runs.format.result import Result
from feedline.runtime.terminal import log
from feedline.tasks.base import Task
from feedline.tasks.predictions import Columns
from feedline.tasks.scoring.evaluator import Evaluation

_FILE = "val_predictions.csv"
#: Writing as many takes a second or two.
_MOST_CELLS = 2_000_000
_CELLS_AT_A_TIME = 2**18


def with_validation_table(result: Result, run: RunState, evaluation: Evaluation) -> Result:
    """Writes val_predictions.csv. The result gets a note if that is capped."""
    with going_on_without(str(run.folder.path / _FILE)):
        return replace(result, notes=[*result.notes, *_write_capped(run, evaluation)])
    return result


def _write_capped(run: RunState, evaluation: Evaluation) -> list[str]:
    """Gives the notes."""
    rows, notes = evaluation.ids.argsort(stable=True), []
    of_one_sample = run.task.scored_columns(evaluation.take(rows[:1]))
    most_samples = max(_MOST_CELLS // sum(map(len, of_one_sample.values())), 1)
    if len(rows) > most_samples:
        note = (
            f"{_FILE} has {most_samples:,} of the {len(rows):,} validation samples, at even "
            "distances. feedline predict writes any number."
        )
        log.info(note)
        notes.append(note)
        rows = rows[torch.arange(most_samples) * len(rows) // most_samples]
    try:
        write_scored(run.folder.path / _FILE, run.task, evaluation.take(rows), run.data, {})
    except FileInUse as error:
        log.warning(error)
    return notes


def write_scored(
    path: Path, task: Task, evaluation: Evaluation, data: Data, further: Columns
) -> None:
    """The `further` columns come last, and have a value for each sample."""
    ids, columns = evaluation.ids.numpy(), task.scored_columns(evaluation)
    rows_per_sample = len(next(iter(columns.values()))) // len(ids)
    if evaluation.weights is not None:
        further = {"weight": evaluation.weights.numpy(), **further}
    columns |= {name: np.repeat(values, rows_per_sample) for name, values in further.items()}
    samples_at_a_time = max(_CELLS_AT_A_TIME // (len(columns) * rows_per_sample), 1)
    with replacing(path) as file, csv_writer(file) as writer:
        writer.writerow([*data.splits.view.key_columns, *columns])
        for samples in pieces(len(ids), samples_at_a_time):
            rows = slice(samples.start * rows_per_sample, samples.stop * rows_per_sample)
            keys = zip(*data.keys(ids[samples]), strict=True)
            cells = map(_cells, [*keys, *(column[rows] for column in columns.values())])
            writer.writerows(zip(*cells, strict=True))


def _cells(values: Sequence[Any] | np.ndarray) -> list[Any]:
    if isinstance(values, np.ndarray) and values.dtype.kind == "f":
        # NumPy gives each number the fewest digits that read back as the same.
        return np.where(np.isnan(values), "", values.astype(str)).tolist()
    return list(map(as_cell, values))
