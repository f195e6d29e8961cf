"""How a table trains by default, the baseline beside each score, and the refit."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import checkpoint, finish, refused, result_of, rows_of, start, train_until
from sklearn.metrics import log_loss
from torch import nn

import feedline
from feedline.nn import RowNoise


def customers(rows=600, signal=2.5, seed=0):
    """Most of the tickets occur once or twice, and say nothing."""
    random = np.random.default_rng(seed)
    age, spend = random.normal(size=(2, rows)).round(3)
    tickets = [f"T{number}" for number in random.integers(0, rows // 2, rows)]
    leaves = random.random(rows) < 1 / (1 + np.exp(0.8 - signal * age))
    columns = {"age": age, "spend": spend, "ticket": tickets}
    return pd.DataFrame(columns | {"leaves": np.where(leaves, "yes", "no")})


@pytest.fixture
def churn():
    customers().to_csv("churn.csv", index=False)
    customers(seed=1).to_csv("new.csv", index=False)
    return ["dataset=csv", "dataset.path=churn.csv", "model=table", "model.members=2"]


def test_a_table_stops_by_its_log_loss_and_beats_the_base_rate(churn, capsys):
    result = feedline.train([*churn, "dataset.test_path=new.csv"])
    losses = [float(row["val_log_loss"]) for row in rows_of(result.folder / "metrics.csv")]
    assert (result.monitor, result.ended_by) == ("log_loss", "trainer.early_stopping")
    assert result.best_epoch == np.argmin(losses) + 1
    assert checkpoint(result.folder)["config"]["trainer"]["threads"] == 1
    assert result.metrics["test_log_loss"] < 0.88 * result.test_baseline["test_log_loss"]
    share = (customers().leaves == "yes").mean()
    entropy = -share * np.log(share) - (1 - share) * np.log(1 - share)
    baseline = result_of(result.folder)["baseline"]
    assert baseline.keys() == {name for name in result.metrics if name.startswith("val_")}
    assert baseline["val_log_loss"] == pytest.approx(entropy, abs=0.005)
    assert baseline["val_accuracy"] == pytest.approx(1 - share, abs=0.01)
    printed = "".join(capsys.readouterr())
    assert "Baseline (always no)  val_loss" in printed
    assert "beaten" not in printed

    longer = feedline.train([f"resume={result.folder}", f"trainer.max_epochs={result.epochs + 2}"])
    assert (longer.epochs, longer.ended_by) == (result.epochs + 2, "trainer.max_epochs")


def test_a_given_length_or_metric_means_what_it_says(churn):
    small = [*churn, "dataset.limit=60", "model.hidden=[8]"]
    assert feedline.train([*small, "trainer.max_epochs=25"]).epochs == 25
    result = feedline.train([*small, "trainer.monitor=accuracy"])
    assert (result.monitor, result.ended_by) == ("accuracy", "trainer.max_epochs")


def test_noise_gets_a_warning_and_the_base_rate(churn, capsys):
    customers(signal=0).to_csv("churn.csv", index=False)
    customers(signal=0, seed=1).to_csv("new.csv", index=False)
    result = feedline.train([*churn, "dataset.test_path=new.csv"])
    assert "beaten the baseline: val_log_loss" in "".join(capsys.readouterr())
    assert result.metrics["test_log_loss"] < 1.02 * result.test_baseline["test_log_loss"]


def test_without_validation_the_run_is_short_and_points_to_the_refit(churn, capsys):
    result = feedline.train([*churn, "split.val=0", "dataset.test_path=new.csv"])
    assert "trainer.refit=true" in "".join(capsys.readouterr())
    assert result.metrics["test_log_loss"] < result.test_baseline["test_log_loss"]


def test_without_validation_the_test_part_is_held_against_the_baseline(churn, capsys):
    customers(signal=-2.5).to_csv("new.csv", index=False)
    feedline.train([*churn, "split.val=0", "dataset.test_path=new.csv", "trainer.max_epochs=2"])
    assert "has not beaten the baseline: test_log_loss" in "".join(capsys.readouterr())


def test_a_flat_array_is_stopped_and_calibrated_as_a_table_is():
    random = np.random.default_rng(0)
    inputs, noise = random.normal(size=(700, 30)), random.integers(0, 2, 700)
    result = feedline.train([], dataset=(inputs[:300], noise[:300]))
    assert (result.monitor, result.ended_by) == ("log_loss", "trainer.early_stopping")
    probabilities = feedline.load_run(result.folder).predict(inputs[300:]).probability_1
    assert log_loss(noise[300:], probabilities) < 1.03 * np.log(2)


def test_rare_categories_are_one_to_the_model(churn):
    run = feedline.load_run(feedline.train([*churn, "trainer.max_epochs=1"]).folder)
    counts = customers().ticket.value_counts()
    tickets = [*counts.index[counts == 1][:5], "never seen"]
    rows = pd.DataFrame({"age": 1.0, "spend": 1.0, "ticket": tickets})
    assert np.ptp(run.predict(rows).probability_yes) < 1e-6


def test_a_rows_noise_depends_on_the_seed_and_not_on_its_batch():
    rows, noise = torch.arange(6000.0).reshape(-1, 2), RowNoise(3)
    values = noise(rows)
    assert torch.equal(noise(rows[5:9]), values[5:9])
    noise.reseed(1)
    both = torch.cat([values, noise(rows)], dim=1)
    torch.testing.assert_close(both.T.cov(), torch.eye(6), atol=0.1, rtol=0)
    assert both.mean(0).abs().max() < 0.07


def test_the_baseline_of_a_regression_is_the_training_mean():
    frame = customers()[["age", "spend"]].assign(spend=lambda rows: rows.spend * 50 + 400)
    frame[:400].to_csv("a.csv", index=False)
    frame[400:].to_csv("b.csv", index=False)
    paths = ["dataset=csv", "dataset.path=a.csv", "dataset.val_path=b.csv"]
    result = feedline.train([*paths, "model=mlp", "trainer.max_steps=1"])
    errors = frame.spend[400:] - frame.spend[:400].mean()
    assert result.baseline_answer == "the mean"
    assert result.baseline["val_rmse"] == pytest.approx(np.sqrt((errors**2).mean()), rel=1e-5)


def test_a_metric_that_fails_on_the_baseline_stops_nothing(churn):
    def spread(outputs, targets):
        return 1 / float(np.ptp(outputs[:, 1].numpy()))

    result = feedline.train([*churn, "trainer.max_steps=1"], metrics=[spread])
    assert result.metrics["val_spread"] > 0
    assert result.baseline["val_spread"] is None


def test_a_refit_learns_the_validation_rows_and_is_what_predicts():
    """Only the validation rows have the town that decides."""
    frame = customers(signal=0).assign(town="old").drop(columns="ticket")
    frame.loc[450:, ["town", "leaves"]] = "new", "yes"
    frame.loc[:449, "leaves"] = np.where(frame.age[:450] > 1, "yes", "no")
    frame[450:].to_csv("new.csv", index=False)
    frame[:450].to_csv("old.csv", index=False)
    overrides = ["dataset=csv", "dataset.path=old.csv", "dataset.target=leaves", "model=mlp"]
    overrides += ["dataset.val_path=new.csv", "dataset.test_path=new.csv", "optimizer.lr=0.02"]
    overrides += ["trainer.max_epochs=2", "trainer.calibrate=false", "scheduler=constant"]
    plain = feedline.train(overrides)
    assert plain.metrics["test_accuracy"] < 0.5

    result = feedline.train([f"resume={plain.folder}", "trainer.refit=true"])
    assert result.refit == {
        "samples": 600,
        "epochs": plain.best_epoch,
        "steps": 19 * plain.best_epoch,
    }
    assert result.metrics["val_accuracy"] == plain.metrics["val_accuracy"]
    assert result.metrics["test_accuracy"] > 0.9
    assert feedline.load_run(result.folder).evaluate("new.csv")["accuracy"] > 0.9
    assert feedline.train([f"resume={plain.folder}"]).metrics == result.metrics

    # A new run must not start from weights that know its validation rows.
    started = feedline.train([*overrides, f"model.weights={plain.folder}", "optimizer.lr=0"])
    assert started.metrics["val_accuracy"] == plain.metrics["val_accuracy"]

    # Further training outdates it.
    assert feedline.train([f"resume={plain.folder}", "trainer.max_epochs=3"]).refit is None
    assert feedline.load_run(result.folder).evaluate("new.csv")["accuracy"] < 0.5


@pytest.mark.parametrize("source", [[], ["loader.cache=off"]])
def test_a_refit_resumes_exactly(churn, source):
    overrides = [*churn, *source, "trainer.refit=true", "trainer.max_steps=8"]
    overrides += ["loader.batch_size=60", "trainer.threshold=f1"]
    whole = feedline.train(overrides)
    assert whole.refit == {"samples": 600, "epochs": 1, "steps": 10}
    train_until(overrides, step=9)
    assert not Path("run/checkpoints/refit.pt").exists()
    assert feedline.train(["resume=run"]).threshold == whole.threshold
    ours, theirs = checkpoint("run", "refit"), checkpoint(whole.folder, "refit")
    torch.testing.assert_close(ours["model"], theirs["model"], rtol=0, atol=0)
    assert ours["calibration"] == checkpoint("run", "best")["calibration"]


def test_two_ranks_weigh_calibrate_and_refit_as_one_does(churn):
    customers().assign(weight=np.arange(600) % 3).to_csv("churn.csv", index=False)
    overrides = [*churn[:2], "model=mlp", "dataset.weight=weight", "trainer.max_epochs=1"]
    overrides += ["trainer.refit=true", "dataset.target=leaves", "optimizer=sgd"]
    process = start(*overrides, "trainer.devices=2", "hydra.run.dir=two")
    one = feedline.train(overrides)
    finish(process)
    assert result_of("two")["metrics"] == pytest.approx(one.metrics, abs=1e-4)
    assert result_of("two")["baseline"] == pytest.approx(one.baseline)
    weights = [checkpoint(folder, "refit")["model"] for folder in ("two", one.folder)]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)


def test_a_refit_needs_validation_and_a_new_model(churn):
    refused([*churn, "trainer.refit=true", "split.val=0"], "Raise split.val")
    refused([*churn[:2], "trainer.refit=true"], "no instance", model=nn.Linear(3, 2))


class Normalised(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(400, 3))


@pytest.mark.parametrize("average", [0, 0.9])
def test_a_short_run_has_the_statistics_of_its_weights(folder, average):
    overrides = [*folder, "augment=none", "dataset.std=0.01", "loader.batch_size=8"]
    overrides += ["trainer.max_steps=3", f"trainer.average_weights={average}"]
    inputs = torch.cat([inputs for inputs, _ in feedline.load(overrides).train])

    def error_of(*settings):
        convolution, norm, *_ = feedline.train([*overrides, *settings], model=Normalised).model
        variances = convolution(inputs).var(dim=(0, 2, 3))
        assert (norm.momentum, norm.num_batches_tracked) == (0.1, 3)
        return (norm.running_var / variances - 1).abs().max()

    assert error_of() < 0.05
    assert error_of("trainer.refresh_batch_norm=0") > 0.5
