"""Slurm, submitit, NCCL's errors, and searches that several processes share."""

import os
import pickle
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from helpers import checkpoint, finish, needs_posix, refused, result_of, rows_of, start, write_file
from submitit import JobEnvironment
from submitit.core.utils import DelayedSubmission
from test_resume import TORCHRUN, free_port

import feedline
from feedline.config import compose
from feedline.runtime.cluster import check_slurm_tasks
from feedline.runtime.distributed import launch
from feedline.runtime.distributed.failures import PeerEnded, explain_connection_error
from feedline.runtime.distributed.ranks import Ranks
from feedline.sweeps.search import _draw, _fixed_and_searched
from feedline.sweeps.study import StoredStudy
from feedline.sweeps.sweep import _train, run_job
from feedline.training.step import TrainingStep

BATCH_SCRIPT = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4", "SLURM_PROCID": "0"}
SRUN = BATCH_SCRIPT | {"SLURM_STEP_NUM_TASKS": "4"}
SEARCH = [
    *("-m", "model=mlp", "trainer.max_epochs=3", "trainer.device=cpu", "hydra.sweep.dir=s"),
    *("hydra/sweeper=optuna", "optimizer.lr=interval(0.01,0.02)"),
]
# A loss that fails once, on rank 1 alone, while rank 0 waits for its gradients.
FAILS_ONCE = """
import os, torch
calls = 0
def loss(outputs, targets):
    global calls
    calls += torch.is_grad_enabled()
    if calls == 2 and os.environ["RANK"] == "1":
        calls += 1
        raise ZeroDivisionError("rank 1 alone")
    return torch.nn.functional.cross_entropy(outputs, targets)
"""


def set_environment(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    "variables",
    [BATCH_SCRIPT, SRUN | {"SLURM_STEP_NUM_TASKS": "1"}, SRUN | {"SLURM_PTY_PORT": "1"}],
)
def test_a_single_process_trains_however_many_tasks_slurm_allows(table, monkeypatch, variables):
    set_environment(monkeypatch, variables)
    assert feedline.train([*table, "model=mlp", "trainer.max_steps=1"]).status == "finished"


def test_tasks_side_by_side_do_not_train_alone_in_silence(table, monkeypatch, caplog):
    set_environment(monkeypatch, SRUN)
    refused(table, "4 tasks, and each would train alone")
    refused([*table, "trainer.devices=2"], "each would train alone")
    set_environment(monkeypatch, {"RANK": "0", "WORLD_SIZE": "8", "GROUP_WORLD_SIZE": "4"})
    check_slurm_tasks()
    assert caplog.text == ""
    monkeypatch.setenv("GROUP_WORLD_SIZE", "1")
    check_slurm_tasks()
    assert "--nnodes=4" in caplog.text


@pytest.mark.parametrize(
    ("cause", "remedies"),
    [
        ("Error while creating shared memory segment /dev/shm/nccl-x", ["--shm-size"]),
        ("Bootstrap : no socket interface found", ["NCCL_SOCKET_IFNAME"]),
        ("Cuda failure 'peer access is not supported'", ["NCCL_P2P_DISABLE"]),
        ("Duplicate GPU detected", ["CUDA_VISIBLE_DEVICES"]),
        ("Multiple Ranks are using the same GPU/Partition.", ["CUDA_VISIBLE_DEVICES"]),
        ("", ["--shm-size", "NCCL_SOCKET_IFNAME", "NCCL_P2P_DISABLE"]),
        # torch's own words for every system error name sockets, and so point to nothing.
        (
            "ncclSystemError: System call (e.g. socket, malloc) or external library call failed",
            ["--shm-size", "NCCL_SOCKET_IFNAME", "NCCL_P2P_DISABLE"],
        ),
    ],
)
def test_each_error_of_nccl_has_its_remedy(cause, remedies):
    failure = explain_connection_error(dist.DistBackendError(f"NCCL error in: x.cpp\n{cause}"))
    said, _, tried = str(failure).partition("What to try:\n")
    assert cause in said
    for line, remedy in zip(tried.splitlines(), [*remedies, "NCCL_DEBUG"], strict=True):
        assert remedy in line


def test_a_lost_rank_gives_way_to_its_cause():
    lost = explain_connection_error(RuntimeError("[gloo/pair.cc] Connection closed by peer"))
    cause = explain_connection_error(dist.DistStoreError("Timed out waiting for clients"))
    assert (type(lost), explain_connection_error(RuntimeError("mat1 and mat2"))) == (
        PeerEnded,
        None,
    )
    with pytest.raises(feedline.FeedlineError, match="Timed out waiting"):
        launch._raise_root_cause([lost, cause], None)


def test_a_run_that_cannot_connect_keeps_its_folder_and_the_error(table, monkeypatch):
    def wrap(*_, **__):
        set_environment(monkeypatch, {"RANK": "0", "WORLD_SIZE": "2"})
        raise dist.DistBackendError("NCCL error: unhandled system error")

    monkeypatch.setattr(Ranks, "wrap", wrap)
    monkeypatch.setattr("feedline.runtime.distributed.failures.SHARED_MEMORY", Path.cwd())
    size = f"has {shutil.disk_usage('.').total >> 20:,} MiB"
    message = refused([*table, "model=mlp", "hydra.run.dir=run"], "unhandled system error", size)
    assert (result_of("run")["status"], result_of("run")["error"]) == ("failed", message)
    assert message in Path("run/train.log").read_text()


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_without_nccl_gradients_get_a_gloo_group_of_their_own(device, monkeypatch):
    monkeypatch.setattr(dist, "is_nccl_available", lambda: False)
    monkeypatch.setattr("feedline.runtime.distributed.ranks._new_group", lambda name, _: [name])
    assert Ranks(count=2, _group="shared")._new_gradient_group(torch.device(device)) == ["gloo"]


class Resumable:
    """What submitit needs of a job to requeue it, as Hydra's launcher has it."""

    def __call__(self): ...

    def checkpoint(self):
        return DelayedSubmission(self)


@pytest.fixture
def slurm_job(monkeypatch):
    """Puts submitit's handlers in place, and has each step send the signals that a test lists."""
    # It notes the request, and that the save has come before it.
    write_file("bin/scontrol", '#!/bin/sh\necho "$@" s/0_run/checkpoints/l*.pt >> requests\n')
    Path("bin/scontrol").chmod(0o755)
    variables = {"SUBMITIT_EXECUTOR": "slurm", "SUBMITIT_FOLDER": ".", "SLURM_JOB_ID": "7"}
    set_environment(monkeypatch, variables | {"PATH": f"{Path('bin').absolute()}:{os.defpath}"})
    real_step, pending = TrainingStep.__call__, []

    def step(*arguments, **keywords):
        while pending:
            signal.raise_signal(pending.pop(0))
        return real_step(*arguments, **keywords)

    def begin(signals, requeues):
        submission = DelayedSubmission(Resumable())
        submission.set_timeout(0, requeues)
        JobEnvironment()._handle_signals(JobEnvironment().paths, submission)
        pending.extend(getattr(signal, name) for name in signals)

    monkeypatch.setattr(TrainingStep, "__call__", step)
    numbers = (signal.SIGTERM, signal.SIGCONT, signal.SIGUSR2)
    handlers = {number: signal.getsignal(number) for number in numbers}
    yield begin
    for number, handler in handlers.items():
        signal.signal(number, handler)


def run_job_as_submitit_does(table):
    """Its process has the job alone, without the signal handler of the sweep around it."""
    overrides = [*table, "model=mlp", "trainer.max_epochs=2", "hydra.sweep.dir=s"]
    _, (result,) = compose.sweep(
        overrides, Path, lambda job: run_job(job, _train, trusts_all=False)
    )
    return result


@needs_posix
@pytest.mark.parametrize("signals", [["SIGUSR2"], ["SIGTERM", "SIGUSR2"], ["SIGTERM"]])
def test_a_submitit_job_saves_is_requeued_and_resumes(
    table, slurm_job, monkeypatch, capsys, signals
):
    # After SIGTERM alone, Slurm's SIGUSR2 comes while the job waits for it.
    clock = SimpleNamespace(sleep=lambda _: signal.raise_signal(signal.SIGUSR2))
    monkeypatch.setattr("feedline.runtime.cluster.time", clock)
    slurm_job(signals, requeues=1)
    with pytest.raises(SystemExit):
        run_job_as_submitit_does(table)
    assert Path("requests").read_text() == "requeue 7 s/0_run/checkpoints/last.pt\n"
    assert run_job_as_submitit_does(table).status == "finished"
    assert "Resuming after step 1," in capsys.readouterr().out


@needs_posix
def test_a_job_with_no_requeue_left_is_saved_and_does_not_fail(table, slurm_job):
    slurm_job(["SIGUSR2"], requeues=0)
    assert run_job_as_submitit_does(table).status == "interrupted"
    assert (checkpoint("s/0_run")["progress"]["step"], Path("requests").exists()) == (1, False)


@pytest.mark.parametrize(
    ("setting", "requeues"),
    [("seed=0", 3), ("hydra.launcher.max_num_timeout=0", 0), ("experiment=never", 0)],
)
def test_slurm_requeues_unless_the_user_says_otherwise(cli, table, monkeypatch, setting, requeues):
    yaml = "# @package _global_\nhydra: {launcher: {max_num_timeout: 0}}"
    write_file("conf/experiment/never.yaml", yaml)

    def executor(slurm_max_num_timeout, **_):
        raise feedline.FeedlineError(f"{slurm_max_num_timeout} requeues")

    monkeypatch.setattr("submitit.AutoExecutor", executor)
    _, output = cli("train", "-m", *table, "hydra/launcher=submitit_slurm", setting)
    assert f"Error: {requeues} requeues" in output


def test_a_search_goes_on_after_a_kill_in_the_middle_of_a_write(monkeypatch):
    monkeypatch.setattr("feedline.sweeps.study._STALE_LOCK_SECONDS", 0.05)
    _, space = _fixed_and_searched(["a=interval(0,1)", "b=int(interval(1,9))", "c=x,y"])
    drawn = _draw(StoredStudy(Path()), 0, space, 0)
    journal = Path("study.journal")
    journal.write_bytes(journal.read_bytes()[:-20])
    Path("study.journal.lock").touch()
    again = _draw(StoredStudy(Path()), 0, space, 0)
    assert (again["a"], again["b"], again["c"] in "xy") == (drawn["a"], drawn["b"], True)
    assert [trial.params for trial in StoredStudy(Path()).study.trials] == [again]
    assert not Path("study.journal.lock").exists()


@needs_posix
@pytest.mark.parametrize("name", ["study.journal", "study.db"])
def test_a_study_that_is_damaged_or_a_link_is_refused(name):
    write_file("notes.txt", "one\ntwo\nthree")
    Path(name).symlink_to("notes.txt")
    with pytest.raises(feedline.FeedlineError, match="no ordinary file"):
        StoredStudy(Path())
    Path("notes.txt").replace(name)
    with pytest.raises(feedline.FeedlineError, match=f"{name} cannot be read"):
        StoredStudy(Path())
    assert Path(name).read_text() == "one\ntwo\nthree"


def statuses():
    return [row["status"] for row in sorted(rows_of("s/summary.csv"), key=lambda row: row["run"])]


def search_that_lags_at_epoch_2(trial_count):
    """Leaves the first trials for the search to run. No accuracy reaches the others' scores."""
    Path("s").mkdir()
    study = StoredStudy(Path("s")).study
    for _ in range(trial_count):
        study.ask()
    for _ in range(3):
        trial = study.ask()
        trial.report(2.0, step=2)
        study.tell(trial, 2.0)
    return [*SEARCH, f"hydra.sweeper.n_trials={trial_count}"]


def test_the_ranks_of_trainer_devices_get_the_pruner(cli, table, monkeypatch):
    def launch_one_rank_here(function, job, *_, **__):
        set_environment(monkeypatch, {"RANK": "0", "WORLD_SIZE": "1"})
        return pickle.loads(pickle.dumps(function))(job)

    monkeypatch.setattr("feedline.training.run.launch", launch_one_rank_here)
    status, output = cli("train", *search_that_lags_at_epoch_2(1), *table, "trainer.devices=2")
    assert (status, statuses()) == (0, ["pruned"]), output


def test_a_search_under_torchrun_prunes_and_outlives_a_failure_on_one_rank(table):
    Path("wire.py").write_text(FAILS_ONCE)
    launcher = [*TORCHRUN, f"--master-port={free_port()}", "--nproc-per-node=2"]
    overrides = [*search_that_lags_at_epoch_2(2), *table, "trainer.loss=wire:loss"]
    output = finish(start(*overrides, launcher=launcher), 1)
    assert statuses() == ["failed", "pruned"], output
    failed, pruned = sorted(Path("s").glob("[01]_*"))
    assert "Rank 1: rank 1 alone" in (failed / "train.log").read_text()
    assert (result_of(pruned)["epochs"], output.count("The sweep is in")) == (2, 1)
