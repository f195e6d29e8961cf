"""The table of edges: which columns are their ends, and which nodes those name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedline.config.schema import DatasetConfig
from feedline.data.formats.graphs.raw import UNREADABLE, Features, GraphOptions, left_out, rows_of
from feedline.data.formats.graphs.tables.contents import (
    open_graph_table,
    read_contents,
    read_keys,
    within_graph,
    without_split,
)
from feedline.data.formats.tables.column_names import find_column, find_optional_column
from feedline.data.formats.tables.table_file import TableFile
from feedline.errors import FeedlineError, listing

_END_WORDS = (
    *(("source", "target"), ("src", "dst"), ("src", "dest"), ("src", "tgt"), ("src", "trg")),
    *(("source", "destination"), ("source", "dest"), ("from", "to"), ("start", "end")),
    *(("head", "tail"), ("citing", "cited"), ("parent", "child"), ("sender", "receiver")),
    *(("follower", "followee"), ("u", "v"), ("i", "j"), ("row", "col")),
    *(("0", "1"), ("1", "2"), ("a", "b")),
)
_GRAPH_ID = re.compile(r"(?i)(graph|mol|molecule)[ _.-]?(id|idx|index|name|no)?|g_?id")
_WEIGHT = re.compile(r"(?i)(edge[ _.-]?)?(weights?|strength)|w")
_ROWS_LOOKED_AT = 1000
_PANDAS_INDEX = "Unnamed: 0"


def graph_column(table: TableFile, options: GraphOptions) -> str | None:
    if options.graph_id:
        return find_optional_column(options.graph_id, table.names)
    return next(filter(_GRAPH_ID.fullmatch, table.names), None)


def _named_ends(names: Sequence[str]) -> tuple[str, str] | None:
    """Two names that differ only in a pair of words, as src_id and dst_id or txId1 and txId2 do."""
    name_of = {name.lower().lstrip("#% "): name for name in names[:20]}
    for first, second in _END_WORDS:
        # Among features, x0 and x1 are no ends, so a digit or a letter counts only early on.
        for lower, name in list(name_of.items())[: None if len(first) > 1 else 2]:
            for word in re.finditer(first, lower):
                other = lower[: word.start()] + second + lower[word.end() :]
                if other in name_of and not lower.isdecimal():
                    return name, name_of[other]
    return None


def has_edge_columns(path: Path, config: DatasetConfig) -> bool:
    """For recognition: a file such as links.csv may be any table."""
    try:
        names = open_graph_table(path, config).names
    except FeedlineError:
        return "edge" in path.name.lower()
    return len(names) > 1 and ("edge" in path.name.lower() or _named_ends(names) is not None)


class Edges(NamedTuple):
    ends: np.ndarray
    features: Features
    weight: str | None
    notes: list[str]
    inferred: Any


@dataclass(frozen=True)
class EdgeTable:
    table: TableFile
    ends: tuple[str, str]
    graph: str | None
    #: Whether the user or the header has said which columns the ends are.
    has_named_ends: bool

    @classmethod
    def at(cls, path: Path, config: DatasetConfig, options: GraphOptions) -> "EdgeTable":
        table = open_graph_table(path, config)
        if len(table.names) < 2:
            raise FeedlineError(f"{path} has one column, and an edge needs two: its two nodes.")
        if not table.has_names:
            # Where the ids are words too, nothing but its words sets a header apart.
            first_rows = next(read_keys(table, table.names[:20], at_once=1)).columns
            if _named_ends([str(column[0]) for column in first_rows if len(column)]):
                table = open_graph_table(path, config, header=True)
        graph = graph_column(table, options)
        others = [name for name in table.names if name not in (graph, _PANDAS_INDEX)]
        if options.edge_ends:
            if len(options.edge_ends) != 2:
                raise FeedlineError("dataset.edge_ends takes two columns, as in [source,target].")
            source, target = (
                find_column(name, table.names, "dataset.edge_ends") for name in options.edge_ends
            )
            return cls(table, (source, target), graph, has_named_ends=True)
        if len(others) < 2:
            raise FeedlineError(f"{path} has {listing(table.names)}, and an edge needs two nodes.")
        named = _named_ends(others) if table.has_names else None
        return cls(table, named or (others[0], others[1]), graph, has_named_ends=bool(named))

    def some_ends(self) -> pa.Array:
        keys = next(read_keys(self.table, self.ends, _ROWS_LOOKED_AT))
        return pa.concat_arrays(keys.columns).drop_null()

    def checked_against(self, ids: pa.Array, config: DatasetConfig) -> "EdgeTable":
        """A first line that names two nodes is an edge, though it may look like a header."""
        names = pa.array(self.ends)
        if self.table.has_names and self.table.delimiter and (rows_of(names, ids) >= 0).all():
            table = open_graph_table(self.table.path, config, header=False)
            source, target = (table.names[self.table.names.index(end)] for end in self.ends)
            return replace(self, table=table, ends=(source, target))
        return self

    def read(self, ids: pa.Array, config: DatasetConfig, options: GraphOptions) -> Edges:
        """`ids` are the nodes'. Where the edges have a graph, each begins with that of its own."""
        pieces = []
        damaged: dict[int, str] = {}
        keys = [*self.ends, *filter(None, [self.graph])]
        for (sources, targets, *graphs), broken in read_keys(self.table, keys):
            if graphs:
                sources, targets = (within_graph(graphs[0], end) for end in (sources, targets))
            pieces.append(rows_of(pa.chunked_array([sources, targets]), ids).reshape(2, -1))
            damaged |= broken
        ends = np.concatenate(pieces, axis=1)
        features, notes, inferred = Features.none(ends.shape[1]), [], None
        keys += {_PANDAS_INDEX} & {*self.table.names}
        trained = config.inferred["edges"] if config.inferred else None
        if trained or (not config.inferred and ends.size and self._has_features(keys, config)):
            plain = replace(without_split(config), target="none", inferred=trained)
            contents = read_contents(self.table, keys, plain, options.hints)
            notes, damaged = contents.notes, damaged | contents.samples.damaged
            if contents.features.numbers or contents.features.categories:
                features, inferred = contents.features, contents.inferred
        ends[:, list(damaged)] = UNREADABLE
        if self.table.has_names and not self.has_named_ends:
            notes.append(f"Edges lead from {' to '.join(self.ends)} (dataset.edge_ends).")
        notes += left_out(damaged, ends.shape[1], "edge", config)
        return Edges(ends, features, self._weight_among(features), notes, inferred)

    def _has_features(self, keys: list[str], config: DatasetConfig) -> bool:
        dropped = {find_optional_column(name, self.table.names) for name in config.drop}
        return bool(set(self.table.names) - {*keys, *dropped})

    def _weight_among(self, features: Features) -> str | None:
        """The third column of a plain list is a weight too. A negative number is only a feature."""
        is_plain = not self.table.has_names and len(self.table.names) == 3
        for place, name in enumerate(features.numbers):
            is_negative = any((piece[:, place] < 0).any() for piece in features.pieces)
            if (is_plain or _WEIGHT.fullmatch(name)) and not is_negative:
                return name
        return None
