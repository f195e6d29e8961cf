"""Checks and sorts a raw graph's edges, and packs the result as arrays that a store can hold."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.config.schema import DatasetConfig
from feedline.data.columns.positions import pieces
from feedline.data.formats.graphs.raw import ABSENT, UNREADABLE, RawGraph, Samples
from feedline.data.store.arrays import Arrays
from feedline.errors import FeedlineError, counted


def build(raw: RawGraph, config: DatasetConfig, *, directed: bool) -> Arrays:
    """The arrays of a `Graph`, with `bounds`, `samples` and `about`. It uses up `raw`."""
    pa.default_memory_pool().release_unused()
    nodes, node_columns = raw.nodes.into_matrix(config.max_categories)
    edge_features, edge_columns = raw.edges.into_matrix(config.max_categories)
    counts: dict[str, int] = {}
    if not len(nodes):
        raise FeedlineError(f"The graph in {config.path} has no nodes.")
    if raw.graph_of is None:
        bounds = np.arange(0)
    else:
        nodes, bounds = _sort_by_graph(nodes, raw.ends, raw.graph_of, len(raw.samples.ids))
        counts["graphs"] = len(bounds) - 1
    keys, is_kept, faults = _checked_keys(raw.ends, len(nodes), config)
    raw.ends = np.empty((2, 0), np.int32)  # Sorting needs their memory.
    keys, edge_features = _distinct(keys, edge_features.compress(is_kept, axis=0))
    counts |= faults | {"repeated_edges": int(is_kept.sum()) - len(keys)}
    if not directed:
        # An edge that is listed in both directions keeps the features of each.
        keys = _with_reversed(keys, len(nodes))
        edge_features = np.concatenate([edge_features, edge_features])
        keys, edge_features = _distinct(keys, edge_features)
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


def _checked_keys(
    ends: np.ndarray, nodes: int, config: DatasetConfig
) -> tuple[np.ndarray, np.ndarray, dict[str, int]]:
    """A key for each sound edge, which edges those are, and how many have each fault.

    The keys sort by an edge's target, and then by its source.
    """
    is_dangling = (ends == ABSENT).any(axis=0)
    if len(is_dangling) and is_dangling.all():
        raise FeedlineError(
            f"None of the {counted(len(is_dangling), 'edge')} in {config.path} joins two of the "
            "nodes. Name the columns with the ids: dataset.node_id and dataset.edge_ends."
        )
    is_whole = ~is_dangling & (ends[0] != UNREADABLE)
    is_loop = is_whole & (ends[0] == ends[1])
    is_kept = is_whole & ~is_loop
    keys = ends[1][is_kept].astype(np.int64)
    keys *= nodes
    keys += ends[0][is_kept]
    faults = {"dangling_edges": int(is_dangling.sum()), "self_loops": int(is_loop.sum())}
    return keys, is_kept, faults


def _with_reversed(keys: np.ndarray, nodes: int) -> np.ndarray:
    both = np.tile(keys, (2, 1))
    for piece in pieces(len(keys)):
        targets, sources = np.divmod(keys[piece], nodes)
        both[1, piece] = sources * nodes + targets
    return both.reshape(-1)


def _distinct(keys: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The keys in order and each once, with the features of the first edge that has each.

    It works in place, since the keys are the largest array.
    """
    if features.shape[1]:
        features = features.take(np.argsort(keys, kind="stable"), axis=0)
    keys.sort()
    is_first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    count = 0
    for piece in pieces(len(keys)):
        kept = np.flatnonzero(is_first[piece]) + piece.start
        keys[count : count + len(kept)] = keys[kept]
        features[count : count + len(kept)] = features[kept]
        count += len(kept)
    return keys[:count], features[:count]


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
