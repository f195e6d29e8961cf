"""The pages of a cross-validation and of a sweep."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, result_of
from page_helpers import Page, endings

import feedline
from feedline.reporting.pages.folds import write_folds_page
from feedline.reporting.pages.sweep import write_sweep_page
from feedline.runs.folder import runs_in
from feedline.runs.format.result import Result
from feedline.sweeps.ranking import Ranking
from feedline.tasks.scoring.evaluator import Evaluation

QUICK = ["model=mlp", "trainer.max_epochs=2"]


def pooled(found):
    """The folds' evaluations in source order, where each sample keeps its fold's thresholds."""
    parts = [ending.review.evaluation for ending in found]
    columns = [
        torch.cat([getattr(part, name) for part in parts]) for name in ("ids", "outputs", "targets")
    ]
    order = columns[0].argsort()
    thresholds = [ending.run.task.calibration["thresholds"] for ending in found]
    thresholds = np.repeat(thresholds, [len(part.ids) for part in parts], axis=0)[order]
    task = found[0].run.task
    task.calibration = {"thresholds": thresholds.tolist()}
    return task, task.scored(Evaluation(*columns, {}).take(order))


def test_the_page_of_folds_and_of_their_sweep(cli, table):
    overrides = [*table, *QUICK, "split.folds=3", "trainer.threshold=f1"]
    with endings() as found:
        assert cli("train", "-m", *overrides, "split.fold=0,1,2", "hydra.sweep.dir=s/cv")[0] == 0
    folder, (task, evaluation) = Path("s/cv"), pooled(found)
    scores = {f"oof_{name}": score for name, score in evaluation.scores.items()}
    result = replace(
        Result.read(runs_in(folder)[0]),
        folder=folder,
        folds=[run.name for run in runs_in(folder)],
        metrics=scores | {"oof_log_loss_std": 0.0123},
        baseline={"oof_log_loss": 0.6931},
        per_class=task.per_class(evaluation),
    )
    result.write()
    of_folds = [{"oof_log_loss": 0.5 + fold / 10} for fold in range(3)]
    with feedline.load([*overrides, "split.fold=0"]) as data:
        assert write_folds_page(result, task, evaluation, data, of_folds) == folder / "report.html"
    page = Page(folder)
    assert page.rows_from("oof_log_loss") == [
        [f"{result.score:.4f}", "0.01230", "0.6931", "better"]
    ]
    for name, of_fold in zip(result.folds, of_folds, strict=True):
        (row,) = page.rows_from(name)
        own = result_of(folder / name)["metrics"]["val_log_loss"]
        assert [float(row[1]), float(row[-2])] == pytest.approx([*of_fold.values(), own], abs=1e-3)
        assert f"{name}/report.html" in page.links
    assert f"Wrong: {round(105 * (1 - scores['oof_accuracy']))} of 105" in page.text
    assert "was not chosen on that fold" in page.text

    record = {"rank": 1, "run": "cv", "status": "finished", "seed": "1", **result.metrics}
    write_sweep_page(Path("s"), [record], ["seed"], ["oof_log_loss"])
    page = Page("s")
    assert "± 0.0123" in page.text and f"#1: 1 ({result.folds[0]})" in page.text
    assert "cv/report.html" in page.links

    records = Ranking(runs_in(folder), folder).records()
    write_sweep_page(folder, records, ["split.fold"], ["val_log_loss"])
    assert f"Best mean over the folds {records[0]['val_log_loss_mean']:.4f}" in Page(folder).text


def test_the_page_of_a_sweep_with_failed_pruned_and_damaged_runs(cli, table):
    cli("train", "-m", *table, *QUICK, "optimizer.lr=0,0.01,1e30", "hydra.sweep.dir=s")
    folder = Path("s")
    worse, best, failed = runs_in(folder)
    replace(Result.read(worse), ended_by="pruning").write()
    (worse / "metrics.csv").write_text("epoch,val_loss\nnot,numbers\n")
    best = best.rename(folder / "1 <b>#?: best")
    records = Ranking(runs_in(folder), folder).records()
    write_sweep_page(folder, records, ["optimizer.lr"], ["val_log_loss"])
    page = Page(folder)
    _, first, second, third = page.rows
    assert (first[0], first[-2:]) == ("1", ["finished", best.name])
    assert float(first[1]) == pytest.approx(Result.read(best).score, abs=1e-4)
    assert (second[0], second[-2]) == ("2", "pruned")
    assert third[0] == "-" and third[-2].startswith("failedThe loss is")
    assert {f"{best.name}/report.html", f"{failed.name}/train.log"} <= set(page.links)
    assert "#1: 0.01" in page.text and "#2:" not in page.text
    assert "b" not in page.tags

    write_sweep_page(folder, records[2:], ["optimizer.lr"], [])
    assert "No run has a score" in Page(folder).text


def test_the_page_of_a_sweep_needs_no_torch():
    code = (
        "import sys, feedline.reporting.pages.sweep;"
        "print(sorted({'torch', 'feedline.sweeps'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT).strip() == b"[]"
