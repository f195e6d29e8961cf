"""Targets that are too large for float32, and keypoints that are hidden."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import epoch, load_plain, text_table
from image_files import save, warnings_in

import feedline
from feedline.inference.export import Standalone

LINEAR = [
    "model=mlp",
    "model.hidden=[]",
    "optimizer=sgd",
    "optimizer.lr=0.1",
    "trainer.max_epochs=10",
]
X = np.random.default_rng(0).normal(size=200).round(3)


def table(targets):
    lines = [f"{x},{y!r}" for x, y in zip(X, targets.tolist(), strict=True)]
    return text_table("\n".join(["x,y", *lines]), *LINEAR)


@pytest.mark.parametrize(
    ("offset", "slope", "settings"),
    [(1e12, 1000, []), (1.7e9, 30, ["model.freeze=true"]), (-5e5, 0.01, [])],
)
def test_a_large_target_keeps_its_last_digits(offset, slope, settings, capsys):
    targets = offset + slope * X
    result = feedline.train([*table(targets), *settings])
    assert 0 < result.metrics["val_rmse"] < 0.05 * slope
    run = feedline.load_run(result.folder)
    errors = run.predict("t.csv")["prediction"].to_numpy() - targets
    assert run.evaluate("t.csv")["mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-3)
    assert np.abs(errors).mean() < 0.05 * slope
    exported = Standalone(run)(torch.tensor(X[:, None], dtype=torch.float32)).detach().numpy()
    assert np.abs(exported - targets).mean() < 0.05 * slope
    assert not warnings_in(capsys)


def test_the_users_code_gets_float32_and_a_warning(capsys, caplog):
    overrides = table(1e12 + 1000 * X)
    _, targets = next(iter(feedline.load(overrides).train))
    assert targets.dtype == torch.float32
    assert "this loader has it as float32" in caplog.text
    Path("mine.py").write_text(
        "def loss(outputs, targets):\n"
        "    assert str(outputs.dtype) == str(targets.dtype) == 'torch.float32'\n"
        "    return (outputs - targets).abs()\n"
    )
    feedline.train([*overrides, "trainer.loss=mine:loss", "trainer.max_epochs=1"])
    assert "your own loss has it as float32" in warnings_in(capsys)


def test_other_targets_stay_float32():
    assert next(feedline.load(table(50 + 10 * X)).train.batches()).exact_targets is None
    as_before = feedline.load([*table(1e12 + X), "dataset.reading_version=1"])
    assert next(as_before.train.batches()).exact_targets is None


def points(*rows):
    lines = ["image,left_x,left_y,right_x,right_y"]
    for index, row in enumerate(rows):
        save(f"{index}.png", np.random.default_rng(index).integers(256, size=(16, 16), dtype="u1"))
        lines.append(f"{index}.png,{row}")
    Path("points.csv").write_text("\n".join(lines) + "\n")
    return ["dataset=mapfile", "dataset.path=points.csv"]


ROWS = ["3,4,12,5", ",,12,5", "3,4,-1,-1", "3,4,12,", "-1,4,12,5", ",,,", "-1,-1,NA,NA"]
HIDDEN = [[False, False], [True, False], [False, True], [False, True], [False, False]]


@pytest.mark.parametrize("cache", ["auto", "off"])
def test_a_blank_point_is_hidden_and_its_sample_stays(cache):
    overrides = [*points(*ROWS), f"loader.cache={cache}"]
    ids, _, targets = epoch(load_plain(overrides).train)
    assert (ids, targets.isnan().all(2).tolist()) == ([0, 1, 2, 3, 4], HIDDEN)
    ids, _, targets = epoch(load_plain([*overrides, "dataset.reading_version=1"]).train)
    assert (ids, targets[1, 1].tolist()) == ([0, 2, 4], [-1, -1])


def test_a_hidden_point_changes_sides_in_a_flip():
    data = feedline.load([*points(*[",,12,5"] * 12), "augment.shift=0"])
    found = {str(sample.tolist()) for sample in epoch(data.train)[2]}
    assert found == {"[[nan, nan], [12.0, 5.0]]", "[[3.0, 5.0], [nan, nan]]"}


def test_a_hidden_point_has_no_loss_and_no_score():
    overrides = [*points(*ROWS[:5] * 2), "model=mlp", "trainer.max_epochs=1"]
    own = ["trainer.loss=torch.nn:L1Loss", "trainer.metrics=[sklearn.metrics:mean_absolute_error]"]
    result = feedline.train([*overrides, *own, "trainer.monitor=mean_absolute_error"])
    assert result.metrics["val_mae"] == pytest.approx(result.metrics["val_mean_absolute_error"])
    run = feedline.load_run(result.folder)
    targets = epoch(load_plain(overrides).train)[2]
    said = run.predict("points.csv").iloc[:, 1:].to_numpy().reshape(-1, 2, 2)
    distance = np.nanmean(np.linalg.norm(said - targets.numpy(), axis=2))
    assert run.evaluate("points.csv")["distance"] == pytest.approx(distance, rel=1e-4)
    outputs = torch.zeros(10, 4, requires_grad=True)
    run.plain_task().loss(outputs, targets).backward()
    assert torch.equal(outputs.grad == 0, targets.isnan().flatten(1))
