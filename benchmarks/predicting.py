"""How fast a trained run predicts: a million rows, one row, and very many categories or classes.

Beside release 0.1, each side trains its own default model for a few steps, and predicts with it.
"""

import sys
import timeit
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.commands import Command, feedline, first_release, importing_torch, race_commands
from benchmarks.racing import watched
from benchmarks.workbench import ROOT, WORK, run_parts, written_once
from feedline import load_run
from feedline.sklearn import FeedlineClassifier

MILLION, CLASSES = 1_000_000, 10_000
_TRAINING_ROWS, _ROWS_AT_ONCE = 20_000, 100_000
#: The table model pools a value that has fewer rows than this with the unseen ones.
_ROWS_OF_A_CATEGORY = 5
_TURNS, _CALLS_IN_A_TURN = 10, 20
_FIRST = "release 0.1"


def million_rows(work: Path, count: int = MILLION) -> None:
    training = _written("customers-train", [_customers(_TRAINING_ROWS, seed=0)])
    for task, target, other in (("classes", "churn", "amount"), ("a number", "amount", "churn")):
        runs = _trained(
            work / target, training, f"dataset.target={target}", f"dataset.drop={other}"
        )
        starts = [
            _predict(f"{name}, one row", run, _new_customers(1)) for name, run in runs.items()
        ]
        wholes = [_predict(name, run, _new_customers(count)) for name, run in runs.items()]
        run, table = runs["feedline"], _new_customers(count)
        further = [
            _predict(f"{2 * count:,} rows", run, _new_customers(2 * count)),
            _predict("to Parquet", run, table, suffix=".parquet"),
        ]
        commands = [*starts, *(further if target == "churn" else []), *wholes]
        race_commands(f"Predicting {task} for {count:,} rows", commands, work, rounds=1)
        _print_speedups(wholes, starts, "the time for one row")


def one_row(work: Path) -> None:
    """scikit-learn is much faster without categories, so both kinds of table are timed."""
    table = _customers(_TRAINING_ROWS, seed=0).drop_columns("amount").to_pandas()
    y = table.pop("churn")
    numbers = table.select_dtypes("number")
    mixed = table.astype(dict.fromkeys(table.columns.difference(numbers.columns), "category"))
    for title, X in (("numbers and categories", mixed), ("numbers alone", numbers)):
        X.assign(churn=y).to_csv(work / "table.csv", index=False)
        _train(work / title, ROOT, work / "table.csv", ["dataset.target=churn"])
        run, row = load_run(work / title), X[:1]
        estimator = FeedlineClassifier(max_epochs=1).fit(X, y)
        boosting = HistGradientBoostingClassifier(random_state=0).fit(X, y)
        (record,) = row.to_dict("records")
        _race_calls(
            f"One row of {title}",
            {
                "run.predict, a dict": partial(run.predict, record),
                "run.predict, a list of dicts": partial(run.predict, [record]),
                "run.predict, a DataFrame": partial(run.predict, row),
                "FeedlineClassifier": partial(estimator.predict_proba, row),
                "HistGradientBoosting": partial(boosting.predict_proba, row),
            },
        )


def million_categories(work: Path, count: int = MILLION) -> None:
    def users(seed: int) -> pa.Table:
        random = np.random.default_rng(seed)
        names = [f"u{number}" for number in random.permutation(count)]
        x = random.normal(size=count).round(3)
        return pa.table({"x": x, "user": names, "label": np.where(x > 0, "yes", "no")})

    training = _written(f"users-{count}", map(users, range(_ROWS_OF_A_CATEGORY)))
    runs = _trained(work, training, "dataset.categorical=user", "split.val=100")
    (work / "row.csv").write_text("x,user\n0.5,u7\n")
    wholes = [_predict(name, run, work / "row.csv") for name, run in runs.items()]
    start = importing_torch()
    race_commands(f"One row, with {count:,} categories", [start, *wholes], work, rounds=1)
    _print_speedups(wholes, [start, start], "import torch")


def many_classes(work: Path, classes: int = CLASSES, count: int = 50_000) -> None:
    def points(rows: int, seed: int) -> pa.Table:
        labels = np.arange(rows) % classes
        centres = np.random.default_rng(0).normal(size=(8, classes))
        values = centres[:, labels] + np.random.default_rng(seed).normal(0, 0.1, (8, rows))
        columns = {f"x{index}": column.round(3) for index, column in enumerate(values)}
        return pa.table(columns | {"label": [f"c{label}" for label in labels]})

    def new_points(rows: int) -> Path:
        return _written(f"points-{classes}-{rows}", [points(rows, seed=2).drop_columns("label")])

    training = _written(f"points-{classes}-train", [points(5 * classes, seed=1)])
    runs = _trained(work, training, "split.val=100")
    # Release 0.1 would need a quarter of an hour for all rows.
    fewer = count // 5
    starts = [_predict(f"{name}, one row", run, new_points(1)) for name, run in runs.items()]
    wholes = [_predict(name, run, new_points(fewer)) for name, run in runs.items()]
    top = _predict(f"{count:,} rows with top=5", runs["feedline"], new_points(count), "top=5")
    title = f"{classes:,} probabilities for each of {fewer:,} rows"
    race_commands(title, [*starts, top, *wholes], work, rounds=1)
    _print_speedups(wholes, starts, "the time for one row")


def _customers(count: int, seed: int) -> pa.Table:
    """Ten numbers and four categories, with a class and an amount that depend on them."""
    random = np.random.default_rng(seed)
    numbers = random.normal(size=(10, count)).round(3)
    columns = {f"x{index}": values for index, values in enumerate(numbers)}
    signal = numbers[0] + numbers[1] * numbers[2] + random.normal(size=count)
    for name, size in (("plan", 3), ("channel", 5), ("region", 12), ("town", 200)):
        codes = random.integers(0, size, count)
        columns[name] = np.array([f"{name}_{code}" for code in range(size)])[codes]
        signal += codes % 2 - 0.5
    targets = {"amount": signal.round(3), "churn": np.where(signal > 0, "yes", "no")}
    return pa.table(columns | targets)


def _new_customers(count: int) -> Path:
    pieces = (
        _customers(min(_ROWS_AT_ONCE, count - start), start + 1).drop_columns(["amount", "churn"])
        for start in range(0, count, _ROWS_AT_ONCE)
    )
    return _written(f"customers-{count}", pieces)


def _written(name: str, pieces: Iterable[pa.Table]) -> Path:
    def write(path: Path) -> None:
        with path.open("wb") as file:
            for piece in pieces:
                options = csv.WriteOptions(include_header=not file.tell(), quoting_style="none")
                csv.write_csv(piece, file, options)

    return written_once(WORK / f"{name}.csv", write)


class _Run(NamedTuple):
    folder: Path
    checkout: Path


def _trained(work: Path, table: Path, *overrides: str) -> dict[str, _Run]:
    runs = {"feedline": _Run(work / "new", ROOT), _FIRST: _Run(work / "old", first_release())}
    for run in runs.values():
        _train(run.folder, run.checkout, table, overrides)
    return runs


def _train(folder: Path, checkout: Path, table: Path, overrides: Iterable[str]) -> None:
    briefly = ["trainer.max_epochs=1", "trainer.steps_per_epoch=5"]
    keys = ["dataset=csv", f"dataset.path={table}", f"hydra.run.dir={folder}", *briefly, *overrides]
    watched(
        [sys.executable, "-m", "feedline", "train", *keys], folder.parent / "stores", cwd=checkout
    )


def _predict(name: str, run: _Run, table: Path, *options: str, suffix: str = ".csv") -> Command:
    output = run.folder.with_suffix(suffix)
    arguments = ["predict", f"run={run.folder}", f"input={table}", f"output={output}", *options]
    return feedline(name, arguments, run.checkout, output)


def _print_speedups(wholes: list[Command], starts: list[Command], start_name: str) -> None:
    """In each list, release 0.1 comes second."""
    new, old = (median(command.cpu_seconds) for command in wholes)
    new_start, old_start = (median(command.cpu_seconds) for command in starts)
    print(
        f"\nIn CPU time, {old / new:.1f} times as fast as {_FIRST}. "
        f"Without {start_name}, {(old - old_start) / (new - new_start):.1f} times."
    )


def _race_calls(title: str, calls: dict[str, Callable[[], object]]) -> None:
    """They take turns, and the last one is the yardstick."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_TURNS):
        for name, call in calls.items():
            seconds[name] += timeit.repeat(call, number=1, repeat=_CALLS_IN_A_TURN)
    yardstick = list(calls)[-1]
    print(f"\n| {title} | Milliseconds | Times as long as {yardstick} |\n|---|---|---|")
    for name, times in seconds.items():
        ratio = median(times) / median(seconds[yardstick])
        print(f"| {name} | {1000 * median(times):.2f} | {ratio:.2f} |")


if __name__ == "__main__":
    run_parts(million_rows, one_row, million_categories, many_classes)
