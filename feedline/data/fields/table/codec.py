"""Number and category columns as one input: scaled numbers, then an index for each category."""

import logging

import numpy as np

from feedline.data.columns.categories import (
    alphabetical_order,
    as_text,
    places_among,
    similar_spellings,
)
from feedline.data.columns.moments import Moments
from feedline.data.columns.numbers import as_floats, without_infinite
from feedline.data.columns.rows import Column, Locate, Rows
from feedline.data.fields.base import (
    CodecContext,
    FieldCodec,
    FieldGroup,
    ModelInput,
    State,
    TrainingRows,
)
from feedline.data.fields.explained import ExplainContext
from feedline.data.fields.extras import AuditContext, Codebook, ExportedInput
from feedline.data.fields.table.audit import ColumnAudit
from feedline.data.fields.table.codebook import CATEGORIES, NUMBERS, TableCodebook, text_column
from feedline.data.fields.table.explained import ExplainedTable
from feedline.data.fields.table.exported import MEANING, ExportedTable
from feedline.data.fields.table.measuring import with_moments
from feedline.data.fields.table.quantiles import Quantiles
from feedline.data.fields.table.unseen import about_unseen_values
from feedline.data.source import Chunk, Field
from feedline.data.spec import InputSpec
from feedline.errors import listing
from feedline.runtime.transfer import Buffers

log = logging.getLogger(__name__)

#: A column with more values holds names or codes, where `ab` and `AB` may well be two things.
_MOST_VALUES_TO_COMPARE = 1000


class TableCodec(FieldCodec):
    kinds = ("numbers", "categories")
    integers_are_indices = False
    joins_fields = True
    needs_examples = False
    decodes = False
    supports_windows = True

    def __init__(self, group: FieldGroup, context: CodecContext) -> None:
        super().__init__(group, context)
        self._numbers, self._categories = _names(group, "numbers"), _names(group, "categories")
        self._most_categories = context.config.dataset.max_categories
        self._window = context.window
        self._workers = context.config.loader.num_workers
        self._trained = context.saved.get(self.column) if context.is_inference else None

    @classmethod
    def example(cls, count: int, random: np.random.Generator) -> dict[Field, Column]:
        """Models treat a column with few categories and one with many in different ways."""
        return {
            Field("size", "numbers"): random.normal(size=count),
            Field("weight", "numbers"): random.normal(size=count),
            Field("colour", "categories"): random.integers(0, 3, count),
            Field("town", "categories"): random.integers(0, count, count),
        }

    @classmethod
    def pack(cls, group: FieldGroup, chunk: Chunk, rows: Rows, locate: Locate) -> None:
        for index, name in enumerate(_names(group, "categories")):
            rows.columns[text_column(index)] = as_text(chunk[name])
        if numbers := _names(group, "numbers"):
            matrix = chunk.get(numbers)
            if matrix is None:
                by_column = np.stack([as_floats(chunk[name]) for name in numbers])
                matrix = np.ascontiguousarray(by_column.T)
            rows.columns[NUMBERS] = without_infinite(matrix, numbers, rows, locate)

    @property
    def ragged_columns(self) -> tuple[str, ...]:
        return ()

    def new_codebook(self, state: State | None) -> TableCodebook:
        codebook = TableCodebook(self._categories, self._most_categories, state)
        if self._trained and state is None and len(self._trained["mean"]) == len(self._numbers):
            # From an origin among the new rows, a row's last digits would depend on the others.
            codebook.origins = np.array(self._trained["mean"])
        return codebook

    def fit(self, training_rows: TrainingRows, codebook: Codebook | None) -> State:
        assert isinstance(codebook, TableCodebook)
        moments, quantiles = Moments(), Quantiles()
        # The counts of all category columns lie end to end, so that one call adds a whole chunk.
        starts = np.cumsum([0, *map(len, codebook.categories)])
        all_counts = np.zeros(starts[-1], np.int64)
        for rows, chunk_moments in with_moments(training_rows(None), self._workers):
            if chunk_moments:
                moments.merge(chunk_moments)
                quantiles.add(rows.columns[NUMBERS], rows.ids)
            if self._categories:
                codes = rows.columns[CATEGORIES]
                np.add.at(all_counts, (codes + starts[:-1])[codes >= 0], 1)
        value_counts = [
            _seen_values(codes.values, all_counts[start : start + len(codes)])
            for codes, start in zip(codebook.categories, starts.tolist(), strict=False)
        ]
        return {
            "numbers": list(self._numbers),
            "mean": (moments.mean + codebook.origins).tolist(),
            "std": moments.std.tolist()[: len(self._numbers)],
            "quantiles": quantiles.scaled(moments.mean, moments.std),
            "categories": list(self._categories),
            "vocabularies": [values for values, _ in value_counts],
            "counts": [counts for _, counts in value_counts],
        }

    def model_input(self, state: State, codebook: Codebook | None) -> "TableInput":
        assert isinstance(codebook, TableCodebook)
        width = len(self._numbers) + len(self._categories)
        # Index 0 stands for a value that training did not see.
        sizes = [len(vocabulary) + 1 for vocabulary in state["vocabularies"]]
        spec = InputSpec(
            "features",
            "table",
            (self._window, width) if self._window else (width,),
            numbers=self._numbers,
            categories=tuple(zip(self._categories, sizes, strict=True)),
            quantiles=tuple(map(tuple, state.get("quantiles", ()))),
            details={"counts": state["counts"]} if "counts" in state else {},
        )
        return TableInput(self.column, spec, state, codebook)

    @classmethod
    def exported(cls, spec: InputSpec, state: State) -> ExportedInput:
        return ExportedTable(spec, state)


def _seen_values(values: list[str], counts: np.ndarray) -> tuple[list[str], list[int]]:
    """The values that occur, in the order of the alphabet, and how often each does."""
    in_order = alphabetical_order(values)
    seen = in_order[counts[in_order] > 0]
    return [values[code] for code in seen.tolist()], counts[seen].tolist()


def _names(group: FieldGroup, kind: str) -> tuple[str, ...]:
    return tuple(field.name for field in group.fields if field.kind == kind)


class TableInput(ModelInput):
    is_uniform = True

    def __init__(self, column: str, spec: InputSpec, state: State, codebook: TableCodebook) -> None:
        super().__init__(column, spec, state)
        self._codebook, self._buffers = codebook, Buffers()
        self._has_windows = len(spec.shape) > 1
        self.default_model = None if self._has_windows else "table"
        self._mean = (np.array(state["mean"]) - codebook.origins).astype(np.float32)
        self._scale = (1 / np.array(state["std"])).astype(np.float32)
        self._indices, self._starts = _index_table(codebook, state["vocabularies"])

    def assemble(self, rows: Rows, seed: int | None, locate: Locate) -> np.ndarray:
        pieces = []
        if self.spec.numbers:
            numbers = rows.columns[NUMBERS]
            scaled = self._buffers.empty(numbers.shape, np.float32)
            np.subtract(numbers, self._mean, out=scaled)
            np.multiply(scaled, self._scale, out=scaled)
            scaled[np.isnan(scaled)] = 0  # A missing value becomes the training mean.
            pieces.append(scaled)
        if self.spec.categories:
            pieces.append(self._indices[rows.columns[CATEGORIES] + self._starts])
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=-1)

    def describe(self) -> list[tuple[str, str]]:
        lines = []
        if numbers := self.spec.numbers:
            lines.append(("Numbers", f"{len(numbers)}: {listing(numbers, 8)}"))
        if categories := [f"{name} ({size - 1})" for name, size in self.spec.categories]:
            lines.append(("Categories", f"{len(categories)}: {listing(categories, 8)}"))
        if alike := self._similar_categories():
            lines.append(("Note", f"Different categories that look like one: {listing(alike, 5)}."))
        if self._has_windows:
            lines.append(("Windows", f"{self.spec.shape[0]} rows each"))
        return lines

    def _similar_categories(self) -> list[str]:
        """Phrases such as "FEMALE and Female in gender"."""
        phrases = []
        for column, values in zip(
            self.state["categories"], self.state["vocabularies"], strict=True
        ):
            if len(values) <= _MOST_VALUES_TO_COMPARE:
                phrases += [f"{group} in {column}" for group in similar_spellings(values)]
        return phrases

    def default_batch_size(self, samples: int) -> int | None:
        if samples < 640:
            return 32
        if samples < 2000:
            return 64
        if samples < 5000:
            return 128
        return 256 if samples < 200_000 else None

    def check_new_data(self, trained: InputSpec | None) -> None:
        for column, (name, _) in enumerate(self.spec.categories):
            values, counts = self._codebook.categories[column].values, self._codebook.counts[column]
            start = self._starts[column]
            is_unseen = self._indices[start : start + len(values)] == 0
            if is_unseen.any():
                known = self.state["vocabularies"][column]
                log.warning(about_unseen_values(name, values, counts, is_unseen, known))

    def differences_from(self, state: State) -> list[str]:
        return [key for key in MEANING if key in state and state[key] != self.state[key]]

    def content(self, rows: Rows) -> list[Column]:
        return [rows.columns[name] for name in (NUMBERS, CATEGORIES) if name in rows.columns]

    def audit(self, context: AuditContext) -> ColumnAudit:
        return ColumnAudit(self.spec, self._codebook, context)

    def explained(self, context: ExplainContext) -> ExplainedTable:
        return ExplainedTable(self.spec, self._codebook, context)


def _index_table(
    codebook: TableCodebook, vocabularies: list[list[str]]
) -> tuple[np.ndarray, np.ndarray]:
    """The model's index for every stored code of every column, and where each column starts.

    One table serves all columns, so a batch needs one look-up. The entry before each column's
    start is for the code -1, an unknown value.
    """
    indices: list[int] = []
    starts: list[int] = []
    for codes, vocabulary in zip(codebook.categories, vocabularies, strict=True):
        indices.append(0)
        starts.append(len(indices))
        indices += (places_among(vocabulary, codes.values) + 1).tolist()
    return np.array(indices, np.float32), np.array(starts, np.int64)
