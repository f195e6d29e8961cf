"""The defaults on tables, beside those of four peers, and their CPU time beside version 1's."""

import json
import os
import subprocess
import sys
import tarfile
import time
import warnings
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold

from benchmarks.public_tables import Table, halves
from benchmarks.table_peers import PEERS, for_peers
from benchmarks.workbench import ROOT

_VERSION_1 = "c2c3816"
_FOLDS = 5
_OURS, _OLD, _TRIVIAL = "feedline", "Version 1", "Base rate"
#: It runs in a process of its own, beside either version's code.
_WORKER = """
import json, sys, time, feedline
for line in sys.stdin:
    overrides, test, output = json.loads(line)
    began = time.process_time()
    run = feedline.train(overrides).folder
    seconds = time.process_time() - began
    feedline.load_run(run).predict(test).to_csv(output)
    print("seconds", seconds, flush=True)
"""


class Feedline:
    """One version, in a process that stays, so that its imports are in no run's time."""

    def __init__(self, code: Path, work: Path) -> None:
        self._work = work
        work.mkdir()
        self._process = subprocess.Popen(
            [sys.executable, "-c", _WORKER],
            cwd=work,
            env=os.environ | {"PYTHONPATH": str(code), "FEEDLINE_CACHE": str(work / "cache")},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=(work / "errors.txt").open("w"),
            text=True,
        )

    def predict(self, table: Table, rest: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, float]:
        """The test rows' values or probabilities, and the CPU seconds of the training."""
        files = [self._work / name for name in ("a.csv", "b.csv", "predictions.csv")]
        frame = table.frame.assign(**{table.target: _targets(table)})
        frame.iloc[rest].to_csv(files[0], index=False)
        frame.iloc[test].to_csv(files[1], index=False)
        task = "regression" if table.is_regression else "classification"
        overrides = ["dataset=csv", f"dataset.path={files[0]}", f"dataset.task={task}"]
        seconds = self._run(
            [[*overrides, f"dataset.target='{table.target}'"], *map(str, files[1:])]
        )
        predictions = pd.read_csv(files[2])
        if table.is_regression:
            return predictions["prediction"].to_numpy(), seconds
        return predictions.filter(like="probability_").to_numpy(), seconds

    def _run(self, request: list[object]) -> float:
        assert self._process.stdin and self._process.stdout
        print(json.dumps(request), file=self._process.stdin, flush=True)
        for line in self._process.stdout:
            if line.startswith("seconds "):
                return float(line.split()[1])
        sys.exit(f"This run failed: {request}\n{(self._work / 'errors.txt').read_text()[-2000:]}")

    def close(self) -> None:
        self._process.communicate()


def tables(work: Path) -> None:
    """Each fifth of a table is the test set once. Version 1, which is slow, gets only the first."""
    archive = subprocess.check_output(["git", "archive", _VERSION_1], cwd=ROOT)
    with tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(work / "code", filter="data")
    versions = {_OURS: Feedline(ROOT, work / "ours"), _OLD: Feedline(work / "code", work / "old")}
    rows, by_half = [], halves()
    small = by_half["tuned on"][-1]
    for version in versions.values():  # A first run imports what the others need.
        version.predict(small, small.frame.index.to_numpy(), np.arange(1))
    for half, members in by_half.items():
        for table in members:
            rows += [{"half": half, "table": table.name, **row} for row in _race(table, versions)]
    for version in versions.values():
        version.close()
    _print_results(pd.DataFrame(rows))


def _race(table: Table, versions: dict[str, Feedline]) -> Iterator[dict[str, object]]:
    inputs, targets = for_peers(table.frame.drop(columns=table.target)), _targets(table)
    splitter = KFold if table.is_regression else StratifiedKFold
    with warnings.catch_warnings(action="ignore"):  # Two classes of ecoli have only two samples.
        folds = list(splitter(_FOLDS, shuffle=True, random_state=0).split(inputs, targets))
    for fold, (rest, test) in enumerate(folds):
        answers = {
            name: version.predict(table, rest, test)
            for name, version in versions.items()
            if name == _OURS or fold == 0
        }
        for name, make in PEERS.items():
            began = time.process_time()
            peer = make(table.is_regression, inputs).fit(inputs.iloc[rest], targets[rest])
            seconds = time.process_time() - began
            predict = peer.predict if table.is_regression else peer.predict_proba
            answers[name] = predict(inputs.iloc[test]), seconds
        for name, (predictions, seconds) in answers.items():
            scores = _scores(table, targets[test], predictions)
            yield {"contender": name, "fold": fold, "seconds": seconds, **scores}


def _targets(table: Table) -> np.ndarray:
    """Classes become numbers, so that all contenders have them in the same order."""
    column = table.frame[table.target]
    return column.to_numpy(float) if table.is_regression else pd.factorize(column, sort=True)[0]


def _scores(table: Table, truth: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
    if table.is_regression:
        return {"loss": root_mean_squared_error(truth, predictions)}
    probabilities = predictions.astype(float) / predictions.sum(1, keepdims=True, dtype=float)
    areas = [roc_auc_score(truth == label, probabilities[:, label]) for label in np.unique(truth)]
    loss = log_loss(truth, probabilities, labels=range(probabilities.shape[1]))
    return {"loss": loss, "auc": float(np.mean(areas))}


def _print_results(results: pd.DataFrame) -> None:
    scored = results[results.contender != _OLD]
    for score, title in (("loss", "Log loss or RMSE"), ("auc", "AUC")):
        means = scored.pivot_table(score, ["half", "table"], "contender", sort=False)
        ranks = means.drop(columns=_TRIVIAL).rank(axis=1, ascending=score == "loss")
        mean_ranks = ranks.groupby("half").mean()
        mean_ranks.loc["all"] = ranks.mean()
        print(f"{title}\n{means.round(4).to_string()}\nMean rank\n{mean_ranks.round(2)}\n")
    losses = scored.pivot_table("loss", "table", "contender")
    print("Worse than the base rate:", list(losses.index[losses[_OURS] > losses[_TRIVIAL]]))
    first_fold = results[results.fold == 0]
    seconds = first_fold.pivot_table("seconds", "table", "contender", sort=False)
    print(f"CPU seconds of the first fold\n{seconds.round(1).to_string()}")
    totals = seconds.sum()
    print(f"In total\n{totals.round(1).to_string()}")
    print(f"As a share of version 1's: {totals[_OURS] / totals[_OLD]:.2f}")
    losses = first_fold.pivot_table("loss", "table", "contender")
    wins = (losses[_OURS] < losses[_OLD]).sum()
    print(f"On the first fold, ahead of version 1 on {wins} of {len(losses)} tables")
