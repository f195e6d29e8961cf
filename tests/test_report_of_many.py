"""The pages of a cross-validation and of a sweep."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import ROOT, result_of, rows_of
from page_helpers import Page

from feedline.reporting.pages.sweep import write_sweep_page
from feedline.runs.folder import runs_in
from feedline.runs.format.result import Result
from feedline.sweeps.ranking import Ranking

QUICK = ["model=mlp", "trainer.max_epochs=2"]


def test_the_page_of_folds_and_of_their_sweep(cli, table):
    overrides = [*table, *QUICK, "split.folds=2", "trainer.threshold=f1"]
    assert cli("train", "-m", *overrides, "split.fold=all", "seed=1,2", "hydra.sweep.dir=s")[0] == 0
    folder = Path("s", rows_of("s/summary.csv")[0]["run"])
    result, page = Result.read(folder), Page(folder)
    spread = result.metrics["oof_log_loss_std"]
    ((*numbers, verdict),) = page.rows_from("oof_log_loss")
    expected = [result.score, spread, result.baseline["oof_log_loss"]]
    assert (list(map(float, numbers)), verdict) == (pytest.approx(expected, abs=1e-3), "better")
    for name, of_fold in zip(result.folds, result.fold_metrics, strict=True):
        (row,) = page.rows_from(name)
        expected = [of_fold["oof_log_loss"], result_of(folder / name)["metrics"]["val_log_loss"]]
        assert [float(row[1]), float(row[-2])] == pytest.approx(expected, abs=1e-3)
        assert f"{name}/report.html" in page.links
    wrong = [row for row in rows_of(folder / "oof.csv") if row["target"] != row["prediction"]]
    assert f"Wrong: {len(wrong)} of 105" in page.text
    assert "was not chosen on that fold" in page.text

    page = Page("s")
    assert f"± {spread:.4f}" in page.text and "(fold_0)" in page.text
    assert f"{folder.name}/report.html" in page.links

    folds = Ranking(runs_in(folder), folder).records()
    write_sweep_page(folder, folds, ["split.fold"], ["val_log_loss"])
    assert f"Best mean over the folds {folds[0]['val_log_loss_mean']:.4f}" in Page(folder).text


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
