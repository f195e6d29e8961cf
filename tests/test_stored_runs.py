"""Runs, sweeps and searches that a release stored open and go on as they would have then.

The tolerances allow for processors that differ in the last bits.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from fixtures.make_stored_runs import CASES, SWEEPS, answers
from helpers import checkpoint, result_of, rows_of, unpack_stored_runs

import feedline

CLOSE = {"rel": 2e-3, "abs": 2e-4}


@pytest.fixture
def expected():
    unpack_stored_runs(Path.cwd())
    return json.loads(Path("expected.json").read_text())


def assert_same_training(folder, unbroken):
    rows, unbroken_rows = rows_of(folder / "metrics.csv"), rows_of(unbroken / "metrics.csv")
    for row, unbroken_row in zip(rows, unbroken_rows, strict=True):
        for name in ("step", "train_loss", "val_loss"):
            assert float(row[name]) == pytest.approx(float(unbroken_row[name]), **CLOSE)
        assert row.keys() >= unbroken_row.keys()
    weights, unbroken_weights = checkpoint(folder)["model"], checkpoint(unbroken)["model"]
    torch.testing.assert_close(weights, unbroken_weights, rtol=2e-3, atol=2e-4)
    for key in ("status", "task", "classes", "samples", "monitor", "validation_set"):
        assert result_of(folder)[key] == result_of(unbroken)[key]


@pytest.mark.parametrize("name", CASES)
def test_a_stored_run_predicts_and_scores_the_same(name, expected):
    for state, then in expected["runs"][name].items():
        now = answers(f"{state}/{name}", CASES[name][1])
        assert now["columns"] == then["columns"]
        for row, old_row in zip(now["rows"], then["rows"], strict=True):
            for cell, old_cell in zip(row, old_row, strict=True):
                if isinstance(old_cell, list):
                    assert np.mean(np.array(cell) == old_cell) > 0.95
                elif isinstance(old_cell, float):
                    assert cell == pytest.approx(old_cell, **CLOSE)
                else:
                    assert cell == old_cell
        scores = {metric: now["scores"][metric] for metric in then["scores"]}
        assert scores["loss"] == pytest.approx(then["scores"]["loss"], **CLOSE)
        assert scores == pytest.approx(then["scores"], abs=0.04)


@pytest.mark.parametrize("name", CASES)
def test_a_stored_run_resumes_to_the_same_weights(name, expected):
    folder = Path("interrupted", name)
    assert result_of(folder)["status"] == "interrupted"
    moved = [override for override in CASES[name][0] if override.startswith("dataset.path")]
    feedline.train([f"resume={folder}", *moved])
    assert_same_training(folder, Path("finished", name))


@pytest.mark.parametrize("name", SWEEPS)
def test_a_stored_sweep_goes_on_where_it_stopped(name, expected, cli):
    folder = Path("interrupted", name)
    databases = {file: file.read_bytes() for file in folder.glob("study.db")}
    status, output = cli("train", *SWEEPS[name], f"hydra.sweep.dir={folder}")
    assert status == 0, output
    assert output.count("Finished already") == output.count("Resuming after step 5") == 1
    assert (folder / "study.journal").exists() == bool(databases)
    assert all(file.read_bytes() == content for file, content in databases.items())
    unbroken_jobs = sorted(Path("finished", name).glob("*/result.json"))
    assert len(unbroken_jobs) == len(list(folder.glob("*/result.json"))) == 3
    for result in unbroken_jobs:
        assert_same_training(folder / result.parent.name, result.parent)


@pytest.mark.parametrize("model", [[], ["model=table"]])
def test_stored_table_weights_start_a_new_run(model, expected):
    """The table model has gained keys since, whose defaults these weights do not fit."""
    stored = Path("finished/classes_from_a_table")
    overrides = ["dataset=csv", "dataset.path=data/table.csv", "dataset.target=kind", *model]
    overrides += [f"model.weights={stored}", "optimizer.lr=0", "trainer.max_steps=1"]
    weights = checkpoint(feedline.train(overrides).folder)["model"]
    torch.testing.assert_close(weights, checkpoint(stored, "best")["model"])
