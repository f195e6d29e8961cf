"""A graph as its files give it, before its edges are checked and sorted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.config.schema import Auto, DatasetConfig
from feedline.data.columns.categories import CategoryCodes, as_text
from feedline.data.fields.graph.structure import FeatureColumns
from feedline.data.formats.infer.labels import infer_labels
from feedline.data.formats.tables.cells import are_missing
from feedline.data.formats.tables.infer_types import TableHints
from feedline.data.source import Field
from feedline.errors import FeedlineError, counted, listing
from feedline.files.names.parts import PARTS

#: In place of an edge's end: a node that does not exist, and a row that could not be read.
ABSENT, UNREADABLE = -1, -2
#: The column that says which part a sample came in, where several were joined.
PART = "part"
#: The role of a table whose nodes are no samples, but the neighbours of some.
AROUND = "around"
#: PyTorch Geometric and DGL give the parts so.
MASKS = tuple(f"{part}_mask" for part in PARTS)


@dataclass(frozen=True)
class GraphOptions:
    """The keys of `dataset=graph`."""

    edges_path: str | None = None
    labels_path: str | None = None
    node_id: str | None = None
    graph_id: str | None = None
    edge_ends: Sequence[str] = ()
    samples: Literal["auto", "nodes", "graphs"] = "auto"
    directed: bool = False
    neighbours: Auto | Literal["all"] | Sequence[int] = "auto"
    hints: TableHints = field(default_factory=TableHints)


@dataclass
class Features:
    """Of nodes or of edges."""

    numbers: list[str]
    #: The numbers as float32, some rows at a time. There is at least one piece.
    pieces: list[np.ndarray]
    categories: dict[str, pa.ChunkedArray] = field(default_factory=dict)
    are_declared: bool = False

    @classmethod
    def none(cls, count: int) -> Self:
        return cls([], [np.empty((count, 0), np.float32)])

    @classmethod
    def numbered(cls, pieces: list[np.ndarray], prefix: str = "") -> Self:
        return cls([f"{prefix}{index}" for index in range(pieces[0].shape[1])], pieces)

    def __len__(self) -> int:
        return sum(map(len, self.pieces))

    def into_matrix(self, most_categories: int) -> tuple[np.ndarray, FeatureColumns]:
        """It uses up the pieces, so that the numbers are never in memory twice."""
        width = len(self.numbers)
        matrix = np.empty((len(self), width + len(self.categories)), np.float32)
        stop = len(matrix)
        while self.pieces:
            piece = self.pieces.pop()
            matrix[stop - len(piece) : stop, :width] = piece
            stop -= len(piece)
            if (is_infinite := np.isinf(piece).any(axis=0)).any():
                raise FeedlineError(
                    f"{self.numbers[is_infinite.argmax()]} holds a number beyond 3e38, which "
                    "cannot be trained on. dataset.missing can name it."
                )
        texts = {}
        for place, (name, values) in enumerate(self.categories.items(), width):
            codes = CategoryCodes(name, most_categories)
            matrix[:, place] = codes.encode(as_text(values), learn=True)
            texts[name] = codes.values
        return matrix, FeatureColumns(self.numbers, texts, self.are_declared)


@dataclass
class Samples:
    """What is known of each node or, where the samples are whole graphs, of each graph."""

    ids: pa.Array
    targets: dict[Field, pa.Array] = field(default_factory=dict)
    #: Those that the split and the weights go by.
    columns: dict[str, pa.Array] = field(default_factory=dict)
    part_column: str | None = None
    damaged: dict[int, str] = field(default_factory=dict)

    def take(self, rows: pa.Array, ids: pa.Array) -> "Samples":
        """These rows under new ids. A row that is null gives a sample without a target."""
        targets = {target: values.take(rows) for target, values in self.targets.items()}
        columns = {name: values.take(rows) for name, values in self.columns.items()}
        return Samples(ids, targets, columns, self.part_column)

    def split_by(self, masks: np.ndarray) -> None:
        """There is a row for each of `MASKS`. A node that is in none is only a neighbour."""
        rows = pa.array(np.arange(masks.shape[1]), mask=~masks.any(axis=0))
        self.targets = {target: values.take(rows) for target, values in self.targets.items()}
        self.columns[PART], self.part_column = pa.array(PARTS).take(masks.argmax(axis=0)), PART


@dataclass
class RawGraph:
    nodes: Features
    #: 2 x edges, as int32: the rows of the nodes that each comes from and leads to.
    ends: np.ndarray
    edges: Features
    samples: Samples
    #: Where the samples are whole graphs, each node's. `ABSENT` leaves the node out.
    graph_of: np.ndarray | None = None
    #: Which of the edges' numbers is their weight.
    weight: str | None = None
    notes: list[str] = field(default_factory=list)
    #: What the reader needs in order to read new data alike, in plain values.
    inferred: dict[str, Any] = field(default_factory=dict)


def joined_features(parts: Sequence[Features]) -> Features:
    first = parts[0]
    if len(parts) == 1:
        return first
    if any(
        (part.numbers, [*part.categories]) != (first.numbers, [*first.categories]) for part in parts
    ):
        raise FeedlineError("The parts of the data differ in their features. Give all the same.")
    categories = {
        name: pa.chunked_array([as_text(part.categories[name]) for part in parts])
        for name in first.categories
    }
    pieces = [piece for part in parts for piece in part.pieces]
    return replace(first, pieces=pieces, categories=categories)


def joined_samples(parts: Mapping[str, Samples]) -> Samples:
    """One after the other, with a column that says each one's part. A part may lack the target."""
    first = parts["train"]
    if len(parts) == 1:
        return first

    def joined(columns: list[pa.Array | None]) -> pa.Array:
        assert columns[0] is not None
        kind = columns[0].type
        pairs = zip(columns, parts.values(), strict=True)
        return pa.concat_arrays(
            [
                pa.nulls(len(part.ids), kind) if own is None else own.cast(kind)
                for own, part in pairs
            ]
        )

    targets = {
        key: joined([part.targets.get(key) for part in parts.values()]) for key in first.targets
    }
    columns = {
        key: joined([part.columns.get(key) for part in parts.values()]) for key in first.columns
    }
    columns[PART] = joined([pa.repeat(name, len(part.ids)) for name, part in parts.items()])
    damaged: dict[int, str] = {}
    start = 0
    for part in parts.values():
        damaged |= {start + row: why for row, why in part.damaged.items()}
        start += len(part.ids)
    return Samples(joined([part.ids for part in parts.values()]), targets, columns, PART, damaged)


def side_by_side(parts: Mapping[str, RawGraph]) -> RawGraph:
    """The graphs of `train`, `val` and `test` as one, with no edge between them."""
    first = parts["train"]
    if len(parts) == 1:
        return first
    ends, graph_of = [], []
    nodes_before = graphs_before = 0
    for part in parts.values():
        ends.append(np.where(part.ends < 0, part.ends, part.ends + nodes_before))
        if part.graph_of is not None:
            graph_of.append(np.where(part.graph_of < 0, ABSENT, part.graph_of + graphs_before))
        nodes_before += len(part.nodes)
        graphs_before += len(part.samples.ids)
    return replace(
        first,
        nodes=joined_features([part.nodes for part in parts.values()]),
        ends=np.concatenate(ends, axis=1),
        edges=joined_features([part.edges for part in parts.values()]),
        samples=joined_samples({name: part.samples for name, part in parts.items()}),
        graph_of=np.concatenate(graph_of) if graph_of else None,
        notes=list(dict.fromkeys(note for part in parts.values() for note in part.notes)),
    )


def rows_of(keys: pa.Array | pa.ChunkedArray, ids: pa.Array) -> np.ndarray:
    """The first row of `ids` that has each key, or `ABSENT`."""
    return np.array(pc.index_in(keys, ids, skip_nulls=True).fill_null(ABSENT), np.int32)


def unusable_ids(ids: pa.Array, file: object, noun: str) -> dict[int, str]:
    """Why each row whose id is blank, or is that of an earlier row, cannot be used."""
    firsts = rows_of(ids, ids)
    return {
        row: f"{file}: {noun} number {row + 1:,} has no id."
        if firsts[row] == ABSENT
        else f"{file}: the {noun} {ids[row].as_py()[:60]!r} is listed more than once."
        for row in np.flatnonzero(firsts != np.arange(len(ids))).tolist()
    }


def left_out(damaged: Mapping[int, str], total: int, noun: str, config: DatasetConfig) -> list[str]:
    """The error policy, for rows that are no samples of their own. It gives a note."""
    if not damaged:
        return []
    count, first = counted(len(damaged), noun), damaged[min(damaged)]
    if config.on_error == "fail":
        remedy = "Mend or remove them, or leave them out with dataset.on_error=skip."
        raise FeedlineError(f"{count} cannot be read. The first:\n  {first}\n{remedy}")
    if len(damaged) > (max(config.max_skipped * total, 2) if config.max_skipped else 0):
        raise FeedlineError(
            f"{count} of {total:,} cannot be read, which is more than "
            f"dataset.max_skipped={config.max_skipped:g} allows. The first:\n  {first}"
        )
    return [f"{count} that cannot be read: left out. The first: {first}"]


def target_of(name: str, labels: pa.Array) -> dict[Field, pa.Array]:
    """From labels as text: classes, or numbers if some have a decimal point."""
    values = infer_labels({"all": labels})["all"]
    if isinstance(values, np.ndarray):
        return {Field(name, "numbers", "target"): pa.array(values)}
    return {
        Field(name, "categories", "target"): pc.if_else(are_missing(values, ["?"]), None, values)
    }


def refuse_columns(files: str, targets: Sequence[str], config: DatasetConfig) -> None:
    """For a layout whose columns have no names."""
    if config.has_target and config.target not in (None, *targets):
        raise FeedlineError(
            f"dataset.target={config.target}: {files} have only {listing(targets)}."
        )
    if config.drop:
        raise FeedlineError(f"dataset.drop needs named columns, and {files} have none.")
