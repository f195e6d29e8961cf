"""From `dataset.path` to a source: finds the files, reads them, and keeps the result."""

from dataclasses import replace
from pathlib import Path

from feedline.config.schema import DatasetConfig
from feedline.config.traits import store_settings
from feedline.data.formats.graphs.building import build
from feedline.data.formats.graphs.linqs import read_linqs
from feedline.data.formats.graphs.locating import GraphFiles, find_graph, graphs_at, other_parts
from feedline.data.formats.graphs.raw import GraphOptions, RawGraph, side_by_side
from feedline.data.formats.graphs.source import GraphSource, is_of_a_graph
from feedline.data.formats.graphs.tables.edges import has_edge_columns
from feedline.data.formats.graphs.tables.reading import read_tables
from feedline.data.formats.graphs.tu import read_tu
from feedline.data.source import IndexedSource
from feedline.data.store.arrays import Arrays, stored_arrays
from feedline.data.store.key import StoreKey, parser_version
from feedline.errors import FeedlineError
from feedline.files.listing import data_path, named_parts, part_folders
from feedline.files.names.parts import part_in
from feedline.files.stamps import stamp_files
from feedline.files.system import is_file

_READERS = {"tables": read_tables, "linqs": read_linqs, "tu": read_tu}
_LAYOUT_NAMES = {"tables": "tables", "linqs": "LINQS files", "tu": "TU files"}
#: Smaller files are parsed in a moment.
_LEAST_STORED_BYTES = 2**20


def holds_graph(config: DatasetConfig) -> bool:
    """A lone file counts only with `dataset.edges_path`, since it is a table too."""
    path = data_path(config.path)
    if config.options.get("edges_path"):
        return True
    if is_file(path):
        return False
    try:
        files = next(graphs_at(path, GraphOptions()), None)
    except FeedlineError:
        return False
    if files and files.layout == "tables":
        # A train.csv is a table to train on, whatever lies beside it.
        nodes = files.paths.get("train")
        if nodes and part_in(nodes.name):
            return False
        return has_edge_columns(files.paths["edges"], config)
    return files is not None


def graph_sources(config: DatasetConfig, options: GraphOptions) -> dict[str, IndexedSource]:
    """One source. Where the data has parts, a column of it says which each sample is in."""
    if config.window:
        raise FeedlineError("dataset.window is for tables, and this data is a graph.")
    parts = _find_parts(config, options)
    files = [path for found in parts.values() for path in found.paths.values()]

    def parse() -> Arrays:
        return build(_read(parts, config, options), config, directed=options.directed)

    stamp = stamp_files(files)
    if not config.uses_cache or stamp.total_bytes < _LEAST_STORED_BYTES:
        return {"train": GraphSource(parse(), config, options, files)}
    settings = store_settings(config) | {"neighbours": None, "limit": None}
    policy = [config.split_columns, config.split_column, config.on_error, config.max_skipped]
    key = StoreKey([settings, policy, config.inferred], [stamp.digest, parser_version()])
    arrays = stored_arrays(key, f"graph: {config.path}", config.cache_limit, parse)
    return {"train": GraphSource(arrays, config, options, files)}


def _find_parts(config: DatasetConfig, options: GraphOptions) -> dict[str, GraphFiles]:
    root = data_path(config.path)
    folders: dict[str, Path] = {} if is_file(root) else part_folders(root)
    train = find_graph(folders.get("train", root), options)
    parts = {"train": train}
    has_node_samples = is_of_a_graph(config.inferred) and config.inferred["samples"] == "nodes"
    if has_node_samples and train.layout == "tables" and train.paths.get("train") == root:
        # The answers for test.csv rest on its nodes' neighbours, which may be in train.csv.
        train.paths.update(other_parts(root))
    for part, path in (folders | named_parts(config.val_path, config.test_path)).items():
        if part == "train":
            continue
        if train.layout == "tables" and is_file(path):
            train.paths[part] = path  # These are further nodes of the same graph.
        else:
            parts[part] = find_graph(path, replace(options, edges_path=None, labels_path=None))
    return parts


def _read(parts: dict[str, GraphFiles], config: DatasetConfig, options: GraphOptions) -> RawGraph:
    """The other parts are read as new data is, by what `train` has settled."""
    graphs = {}
    for part, files in parts.items():
        trained = config.inferred if is_of_a_graph(config.inferred) else {}
        if trained.get("graph_layout") not in _READERS:
            config = replace(config, inferred=None)
        elif trained["graph_layout"] != files.layout:
            raise FeedlineError(
                f"Training read {_LAYOUT_NAMES[trained['graph_layout']]}, whose features cannot "
                f"be matched with those of {_LAYOUT_NAMES[files.layout]}. Give both alike."
            )
        if trained:
            options = replace(options, samples=trained["samples"])
        raw = graphs[part] = _READERS[files.layout](files.paths, config, options)
        raw.inferred |= {
            "graph_layout": files.layout,
            "samples": "nodes" if raw.graph_of is None else "graphs",
        }
        config = replace(config, inferred=config.inferred or raw.inferred)
    return side_by_side(graphs)
