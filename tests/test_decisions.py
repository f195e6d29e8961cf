"""Calibration, thresholds, the positive class and sample weights."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import refused, result_of
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

import feedline
from feedline.tasks.scoring import metrics
from feedline.tasks.scoring.calibration import choose_threshold, fit_scaling
from feedline.tasks.scoring.evaluator import Evaluation

QUICK = ["model=mlp", "model.hidden=[8]", "optimizer.lr=0.1", "trainer.max_epochs=3"]


def patients(rows=1500, seed=0):
    """About a tenth have cancer, which sorts before the other class."""
    random = np.random.default_rng(seed)
    marker = random.normal(size=rows).round(3)
    is_ill = random.random(rows) < 1 / (1 + np.exp(3 - 1.5 * marker))
    cost = random.integers(1, 5, rows)
    return pd.DataFrame(
        {"marker": marker, "cost": cost, "state": np.where(is_ill, "cancer", "normal")}
    )


def trained(*overrides, frame=None):
    """On files, with validation rows that the test can score too."""
    frame = patients() if frame is None else frame
    frame[:1000].to_csv("a.csv", index=False)
    frame[1000:].to_csv("b.csv", index=False)
    paths = ["dataset=csv", "dataset.path=a.csv", "dataset.val_path=b.csv"]
    result = feedline.train([*paths, "loader.batch_size=100", *QUICK, *overrides])
    return result, feedline.load_run(result.folder), frame[1000:]


@given(st.integers(0, 99), st.integers(2, 4), st.booleans(), st.booleans())
def test_metrics_equal_scikit_learns(seed, classes, is_weighted, is_multilabel):
    random = np.random.default_rng(seed)
    scores = torch.tensor(random.integers(-2, 3, (40, classes)) + np.arange(classes) / 8 + 0.01)
    weights = random.integers(1, 9, 40) if is_weighted else None
    flags = np.eye(classes)[np.arange(40) % classes]
    truth, said, probabilities = flags.argmax(1), scores.argmax(1), scores.softmax(1).numpy()
    ranked, average = scores.log_softmax(1).numpy(), "binary" if classes == 2 else "macro"
    if is_multilabel:
        truth, said, ranked, average = flags, scores > 0, scores.numpy(), "macro"
    elif classes == 2:
        flags, ranked = flags[:, 1], ranked[:, 1]
    keys = {"sample_weight": weights}
    rates = keys | {"average": average, "zero_division": 0}
    expected = {
        metrics.accuracy: reference.accuracy_score(truth, said, **keys),
        metrics.auc: reference.roc_auc_score(flags, ranked, **keys),
        metrics.pr_auc: reference.average_precision_score(flags, ranked, **keys),
        metrics.precision: reference.precision_score(truth, said, **rates),
        metrics.recall: reference.recall_score(truth, said, **rates),
    }
    if not is_multilabel:
        expected[metrics.log_loss] = reference.log_loss(truth, probabilities, **keys)
    arguments = scores, torch.tensor(truth), torch.tensor(weights) if is_weighted else None
    for metric, value in expected.items():
        assert float(metric(*arguments)) == pytest.approx(value), metric.__name__


def test_weighted_regression_metrics_equal_scikit_learns():
    truth, said, weights = np.random.default_rng(0).random((3, 30))
    for metric, peer in (
        (metrics.rmse, reference.root_mean_squared_error),
        (metrics.mae, reference.mean_absolute_error),
        (metrics.r2, reference.r2_score),
    ):
        ours = metric(*map(torch.tensor, (said, truth, weights)))
        assert float(ours) == pytest.approx(peer(truth, said, sample_weight=weights))


@pytest.mark.parametrize("exaggeration", [0.5, 3])
def test_calibration_finds_the_true_scale(exaggeration):
    honest = torch.randn(5000, 3) * 2
    targets = torch.multinomial(honest.softmax(1), 1)[:, 0]
    evaluation = Evaluation(torch.arange(5000), honest * exaggeration, targets, {})
    prior = torch.zeros(3, dtype=torch.float64)
    scale, offsets = fit_scaling(evaluation, prior, prior)
    assert scale * exaggeration == pytest.approx(1, abs=0.07)
    assert np.abs(offsets).max() < 0.1


def test_calibration_takes_a_model_of_noise_back_to_the_base_rate():
    targets = (torch.rand(2000) < 0.2).long()
    evaluation = Evaluation(torch.arange(2000), 5 * torch.randn(2000, 2), targets, {})
    prior = torch.tensor([0.8, 0.2], dtype=torch.float64).log()
    scale, offsets = fit_scaling(evaluation, prior, prior)
    loss = metrics.log_loss(scale * evaluation.outputs + torch.tensor(offsets), targets)
    assert loss < metrics.log_loss(prior.expand(2000, 2), targets) + 0.002


@given(st.integers(0, 99))
def test_no_threshold_is_better_than_the_chosen_one(seed):
    random = np.random.default_rng(seed)
    probabilities = random.integers(1, 20, 30) / 20
    truth = random.random(30) < probabilities

    def f1_at(threshold):
        said = probabilities > threshold
        return 2 * (said & truth).sum() / (said.sum() + truth.sum())

    chosen = choose_threshold(torch.tensor(probabilities), torch.tensor(truth), f1_at)
    assert f1_at(chosen) == max(f1_at(threshold) for threshold in np.arange(0.025, 1, 0.05))


@pytest.mark.parametrize("way", ["weights", "sampling"])
def test_probabilities_are_honest_after_balancing_and_decisions_stay_balanced(way):
    result, run, held_out = trained(f"trainer.balance={way}")
    assert result.monitor == "log_loss"
    predicted, is_ill = run.predict(held_out), held_out.state == "cancer"
    assert predicted.probability_cancer.mean() == pytest.approx(is_ill.mean(), abs=0.025)
    assert result.metrics["val_log_loss"] < 0.9 * result.baseline["val_log_loss"]
    assert (predicted.prediction[is_ill] == "cancer").mean() > 0.6
    assert run.evaluate(held_out)["log_loss"] == pytest.approx(result.metrics["val_log_loss"])


def test_balancing_is_undone_without_validation_too():
    frame = patients()
    result = feedline.train([*QUICK, "trainer.balance=weights", "split.val=0"], dataset=frame)
    probabilities = feedline.load_run(result.folder).predict(frame).probability_cancer
    assert probabilities.mean() == pytest.approx((frame.state == "cancer").mean(), abs=0.03)


def test_the_positive_class_is_printed_and_can_be_named(capsys):
    peer = "trainer.metrics=[sklearn.metrics:recall_score]"
    by_default, *_ = trained(peer)
    printed = "".join(capsys.readouterr())
    assert "The positive class is normal." in printed
    assert "Rare: cancer (" in printed
    assert "dataset.positive=cancer" in printed
    assert by_default.metrics["val_recall"] > 0.95

    result, run, held_out = trained(peer, "dataset.positive=cancer")
    predicted, is_ill = run.predict(held_out), held_out.state == "cancer"
    recall = reference.recall_score(is_ill, predicted.prediction == "cancer")
    area = reference.average_precision_score(is_ill, predicted.probability_cancer)
    assert recall < 0.5
    assert result.metrics["val_recall"] == result.metrics["val_recall_score"] == recall
    assert result.metrics["val_pr_auc"] == pytest.approx(area)
    assert (result.classes, result_of(result.folder)["positive"]) == (by_default.classes, "cancer")
    assert run.evaluate(held_out[is_ill])["recall"] == recall


@pytest.mark.parametrize("asked", ["0.2", "f1", "sklearn.metrics:matthews_corrcoef"])
def test_the_threshold_is_saved_and_used(asked):
    result, run, held_out = trained("dataset.positive=cancer", f"trainer.threshold={asked}")
    predicted = run.predict(held_out)
    said = predicted.prediction == "cancer"
    assert said.any()
    assert 0.05 < result.threshold < 0.5
    likeliest = run.predict(held_out, ["trainer.threshold=null"]).prediction == "cancer"
    assert likeliest.equals(predicted.probability_cancer > 0.5)
    assert said.equals(predicted.probability_cancer > result.threshold)
    precision = reference.precision_score(held_out.state == "cancer", said)
    assert result.metrics["val_precision"] == pytest.approx(precision)
    assert run.evaluate(held_out)["precision"] == pytest.approx(precision)
    stricter = run.predict(held_out, ["trainer.threshold=0.6"]).prediction == "cancer"
    assert stricter.equals(predicted.probability_cancer > 0.6)


def test_an_export_is_calibrated_and_has_the_threshold(cli):
    result, run, held_out = trained("trainer.balance=weights", "trainer.threshold=f1")
    assert cli("export", f"run={result.folder}", "output=model.pt2")[0] == 0
    about = json.loads(Path("model.pt2.json").read_bytes())
    inputs = torch.tensor(held_out[["marker", "cost"]].to_numpy(np.float32))
    probabilities = torch.export.load("model.pt2").module()(inputs).detach().numpy()
    predicted = run.predict(held_out)
    np.testing.assert_allclose(probabilities[:, 1], predicted.probability_normal, atol=1e-5)
    decided = np.array(about["classes"])[(probabilities / about["thresholds"]).argmax(1)]
    assert decided.tolist() == predicted.prediction.tolist()
    assert (about["positive"], about["threshold"]) == ("normal", result.threshold)


def test_several_labels_share_a_threshold():
    frame = patients()
    frame["is_ill"] = (frame.pop("state") == "cancer").astype(int)
    frame["is_high"] = (frame.marker > 1).astype(int)
    result, run, held_out = trained("dataset.target=is_*", "trainer.threshold=f1", frame=frame)
    predicted = run.predict(held_out)
    said = predicted.prediction.str.contains("is_ill")
    assert said.any()
    assert said.equals(predicted.probability_is_ill > result.threshold)
    assert result.monitor == "log_loss"


def test_evaluate_takes_further_metrics(cli):
    result, run, held_out = trained()
    arguments = f"run={result.folder}", "input=b.csv", "--json"
    status, output = cli("evaluate", *arguments, "trainer.metrics=sklearn.metrics:brier_score_loss")
    scores = json.loads(output.splitlines()[0])
    said = run.predict(held_out).probability_normal
    expected = reference.brier_score_loss(held_out.state == "normal", said)
    assert (status, scores["brier_score_loss"]) == (0, pytest.approx(expected, abs=1e-6))
    assert scores["log_loss"] == pytest.approx(result.metrics["val_log_loss"])


def test_weights_are_no_input_and_weigh_the_scores():
    peer = "trainer.metrics=[sklearn.metrics:accuracy_score]"
    result, run, held_out = trained("dataset.weight=cost", peer, "trainer.calibrate=false")
    assert run.spec.inputs[0].numbers == ("marker",)
    predicted = run.predict(held_out[["marker"]])
    weighted = {"sample_weight": held_out.cost}
    accuracy = reference.accuracy_score(held_out.state, predicted.prediction, **weighted)
    loss = reference.log_loss(held_out.state, predicted.probability_normal, **weighted)
    scores = result.metrics
    assert [scores["val_accuracy"], scores["val_accuracy_score"]] == pytest.approx([accuracy] * 2)
    assert [scores["val_loss"], scores["val_log_loss"]] == pytest.approx([loss] * 2, rel=1e-5)
    assert run.evaluate(held_out)["log_loss"] == pytest.approx(loss, rel=1e-5)
    plain = reference.log_loss(held_out.state, predicted.probability_normal)
    assert run.evaluate(held_out.drop(columns="cost"))["log_loss"] == pytest.approx(plain, rel=1e-5)


@pytest.mark.parametrize("loss", ["null", "torch.nn:HuberLoss"])
def test_rows_without_weight_teach_nothing(loss):
    x = np.random.default_rng(0).normal(size=1500).round(3)
    is_trusted = np.arange(1500) % 3 == 0
    frame = pd.DataFrame({"x": x, "trust": 1000 * is_trusted, "y": np.where(is_trusted, x, 5 - x)})
    overrides = "dataset.weight=trust", f"trainer.loss={loss}", "optimizer.lr=0.3"
    result, run, held_out = trained(*overrides, "model.hidden=[]", frame=frame)
    assert np.corrcoef(run.predict(held_out).prediction, held_out.x)[0, 1] > 0.99
    assert result.metrics["val_rmse"] < 0.5 * result.baseline["val_rmse"]
    assert result.baseline["val_rmse"] == pytest.approx(1, abs=0.15)


def test_images_in_a_list_take_weights(folder):
    images = sorted(Path("photos").glob("*/*.png"))
    lines = [f"{path},{path.parent.name},{1 + at % 2}" for at, path in enumerate(images)]
    Path("list.csv").write_text("\n".join(["file,label,w", *lines]))
    data = feedline.load(["dataset=mapfile", "dataset.path=list.csv", "dataset.weight=w"])
    batch = next(data.train.batches())
    ratios = batch.weights / (1 + batch.ids % 2)
    assert data.classes == ["a", "b", "c"]
    assert (ratios.std(), batch.weights.mean()) == pytest.approx((0, 1), abs=1e-6)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["dataset.positive=canser"], "There are cancer, normal"),
        (["dataset.positive=1", "dataset.target=cost"], "one of two classes"),
        (["dataset.positive=1", "dataset.target=marker"], "does not apply to regression"),
        (["trainer.threshold=0.3", "dataset.target=cost"], "between two classes"),
        (["trainer.threshold=0.3", "dataset.target=marker"], "does not apply to regression"),
        (["trainer.threshold=auc"], "There are accuracy, f1"),
        (["trainer.threshold=1.5"], "between 0 and 1"),
        (["trainer.threshold=f1", "split.val=0"], "there are none"),
        (["dataset.weight=marker"], "negative"),
        (["dataset.weight=kost"], "dataset.weight=kost matches no column"),
        (["dataset.weight=cost", "trainer.loss=torch.nn.functional:cross_entropy"], "each sample"),
    ],
)
def test_mistakes_are_named(overrides, message):
    refused([*QUICK, *overrides], message, dataset=patients(200))


@pytest.mark.parametrize("key", ["monitor=mine:recall", "metrics=[mine:recall]"])
def test_a_users_metric_keeps_a_name_that_is_built_in(key):
    Path("mine.py").write_text("def recall(outputs, targets):\n    return 123.0\n")
    result, _, _ = trained(f"trainer.{key}", "trainer.monitor_mode=max")
    assert result.metrics["val_recall"] == 123
    assert "val_precision" in result.metrics


def test_balanced_decisions_go_by_the_weighted_shares():
    frame = patients().assign(cost=lambda rows: np.where(rows.state == "normal", 10, 1))
    overrides = "dataset.weight=cost", "dataset.positive=cancer", "trainer.balance=weights"
    result, _, held_out = trained(*overrides, frame=frame)
    assert result.threshold == pytest.approx(
        np.average(held_out.state == "cancer", weights=held_out.cost)
    )
    assert result.metrics["val_balanced_accuracy"] > 0.65
