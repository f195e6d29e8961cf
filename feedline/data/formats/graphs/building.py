"""Checks and sorts a raw graph's edges, and packs the result as arrays that a store can hold."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.config.schema import DatasetConfig
from feedline.data.formats.graphs.raw import ABSENT, UNREADABLE, RawGraph, Samples
from feedline.data.store.arrays import Arrays
from feedline.errors import FeedlineError, counted

_EDGES_AT_ONCE = 2**21


def build(raw: RawGraph, config: DatasetConfig, *, directed: bool) -> Arrays:
    """The arrays of a `Graph`, with `bounds`, `samples` and `about`. It uses up `raw`."""
    nodes, node_columns = raw.nodes.into_matrix(config.max_categories)
    edge_features, edge_columns = raw.edges.into_matrix(config.max_categories)
    counts, ends = {}, raw.ends
    if not len(nodes):
        raise FeedlineError(f"The graph in {config.path} has no nodes.")
    if raw.graph_of is None:
        bounds = np.arange(0)
    else:
        nodes, bounds = _sort_by_graph(nodes, ends, raw.graph_of, len(raw.samples.ids))
        counts["graphs"] = len(bounds) - 1
    is_dangling = (ends == ABSENT).any(axis=0)
    if len(is_dangling) and is_dangling.all():
        raise FeedlineError(
            f"None of the {counted(len(is_dangling), 'edge')} in {config.path} joins two of the "
            "nodes. Name the columns with the ids: dataset.node_id and dataset.edge_ends."
        )
    is_whole = ~is_dangling & (ends[0] != UNREADABLE)
    is_loop = is_whole & (ends[0] == ends[1])
    is_kept = is_whole & ~is_loop
    counts |= {"dangling_edges": int(is_dangling.sum()), "self_loops": int(is_loop.sum())}

    keys, edge_features = _distinct(_keys(ends[:, is_kept], len(nodes)), edge_features[is_kept])
    counts["repeated_edges"] = int(is_kept.sum()) - len(keys)
    if not directed:
        # An edge that is listed in both directions keeps the features of each.
        keys = np.concatenate([keys, _keys(_ends(keys, len(nodes))[::-1], len(nodes))])
        keys, edge_features = _distinct(keys, np.concatenate([edge_features, edge_features]))
    starts = np.searchsorted(keys, np.arange(len(nodes) + 1) * len(nodes))
    sources = np.remainder(keys, len(nodes), out=keys).astype(np.int32)
    is_linked = np.diff(starts) > 0
    is_linked[sources] = True
    counts |= {
        "nodes": len(nodes),
        "edges": len(sources) if directed else len(sources) // 2,
        "isolated_nodes": int((~is_linked).sum()),
    }
    samples = raw.samples
    about = {
        "node_columns": vars(node_columns),
        "edge_columns": vars(edge_columns),
        "weight_column": edge_columns.numbers.index(raw.weight) if raw.weight else None,
        "counts": counts,
        "notes": [*raw.notes, *_notes_on(counts)],
        "inferred": raw.inferred,
        "targets": [[target.name, target.kind, list(target.names)] for target in samples.targets],
        "columns": list(samples.columns),
        "part_column": samples.part_column,
        "damaged": list(samples.damaged.items()),
    }
    return {
        "nodes": nodes,
        "starts": starts,
        "sources": sources,
        "edge_features": edge_features,
        "bounds": bounds,
        "samples": _packed(samples),
        "about": np.frombuffer(json.dumps(about).encode(), np.uint8),
    }


def _sort_by_graph(
    nodes: np.ndarray, ends: np.ndarray, graph_of: np.ndarray, graphs: int
) -> tuple[np.ndarray, np.ndarray]:
    """The nodes in their new order, and where each graph begins. `ends` is changed to match."""
    order = np.argsort(graph_of, kind="stable")[np.count_nonzero(graph_of == ABSENT) :]
    new_row = np.full(len(nodes), ABSENT, np.int32)
    new_row[order] = np.arange(len(order))
    is_whole = (ends >= 0).all(axis=0)
    whole = ends[:, is_whole]
    # An edge into another graph has no end within its own.
    ends[:, is_whole] = np.where(graph_of[whole[0]] == graph_of[whole[1]], new_row[whole], ABSENT)
    return nodes[order], np.searchsorted(graph_of[order], np.arange(graphs + 1))


def _keys(ends: np.ndarray, nodes: int) -> np.ndarray:
    """A number for each edge, which sorts by its target and then by its source."""
    keys = ends[1].astype(np.int64)
    keys *= nodes
    keys += ends[0]
    return keys


def _ends(keys: np.ndarray, nodes: int) -> np.ndarray:
    ends = np.empty((2, len(keys)), np.int32)
    for start in range(0, len(keys), _EDGES_AT_ONCE):
        piece = slice(start, start + _EDGES_AT_ONCE)
        ends[1, piece], ends[0, piece] = np.divmod(keys[piece], nodes)
    return ends


def _distinct(keys: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The keys in order and each once, with the features of the first edge that has each."""
    if features.shape[1]:
        features = features[np.argsort(keys, kind="stable")]
    keys.sort()
    is_first = np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    if is_first.all():
        return keys, features
    return keys[is_first], features.compress(is_first, axis=0)


def _notes_on(counts: dict[str, int]) -> list[str]:
    notes = {
        "dangling_edges": ("edge", " to a node that does not exist: left out."),
        "self_loops": ("self-loop", ": left out."),
        "repeated_edges": ("repeated edge", ": only the first is kept."),
        "isolated_nodes": ("isolated node", ", with no edge at all."),
    }
    return [
        counted(counts[name], noun) + rest for name, (noun, rest) in notes.items() if counts[name]
    ]


def _packed(samples: Samples) -> np.ndarray:
    """The ids, the targets and the columns as one Arrow file, which can be read in place."""
    arrays = [samples.ids, *samples.targets.values(), *samples.columns.values()]
    batch = pa.record_batch(arrays, names=list(map(str, range(len(arrays)))))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return np.frombuffer(sink.getvalue(), np.uint8)


def unpacked(arrays: Arrays) -> tuple[dict[str, Any], list[pa.Array]]:
    """What `build` has said about the graph, and the columns of its samples."""
    batch = pa.ipc.open_stream(pa.py_buffer(arrays["samples"])).read_next_batch()
    return json.loads(arrays["about"].tobytes()), batch.columns
