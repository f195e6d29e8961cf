"""Windows refuses to rename or replace a file that another program has open."""

import errno
import signal
import sys
from pathlib import Path

import pytest
from helpers import checkpoint, result_of, rows_of

import feedline
from feedline.runtime.signals import ask_to_stop

SHORT = ["model=mlp", "trainer.max_epochs=3", "hydra.run.dir=run"]


@pytest.fixture
def held(monkeypatch):
    """For each name, how many more renames of it, or onto it, fail as they do on Windows."""
    refusals, real = {}, Path.replace

    def replace(source, target):
        for path in (source, Path(target)):
            if path.exists() and refusals.get(path.name, 0) > 0:
                refusals[path.name] -= 1
                raise PermissionError(errno.EACCES, "Access is denied", str(source))
        return real(source, target)

    monkeypatch.setattr(Path, "replace", replace)
    monkeypatch.setattr("feedline.files.writing._BRIEF_SECONDS", 0)
    return refusals


def epochs_in(file):
    return [row["epoch"] for row in rows_of(file)]


@pytest.mark.parametrize("refusals", [1, 3])
def test_metrics_are_written_at_the_next_chance(table, held, capsys, refusals):
    held["metrics.csv"] = refusals
    feedline.train([*table, *SHORT])
    assert capsys.readouterr().err.count("open in another program") == 1
    assert epochs_in("run/metrics.csv") == ["1", "2", "3"]
    assert list(Path("run").glob("*feedline*")) == []


def test_what_stays_open_to_the_end_is_written_beside_it(cli, table, held):
    held.update({"metrics.csv": 99, "metrics.feedline-1.csv": 99, "result.json": 99})
    result = feedline.train([*table, *SHORT])
    assert epochs_in("run/metrics.feedline-2.csv") == ["1", "2", "3"]
    assert (result.status, result_of("run")["status"]) == ("finished", "interrupted")
    assert "finished" in cli("runs", "run")[1]

    assert cli("predict", "run=run", "input=table.csv")[0] == 0
    held["predictions.csv"] = 1
    status, output = cli("predict", "run=run", "input=table.csv")
    assert (status, "is in predictions.feedline-1.csv" in output) == (1, True), output
    assert rows_of("predictions.feedline-1.csv") == rows_of("predictions.csv")

    held.clear()
    feedline.train(["resume=run"])
    assert (epochs_in("run/metrics.csv"), result_of("run")["status"]) == (list("123"), "finished")
    assert list(Path("run").glob("*feedline*")) == []


def test_a_checkpoint_waits_for_its_reader(table, held, monkeypatch):
    held.update({"last.pt": 2, "last.previous.pt": 1})
    feedline.train([*table, *SHORT])
    assert checkpoint("run", "last.previous")["progress"]["epoch"] == 2
    assert set(held.values()) == {0}

    held["last.pt"] = 1
    monkeypatch.setattr("feedline.runs.checkpoints._READER_WAIT_SECONDS", 0)
    with pytest.raises(feedline.FeedlineError, match="Close that program"):
        feedline.train(["resume=run", "trainer.max_epochs=4"])
    assert checkpoint("run")["progress"]["epoch"] == 3


def test_a_sweep_with_open_files(cli, table, held):
    sweep = ["train", "-m", *table, "model=mlp", "hydra.sweep.dir=s"]
    cli(*sweep, "trainer.max_steps=1")
    held.update({"summary.csv": 1, "0_run": 99})
    status, output = cli(*sweep, "trainer.max_steps=2")
    assert (status, "Close what has a file in it open" in output) == (1, True), output
    assert [row["run"] for row in rows_of("s/summary.feedline-1.csv")] == ["0_run"]


def test_no_signal_is_sent_on_windows_where_it_would_kill(monkeypatch):
    sent = []
    with monkeypatch.context() as patch:
        patch.setattr("os.kill", lambda *arguments: sent.append(arguments))
        patch.setattr(sys, "platform", "win32")
        ask_to_stop([12345], signal.SIGINT)
    assert sent == []
