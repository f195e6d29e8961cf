"""Joins the tables of nodes, of edges and of labels, and finds out what a sample is."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.config.schema import DatasetConfig
from feedline.data.formats.graphs.raw import (
    ABSENT,
    AROUND,
    GraphOptions,
    RawGraph,
    Samples,
    joined_features,
    left_out,
    rows_of,
    unusable_ids,
)
from feedline.data.formats.graphs.tables.contents import (
    Contents,
    open_graph_table,
    read_contents,
    read_ids,
    within_graph,
)
from feedline.data.formats.graphs.tables.edges import EdgeTable, graph_column
from feedline.data.formats.graphs.tables.nodes import (
    Nodes,
    id_column,
    nodes_named_by,
    read_neighbours,
    read_nodes,
)
from feedline.data.formats.tables.column_names import (
    find_column,
    find_optional_column,
    find_targets,
    is_named_like_label,
)
from feedline.data.formats.tables.columns.saved import with_target_named
from feedline.data.formats.tables.table_file import TableFile
from feedline.errors import FeedlineError, counted, listing
from feedline.files.names.parts import PARTS


def read_tables(
    paths: Mapping[str, Path], config: DatasetConfig, options: GraphOptions
) -> RawGraph:
    edge_table = EdgeTable.at(paths["edges"], config, options)
    tables = {part: open_graph_table(paths[part], config) for part in PARTS if part in paths}
    label_table = open_graph_table(paths["labels"], config) if "labels" in paths else None
    if label_table and not tables and not edge_table.graph:
        tables, label_table = {"train": label_table}, None
    trained = config.inferred
    if not trained:
        _check_names([*tables.values(), edge_table.table, label_table], config, options)
    if not (trained["labels"] if trained else _has_target(label_table, tables, config)):
        label_table = None

    around: list[Nodes] = []
    if tables:
        of_nodes = _for_table(tables["train"], "nodes", config)
        if label_table:
            copies = _copies_of_target(label_table, tables["train"], config, options)
            of_nodes = replace(of_nodes, target="none", drop=[*config.drop, *copies])
        nodes = read_nodes(tables, edge_table, of_nodes, options)
        others = [path for role, path in paths.items() if role.startswith(AROUND)]
        around = read_neighbours(others, edge_table, of_nodes, options)
    else:
        nodes = nodes_named_by(edge_table)
    # The samples come first, so that a sample's position is its node's row.
    ids = pa.concat_arrays([part.samples.ids for part in (nodes, *around)])
    features = joined_features([part.features for part in (nodes, *around)])
    edges = edge_table.checked_against(ids, config).read(ids, config, options)
    raw = RawGraph(features, edges.ends, edges.features, nodes.samples, weight=edges.weight)
    raw.notes = [*nodes.notes, *edges.notes]
    raw.inferred = {"nodes": nodes.inferred, "edges": edges.inferred, "labels": None}
    if _has_graph_samples(nodes, label_table, options):
        _group_by_graph(raw, nodes, config)
    if label_table:
        labels = _read_labels(label_table, raw, edge_table, config, options)
        _attach(labels, raw, label_table.path, config)
    return raw


def _check_names(
    tables: list[TableFile | None], config: DatasetConfig, options: GraphOptions
) -> None:
    """A column that a key names may be in any of the tables, but must be in one."""
    hints = options.hints
    keys = {"drop": config.drop, "numeric": hints.numeric, "categorical": hints.categorical}
    names = [name for table in tables if table for name in table.names]
    for key, wanted in keys.items():
        for name in wanted:
            if not any(table and find_optional_column(name, table.names) for table in tables):
                find_column(name, names, f"dataset.{key}")


def _has_target(
    labels: TableFile | None, nodes: Mapping[str, TableFile], config: DatasetConfig
) -> bool:
    """Whether the target is in the table of labels. `dataset.target` may name one of the nodes'."""
    if labels is None or not config.has_target:
        return False
    try:
        find_targets(config.target, labels.names, "")
    except FeedlineError:
        return not nodes
    return True


def _copies_of_target(
    labels: TableFile, nodes: TableFile, config: DatasetConfig, options: GraphOptions
) -> list[str]:
    """The nodes' columns that would give their labels away. An atom's label is no graph's."""
    if (
        config.inferred
        or graph_column(nodes, options)
        or not (labels.has_names and nodes.has_names)
    ):
        return []
    targets = find_targets(
        _for_table(labels, "labels", config).target, labels.names, labels.names[-1]
    )
    folded = {name.casefold() for name in targets}
    return [name for name in nodes.names if name.casefold() in folded]


def _for_table(table: TableFile, role: str, config: DatasetConfig) -> DatasetConfig:
    """A column that is named like a label is the default target, wherever it stands."""
    if config.inferred:
        # New data may have another name for the target.
        name = config.target if config.target in table.names else None
        return replace(config, inferred=with_target_named(config.inferred[role], name), target=None)
    has_coordinates = "x" in map(str.casefold, table.names)
    named = [name for name in table.names if is_named_like_label(name)]
    named = [name for name in named if not (has_coordinates and name.casefold() == "y")]
    return replace(config, target=named[0]) if config.target is None and len(named) == 1 else config


def _has_graph_samples(nodes: Nodes, labels: TableFile | None, options: GraphOptions) -> bool:
    graph_ids = nodes.graph_ids
    if graph_ids is None and options.samples == "graphs":
        raise FeedlineError(
            "Each sample is to be a graph, but no column says which graph a node is in. "
            "Name it with dataset.graph_id."
        )
    if graph_ids is None or options.samples != "auto":
        return options.samples == "graphs"
    if labels:
        ids = read_ids(labels, graph_column(labels, options) or labels.names[0])
        are_of_graphs = np.mean(rows_of(ids, graph_ids) >= 0) > 0.5 if len(ids) else True
        return bool(are_of_graphs and len(ids.unique()) > 0.9 * len(ids))
    return len(graph_ids.unique()) > 1 and not _differing(nodes.samples, graph_ids)


def _differing(samples: Samples, graph_ids: pa.Array) -> str | None:
    """A graph whose nodes differ in their targets, if there is one."""
    for values in samples.targets.values():
        is_given = pc.invert(_are_blank(values))
        graphs, given = graph_ids.filter(is_given), values.filter(is_given)
        differs = pc.not_equal(given, given.take(pc.index_in(graphs, graphs)))
        if pc.any(differs).as_py():
            return str(graphs.filter(differs)[0])
    return None


def _are_blank(values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):
        return values.is_null(nan_is_null=True)
    return pc.equal(values, "").fill_null(True)


def _group_by_graph(raw: RawGraph, nodes: Nodes, config: DatasetConfig) -> None:
    """Each graph becomes a sample, with what the first of its nodes says."""
    graph_ids, of_nodes = nodes.graph_ids, nodes.samples
    assert graph_ids is not None
    if graph := _differing(of_nodes, graph_ids):
        raise FeedlineError(
            f"The nodes of graph {graph} differ in their targets, so the graph has none. "
            "To predict each node's: dataset.samples=nodes"
        )
    without_graph = np.flatnonzero(graph_ids.is_null()).tolist()
    damaged = {row: f"The node {of_nodes.ids[row]} is in no graph." for row in without_graph}
    damaged |= of_nodes.damaged
    raw.notes += left_out(damaged, len(graph_ids), "node", config)
    is_kept = ~np.isin(np.arange(len(graph_ids)), list(damaged))
    kept_graph_ids = pc.if_else(is_kept, graph_ids, None)
    ids = kept_graph_ids.drop_null().unique()
    raw.graph_of = rows_of(kept_graph_ids, ids)
    raw.samples = of_nodes.take(pc.index_in(ids, kept_graph_ids), ids)
    for target, values in of_nodes.targets.items():
        # Only one of a graph's nodes need have the target.
        labelled = pc.if_else(_are_blank(values), None, kept_graph_ids)
        raw.samples.targets[target] = values.take(pc.index_in(ids, labelled))


def _read_labels(
    table: TableFile, raw: RawGraph, edges: EdgeTable, config: DatasetConfig, options: GraphOptions
) -> Contents:
    graph = graph_column(table, options)
    if raw.graph_of is not None:
        name = graph or id_column(table, raw.samples.ids, replace(options, node_id=None), None)
        graph = None
    else:
        has_same_name = find_optional_column(options.node_id, table.names)
        for_labels = options if has_same_name else replace(options, node_id=None)
        name = id_column(table, edges.some_ends(), for_labels, graph)
    keys = list(filter(None, [name, graph]))
    contents = read_contents(table, keys, _for_table(table, "labels", config), options.hints)
    ids = read_ids(table, name or table.names[0])
    if name is None and len(ids) != len(raw.samples.ids):
        raise FeedlineError(
            f"{table.path} has no column of ids, and {counted(len(ids), 'row')} for "
            f"{counted(len(raw.samples.ids), 'sample')}. Add the ids."
        )
    if name is None:
        ids = raw.samples.ids
    elif graph and edges.graph:
        ids = within_graph(read_ids(table, graph), ids)
    contents.samples.ids = ids
    return contents


def _attach(labels: Contents, raw: RawGraph, path: Path, config: DatasetConfig) -> None:
    """Gives each sample the row of the labels that has its id."""
    own, given = raw.samples, labels.samples
    damaged = unusable_ids(given.ids, path, "sample") | given.damaged
    raw.notes += [*labels.notes, *left_out(damaged, len(given.ids), "label", config)]
    attached = given.take(pc.index_in(own.ids, given.ids, skip_nulls=True), own.ids)
    own.targets, own.columns = attached.targets, own.columns | attached.columns
    own.part_column = attached.part_column or own.part_column
    if strays := np.count_nonzero(rows_of(given.ids.drop_null(), own.ids) == ABSENT):
        raw.notes.append(f"{counted(int(strays), 'row')} of {path.name} for no known id: left out.")
    if unused := [*labels.features.numbers, *labels.features.categories]:
        raw.notes.append(f"Not used, of {path.name}: {listing(unused, 6)}.")
    raw.inferred["labels"] = labels.inferred
