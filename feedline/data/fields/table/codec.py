"""Number and category columns as one input: scaled numbers, then an index for each category."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from feedline.data.columns.moments import Moments
from feedline.data.columns.rows import Rows
from feedline.data.fields.base import TrainingRows
from feedline.data.fields.table.quantiles import Quantiles
from feedline.data.reading.layout import (
    CATEGORIES,
    NUMBERS,
    Codebook,
    Layout,
    with_any_boolean_case,
)
from feedline.data.spec import InputSpec
from feedline.errors import listing
from feedline.runtime.buffers import Buffers


class TableInput:
    is_uniform = True

    def __init__(self, layout: Layout, codebook: Codebook, window: int | None) -> None:
        self._numbers = [field.name for field in layout.numbers]
        self._categories = [field.name for field in layout.categories]
        self._codebook, self._window, self._buffers = codebook, window, Buffers()

    @property
    def spec(self) -> InputSpec:
        width = len(self._numbers) + len(self._categories)
        levels = [len(values) + 1 for values in self._state["vocabularies"]]
        return InputSpec(
            "features",
            "table",
            (self._window, width) if self._window else (width,),
            numbers=tuple(self._numbers),
            categories=tuple(zip(self._categories, levels, strict=True)),
            quantiles=tuple(map(tuple, self._state.get("quantiles", ()))),
        )

    def measure(self, training_rows: TrainingRows) -> None:
        moments, sample = Moments(), Quantiles()
        seen = [np.zeros(len(book), bool) for book in self._codebook.categories]
        for rows in training_rows(None):
            if self._numbers:
                moments.add(rows.columns[NUMBERS])
                sample.add(rows.columns[NUMBERS], rows.ids)
            for column, flags in enumerate(seen):
                codes = rows.columns[CATEGORIES][:, column]
                flags[codes[codes >= 0]] = True
        vocabularies = [
            sorted(value for value, code in book.items() if flags[code])
            for book, flags in zip(self._codebook.categories, seen, strict=True)
        ]
        self.load_state_dict(
            {
                "numbers": self._numbers,
                "mean": (moments.mean + self._codebook.origins).tolist(),
                "std": moments.std.tolist()[: len(self._numbers)],
                "quantiles": sample.scaled(moments.mean, moments.std),
                "categories": self._categories,
                "vocabularies": vocabularies,
            }
        )

    def assemble(self, rows: Rows, seed: int | None, locate: Callable[[int], str]) -> np.ndarray:
        pieces = []
        if self._numbers:
            numbers = rows.columns[NUMBERS]
            scaled = self._buffers.empty(numbers.shape, np.float32)
            np.multiply(np.subtract(numbers, self._offset, out=scaled), self._scale, out=scaled)
            scaled[np.isnan(scaled)] = 0  # The training mean.
            pieces.append(scaled)
        if self._categories:
            pieces.append(self._indices[rows.columns[CATEGORIES] + self._starts])
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=-1)

    def finish(self, batch: torch.Tensor, ids: np.ndarray, seed: int | None) -> torch.Tensor:
        return batch

    def describe(self) -> list[tuple[str, str]]:
        levels = [f"{name} ({count - 1})" for name, count in self.spec.categories]
        lines = [
            ("Numbers", self._numbers and f"{len(self._numbers)}: {listing(self._numbers, 8)}"),
            ("Categories", levels and f"{len(levels)}: {listing(levels, 8)}"),
            ("Windows", self._window and f"{self._window} rows each"),
        ]
        return [(title, str(text)) for title, text in lines if text]

    def unknown_columns(self) -> list[str]:
        """Category columns in which no value at all is one that training saw."""
        sizes = map(len, self._codebook.categories)
        spans = zip(self._categories, self._starts, sizes, strict=True)
        return [
            name for name, start, size in spans if not self._indices[start : start + size].any()
        ]

    def state_dict(self) -> dict[str, Any]:
        return self._state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state = state
        self._offset = (np.array(state["mean"]) - self._codebook.origins).astype(np.float32)
        self._scale = (1 / np.array(state["std"])).astype(np.float32)
        # One table for all columns. The entry before each column's start is for code -1.
        indices, starts = list[int](), list[int]()
        for book, vocabulary in zip(self._codebook.categories, state["vocabularies"], strict=True):
            index_of = {value: index for index, value in enumerate(vocabulary, 1)}
            index_of = with_any_boolean_case(index_of)
            starts.append(len(indices) + 1)
            indices += [0, *(index_of.get(value, 0) for value in book)]
        self._indices, self._starts = np.array(indices, np.float32), np.array(starts, np.int64)
