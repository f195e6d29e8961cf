"""Samples as the runs take them. Each run of an ensemble has scaled them in its own way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from torch import Tensor

from feedline.data.columns.positions import PIECE
from feedline.data.columns.rows import Rows
from feedline.data.fields.explained import ExplainContext, ExplainedInput
from feedline.data.fields.text.field import text_fields
from feedline.data.formats.tables.columns.saved import is_of_a_table, read_columns
from feedline.data.loading.data import Data
from feedline.data.loading.loader import Batch, Loader
from feedline.errors import FeedlineError
from feedline.runtime.randomness import key, shuffled_order

#: Each column's text takes a pass over the file, so a larger table shows its stored values.
_MOST_CELLS_READ_AGAIN = 10**8


@dataclass(frozen=True)
class Samples:
    #: For each run, a tensor for each input.
    inputs: list[list[Tensor]]

    def __len__(self) -> int:
        return len(self.inputs[0][0])

    def take(self, rows: Tensor) -> "Samples":
        return Samples([[values[rows] for values in of_run] for of_run in self.inputs])


def drawn(positions: np.ndarray, most: int) -> np.ndarray:
    """At most this many, in source order. A larger draw holds a smaller one."""
    if len(positions) <= most:
        return np.sort(positions)
    positions = positions[:: len(positions) // max(PIECE, most + 1) or 1]
    return np.sort(positions[shuffled_order(key("explain"), positions)[:most]])


def batches_of(
    datas: Sequence[Data], positions: np.ndarray, size: int
) -> Iterator[tuple[Samples, Batch]]:
    """These samples from each run's data, with the first run's batch."""
    loaders = [
        Loader(
            data.access.sampler(positions),
            replace(data.val.pipeline, batch_size=size, batches_at_once=1),
        )
        for data in datas
    ]
    for batches in zip(*(loader.batches() for loader in loaders), strict=True):
        yield Samples(list(map(_tensors_of, batches, datas))), batches[0]


def one_batch(datas: Sequence[Data], positions: np.ndarray) -> tuple[Samples, Batch]:
    (only,) = batches_of(datas, positions, len(positions))
    return only


def _tensors_of(batch: Batch, data: Data) -> list[Tensor]:
    inputs = list(batch.inputs) if isinstance(batch.inputs, tuple) else [batch.inputs]
    has_rows = all(isinstance(item, Tensor) and len(item) == len(batch.ids) for item in inputs)
    if not has_rows or len(inputs) != len(data.inputs):
        raise FeedlineError(
            "This run cannot be explained: its batches are not a tensor for each input, with a "
            "row for each sample."
        )
    return inputs


def stored_rows(data: Data, positions: np.ndarray, size: int) -> Iterator[Rows]:
    """The same samples as in `batches_of`, before they are scaled or cropped."""
    groups = data.access.sampler(positions).groups(0, 0, len(positions), size)
    return map(data.splits.view.reader(data.access.reader).load, groups)


def explained_inputs(data: Data) -> list[ExplainedInput]:
    """Each input's own account of its parts. It refuses data that has none."""
    forms = [spec.shape for spec in data.spec.inputs]
    if data.config.loader.collate_fn and forms != [item.spec.shape for item in data.inputs]:
        raise FeedlineError(
            "This run cannot be explained: its loader.collate_fn makes other inputs of the data, "
            "so nothing tells which column or pixel a value comes from."
        )
    inferred = data.source.facts.inferred
    columns = read_columns(inferred) if is_of_a_table(inferred) else []
    sources = {field.name: column.name for column in columns for field in column.fields()}
    inputs = [model_input.explained(ExplainContext(sources)) for model_input in data.inputs]
    has_parts = inputs[0].has_columns or inputs[0].has_heat_map or text_fields(data.inputs)
    if len(inputs) == 1 and not has_parts:
        spec = inputs[0].spec
        raise FeedlineError(
            f"This run cannot be explained: its only input, {spec.name}, is of the kind "
            f"{spec.kind}, and has no columns or regions. A ModelInput names them in `explained`."
        )
    return inputs


def written_cells(data: Data, names: Sequence[str], positions: np.ndarray) -> dict[str, dict]:
    """By column and position, the text that the user's file has, such as `12%` for 0.12."""
    index, fields = data.splits.index, data.source.layout.fields
    is_large = index.count * len(fields) * len(names) > _MOST_CELLS_READ_AGAIN
    if is_large or data.splits.view.spans_rows or not is_of_a_table(data.source.facts.inferred):
        return {}
    return {name: dict(_text_of_column(data, name, positions)) for name in names}


def _text_of_column(data: Data, name: str, positions: np.ndarray) -> Iterator[tuple[int, str]]:
    for part, span in data.splits.index.parts.items():
        start, stop = span.start, min(span.stop, int(positions[-1]) + 1)
        for cells in data.source.parts[part].column(name) or ():
            if start >= stop or not (isinstance(cells, pa.Array) and cells.type == pa.string()):
                break
            wanted = positions[(positions >= start) & (positions < min(start + len(cells), stop))]
            texts = cells.take(wanted - start).fill_null("").to_pylist()
            yield from zip(wanted.tolist(), texts, strict=True)
            start += len(cells)
