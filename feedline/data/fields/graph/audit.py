"""A graph for `feedline check`: what its reader has counted, and the features that leak."""

from typing import Any

import numpy as np

from feedline.data.columns.ragged import Ragged
from feedline.data.columns.rows import Rows
from feedline.data.fields.extras import AuditContext, FieldAudit
from feedline.data.fields.graph.structure import GraphField, stacked_rows
from feedline.data.fields.table.audit import explained_share
from feedline.errors import listing

#: Leaks are looked for in about this many values of features.
_SAMPLED_VALUES = 2**22
_FEWEST_NODES = 20


class GraphAudit(FieldAudit):
    key = "graph"

    def __init__(self, column: str, field: GraphField, context: AuditContext) -> None:
        self._column, self._field, self._context = column, field, context
        self._names = [*field.node_columns.numbers, *field.node_columns.categories]
        self._sample_step = context.samples * len(self._names) // _SAMPLED_VALUES + 1
        self._sampled_features: list[np.ndarray] = []
        self._sampled_targets: list[np.ndarray] = []

    def add(self, rows: Rows) -> None:
        # A whole graph has no single value of a feature to compare with its target.
        if self._field.has_node_samples and self._context.leak_threshold is not None:
            is_sampled = rows.ids % self._sample_step == 0
            features = stacked_rows(Ragged.of(rows.columns[self._column]))
            self._sampled_features.append(features[is_sampled])
            self._sampled_targets.append(self._context.targets[rows.ids[is_sampled]])

    def findings(self) -> dict[str, Any]:
        return {**self._field.counts, "leaks": self._leaks()}

    def _leaks(self) -> list[str]:
        threshold, has_classes = self._context.leak_threshold, self._context.has_classes
        if threshold is None or sum(map(len, self._sampled_targets)) < _FEWEST_NODES:
            return []
        features, targets = map(np.concatenate, (self._sampled_features, self._sampled_targets))
        if targets.ndim != 1:
            return []
        return [
            name
            for name, values in zip(self._names, features.T, strict=True)
            if explained_share(values, targets, has_classes) > threshold
        ]

    def warnings(self, findings: dict[str, Any]) -> list[str]:
        if names := findings["leaks"]:
            problem = "These features of the nodes give the target away"
            return [f"{problem}: {listing(names)}. dataset.drop leaves them out."]
        return []
