"""A table's columns for `feedline check`: what is missing or constant, and what leaks."""

from typing import Any

import numpy as np

from feedline.data.columns.rows import Rows
from feedline.data.fields.extras import AuditContext, FieldAudit
from feedline.data.fields.table.codebook import CATEGORIES, NUMBERS, TableCodebook
from feedline.data.spec import InputSpec
from feedline.errors import listing

#: Leaks are looked for in about this many rows.
_SAMPLE_ROWS = 50_000
_FEWEST_ROWS = 20


class ColumnAudit(FieldAudit):
    key = "columns"

    def __init__(self, spec: InputSpec, codebook: TableCodebook, context: AuditContext) -> None:
        self._context, self._number_count = context, len(spec.numbers)
        self._names = spec.column_names
        self._missing_codes = np.array([codes.missing for codes in codebook.categories])
        self._rows = 0
        self._missing = np.zeros(len(self._names), np.int64)
        self._lowest = np.full(len(self._names), np.nan)
        self._highest = np.full(len(self._names), np.nan)
        self._sample_step = context.samples // _SAMPLE_ROWS + 1
        self._sampled_values: list[np.ndarray] = []
        self._sampled_targets: list[np.ndarray] = []

    def add(self, rows: Rows) -> None:
        pieces = []
        if NUMBERS in rows.columns:
            pieces.append(rows.columns[NUMBERS])
        if CATEGORIES in rows.columns:
            codes = rows.columns[CATEGORIES]
            pieces.append(np.where(codes == self._missing_codes, np.nan, codes))
        values = np.concatenate(pieces, axis=1)
        self._rows += len(rows)
        self._missing += np.isnan(values).sum(axis=0)
        self._lowest = np.fmin(self._lowest, np.fmin.reduce(values))
        self._highest = np.fmax(self._highest, np.fmax.reduce(values))
        is_sampled = rows.ids % self._sample_step == 0
        self._sampled_values.append(values[is_sampled])
        self._sampled_targets.append(self._context.targets[rows.ids[is_sampled]])

    def findings(self) -> list[dict[str, Any]]:
        values, targets = map(np.concatenate, (self._sampled_values, self._sampled_targets))
        return [
            self._about_column(index, values[:, index], targets)
            for index in range(len(self._names))
        ]

    def _about_column(self, index: int, values: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        name, context = self._names[index], self._context
        is_number = index < self._number_count
        explains, leaks = None, False
        can_judge = targets.ndim == 1 and len(targets) >= _FEWEST_ROWS
        # A window has the earlier targets among its inputs, and that is no leak.
        is_past = name == context.target_name or name in context.past_only
        if context.leak_threshold is not None and can_judge and not is_past:
            explains = explained_share(values, targets, context.has_classes)
            leaks = explains > context.leak_threshold
        varies = self._lowest[index] < self._highest[index]
        # One category and blanks for the rest make a flag, which is not constant.
        is_flag = not is_number and 0 < self._missing[index] < self._rows
        return {
            "name": name,
            "type": "number" if is_number else "category",
            "missing": int(self._missing[index]),
            "constant": not (varies or is_flag),
            "explains": explains,
            "leak": leaks,
        }

    def warnings(self, findings: list[dict[str, Any]]) -> list[str]:
        problems = {
            "leak": "These columns give the target away",
            "constant": "These columns are constant",
        }
        warnings = []
        for flag, problem in problems.items():
            if names := [column["name"] for column in findings if column[flag]]:
                warnings.append(f"{problem}: {listing(names)}. dataset.drop leaves them out.")
        return warnings


def explained_share(values: np.ndarray, targets: np.ndarray, are_classes: bool) -> float:
    """How much of a blind guess's error goes if each row copies its neighbour in this column."""
    # The rows are shuffled first, or ties would keep the order of a file sorted by its target.
    order = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(targets)))
    ordered = targets[order[np.argsort(values[order], kind="stable")]]
    if are_classes:
        class_shares = np.unique(ordered, return_counts=True)[1] / len(ordered)
        # Where one value ends and the next begins, even a perfect copy has to change class.
        changes = np.count_nonzero(np.diff(ordered)) - (len(class_shares) - 1)
        error = changes / len(ordered)
        blind_error = 1 - np.square(class_shares).sum()
    else:
        error = np.square(np.diff(ordered)).mean()
        blind_error = 2 * ordered.var()
    if not blind_error:
        return 0.0
    return round(max(float(1 - error / blind_error), 0), 4)
