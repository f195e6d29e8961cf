"""A batch that does not fit is taken in parts, or else the message says what to change."""

import copy
import errno
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from helpers import checkpoint, finish, refusal, refused, rows_of, start
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import feedline
from feedline.data.loading.loader import Batch
from feedline.nn.micro_batches import MicroBatches
from feedline.runtime.distributed.ranks import Ranks
from feedline.runtime.memory import is_out_of_memory
from feedline.training.setup.build import set_up
from feedline.training.setup.trial import shrink_to_fit

NET = '''
import os
import torch
from torch import nn

class Net(nn.Sequential):
    """It needs more memory than any machine has for over ROOM samples, if that file exists."""

    def __init__(self, norm=False):
        middle = nn.BatchNorm1d(8) if norm else nn.Tanh()
        super().__init__(nn.Linear(3, 8), middle, nn.Linear(8, 2))

    def forward(self, rows):
        name = "ROOM" + os.environ.get("RANK", "")
        if os.path.exists(name) and len(rows) > int(open(name).read()):
            torch.empty(2**60, dtype=torch.uint8)
        return super().forward(rows)
'''
PLAIN = ["model=python", "model.factory=net:Net", "trainer.max_epochs=2", "trainer.device=cpu"]


@pytest.fixture
def settings(table):
    Path("net.py").write_text(NET)
    return [*table, *PLAIN]


def leave_room_for(samples, rank=""):
    Path(f"ROOM{rank}").write_text(str(samples))


def assert_same_run(folder, other):
    torch.testing.assert_close(checkpoint(folder)["model"], checkpoint(other)["model"])
    rows, other_rows = (rows_of(Path(run, "metrics.csv")) for run in (folder, other))
    for row, other_row in zip(rows, other_rows, strict=True):
        for name in ("step", "train_loss", "val_loss", "val_auc"):
            assert float(row[name]) == pytest.approx(float(other_row[name]), rel=1e-5)


@pytest.mark.parametrize("more", [[], ["trainer.accumulate=2", "trainer.clip_grad_norm=0.1"]])
def test_the_default_batch_is_split_and_the_result_stays(settings, more, capsys):
    whole = feedline.train([*settings, *more]).folder
    predictions = feedline.load_run(whole).predict("table.csv")
    leave_room_for(5)
    split = feedline.train([*settings, *more]).folder
    assert capsys.readouterr().err.count("in parts of 4") == 1
    assert checkpoint(split)["config"]["loader"]["batch_size"] == 32
    assert_same_run(split, whole)
    in_parts = feedline.load_run(split).predict("table.csv")
    assert np.allclose(in_parts["probability_big"], predictions["probability_big"], atol=1e-5)


def test_a_resumed_run_still_knows_that_its_batch_was_the_default(settings):
    folder = feedline.train(settings).folder
    leave_room_for(5)
    assert feedline.train([f"resume={folder}", "trainer.max_epochs=3"]).epochs == 3


def test_a_chosen_batch_is_kept_and_the_remedy_works(settings):
    settings += ["loader.batch_size=30"]
    whole = feedline.train(settings).folder
    leave_room_for(20)
    expected = "The host ran out of memory on a batch of 30 samples", "trainer.micro_batch_size=15"
    assert "\n" not in refused([*settings, "hydra.run.dir=run"], *expected)
    feedline.train(["resume=run", "trainer.micro_batch_size=15"])
    assert_same_run("run", whole)


@pytest.mark.parametrize(("room", "norm", "least"), [(0, False, 1), (1, True, 2)])
def test_parts_have_a_least_size(settings, room, norm, least):
    leave_room_for(room)
    refused([*settings, f"+model.norm={norm}"], f"Not even {least} at a time will fit")


def test_batch_norm_is_never_given_one_sample_at_a_time(settings):
    refused([*settings, "+model.norm=true", "trainer.micro_batch_size=1"], "BatchNorm", "2 or more")


@pytest.mark.parametrize(("state_fits", "size"), [(True, 4), (False, None)])
def test_a_rehearsal_leaves_only_the_size(settings, state_fits, size, monkeypatch):
    cpu = torch.device("cpu")
    with feedline.load([*settings, "+model.norm=true"]) as data:
        step = set_up(data, cpu, Ranks(), None, may_split=True).step
        batch = next(data.train.batches())
    before = copy.deepcopy(step.forward.model.state_dict())
    leave_room_for(5)
    if not state_fits:
        monkeypatch.setattr(torch, "empty_like", lambda _: np.empty(2**60, np.uint8))
    micro_batches = MicroBatches(None)
    shrink_to_fit(micro_batches, step.forward, step.task, batch)
    assert micro_batches.size == size
    torch.testing.assert_close(step.forward.model.state_dict(), before, rtol=0, atol=0)


def test_each_rank_finds_its_own_parts(settings):
    whole = feedline.train(settings).folder
    leave_room_for(3, rank=1)
    finish(start(*settings, "trainer.devices=2", "hydra.run.dir=run"))
    assert_same_run("run", whole)


@given(st.integers(1, 40), st.integers(1, 50))
def test_parts_have_each_sample_once_and_in_order(count, size):
    ids = torch.arange(count)
    batch = Batch({"a": ids, "b": (ids + 1,)}, ids.tolist(), ids, count, count, ids, None, ids)
    parts = MicroBatches(size).map(lambda part: part, batch)
    shares = [part.share for part in parts]
    assert max(shares) <= size and max(shares) - min(shares) <= 1
    assert [target for part in parts for target in part.targets] == ids.tolist()
    for part in parts:
        columns = (
            part.inputs["a"],
            part.inputs["b"][0] - 1,
            part.ids,
            part.sizes,
            part.exact_targets,
        )
        assert all(column.tolist() == part.targets for column in columns)


@pytest.mark.parametrize("inputs", [(torch.ones(9), torch.ones(4)), ["a", "b", "c", "d"]])
def test_inputs_without_a_row_for_each_sample_are_never_cut(inputs):
    def too_large(_):
        raise torch.OutOfMemoryError

    batch = Batch(inputs, torch.ones(4), torch.arange(4), 4, 4)
    with pytest.raises(feedline.FeedlineError, match=r"batch of 4 samples\. It cannot be split"):
        MicroBatches(None).map(too_large, batch)
    with pytest.raises(feedline.FeedlineError, match="cannot split this batch"):
        MicroBatches(2).map(too_large, batch)


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: torch.empty(2**60, dtype=torch.uint8),
        lambda: np.empty(2**60, np.uint8),
        lambda: cv2.resize(np.zeros((2, 2, 4)), (2**28, 2**28)),
    ],
)
def test_each_library_that_runs_out_of_memory_is_understood(allocate):
    with pytest.raises(Exception) as caught:
        allocate()
    assert is_out_of_memory(caught.value)


@pytest.mark.parametrize(
    ("error", "place"),
    [
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."), "device"),
        (
            RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`"),
            "device",
        ),
        (RuntimeError("FIND was unable to find an engine to execute this computation"), "device"),
        (RuntimeError("MPS backend out of memory (MPS allocated: 8.9 GB)"), "device"),
        (OSError(errno.ENOMEM, "Cannot allocate memory"), "host"),
    ],
)
def test_a_model_that_does_not_fit_at_all(table, error, place):
    def build() -> nn.Module:
        raise error

    refused(table, f"The {place} ran out of memory. A smaller model", model=build)


def test_a_loss_that_never_fits(table):
    def too_large(*_):
        raise torch.OutOfMemoryError

    refused(table, "The device ran out of memory on a batch of 21", "bf16", loss=too_large)


def test_a_checkpoint_that_does_not_fit_is_not_taken_for_damaged(settings, monkeypatch):
    folder = feedline.train(settings).folder
    monkeypatch.setattr(torch, "load", lambda *_, **__: torch.empty(2**60, dtype=torch.uint8))
    refused([f"resume={folder}"], "last.pt does not fit")
    assert (folder / "checkpoints" / "last.pt").exists()


class Greedy:
    def __len__(self):
        return 300

    def __getitem__(self, index):
        return np.ones(2**57 if index == 1 else 2), index % 2


@pytest.mark.parametrize("workers", [0, 1])
def test_data_that_does_not_fit(workers):
    refusal([f"loader.num_workers={workers}"], "The host ran out of memory", dataset=Greedy())
