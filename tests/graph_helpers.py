"""Small graphs in each layout, and a loaded graph in plain values."""

from pathlib import Path

import numpy as np
import pandas as pd
from helpers import write_file

import feedline


def network(count=40, edges=80, seed=0):
    """Tables of nodes and of edges."""
    random = np.random.default_rng(seed)
    rows = np.arange(count)
    nodes = pd.DataFrame(
        {
            "id": [f"n{row}" for row in rows],
            "size": random.normal(size=count).round(3) + rows % 2,
            "colour": random.choice(["red", "blue"], count),
            "label": np.array(["a", "b"])[rows % 2],
        }
    )
    ends = nodes["id"].to_numpy()[random.integers(count, size=(2, edges))]
    return nodes, pd.DataFrame({"source": ends[0], "target": ends[1]})


def write_tables(folder="net", **tables):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        if isinstance(table, str):
            write_file(f"{folder}/{name}.csv", table)
        else:
            table.to_csv(f"{folder}/{name}.csv", index=False)
    return [f"dataset.path={folder}"]


def write_network(folder="net", **sizes):
    nodes, edges = network(**sizes)
    return write_tables(folder, nodes=nodes, edges=edges)


def write_tu(folder="SET", count=24, leave_out=(), **further):
    """Rings are labelled 1 and paths -1. Graph g has 3 + g % 4 nodes."""
    files = {name: [] for name in ("A", "graph_indicator", "graph_labels", "node_labels")}
    files["edge_labels"] = []
    for graph in range(count):
        first, size, is_ring = len(files["node_labels"]) + 1, 3 + graph % 4, graph % 3 == 0
        for node in range(size - (not is_ring)):
            one, other = first + node, first + (node + 1) % size
            files["A"] += [f"{one}, {other}", f"{other}, {one}"]
            files["edge_labels"] += [node % 2] * 2
        files["graph_indicator"] += [graph + 1] * size
        files["node_labels"] += [node % 3 for node in range(size)]
        files["graph_labels"].append(1 if is_ring else -1)
    for name, lines in (files | further).items():
        if name not in leave_out:
            write_file(f"{folder}/SET_{name}.txt", "".join(f"{line}\n" for line in lines))
    return [f"dataset.path={Path(folder).parts[0]}"]


def load_all(overrides, **objects):
    plain = ["split.val=0", "loader.shuffle=false", "loader.batch_size=1000"]
    return feedline.load([*overrides, *plain], **objects)


def first_batch(data):
    return next(data.train.batches())


def edges_of(data):
    """The pairs of ids between which a whole graph's messages pass."""
    names = [key for (key,) in data.keys(np.arange(data.splits.index.count))]
    pairs = first_batch(data).inputs["edge_index"].T.tolist()
    return sorted((names[source], names[target]) for source, target in pairs)


def both_ways(*pairs):
    return sorted([*pairs, *(pair[::-1] for pair in pairs)])
