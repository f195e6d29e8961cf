"""Graphs: the scores on Cora and MUTAG, the cost of a large graph, and what the edges add.

python -m benchmarks.graphs [scores] [large] [edges]
"""

import json
import logging
import os
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

import feedline
from benchmarks.workbench import PUBLIC, run_parts, start, train

_NODES, _EDGES, _FEATURES, _CLASSES = 1_000_000, 10_000_000, 32, 8
_ROWS_AT_ONCE = 100_000


def write_network(
    folder: Path, nodes: int, edges: int, features: int, *, step: int | None = 0
) -> list[str]:
    """Most edges lead `step` classes on, so 0 joins like with like. With None, all are random."""
    random = np.random.default_rng(0)
    classes = np.arange(nodes) % _CLASSES
    centres = random.normal(size=(_CLASSES, features)) * 1.6 / features**0.5

    def node_rows(rows: np.ndarray) -> pa.Table:
        values = (centres[classes[rows]] + random.normal(size=(len(rows), features))).round(3)
        columns = {f"f{index}": column for index, column in enumerate(values.T)}
        return pa.table({"id": 7 * rows + 1, **columns, "label": classes[rows]})

    def edge_rows(rows: np.ndarray) -> pa.Table:
        sources, targets = random.integers(nodes, size=(2, len(rows)))
        if step is not None:
            following = targets - classes[targets] + (classes[sources] + step) % _CLASSES
            targets = np.where(random.random(len(rows)) < 0.6, following, targets)
        return pa.table({"source": 7 * sources + 1, "target": 7 * targets + 1})

    folder.mkdir()
    for name, count, rows_at in (("nodes", nodes, node_rows), ("edges", edges, edge_rows)):
        with (folder / f"{name}.csv").open("wb") as file:
            for first in range(0, count, _ROWS_AT_ONCE):
                rows = rows_at(np.arange(first, min(first + _ROWS_AT_ONCE, count)))
                csv.write_csv(rows, file, csv.WriteOptions(include_header=first == 0))
    return [f"dataset.path={folder}"]


def scores(work: Path) -> None:
    """`oof_accuracy` is fair. The folds' own scores include choosing the best epoch on each."""
    with zipfile.ZipFile(PUBLIC / "graphs" / "cora.zip") as archive:
        archive.extractall(work)
    for path, folds in ((work / "cora", 5), (PUBLIC / "graphs" / "MUTAG", 10)):
        overrides = [f"dataset.path={path}", f"split.folds={folds}", "split.fold=all"]
        run = work / f"{path.name}-run"
        result, seconds = train(overrides, run, work / "cache")
        of_folds = [json.loads(file.read_text()) for file in run.glob("*/result.json")]
        best = np.mean([fold["metrics"]["val_accuracy"] for fold in of_folds])
        print(
            f"{path.name}: oof_accuracy {result['metrics']['oof_accuracy']:.3f}, "
            f"{best:.3f} at each fold's best epoch, {seconds / folds:.1f} s a fold"
        )


def large(work: Path) -> None:
    """The peak is that of the whole process, with torch and the pages of the store that it maps."""
    overrides = write_network(work / "graph", _NODES, _EDGES, _FEATURES)
    for title in ("From the files", "From the store"):
        began, run = time.perf_counter(), work / title
        process = start(["train", *overrides, f"hydra.run.dir={run}"], work / "cache")
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("The run failed.")
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        accuracy = json.loads((run / "result.json").read_text())["metrics"]["val_accuracy"]
        seconds = time.perf_counter() - began
        print(f"{title}: {seconds:.0f} s, {peak:,.0f} MB, val_accuracy {accuracy:.3f}", flush=True)


def edges(work: Path) -> None:
    """The accuracy with edges, and of `model=mlp` without them, on made-up graphs."""
    logging.disable(logging.WARNING)
    kinds = {"alike": 0, "unlike": 1, "random": None}
    for nodes in (400, 4000):
        for kind, step in kinds.items():
            data = write_network(work / f"{kind}{nodes}", nodes, 4 * nodes, _FEATURES, step=step)
            for model in ("gnn", "mlp"):
                run = f"hydra.run.dir={work}/{kind}{nodes}{model}"
                result = feedline.train([*data, f"model={model}", "split.val=0.4", run])
                accuracy = result.metrics["val_accuracy"]
                print(f"{nodes:,} nodes, {kind} neighbours, {model}: {accuracy:.3f}", flush=True)
    logging.disable(logging.NOTSET)


if __name__ == "__main__":
    run_parts(scores, large, edges)
