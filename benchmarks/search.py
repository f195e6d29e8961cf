"""A 20-trial search on Fashion-MNIST, with pruning and without: `python -m benchmarks.search`."""

import csv
import sys
import time
from pathlib import Path

from benchmarks.workbench import FASHION, scratch, start

SEARCH = [
    "-m",
    "hydra/sweeper=optuna",
    "hydra.sweeper.n_trials=20",
    "dataset=mnist",
    f"dataset.path={FASHION}",
    "model=mlp",
    "augment=none",
    "trainer.max_epochs=8",
    "optimizer.lr=tag(log,interval(1e-4,1e-1))",
    "model.dropout=interval(0,0.5)",
    "model.hidden=[128],[256,128]",
]

if __name__ == "__main__":
    for prune in ("false", "true"):
        with scratch() as folder:
            settings = [f"hydra.sweeper.prune={prune}", f"hydra.sweep.dir={folder}/sweep"]
            began = time.perf_counter()
            if start(["train", *SEARCH, *settings], Path(folder, "cache")).wait():
                sys.exit("A trial failed.")
            seconds = time.perf_counter() - began
            with Path(folder, "sweep", "summary.csv").open() as file:
                rows = list(csv.DictReader(file))
        pruned = sum(row["status"] == "pruned" for row in rows)
        best = rows[0]
        print(
            f"prune={prune}: {seconds:.0f} s, {pruned} pruned, best validation accuracy "
            f"{float(best['val_accuracy']):.4f}, its test accuracy "
            f"{float(best['test_accuracy']):.4f}"
        )
