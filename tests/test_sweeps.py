import json
import shlex
import signal
from pathlib import Path

import psutil
import pytest
from helpers import checkpoint, finish, needs_posix, result_of, rows_of, start, wait_for

import feedline
from benchmarks.resume import outcome
from feedline.training.step import TrainingStep

NET = "from torch import nn\ndef net():\n    return nn.Linear(3, 2)\n"
SEARCH = [
    "hydra/sweeper=optuna",
    "hydra.sweeper.n_trials=8",
    "optimizer.lr=tag(log,interval(1e-6,1e-1))",
    "model.dropout=0,0.1",
]


def test_a_sweep_goes_on_past_failures_and_ranks_the_rest(cli, table):
    status, output = cli(
        "train",
        "-m",
        *table,
        "optimizer=sgd",
        "optimizer.lr=1e30,0,0.1",
        "model=cnn,mlp",
        "hydra.sweep.dir=s",
    )
    rows = rows_of("s/summary.csv")
    assert status == 1
    assert [(row["optimizer.lr"], row["status"]) for row in rows[:2]] == [
        ("0.1", "finished"),
        ("0", "finished"),
    ]
    assert [row["status"] for row in rows[2:]] == ["failed"] * 4
    assert rows[0]["run"] == "5_optimizer.lr=0.1,model=mlp"
    command = next(line for line in output.splitlines() if line.startswith("To repeat"))
    alone = feedline.train(shlex.split(command.partition("train ")[2]))
    assert outcome(alone.folder) == outcome(Path("s", rows[0]["run"]))


def test_a_mistyped_value_stops_a_sweep_before_its_first_job(cli, table):
    status, output = cli("train", "-m", *table, "loader.batch_size=8,many")
    assert (status, "many is not valid" in output, Path("outputs").exists()) == (1, True, False)


@pytest.mark.parametrize("sweep", [["seed=0,1,2,3,4,5,6,7"], SEARCH])
def test_a_sweep_that_is_stopped_and_repeated_gives_the_same_table(cli, table, monkeypatch, sweep):
    command = ["train", "-m", *table, "model=mlp", "trainer.max_epochs=3", *sweep]
    real, steps = TrainingStep.__call__, []

    def call(*arguments, **keywords):
        steps.append(None)
        if len(steps) == 41:
            signal.raise_signal(signal.SIGINT)
        return real(*arguments, **keywords)

    monkeypatch.setattr(TrainingStep, "__call__", call)
    assert cli(*command, "hydra.sweep.dir=broken")[0] == 130
    status, output = cli(*command, "hydra.sweep.dir=broken")
    total = len(steps)
    assert (status, output.count("Finished already") >= 4) == (0, True), output
    assert cli(*command, "hydra.sweep.dir=whole")[0] == 0
    assert len(steps) == 2 * total
    assert rows_of("broken/summary.csv") == rows_of("whole/summary.csv")
    assert ("pruned" in Path("whole/summary.csv").read_text()) == (sweep is SEARCH)


def test_a_job_of_edited_code_is_not_reused(cli, table):
    Path("net.py").write_text(NET)
    command = [
        "train",
        "-m",
        *table,
        "model=python",
        "model.factory=net:net",
        "seed=0,1",
        "trainer.max_steps=1",
        "hydra.sweep.dir=s",
    ]
    cli(*command)
    Path("net.py").write_text(NET + "# edited\n")
    assert "Edited since" in cli("predict", "run=s/0_seed=0", "input=table.csv")[1]
    assert "Edited since" in cli("train", "resume=s/0_seed=0")[1]
    _, output = cli(*command)
    assert output.count("Changed: net.py") == 2
    assert Path("s/0_seed=0.old1/code/net.py").read_text() == NET


def test_runs_on_different_splits_are_marked(cli, table):
    for seed in (0, 1):
        feedline.train([*table, "trainer.max_steps=1", f"seed={seed}"])
    assert "different splits" not in cli("runs")[1]
    feedline.train([*table, "trainer.max_steps=9", "split.seed=1"])
    assert "different splits" in cli("runs", "outputs")[1]
    scores = [record["val_accuracy"] for record in json.loads(cli("runs", "--json")[1])]
    assert scores == sorted(scores, reverse=True)
    assert len(scores) == 3


@pytest.mark.parametrize(
    "launcher",
    [
        ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"],
        pytest.param(["hydra/launcher=submitit_local"], marks=needs_posix),
    ],
)
def test_launchers(folder, launcher):
    overrides = [*folder, "trainer.max_epochs=1", "loader.num_workers=1", "trainer.device=cpu"]
    finish(start("-m", *overrides, "seed=0,1", *launcher, "hydra.sweep.dir=s"))
    assert result_of("s/0_seed=0")["status"] == "finished"
    assert outcome(Path("s/1_seed=1")) == outcome(feedline.train([*overrides, "seed=1"]).folder)


def test_other_settings_start_a_job_anew_and_end_a_search(cli, table):
    for epochs in (2, 1):
        cli("train", "-m", *table, "seed=0", f"trainer.max_epochs={epochs}", "hydra.sweep.dir=s")
    assert (result_of("s/0_run")["epochs"], result_of("s/0_run.old1")["epochs"]) == (1, 2)
    search = [
        "train",
        "-m",
        *table,
        "model=mlp",
        *SEARCH,
        "hydra.sweeper.n_trials=1",
        "trainer.max_steps=1",
        "hydra.sweep.dir=t",
    ]
    assert cli(*search)[0] == 0
    assert "other settings" in cli(*search, "trainer.monitor=loss")[1]
    assert "n_jobs=-1 is not valid" in cli(*search, "hydra.sweeper.n_jobs=-1")[1]


@needs_posix
def test_a_signal_to_a_parallel_sweep_leaves_no_job_behind(table):
    jobs = [
        "seed=0,1",
        "hydra/launcher=joblib",
        "hydra.launcher.n_jobs=2",
        "trainer.max_epochs=99999",
    ]
    process = start("-m", *table, *jobs, "hydra.sweep.dir=s")
    wait_for(lambda: len(list(Path("s").glob("*/checkpoints/last.pt"))) == 2, process)
    children = psutil.Process(process.pid).children()
    process.terminate()
    assert "To go on with the sweep" in finish(process, 128 + signal.SIGTERM)
    assert all(
        one.status() == psutil.STATUS_ZOMBIE for one in psutil.wait_procs(children, timeout=1)[1]
    )


@pytest.mark.parametrize(
    ("file", "before", "after", "changed"),
    [
        ("trainer", "{defaults: [default], accumulate: 2}", "defaults: [default]", "accumulate"),
        ("trainer", "defaults: [default]", "{defaults: [default], accumulate: 2}", "accumulate"),
        ("optimizer", "defaults: [adamw]", "defaults: [sgd]", "optimizer.name"),
        ("experiment", "defaults: [{override /optimizer: sgd}]", "seed: 0", "optimizer.name"),
    ],
)
def test_an_edit_to_the_users_yaml_starts_a_job_anew(cli, table, file, before, after, changed):
    path = Path(f"conf/{file}/mine.yaml")
    path.parent.mkdir(parents=True)
    header = "# @package _global_\n" if file == "experiment" else ""
    command = ["train", "-m", *table, "model=mlp", f"{file}=mine", "trainer.max_steps=1"]
    path.write_text(header + before)
    cli(*command, "hydra.sweep.dir=s")
    path.write_text(header + after)
    status, output = cli(*command, "hydra.sweep.dir=s")
    assert (status, "starts anew" in output, "Defaults have" in output) == (0, True, False), output
    assert changed in output


def test_a_job_does_not_take_a_siblings_preset_for_a_default(cli, table):
    command = ["train", "-m", *table, "model=mlp", "trainer.max_steps=1", "hydra.sweep.dir=s"]
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text("# @package _global_\nseed: 1")
    status, output = cli(*command, "experiment=trial,mine")
    assert (status, "Defaults have" in output) == (0, False), output
    assert checkpoint("s/1_experiment=mine")["config"]["dataset"]["limit"] is None
