"""The tables of nodes: their ids, their graphs and their features."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.config.schema import DatasetConfig
from feedline.data.formats.graphs.raw import (
    Features,
    GraphOptions,
    Samples,
    joined_features,
    joined_samples,
    rows_of,
    unusable_ids,
)
from feedline.data.formats.graphs.tables.contents import (
    open_graph_table,
    read_contents,
    read_ids,
    read_keys,
    within_graph,
)
from feedline.data.formats.graphs.tables.edges import EdgeTable, graph_column
from feedline.data.formats.tables.column_names import find_column
from feedline.data.formats.tables.columns.evidence import is_named_like_id
from feedline.data.formats.tables.table_file import TableFile
from feedline.errors import FeedlineError

_NODE_ID = re.compile(r"(?i)(node|vertex|paper|user|name|key|nid|idx)([ _.-]?(id|idx|name|no))?")
_MOST_CANDIDATES = 4


@dataclass
class Nodes:
    features: Features
    samples: Samples
    #: Each node's graph, if a column says so.
    graph_ids: pa.Array | None
    notes: list[str]
    inferred: Any = None


def id_column(
    table: TableFile, known: pa.Array, options: GraphOptions, graph: str | None
) -> str | None:
    """The column that has the most of the `known` ids. None if no column is made of ids."""
    if options.node_id:
        return find_column(options.node_id, table.readable_names, "dataset.node_id")
    names = [name for name in (*table.declared.index, *table.names) if name != graph]
    named = [name for name in names if _NODE_ID.fullmatch(name) or is_named_like_id(name)]
    # The index that pandas writes numbers the rows, and so fits any small ids by chance.
    named.sort(key=lambda name: name.startswith(("Unnamed", "__index")))
    known_count_of = {}
    for name in list(dict.fromkeys([*named, *names[:1]]))[:_MOST_CANDIDATES]:
        ids = read_ids(table, name).drop_null()
        is_distinct = graph is not None or len(ids.unique()) > 0.9 * len(ids)
        known_count = np.count_nonzero(rows_of(known, ids) >= 0)
        if is_distinct and (name in named or 2 * known_count > len(known)):
            # A few dangling edges must not decide between two columns.
            known_count_of[name] = round(known_count / max(len(known), 1), 1)
    return max(known_count_of, key=known_count_of.__getitem__, default=None)


def read_nodes(
    tables: Mapping[str, TableFile], edges: EdgeTable, config: DatasetConfig, options: GraphOptions
) -> Nodes:
    """Several tables are the parts of one graph. The config's `inferred` is that of the first."""
    parts: dict[str, Nodes] = {}
    for part, table in tables.items():
        parts[part] = _read_part(table, edges, config, options, may_be_numbered=len(tables) == 1)
        config = replace(config, inferred=parts["train"].inferred)
    first = parts["train"]
    graph_ids = [part.graph_ids for part in parts.values() if part.graph_ids is not None]
    nodes = Nodes(
        joined_features([part.features for part in parts.values()]),
        joined_samples({name: part.samples for name, part in parts.items()}),
        pa.concat_arrays(graph_ids) if len(graph_ids) == len(parts) else None,
        first.notes,
        first.inferred,
    )
    samples = nodes.samples
    samples.damaged = unusable_ids(samples.ids, tables["train"].path, "node") | samples.damaged
    return nodes


def read_neighbours(
    paths: Sequence[Path], edges: EdgeTable, config: DatasetConfig, options: GraphOptions
) -> list[Nodes]:
    """Nodes that are no samples. Those of a table without ids cannot be any sample's neighbours."""
    tables = (open_graph_table(path, config) for path in paths)
    return [
        _read_part(table, edges, config, options, may_be_numbered=False)
        for table in tables
        if id_column(table, edges.some_ends(), options, graph_column(table, options))
    ]


def _read_part(
    table: TableFile,
    edges: EdgeTable,
    config: DatasetConfig,
    options: GraphOptions,
    *,
    may_be_numbered: bool,
) -> Nodes:
    graph = graph_column(table, options)
    if graph is None and (edges.graph or options.graph_id):
        raise FeedlineError(
            f"{table.path} has no column that says which graph each node is in, such as "
            f"{edges.graph or options.graph_id}. See dataset.graph_id."
        )
    graph_ids = read_ids(table, graph) if graph else None
    name = id_column(table, edges.some_ends(), options, graph)
    keys = list(filter(None, [name, graph]))
    contents = read_contents(table, keys, config, options.hints)
    if name:
        ids = read_ids(table, name)
    elif may_be_numbered:
        ids, note = _row_numbers(table, edges, graph_ids if edges.graph else None)
        contents.notes.append(note)
    else:
        raise _has_no_ids(table, edges)
    if graph_ids is not None and edges.graph:
        ids = within_graph(graph_ids, ids)
    elif graph_ids is not None and len(ids.unique()) < len(within_graph(graph_ids, ids).unique()):
        raise FeedlineError(
            f"The graphs in {table.path} share ids of nodes, so {edges.table.path} needs the "
            f"column {graph} too."
        )
    features = contents.features
    if not (features.numbers or features.categories):
        features = Features.none(len(ids))
    samples = replace(contents.samples, ids=ids)
    return Nodes(features, samples, graph_ids, contents.notes, contents.inferred)


def _row_numbers(
    table: TableFile, edges: EdgeTable, graph_ids: pa.Array | None
) -> tuple[pa.Array, str]:
    """Without ids, the edges name rows: from 0, unless only counting from 1 fits them."""
    rows = np.arange(len(read_ids(table, table.names[0])))
    if graph_ids is not None:
        graphs = rows_of(graph_ids, graph_ids)
        order = np.argsort(graphs, kind="stable")
        rows[order] = rows - np.searchsorted(graphs[order], graphs[order])
    least, most = np.inf, 0
    for keys in read_keys(edges.table, edges.ends):
        try:
            ends = pa.concat_arrays(keys.columns).drop_null().cast(pa.int64()).to_numpy()
        except pa.ArrowInvalid:
            raise _has_no_ids(table, edges) from None
        least, most = min(least, ends.min(initial=2**62)), max(most, ends.max(initial=0))
    first = int(least > 0 and most == rows.max(initial=0) + 1)
    note = (
        f"{table.path.name} has no ids, so the edges name its rows, from {first} (dataset.node_id)."
    )
    return pa.array(rows + first).cast(pa.string()), note


def _has_no_ids(table: TableFile, edges: EdgeTable) -> FeedlineError:
    return FeedlineError(
        f"No column of {table.path} has the ids that {edges.table.path} names. Say which does with "
        "dataset.node_id, or which are the edges' ends with dataset.edge_ends."
    )


def nodes_named_by(edges: EdgeTable) -> Nodes:
    """For graphs that come as edges alone."""
    assert edges.graph
    ids, graph_ids = [], []
    for (sources, targets, graphs), _ in read_keys(edges.table, [*edges.ends, edges.graph]):
        ids += [within_graph(graphs, sources), within_graph(graphs, targets)]
        graph_ids += [graphs, graphs]
    all_ids = pa.concat_arrays(ids)
    distinct = all_ids.drop_null().unique()
    graph_of = pa.concat_arrays(graph_ids).take(pc.index_in(distinct, all_ids))
    return Nodes(Features.none(len(distinct)), Samples(distinct), graph_of, [])
