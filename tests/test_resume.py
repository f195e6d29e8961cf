import os
import shutil
import signal
import socket
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from helpers import (
    ROOT,
    checkpoint,
    finish,
    labelled_images,
    needs_posix,
    refused,
    result_of,
    rows_of,
    start,
    train_until,
    wait_for,
    write_folder,
    write_table,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import feedline
from benchmarks import formats
from benchmarks.resume import outcome
from feedline.runs.folder import RunFolder

RANDOM = [
    *(
        "model=mlp",
        "model.hidden=[16]",
        "model.dropout=0.3",
        "model.batch_norm=true",
        "augment=strong",
    ),
    *("loader.batch_size=5", "trainer.max_epochs=3", "trainer.device=cpu", "trainer.log_every=1"),
]
PLAIN = ["model=mlp", "optimizer=sgd", "trainer.device=cpu", "trainer.max_epochs=3"]
TORCHRUN = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
# A loss that can signal or end its own rank, once, at a given call.
TRIPWIRE = """
import os, pathlib, signal, torch
calls = 0
def loss(outputs, targets):
    global calls
    calls += torch.is_grad_enabled()
    plan = pathlib.Path("trip")
    if calls == 6 and os.environ.get("RANK") == "1" and plan.exists():
        number = getattr(signal, plan.read_text())
        plan.unlink()
        os.kill(os.getpid(), number)
    return torch.nn.functional.cross_entropy(outputs, targets)
"""


def assert_close(folder, other):
    torch.testing.assert_close(
        checkpoint(folder)["model"], checkpoint(other)["model"], atol=1e-5, rtol=1e-4
    )
    for row, theirs in zip(
        rows_of(f"{folder}/metrics.csv"), rows_of(f"{other}/metrics.csv"), strict=True
    ):
        for name in ("train_loss", "val_loss", "val_accuracy"):
            assert float(row[name]) == pytest.approx(float(theirs[name]), rel=1e-4)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.parametrize("cache", ["auto", "off"])
@pytest.mark.parametrize("name", formats.FORMATS)
def test_a_resumed_run_equals_an_unbroken_one(name, cache, capsys):
    overrides = formats.write(
        name, Path.cwd(), *labelled_images(32, side=32 if name == "cifar" else 6)
    )
    overrides += [*RANDOM, f"loader.cache={cache}", "loader.num_workers=0"]
    whole = feedline.train(overrides).folder
    train_until(overrides, 8)
    assert (result_of("run")["status"], checkpoint("run")["progress"]["step"]) == ("interrupted", 8)
    assert "resume=run" in capsys.readouterr().out
    feedline.train(["resume=run", "loader.num_workers=2"])
    assert outcome(Path("run")) == outcome(whole)


def test_a_crash_leaves_one_curve_and_the_first_config(folder):
    overrides = [*folder, *RANDOM, "trainer.checkpoint_every=4", "trainer.val_every=7"]
    whole = feedline.train(overrides).folder
    train_until(overrides, 12, lambda: 1 / 0)
    kept = {
        path: path.read_bytes() for path in [*Path("run/.hydra").iterdir(), Path("run/train.log")]
    }
    feedline.train(["resume=run", "loader.num_workers=1"])
    assert outcome(Path("run")) == outcome(whole)
    assert all(path.read_bytes().startswith(content) for path, content in kept.items())
    assert [event.step for event in EventAccumulator("run").Reload().Scalars("train/loss")] == list(
        range(1, 16)
    )


def test_a_signal_in_validation(folder, monkeypatch):
    whole = feedline.train([*folder, *RANDOM]).folder
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            "feedline.runtime.distributed.ranks.Ranks.broadcast_buffers",
            lambda *_: signal.raise_signal(signal.SIGINT),
        )
        feedline.train([*folder, *RANDOM, "hydra.run.dir=run"])
    assert rows_of("run/metrics.csv") == []
    feedline.train(["resume=run"])
    assert outcome(Path("run")) == outcome(whole)


@pytest.mark.parametrize("damage", ["cut", "flipped", "missing"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(folder, damage, capsys):
    whole = feedline.train([*folder, *RANDOM]).folder
    train_until([*folder, *RANDOM], 8)
    last = Path("run/checkpoints/last.pt")
    content = bytearray(last.read_bytes())
    content[content.index(checkpoint("run")["model"]["head.weight"].numpy().tobytes())] ^= 1
    last.write_bytes(content[:500] if damage == "cut" else content)
    if damage == "missing":
        last.unlink()
    feedline.train(["resume=run"])
    assert ("The one before it is used" in capsys.readouterr().err) == (damage != "missing")
    assert outcome(Path("run")) == outcome(whole)


@pytest.mark.parametrize("cache", ["auto", "off"])
def test_a_resume_keeps_its_order_with_copied_data_and_another_cache(
    cache, small_shards, monkeypatch
):
    overrides = [
        *write_table(Path("t.csv"), 500),
        *RANDOM,
        "loader.batch_size=50",
        f"loader.cache={cache}",
    ]
    whole = feedline.train(overrides).folder.absolute()
    train_until(overrides, 11)
    Path("scratch").mkdir()
    shutil.move("t.csv", "scratch/copy.csv")
    monkeypatch.chdir("scratch")
    feedline.train(
        [
            "resume=../run",
            "dataset.path=copy.csv",
            f"loader.cache={'off' if cache == 'auto' else 'auto'}",
        ]
    )
    assert outcome(Path("../run")) == outcome(whole)


def test_what_would_change_the_run_is_refused(folder):
    train_until([*folder, *RANDOM], 3)
    refused(["resume=run", "loader.batch_size=7"], "saved as 5, and is now 7")
    refused(["resume=run", "model=cnn"], "saved as mlp, and is now cnn")
    refused(["resume=run", "trainer.max_epoch=4"], "Did you mean trainer.max_epochs?")
    refused([*folder, *RANDOM, "seed=1", "resume=auto", "hydra.run.dir=run"], "seed cannot change")
    refused(["resume=photos"], "is not the folder of a run")
    with RunFolder(Path("run")).held():
        refused(["resume=run"], "Another process")
    shutil.copy("photos/a/001.png", "photos/a/000.png")
    refused(["resume=run"], "The data has changed", "saved")
    assert result_of("run")["status"] == "interrupted"


def test_a_finished_run_is_extended(table, capsys):
    feedline.train([*table, "trainer.max_epochs=2", "hydra.run.dir=run"])
    assert feedline.train(["resume=run"]).steps == 6
    assert feedline.train(["resume=run", "trainer.max_epochs=4"]).steps == 12
    assert "follows the new schedule" in capsys.readouterr().out
    assert [row["epoch"] for row in rows_of("run/metrics.csv")] == ["1", "2", "3", "4"]


def test_resume_auto_needs_a_folder(table, monkeypatch):
    overrides = [*table, "resume=auto", "trainer.max_epochs=1"]
    refused(overrides, "hydra.run.dir")
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    assert (
        feedline.train(overrides).folder
        == feedline.train(overrides).folder
        == Path("outputs/slurm-77")
    )


def test_a_run_of_format_version_1_resumes_and_predicts(small_shards):
    shutil.copytree(ROOT / "tests" / "fixtures" / "version1", ".", dirs_exist_ok=True)
    expected = [float(row["probability_big"]) for row in rows_of("predictions.csv")]
    assert feedline.load_run("run").predict("table.csv")[
        "probability_big"
    ].tolist() == pytest.approx(expected, abs=1e-2)
    result = feedline.train(["resume=run", "dataset.path=table.csv"])
    for row, unbroken in zip(rows_of("run/metrics.csv"), rows_of("unbroken.csv"), strict=True):
        assert float(row["val_loss"]) == pytest.approx(float(unbroken["val_loss"]), rel=1e-3)
    assert result.status == "finished"


@needs_posix
@pytest.mark.parametrize(
    ("name", "moment"),
    [
        ("SIGKILL", "cache/stores/*/image0"),
        ("SIGKILL", "run/checkpoints/*.previous.pt"),
        ("SIGTERM", "run/checkpoints/last.pt"),
        ("SIGUSR2", "run/checkpoints/last.pt"),
    ],
)
def test_a_real_signal(name, moment):
    overrides = [
        *write_folder(Path("d"), count=900),
        *RANDOM,
        "resume=auto",
        "loader.num_workers=2",
    ]
    overrides += [
        "trainer.checkpoint_every=9",
        "trainer.max_epochs=2",
        f"loader.cache={'auto' if name == 'SIGKILL' else 'off'}",
    ]
    process = start(*overrides, "hydra.run.dir=run", start_new_session=True)
    wait_for(lambda: any(Path().glob(moment)), process)
    workers = psutil.Process(process.pid).children()
    number = getattr(signal, name)
    (os.kill if name == "SIGKILL" else os.killpg)(process.pid, number)
    output = finish(process, -number if name == "SIGKILL" else 128 + number)
    assert name == "SIGKILL" or ("To go on: python train.py resume=run" in output and workers)
    assert all(
        one.status() == psutil.STATUS_ZOMBIE for one in psutil.wait_procs(workers, timeout=1)[1]
    )
    feedline.train([*overrides, "hydra.run.dir=run"])
    assert outcome(Path("run")) == outcome(
        feedline.train([*overrides, "hydra.run.dir=whole"]).folder
    )


@needs_posix
def test_a_full_disk_keeps_the_checkpoints(folder):
    import resource

    whole = feedline.train([*folder, *RANDOM]).folder
    train_until([*folder, *RANDOM], 7)
    process = start(
        "resume=run", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000,) * 2)
    )
    output = finish(process, 1)
    assert "Earlier checkpoints are intact" in output
    assert "Traceback" not in output
    feedline.train(["resume=run"])
    assert outcome(Path("run")) == outcome(whole)


@needs_posix
def test_two_ranks_stop_together_and_one_goes_on(table):
    Path("wire.py").write_text(TRIPWIRE)
    # 84 and 21 samples: each side's last batch leaves a rank without any.
    overrides = [
        *table,
        *PLAIN,
        "trainer.loss=wire:loss",
        "split.val=21",
        "loader.batch_size=83",
        "trainer.max_epochs=5",
    ]
    whole = feedline.train(overrides).folder
    Path("trip").write_text("SIGTERM")
    output = finish(
        start(*overrides, "trainer.devices=2", "hydra.run.dir=run"), 128 + signal.SIGTERM
    )
    assert output.count("2 ranks") == 1
    assert 0 < checkpoint("run")["progress"]["step"] < 10
    feedline.train(["resume=run", "trainer.devices=1"])
    assert_close("run", whole)


@needs_posix
def test_torchrun_restarts_after_a_rank_dies(folder):
    Path("wire.py").write_text(TRIPWIRE)
    overrides = [
        *folder,
        *PLAIN,
        "trainer.loss=wire:loss",
        "loader.batch_size=5",
        "trainer.accumulate=2",
    ]
    whole = feedline.train(overrides).folder
    Path("trip").write_text("SIGKILL")
    launcher = [*TORCHRUN, f"--master-port={free_port()}", "--nproc-per-node=2", "--max-restarts=1"]
    output = finish(
        start(
            *overrides,
            "trainer.checkpoint_every=1",
            "resume=auto",
            "hydra.run.dir=run",
            launcher=launcher,
        )
    )
    assert "Resuming after step" in output
    assert_close("run", whole)


def test_two_nodes_of_which_one_has_no_room_for_a_store(table):
    overrides = [*table, *PLAIN, "loader.batch_size=10"]
    whole = feedline.train([*overrides, "loader.cache=off"]).folder
    launcher = [*TORCHRUN, f"--master-port={free_port()}", "--nnodes=2"]
    nodes = [
        start(
            *overrides,
            f"loader.cache_limit={limit}",
            launcher=[*launcher, f"--node-rank={node}"],
            env=os.environ | {"FEEDLINE_CACHE": f"cache{node}"},
        )
        for node, limit in enumerate(["1GB", "1B"])
    ]
    assert ["Best:" in finish(node) for node in nodes] == [True, False]
    (run,) = set(Path("outputs").iterdir()) - {whole}
    assert_close(run, whole)


def test_resume_auto_follows_the_current_path(table):
    overrides = [*table, *RANDOM, "resume=auto"]
    train_until(overrides, 2)
    shutil.copy("table.csv", "scratch.csv")
    train_until([*overrides, "dataset.path=scratch.csv"], 4)
    Path("scratch.csv").unlink()
    assert feedline.train([*overrides, "hydra.run.dir=run"]).status == "finished"


def test_scores_always_belong_to_the_weights_that_are_kept(table):
    overrides = [
        *table,
        "dataset.val_path=table.csv",
        "dataset.test_path=table.csv",
        "trainer.max_epochs=3",
    ]
    feedline.train([*overrides, "trainer.monitor=loss", "hydra.run.dir=run"])
    for lost in (["best"], ["best", "best.previous", "last"]):
        for name in lost:
            Path(f"run/checkpoints/{name}.pt").write_bytes(b"junk")
        result = feedline.train(["resume=run"])
        assert (result.best_epoch, result.metrics["test_loss"]) == (3, result.metrics["val_loss"])
        assert checkpoint("run", "best")["progress"]["epoch"] == 3


def test_a_run_on_objects_that_began_before_pyarrow_21_resumes(monkeypatch):
    samples = [(np.arange(3.0) + index, "ab"[index % 2]) for index in range(20)]
    with monkeypatch.context() as patch:
        # This is the digest that PyArrow 20 gives these samples.
        patch.setattr("feedline.data.loading.fingerprint._examples_digest", lambda *_: "ac953c96")
        feedline.train(["trainer.max_epochs=1", "hydra.run.dir=run"], dataset=samples)
    again = ["resume=run", "trainer.max_epochs=2"]
    assert feedline.train(again, dataset=samples).epochs == 2
    refused(again, "data has changed", dataset=[(values + 1, label) for values, label in samples])
