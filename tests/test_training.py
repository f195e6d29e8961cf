import sys
from pathlib import Path

import pytest
import torch
from helpers import checkpoint, epoch, refused, result_of, rows_of, text_table
from sklearn import metrics as reference
from torch import nn
from torch.nn import functional

import feedline
from feedline.config.schema import SchedulerConfig
from feedline.tasks.scoring import metrics
from feedline.training.optimizers.build import rate_factor

LINE = "x,y\n" + "".join(f"{at / 10},{1000 + 37.5 * at}\n" for at in range(100))


@pytest.mark.parametrize(
    ("name", "least"), [("imagefolder", 0.95), ("mapfile", 0.95), ("csv", 0.85)]
)
def test_a_sample_trains_and_says_what_it_is(cli, name, least):
    status, output = cli("train", f"dataset={name}", "loader.num_workers=6", "trainer.max_epochs=2")
    (folder,) = Path("outputs").iterdir()
    assert status == 0
    assert "built-in sample" in output
    assert f"The run is in {folder}" in output
    assert result_of(folder)["metrics"]["val_accuracy"] >= least


@pytest.mark.parametrize(
    ("path", "target", "least"),
    [
        ("penguins/penguins.csv", "species", 0.95),
        ("penguins/penguins_raw.csv", "species", 0.95),
        ("telco_churn/Telco-Customer-Churn.csv", "Churn", 0.78),
        ("bank_marketing/bank.csv", "y", 0.89),
        ("wine_quality/winequality-red.csv", "quality", 0.55),
        ("wine_quality/winequality-white.csv", "quality", 0.52),
    ],
)
def test_real_tables_train(public, path, target, least):
    quick = ["trainer.max_epochs=6", "model=table", "model.members=2"]
    result = feedline.train(
        ["dataset=csv", f"dataset.path={public / path}", f"dataset.target={target}", *quick]
    )
    assert result.metrics["val_accuracy"] > least


def test_flowers_beat_the_majority(public):
    result = feedline.train(
        [
            f"dataset.path={public / 'flowers/images'}",
            "dataset.image_size=32",
            "trainer.max_epochs=8",
        ]
    )
    assert result.metrics["val_accuracy"] > 0.35


def test_the_run_folder(table):
    result = feedline.train([*table, "trainer.max_epochs=2", "hydra.run.dir=my run"])
    assert {".hydra", "train.log", "metrics.csv", "result.json"} <= {
        one.name for one in Path("my run").iterdir()
    }
    stored = result_of("my run")
    assert (stored["format_version"], stored["status"], stored["classes"]) == (
        1,
        "finished",
        ["big", "small"],
    )
    assert (
        stored["samples"] == result["samples"] == {"train": 84, "val": 21, "test": 0, "skipped": 0}
    )
    assert [(row["epoch"], row["step"]) for row in rows_of("my run/metrics.csv")] == [
        ("1", "3"),
        ("2", "6"),
    ]
    config = checkpoint("my run")["config"]
    assert (
        config["model"]["family"],
        config["loader"]["batch_size"],
        config["trainer"]["precision"] != "auto",
    ) == ("table", 32, True)
    before = Path("my run/train.log").read_text()
    refused([*table, "hydra.run.dir=my run"], "already holds a run")
    assert Path("my run/train.log").read_text() == before


def test_losses_and_metrics_are_means_over_the_samples_seen(table):
    overrides = [
        *table,
        "loader.batch_size=16",
        "trainer.max_epochs=1",
        "optimizer.lr=0",
        "model=mlp",
        "trainer.device=cpu",
        "trainer.calibrate=false",
    ]
    result = feedline.train(overrides)
    (row,), data = rows_of(result.folder / "metrics.csv"), feedline.load(overrides)
    for side, loader in (("train", data.train), ("val", data.val)):
        _, inputs, targets = epoch(loader)
        with torch.no_grad():
            outputs = result.model(inputs)
        assert float(row[f"{side}_loss"]) == pytest.approx(
            float(functional.cross_entropy(outputs, targets)), rel=1e-5
        )
    assert float(row["val_accuracy"]) == pytest.approx(
        reference.accuracy_score(targets, outputs.argmax(1))
    )


@pytest.mark.parametrize("classes", [2, 5])
def test_metrics_agree_with_scikit_learn(classes):
    random = torch.Generator().manual_seed(0)
    scores, targets = (
        torch.randn(40, classes, generator=random).repeat(5, 1),
        torch.randint(classes, (200,), generator=random),
    )
    chances, said = scores.double().softmax(1), scores.argmax(1)
    assert metrics.f1(scores, targets) == pytest.approx(
        reference.f1_score(targets, said, average="macro")
    )
    assert metrics.balanced_accuracy(scores, targets) == pytest.approx(
        reference.balanced_accuracy_score(targets, said)
    )
    expected = reference.roc_auc_score(
        targets, chances[:, 1] if classes == 2 else chances, multi_class="ovr"
    )
    assert metrics.auc(scores, targets) == pytest.approx(expected)
    true = torch.randn(scores.shape, generator=random)
    assert metrics.r2(scores, true) == pytest.approx(reference.r2_score(true, scores), rel=1e-5)
    assert metrics.rmse(scores, true) == pytest.approx(
        reference.root_mean_squared_error(true, scores), rel=1e-5
    )
    assert metrics.mae(scores, true) == pytest.approx(
        reference.mean_absolute_error(true, scores), rel=1e-5
    )


@pytest.mark.filterwarnings("error:Using a target size")
@pytest.mark.parametrize("loss", [None, nn.L1Loss()])
def test_regression_is_in_the_user_s_units_and_never_broadcast(loss):
    result = feedline.train(text_table(LINE, "optimizer.lr=0.1"), model=nn.Linear(1, 1), loss=loss)
    assert result.metrics["val_r2"] > 0.99
    assert loss is None or result.metrics["val_loss"] == pytest.approx(
        result.metrics["val_mae"], rel=1e-3
    )


def test_a_last_batch_of_one_with_batch_norm(table):
    result = feedline.train(
        [
            *table,
            "model=mlp",
            "model.batch_norm=true",
            "loader.batch_size=83",
            "trainer.max_epochs=2",
        ]
    )
    assert result.steps == 4
    assert checkpoint(result.folder)["model"]["layers.1.num_batches_tracked"] == 2


def test_accumulation_equals_a_larger_batch(table):
    common = [
        *table,
        "model=mlp",
        "optimizer=sgd",
        "trainer.max_epochs=2",
        "trainer.precision=fp32",
    ]
    large = feedline.train([*common, "loader.batch_size=32"])
    small = feedline.train([*common, "loader.batch_size=16", "trainer.accumulate=2"])
    torch.testing.assert_close(checkpoint(small.folder)["model"], checkpoint(large.folder)["model"])


def test_seeds_and_clipping(table):
    def head(*overrides):
        result = feedline.train(
            [*table, "optimizer=sgd", "optimizer.weight_decay=0", "trainer.max_steps=3", *overrides]
        )
        return checkpoint(result.folder)["model"]["head.weight"]

    untrained = head("optimizer.lr=0")
    assert torch.equal(head("seed=0"), head("seed=0"))
    assert not torch.equal(head("optimizer.lr=0", "seed=1"), untrained)
    assert (
        (head("trainer.clip_grad_norm=1e-4") - untrained).norm()
        < 1e-4
        < (head() - untrained).norm()
    )


def test_schedules():
    def rates(name, warmup):
        config = SchedulerConfig(name=name, warmup=warmup)
        return [rate_factor(config, step, 8) for step in (0, 2, 4, 5)]

    assert rates("constant", 0.5) == [0.25, 0.75, 1, 1]
    assert rates("cosine", 0) == pytest.approx([1, 0.8536, 0.5, 0.3087], abs=1e-4)
    assert rates("onecycle", 0.25) == pytest.approx([0.04, 1, 0.75, 0.5])


@pytest.mark.parametrize(
    ("overrides", "steps", "ended_by"),
    [
        (["trainer.max_steps=4"], [3, 4], "trainer.max_steps"),
        (["trainer.max_time=1e-9"], [1], "trainer.max_time"),
        (["optimizer.lr=0", "trainer.early_stopping=2"], [3, 6, 9], "trainer.early_stopping"),
        (["trainer.max_epochs=2", "trainer.val_every=2"], [2, 3, 4, 6], "trainer.max_epochs"),
        (["trainer.max_epochs=2", "trainer.steps_per_epoch=2"], [2, 4], "trainer.max_epochs"),
        (
            ["trainer.max_epochs=3", "split.val=0", "trainer.early_stopping=1"],
            [4, 8, 12],
            "trainer.max_epochs",
        ),
    ],
)
def test_limits(table, overrides, steps, ended_by):
    result = feedline.train([*table, *overrides])
    assert [int(row["step"]) for row in rows_of(result.folder / "metrics.csv")] == steps
    assert result.ended_by == ended_by
    if "split.val=0" in overrides:
        assert checkpoint(result.folder, "best")["progress"]["step"] == 12


def test_a_user_s_metric_sees_everything_and_chooses_the_epoch_that_is_tested(table):
    sizes = []

    def mistakes(outputs, targets):
        sizes.append(len(targets))
        return (outputs.argmax(1) != targets).sum()

    overrides = [
        *table,
        "dataset.val_path=table.csv",
        "dataset.test_path=table.csv",
        "trainer.max_epochs=4",
    ]
    result = feedline.train(
        [*overrides, "trainer.monitor=mistakes"], metrics=[mistakes, reference.matthews_corrcoef]
    )
    assert (set(sizes), result.more_is_better) == ({105}, False)
    assert result.metrics["val_matthews_corrcoef"] > 0.6
    worst = feedline.train([*overrides, "trainer.monitor=loss", "trainer.monitor_mode=max"])
    assert (worst.best_epoch, worst.metrics["test_loss"]) == (1, worst.metrics["val_loss"])


def test_validation_is_in_eval_mode_without_gradients(table):
    seen, model = set(), nn.Linear(3, 2)
    model.register_forward_hook(
        lambda module, *_: seen.add((module.training, torch.is_grad_enabled()))
    )
    feedline.train([*table, "trainer.max_epochs=2"], model=model)
    assert seen == {(True, True), (False, False)}


def test_a_loss_that_is_not_finite_stops_the_run():
    refused(
        text_table(LINE, "optimizer=sgd", "optimizer.lr=1e12", "hydra.run.dir=run"),
        "so the run stops",
        "optimizer.lr",
    )
    assert result_of("run")["status"] == "failed"


def test_python_314_is_named(cli, monkeypatch):
    monkeypatch.setattr(sys, "version_info", (3, 14, 0))
    assert "Python 3.11, 3.12 or 3.13" in cli("train")[1]
