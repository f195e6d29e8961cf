"""A table's columns: their types, what is missing, and which give the target away."""

from typing import Any

import numpy as np

from feedline.data.columns.rows import Rows, join
from feedline.data.loading.data import Data
from feedline.data.reading.layout import CATEGORIES, NUMBERS, TARGET

_SAMPLE = 50_000
_FEWEST_ROWS = 20
LEAKS_ABOVE = {"classification": 0.93, "regression": 0.98}


class ColumnAudit:
    def __init__(self, data: Data) -> None:
        self._data, layout = data, data.supply.source.layout
        self._fields = [*layout.numbers, *layout.categories]
        self._blank = np.array(
            [book.get("", -1) for book in data.supply.survey.codebook.categories]
        )
        self._missing = np.zeros(len(self._fields), np.int64)
        self._low, self._high = (
            np.full(len(self._fields), np.nan),
            np.full(len(self._fields), np.nan),
        )
        self._count, self._sample = 0, list[Rows]()
        self._every = len(data.sides.readable) // _SAMPLE + 1

    def add(self, rows: Rows) -> None:
        pieces = [rows.columns[NUMBERS]] if NUMBERS in rows.columns else []
        if (codes := rows.columns.get(CATEGORIES)) is not None:
            pieces.append(np.where(codes == self._blank, np.nan, codes))
        values = np.concatenate(pieces, axis=1)
        self._missing += np.isnan(values).sum(axis=0)
        self._low = np.fmin(self._low, np.fmin.reduce(values))
        self._high = np.fmax(self._high, np.fmax.reduce(values))
        self._count += len(rows)
        kept = {
            "values": values,
            **({TARGET: rows.columns[TARGET]} if TARGET in rows.columns else {}),
        }
        self._sample.append(Rows(rows.ids, kept).only(rows.ids % self._every == 0))

    def findings(self) -> list[dict[str, Any]]:
        sample, task = join(self._sample), self._data.spec.task
        targets = sample.columns.get(TARGET, np.empty((0, 0)))
        can_leak = task and targets.ndim == 1 and len(targets) >= _FEWEST_ROWS
        found = []
        for index, field in enumerate(self._fields):
            told = None
            if can_leak and field.name != getattr(self._data.sides.target, "name", None):
                told = explained(
                    sample.columns["values"][:, index], targets, task == "classification"
                )
            varies = self._low[index] < self._high[index]
            is_flag = 0 < self._missing[index] < self._count and field.kind == "categories"
            found.append(
                {
                    "name": field.name,
                    "type": "number" if field.kind == "numbers" else "category",
                    "missing": int(self._missing[index]),
                    "constant": not (varies or is_flag),
                    "explains": told,
                    "leak": told is not None and told > LEAKS_ABOVE[str(task)],
                }
            )
        return found


def explained(values: np.ndarray, targets: np.ndarray, are_classes: bool) -> float:
    """How much of a blind guess's error goes if each row copies its neighbour in this column."""
    # Shuffled first, or ties would keep the order of a file that is sorted by its target.
    order = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(targets)))
    ordered = targets[order[np.argsort(values[order], kind="stable")]]
    if are_classes:
        shares = np.unique(ordered, return_counts=True)[1] / len(ordered)
        # Where one value ends and the next begins, even a perfect copy has to change class.
        changes = np.count_nonzero(np.diff(ordered)) - (len(shares) - 1)
        error, blind = changes / len(ordered), 1 - np.square(shares).sum()
    else:
        error, blind = np.square(np.diff(ordered)).mean(), 2 * ordered.var()
    return round(max(float(1 - error / blind), 0), 4) if blind else 0.0
