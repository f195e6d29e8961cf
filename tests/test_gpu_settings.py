"""What a run chooses, and what it says, on a pretended GPU."""

import multiprocessing

import numpy as np
import pytest
import torch
from helpers import checkpoint, epoch, refusal, refused
from pretended_device import PretendedDevice, pretending
from torch import nn

import feedline
from feedline.doctor.examples import Example
from feedline.runtime.devices import explained_torch_errors, torch_settings
from feedline.runtime.workers import forks
from feedline.training.setup.precision import fastest_precision

ONE_STEP = ["trainer.max_steps=1", "loader.batch_size=8"]
CUDA = torch.device("cuda", 0)


def train_on(example, *overrides, **objects):
    settings = [*ONE_STEP, *example.overrides, *overrides]
    return feedline.train(settings, dataset=example.source(20), **objects)


@pytest.mark.parametrize(
    ("model", "capability", "precision"),
    [
        (nn.Conv2d(3, 3, 3), (9, 0), "bf16"),
        (nn.Conv2d(3, 3, 3), (7, 5), "fp16"),
        (nn.Conv2d(3, 3, 3), (6, 1), "fp32"),
        (nn.Linear(256, 256), (9, 0), "fp32"),
        (nn.Linear(4096, 4096, device="meta"), (9, 0), "bf16"),
        (nn.ModuleList([nn.Conv2d(3, 3, 3), nn.GRU(3, 3)]), (9, 0), "fp32"),
    ],
)
def test_16_bits_only_where_they_gain(model, capability, precision):
    with pretending("cuda", capability):
        assert fastest_precision(model, CUDA, has_classes=True) == precision


@pytest.mark.parametrize(
    ("example", "overrides", "precision", "head_type"),
    [
        (Example("regression", "table"), [], "fp32", torch.float32),
        (Example("regression", "table"), ["trainer.precision=bf16"], "bf16", torch.float32),
        (Example("regression", "image"), ["model=cnn", "model.width=2"], "bf16", torch.float32),
        (Example("multilabel", "image"), ["model=cnn", "model.width=2"], "bf16", torch.bfloat16),
    ],
)
def test_values_and_all_scores_are_computed_in_fp32(example, overrides, precision, head_type):
    types = {}

    def note_type(module, inputs, outputs):
        if hasattr(module, "head"):
            scores = outputs["members"] if isinstance(outputs, dict) else outputs
            types.setdefault(module.training, set()).add(scores.dtype)

    with pretending("cuda"), nn.modules.module.register_module_forward_hook(note_type):
        result = train_on(example, *overrides)
    assert checkpoint(result.folder)["config"]["trainer"]["precision"] == precision
    assert types == {True: {head_type}, False: {torch.float32}}
    assert "forward" not in vars(result.model.head)


def test_a_users_model_stays_in_fp32():
    model = nn.Sequential(nn.Conv2d(3, 3, 32), nn.Flatten())
    with pretending("cuda"):
        result = train_on(Example("classification", "image"), model=model)
    assert checkpoint(result.folder)["config"]["trainer"]["precision"] == "fp32"


def test_a_head_in_fp32_is_compiled_once(monkeypatch):
    graphs, compile_with = [], torch.compile

    def backend(graph, _):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda model, **_: compile_with(model, backend=backend))
    settings = ["model=mlp", "trainer.compile=true", "trainer.precision=bf16", "trainer.device=cpu"]
    train_on(Example("regression", "array"), *settings, "trainer.max_steps=4")
    assert len(graphs) == 1


@pytest.mark.skipif(not hasattr(torch.backends, "python_native"), reason="an older torch")
def test_no_operator_needs_a_compiler():
    def routes_in_python():
        return "_native" in torch._C._dispatch_dump("aten::bmm")

    before = routes_in_python()
    with torch_settings(1, deterministic=False):
        assert not routes_in_python()
    assert routes_in_python() == before


@pytest.mark.parametrize(("lengths", "tunes"), [([5], True), (range(1, 41), False)])
def test_cudnn_tunes_only_for_shapes_that_come_again(lengths, tunes):
    samples = [(np.ones((lengths[at % len(lengths)], 2)), at % 2) for at in range(40)]
    settings = ["loader.batch_size=2", "trainer.max_epochs=1"]
    tuning = []

    def loss(outputs, targets):
        tuning.append(torch.backends.cudnn.benchmark)
        return nn.functional.cross_entropy(outputs, targets)

    with pretending("cuda"):
        feedline.train(settings, dataset=samples, collate_fn=feedline.pad_collate, loss=loss)
    assert (tuning[0], tuning[-1]) == (True, tunes)


class OnDevice:
    def __init__(self, gives_them=True):
        self.values, self.gives_them = torch.arange(40.0).reshape(20, 2).cuda(), gives_them

    def __len__(self):
        return 20

    def __getitem__(self, index):
        values = self.values[index]
        return (values if self.gives_them else values.cpu()), index % 2


@pytest.mark.parametrize("collate_fn", [None, torch.utils.data.default_collate])
def test_a_dataset_on_the_gpu_is_read_without_workers(collate_fn, capsys):
    settings = ["loader.num_workers=2", "split.val=0", "trainer.device=cuda"]
    with (
        pretending("cuda"),
        feedline.load(settings, dataset=OnDevice(), collate_fn=collate_fn) as data,
    ):
        ids, inputs, _ = epoch(data.train)
        assert inputs.is_cuda and inputs[:, 0].tolist() == [2 * at for at in ids]
        assert not multiprocessing.active_children()
    assert "read without workers" in capsys.readouterr().out


def test_a_worker_that_uses_the_gpu_gets_a_message():
    if not forks():
        pytest.skip("a spawned worker may use the GPU")
    with pretending("cuda"):
        hidden = OnDevice(gives_them=False)
        refusal(["loader.num_workers=1"], "uses the GPU", "loader.num_workers=0", dataset=hidden)


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        (
            "no kernel image is available for execution on the device",
            ["no kernels for cuda:0, the Pretended GPU, which is sm_61", "sm_80, sm_90"],
        ),
        (
            "CUDA-capable device(s) is/are busy or unavailable",
            ["are busy", "trainer.device=cuda:N"],
        ),
    ],
)
def test_a_gpu_that_cannot_compute(table, cause, expected, monkeypatch):
    def fail(*_):
        raise RuntimeError(f"CUDA error: {cause}\nFor debugging consider CUDA_LAUNCH_BLOCKING=1")

    monkeypatch.setattr(PretendedDevice, "_check_use", fail)
    with pretending("cuda", capability=(6, 1)):
        assert "debugging" not in refused(table, *expected, "trainer.device=cpu")


def test_an_operation_that_cannot_be_repeated_is_named(table):
    def loss(outputs, targets):
        if outputs.requires_grad:
            torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))
        return outputs.mean()

    settings = [*table, "trainer.deterministic=true", "trainer.device=cpu"]
    refused(settings, "uses put_", "trainer.deterministic=false", loss=loss)


def test_lbfgs_trains_in_fp16(table):
    settings = ["model=mlp", "model.hidden=[]", "optimizer.name=lbfgs", "optimizer.lr=0.1"]
    settings += ["trainer.precision=fp16", "loader.batch_size=84", "trainer.max_epochs=2"]
    assert feedline.train([*table, *settings]).metrics["val_auc"] > 0.8


def test_compiling_without_triton_is_a_message():
    from torch._inductor.exc import TritonMissing

    with (
        pytest.raises(feedline.FeedlineError, match="on a GPU, Triton"),
        explained_torch_errors(compiles=True),
    ):
        raise TritonMissing(None)
