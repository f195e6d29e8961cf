import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path
from statistics import stdev

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    checkpoint,
    finish,
    parcels,
    refused,
    result_of,
    rows_of,
    start,
    write_file,
    write_folder,
)
from sklearn import metrics

import feedline
from benchmarks.resume import outcome
from feedline.runs.format.out_of_fold import read_baseline, write_baseline
from feedline.runs.format.result import Result
from feedline.tasks.scoring.evaluator import Evaluation
from feedline.training.step import TrainingStep

QUICK = ["model=mlp", "trainer.max_epochs=3"]
FOLDS = [*QUICK, "split.folds=3", "split.fold=all"]
INTO_CV = "hydra.run.dir=cv"
PLAIN_TASK = """
from feedline import Task

class Plain(Task):
    built_in_metrics = {}

    def default_loss(self, outputs, targets):
        return (outputs[:, 0] - targets / 1e5).square().mean()

    def predictions(self, outputs, sizes):
        return outputs.tolist()
"""


@pytest.fixture
def steps(monkeypatch):
    """Counts the training steps, and interrupts the one that `steps.last` names."""

    class Steps:
        count, last = 0, None

    real = TrainingStep.__call__

    def call(*arguments, **keywords):
        Steps.count += 1
        if Steps.count == Steps.last:
            signal.raise_signal(signal.SIGINT)
        return real(*arguments, **keywords)

    monkeypatch.setattr(TrainingStep, "__call__", call)
    return Steps


def trained(cli, *arguments):
    status, output = cli("train", *arguments)
    assert status == 0, output
    return output


def stores():
    return [path for path in Path("cache/stores").iterdir() if path.is_dir()]


def swap_labels(path="table.csv"):
    frame = pd.read_csv(path)
    frame.loc[:30, "kind"] = frame["kind"][::-1].to_numpy()[:31]
    frame.to_csv(path, index=False)


def test_all_folds_are_one_result_that_oof_csv_bears_out(cli, table):
    output = trained(cli, *table, *FOLDS, "trainer.threshold=f1", INTO_CV)
    result, oof = result_of("cv"), pd.read_csv("cv/oof.csv")
    source = pd.read_csv("table.csv")
    assert list(oof["id"]) == list(range(len(source)))
    assert list(oof["target"]) == list(source["kind"])
    assert result["folds"] == ["fold_0", "fold_1", "fold_2"]
    for fold, rows in oof.groupby("fold"):
        validated = pd.read_csv(f"cv/fold_{fold}/val_predictions.csv")
        assert list(validated["id"]) == list(rows["id"])
        assert list(oof.columns) == [*validated.columns, "fold"]

    scores, positive = result["metrics"], result["positive"]
    is_right = oof["target"] == oof["prediction"]
    probabilities = oof[f"probability_{positive}"]
    assert scores["oof_accuracy"] == pytest.approx(is_right.mean())
    assert scores["oof_accuracy_std"] == pytest.approx(stdev(is_right.groupby(oof["fold"]).mean()))
    assert scores["oof_auc"] == pytest.approx(
        metrics.roc_auc_score(oof["target"] == positive, probabilities)
    )
    assert scores["oof_log_loss"] == pytest.approx(oof["loss"].mean())
    assert result["baseline"]["oof_accuracy"] == pytest.approx(
        source["kind"].value_counts(True).max()
    )
    assert f"oof_accuracy {scores['oof_accuracy']:#.4g} +/- " in output
    assert len(stores()) == 1

    alone = feedline.train(
        [*table, *QUICK, "trainer.threshold=f1", "split.folds=3", "split.fold=1"]
    )
    assert outcome(alone.folder) == outcome(Path("cv/fold_1"))


def test_the_estimate_on_noise_is_chance_where_the_best_epochs_are_far_above_it(cli):
    random = np.random.default_rng(0)
    noise = pd.DataFrame(random.normal(size=(200, 6)), columns=list("abcdef"))
    noise.assign(kind=random.permutation(["x", "y"] * 100)).to_csv("noise.csv", index=False)
    wild = ["optimizer.lr=1", "scheduler=constant", "trainer.max_epochs=20", "model.dropout=0.5"]
    output = trained(
        *(cli, "dataset.path=noise.csv", "model=mlp", *wild, "trainer.monitor=accuracy"),
        *("trainer.threshold=accuracy", "split.folds=5", "split.fold=all", INTO_CV),
    )
    result = result_of("cv")
    chosen = np.mean([result_of(Path("cv", n))["metrics"]["val_accuracy"] for n in result["folds"]])
    assert chosen > 0.65
    assert result["metrics"]["oof_accuracy"] < 0.57
    assert "beaten the baseline: oof_accuracy" in output


@pytest.mark.parametrize("again", [["resume=cv"], None])
def test_stopped_folds_go_on_to_the_same_estimate(cli, table, steps, again):
    command = [*table, *FOLDS, "trainer.monitor=accuracy"]
    trained(cli, *command, "hydra.run.dir=whole")
    total, steps.count, steps.last = steps.count, 0, steps.count // 2 + 1
    status, output = cli("train", *command, INTO_CV)
    assert (status, output.splitlines()[-1].endswith("resume=cv")) == (130, True)
    assert "not finished" in cli("predict", "run=cv", "input=table.csv")[1]

    output = trained(cli, *(again or [*command, INTO_CV]))
    assert (steps.count, output.count("Finished already")) == (total, 1)
    assert rows_of("cv/oof.csv") == rows_of("whole/oof.csv")
    assert result_of("cv")["metrics"] == result_of("whole")["metrics"]
    assert len(stores()) == 1


def test_resume_lengthens_every_fold_and_adds_a_refit_on_all_rows(cli, table, steps):
    trained(cli, *table, *FOLDS, INTO_CV)
    trained(cli, "resume=cv", "trainer.max_epochs=4", "trainer.refit=true")
    result = result_of("cv")
    folds = [result_of(Path("cv", name)) for name in result["folds"]]
    assert [(fold["epochs"], fold["refit"]) for fold in folds] == [(4, None)] * 3
    assert result["refit"]["samples"] == 105
    assert result["refit"]["epochs"] == sorted(fold["best_epoch"] for fold in folds)[1]
    assert checkpoint("cv/refit", "refit")["data"]["spec"]["samples"] == 105

    before = steps.count
    trained(cli, "resume=cv")
    assert (steps.count, result_of("cv")["refit"]) == (before, result["refit"])
    assert "seed cannot change" in cli("train", "resume=cv", "seed=3")[1]
    longer = [*table, *FOLDS, "trainer.max_epochs=4", "trainer.refit=true", INTO_CV]
    for mistake in (["resume=cv", "dataset.path=typo.csv"], [*longer, "dataset.target=typo"]):
        assert cli("train", *mistake)[0] == 1
        assert (result_of("cv"), list(Path("cv").glob("*.old*"))) == (result, [])
    assert trained(cli, "resume=cv").count("Finished already") == 3 + 1
    assert trained(cli, *longer).count("Finished already") == 3 + 1

    swap_labels()
    assert "The data has changed" in cli("train", "resume=cv")[1]
    assert "The old refit is in" in trained(cli, *table, *FOLDS, "trainer.refit=true", INTO_CV)
    assert result_of("cv")["validation_set"] != result["validation_set"]


def test_the_users_own_folds_keep_their_numbers(cli):
    parcels(fold=[1, 2, 7, -1, 2, 7]).to_csv("t.csv", index=False)
    trained(cli, "dataset.path=t.csv", *QUICK, "split.column=fold", "split.fold=all", INTO_CV)
    result, oof = result_of("cv"), pd.read_csv("cv/oof.csv")
    given = pd.read_csv("t.csv")["fold"]
    assert result["folds"] == ["fold_1", "fold_2", "fold_7"]
    assert dict(zip(oof["id"], oof["fold"], strict=True)) == given[given > 0].to_dict()
    assert "oof.csv lacks 10 samples in no fold" in result["notes"][-1]


def test_a_group_stays_in_one_part_of_its_fold(cli):
    parcels(rows=120, shop=list("abcdefghijkl")).to_csv("t.csv", index=False)
    arguments = ["dataset.path=t.csv", *QUICK, "split.group=shop", "split.folds=2"]
    trained(cli, *arguments, "split.fold=all", "trainer.threshold=f1", INTO_CV)
    estimate = torch.load("cv/fold_0/out_of_fold/estimate.pt", weights_only=True)
    thresholds = pd.Series(np.asarray(estimate["calibration"]["thresholds"])[:, 0])
    by_shop = thresholds.groupby(estimate["evaluation"]["ids"].numpy() % 12)
    assert (by_shop.nunique().max(), thresholds.nunique() > 1) == (1, True)


def test_a_backtest_has_a_row_for_each_step_and_refits_to_the_end(cli):
    days = pd.date_range("2020-01-01", periods=120).strftime("%Y-%m-%d")
    pd.DataFrame({"day": days, "sales": np.arange(120) % 7 + np.arange(120) / 9}).to_csv(
        "t.csv", index=False
    )
    series = ["dataset.path=t.csv", "dataset.window=14", "dataset.steps=2", "trainer.max_epochs=2"]
    trained(cli, *series, "split.folds=2", "split.fold=all", "trainer.refit=true", INTO_CV)
    result, oof = result_of("cv"), pd.read_csv("cv/oof.csv")
    sales = pd.read_csv("t.csv").set_index("day")["sales"]
    assert list(oof["target"]) == pytest.approx(list(sales[oof["time"]]), abs=1e-4)
    assert result["metrics"]["oof_mae"] == pytest.approx(
        (oof["target"] - oof["prediction"]).abs().mean(), rel=1e-4
    )
    assert result["refit"]["samples"] == 120 - 14 - 1


def test_images_are_named_and_their_test_part_is_scored(cli):
    write_folder(Path("photos/train"), count=18)
    write_folder(Path("photos/test"), count=6)
    trained(cli, "dataset.path=photos", *QUICK, "split.folds=2", "split.fold=all", INTO_CV)
    rows, result = rows_of("cv/oof.csv"), result_of("cv")
    assert [Path(row["id"]).parent.name for row in rows] == [row["target"] for row in rows]
    tests = [result_of(Path("cv", name))["metrics"]["test_accuracy"] for name in result["folds"]]
    assert (len(rows), result["metrics"]["test_accuracy"]) == (18, pytest.approx(np.mean(tests)))


def test_a_launcher_and_two_ranks_give_the_folds_of_one_process(cli, table):
    command = [*table, *QUICK, "split.folds=2", "split.fold=all", "trainer.threads=1"]
    command += ["trainer.refit=true", "model.dropout=0"]
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    on_ranks = start(*command, "hydra.run.dir=ranks", launcher=torchrun)
    trained(cli, *command, INTO_CV)
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=1"]
    output = trained(cli, "-m", *command, *launcher, "hydra.sweep.dir=launched")
    assert "Job fold_1" in output
    assert "Job refit" in output
    assert rows_of("launched/oof.csv") == rows_of("cv/oof.csv")
    assert result_of("launched")["refit"] == result_of("cv")["refit"]
    finish(on_ranks)
    pd.testing.assert_frame_equal(
        pd.read_csv("ranks/oof.csv"), pd.read_csv("cv/oof.csv"), atol=1e-3
    )


def test_a_sweep_ranks_each_setting_by_its_folds_together(cli, table):
    output = trained(cli, "-m", *table, *FOLDS, "optimizer.lr=0,0.03", "hydra.sweep.dir=s")
    rows = rows_of("s/summary.csv")
    assert [row["run"] for row in rows] == ["1_optimizer.lr=0.03", "0_optimizer.lr=0"]
    best = result_of("s/1_optimizer.lr=0.03")["metrics"]
    assert float(rows[0]["oof_log_loss_std"]) == best["oof_log_loss_std"]
    assert "different splits" not in output
    assert len(cli("runs", "s")[1].splitlines()) == 3
    assert "fold_2" in cli("runs", "s/0_optimizer.lr=0")[1]


def test_a_search_scores_each_trial_on_all_folds(cli, table, steps):
    import optuna

    from feedline.sweeps.study import StoredStudy

    command = ["-m", *table, "model=mlp", "trainer.max_epochs=1", "hydra.sweep.dir=s"]
    command += ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=4", "split.folds=3"]
    command += ["hydra.sweeper.seed=3"]  # It draws the best rate first.
    command += ["split.fold=0,1,2", "optimizer.lr=tag(log,interval(1e-6,1e-1))"]
    trained(cli, *command)
    rows, trials = rows_of("s/summary.csv"), StoredStudy(Path("s")).study.trials
    results = {int(row["run"].split("_")[0]): result_of(Path("s", row["run"])) for row in rows}
    pruned = [trial for trial in trials if trial.state == optuna.trial.TrialState.PRUNED]
    for trial in trials:
        assert list(trial.params) == ["optimizer.lr"]
        assert len(results[trial.number]["folds"]) == (2 if trial in pruned else 3)
        if trial not in pruned:
            assert trial.value == -results[trial.number]["metrics"]["oof_log_loss"]
    assert pruned
    assert [row["status"] for row in rows[-len(pruned) :]] == ["pruned"] * len(pruned)

    before = steps.count
    trained(cli, *command)
    assert (steps.count, rows_of("s/summary.csv")) == (before, rows)


@pytest.mark.parametrize(
    "sweep",
    [
        ["seed=0,1"],
        ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=2", "seed=int(interval(0,99))"],
    ],
)
def test_a_sweep_that_is_repeated_on_changed_data_trains_again(cli, table, sweep):
    command = ["-m", *table, *QUICK, *sweep]
    trained(cli, *command, "hydra.sweep.dir=s")
    shutil.copy("table.csv", "same.csv")
    Path("same.csv").replace("table.csv")
    assert trained(cli, *command, "hydra.sweep.dir=s").count("Finished already") == 2

    swap_labels()
    output = trained(cli, *command, "hydra.sweep.dir=s")
    assert (output.count("Changed: the data."), output.count("starts over") <= 1) == (2, True)
    trained(cli, *command, "hydra.sweep.dir=fresh")
    assert rows_of("s/summary.csv") == rows_of("fresh/summary.csv")
    if Path("s/study.journal").exists():
        from feedline.sweeps.study import StoredStudy

        again, fresh = (StoredStudy(Path(name)).study.trials for name in ("s", "fresh"))
        assert [trial.value for trial in again] == [trial.value for trial in fresh]


def test_folds_in_a_plain_sweep_say_that_their_mean_is_flattered(cli, table):
    output = trained(cli, "-m", *table, *QUICK, "split.folds=2", "split.fold=0,1")
    assert "flatters these means" in output
    assert "best settings" not in output
    (sweep,) = Path("outputs").glob("*_sweep")
    replace(Result.read(sweep / "1_split.fold=1"), status="failed").write()
    assert "is not finished" in cli("predict", f"run={sweep}", "input=table.csv")[1]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["split.fold=all"], "needs their number"),
        (["split.folds=2", "split.fold=[0,2]"], "needs split.folds=3"),
        (["split.folds=2", "split.fold=[1,1]"], "gives one fold"),
        (["split.folds=2", "split.fold=all", "dataset.target=knid"], "Did you mean kind"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_folder(cli, table, overrides, message):
    status, output = cli("train", *table, *overrides, INTO_CV)
    assert (status, message in output, Path("cv").exists()) == (1, True, False)


def test_folds_do_not_take_over_the_folder_of_a_run(cli, table):
    trained(cli, *table, *QUICK, INTO_CV)
    before = result_of("cv")
    assert "holds a single run" in cli("train", *table, *FOLDS, INTO_CV)[1]
    assert result_of("cv") == before


def test_a_result_cannot_name_folds_outside_its_folder(cli):
    write_file("cv/result.json", '{"status": "finished", "folds": ["../elsewhere"]}')
    assert "is not the folder of a run" in cli("predict", "run=cv", "input=t.csv")[1]


def test_a_huge_table_of_validation_predictions_is_capped_with_a_note(table, monkeypatch):
    monkeypatch.setattr("feedline.training.ending.predictions._MOST_CELLS", 35)
    result = feedline.train([*table, *QUICK])
    rows = pd.read_csv(result.folder / "val_predictions.csv")
    predicted = feedline.load_run(result.folder).predict("table.csv").iloc[rows["id"]]
    assert "has 7 of the 21 validation samples" in result.notes[-1]
    pd.testing.assert_frame_equal(
        rows[predicted.columns], predicted.reset_index(drop=True), atol=1e-6
    )


@pytest.mark.parametrize("is_factory", [False, True])
def test_each_fold_starts_from_the_module_that_python_hands_over(is_factory):
    frame = parcels()
    inputs, settings = frame.drop(columns="kind"), {"split.folds": 2, "trainer.max_epochs": 2}

    def net():
        torch.manual_seed(0)
        return torch.nn.Linear(2, 2)

    model = net if is_factory else net()
    result = feedline.train(settings | {"split.fold": "all"}, dataset=frame, model=model)
    alone = [feedline.train(settings | {"split.fold": n}, dataset=frame, model=net) for n in (0, 1)]
    of_folds = [fold.predict(inputs).iloc[:, 2] for fold in alone]
    assert list(result.predict(inputs).iloc[:, 2]) == pytest.approx(list(sum(of_folds) / 2))
    stored = feedline.load_run(result.folder, model=net())
    assert stored.predict(inputs).equals(result.predict(inputs))
    assert result.score == result.metrics["oof_log_loss"]
    again = settings | {"split.fold": "all", "hydra.run.dir": result.folder}
    refused(again, "nothing tells whether these objects", dataset=frame, model=net())


def test_a_folder_of_folds_cannot_run_code_that_lies_in_it(cli, table, monkeypatch):
    write_file("mine.py", "def metric(outputs, targets):\n    return 1.0\n")
    trained(cli, *table, *FOLDS, "trainer.metrics=[mine:metric]", INTO_CV)
    write_file("cv/mine.py", "open('ran', 'w').close()\nmetric = len\n")
    del sys.modules["mine"]
    monkeypatch.chdir("cv")
    status, output = cli("train", "resume=.", "trainer.max_epochs=4")
    assert (status, "trust=true" in output, Path("ran").exists()) == (1, True, False)


def test_a_metric_that_needs_every_class_still_chooses_a_folds_epoch():
    frame = parcels().assign(kind=["a", "b"] * 28 + ["rare"] * 4)
    metric = ["trainer.metrics=[sklearn.metrics:log_loss]", "trainer.monitor=log_loss"]
    result = feedline.train([*QUICK, *metric, "split.folds=3"], dataset=frame)
    assert result.score > 0


def test_a_task_without_a_loss_for_each_sample_says_that_it_is_flattered(cli):
    write_file("tasks/plain.py", PLAIN_TASK)
    parcels().assign(kind=np.arange(60) + 123456.5).to_csv("t.csv", index=False)
    output = trained(cli, "dataset.path=t.csv", "dataset.task=plain", *FOLDS, INTO_CV)
    result = result_of("cv")
    losses = [result_of(Path("cv", name))["metrics"]["val_loss"] for name in result["folds"]]
    assert result["metrics"]["oof_loss"] == pytest.approx(np.mean(losses))
    assert "are flattered" in output and "are flattered" in result["notes"][-1]
    assert list(pd.read_csv("cv/oof.csv")["target"]) == list(np.arange(60) + 123456.5)


def test_arrays_in_a_users_outputs_are_stored_without_pickles():
    outputs = [{"boxes": np.ones((count, 4), np.int16)} for count in (0, 2)]
    write_baseline(Path(), Evaluation(torch.arange(2), outputs, [[1.5], []], {}))
    stored = read_baseline(Path())
    np.testing.assert_equal((stored.outputs, stored.targets), (outputs, [[1.5], []]))
    assert stored.outputs[1]["boxes"].dtype == np.int16


def test_a_users_own_table_is_kept(cli, table):
    write_file("cv/oof.csv", "mine")
    assert "holds oof.csv" in cli("train", *table, *FOLDS, INTO_CV)[1]
    assert Path("cv/oof.csv").read_text() == "mine"


def test_a_users_own_page_loses_nothing(cli, table):
    write_file("cv/report.html", "mine")
    assert "is not feedline's" in trained(cli, *table, *QUICK, INTO_CV)
    assert Path("cv/report.html").read_text() == "mine"


def test_the_parts_of_a_fold_are_calibrated_alike_where_the_model_has_hardly_learnt():
    frame = pd.DataFrame({"size": np.linspace(0, 1, 66) ** 2, "kind": ["a"] * 44 + ["b"] * 22})
    model = torch.nn.Linear(1, 2)
    model.load_state_dict({"weight": torch.tensor([[0], [0.003]]), "bias": torch.zeros(2)})
    settings = {"split.folds": 2, "split.fold": "all", "optimizer.lr": 0, "trainer.max_epochs": 1}
    result = feedline.train(settings, dataset=frame, model=model)
    assert [scores["oof_auc"] for scores in result.fold_metrics] == [1, 1]


@pytest.mark.parametrize(
    "command", [["predict", "input=../table.csv"], ["export", "output=m.pt2"], ["explain"]]
)
def test_no_command_builds_a_model_from_code_beside_the_folds(cli, table, monkeypatch, command):
    net = "from torch import nn\ndef net():\n    return nn.Linear(3, 2)\n"
    write_file("mine.py", net)
    folds = ["split.folds=2", "split.fold=all", "trainer.max_epochs=1"]
    trained(cli, *table, "model=python", "model.factory=mine:net", *folds, INTO_CV)
    write_file("cv/mine.py", f"open('ran', 'w').close()\n{net}")
    del sys.modules["mine"]
    monkeypatch.chdir("cv")
    status, output = cli(*command, "run=.")
    assert (status, "trust=true" in output, Path("ran").exists()) == (1, True, False)
