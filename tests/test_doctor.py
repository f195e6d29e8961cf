"""`feedline doctor`, on the CPU and on a pretended GPU with planted faults."""

import json
from pathlib import Path

import psutil
import pytest
import torch
from helpers import needs_posix, write_file
from pretended_device import pretending
from torch.optim.optimizer import register_optimizer_step_pre_hook

from feedline.doctor import hardware, libraries, models, ranks
from feedline.doctor.examples import Example
from feedline.runtime import machine

GPU = torch.device("cuda", 0)


@pytest.fixture
def few_samples(monkeypatch):
    monkeypatch.setattr(models, "_SAMPLES", 32)


@pytest.fixture
def one_model(monkeypatch, few_samples):
    monkeypatch.setattr(models, "examples", lambda: [Example("regression", "table")])
    monkeypatch.setattr(models, "bundled_models", list)


@pytest.fixture
def no_models(monkeypatch):
    monkeypatch.setattr(models, "check_models", lambda _: [])


def test_a_fit_machine_trains_each_model_and_leaves_nothing(cli, few_samples):
    status, output = cli("doctor", "trainer.device=cpu", "--json")
    report = json.loads(output)
    assert (status, report["fit"]) == (0, True)
    by_check = {finding["check"]: finding for finding in report["findings"]}
    assert by_check["Libraries"]["details"]["torch"].startswith(torch.__version__.split("+")[0])
    assert {"System", "Extras", "Host", "Cache", "Device"} < by_check.keys()
    trainings = [one["details"] for one in report["findings"] if one["check"] == "Training"]
    assert {one["model"] for one in trainings} == {
        "text",
        "fusion",
        "cnn",
        "detector",
        "forecaster",
        "gnn",
        "mlp",
        "sequence",
        "table",
        "unet",
    }
    assert all(one["samples_per_second"] > 0 for one in trainings)
    assert [path.name for path in Path().rglob("*")] == ["cache"]


def test_a_sound_gpu_agrees_with_the_cpu(cli, one_model):
    write_file("conf/model/table.yaml", "members: broken")
    with pretending("cuda", free_bytes=10**9):
        status, output = cli("doctor")
    assert status == 0
    assert "cuda:0, Pretended GPU, 10 GB, 1 GB free\n" in output
    assert "Another program holds its memory" in output
    assert "losses differ by 0.00%, predictions by 0.00%" in output


def wrong_gradients(optimizer, *_):
    for parameter in optimizer.param_groups[0]["params"][::2]:
        if parameter.is_cuda:
            parameter.grad.neg_()


def wrong_predictions(module, inputs, outputs):
    is_affected = hasattr(module, "head") and not module.training and outputs.is_cuda
    return outputs + 0.1 if is_affected else None


def no_kernel(module, inputs):
    if module.training and inputs[0].is_cuda:
        raise RuntimeError("cuDNN error: CUDNN_STATUS_NOT_INITIALIZED")


@pytest.mark.parametrize(
    ("plant", "expected"),
    [
        (lambda: register_optimizer_step_pre_hook(wrong_gradients), "loss"),
        (lambda: torch.nn.modules.module.register_module_forward_hook(wrong_predictions), "predic"),
        (lambda: torch.nn.modules.module.register_module_forward_pre_hook(no_kernel), "CUDNN_"),
    ],
)
def test_a_gpu_that_computes_wrongly_fails(one_model, plant, expected):
    with pretending("cuda"), plant():
        (finding,) = models.check_models(GPU)
    assert finding.status == "failed" and expected in finding.summary
    assert "trainer.device=cpu" in finding.remedy


def test_a_device_that_is_absent(cli):
    with pretending("mps"):
        status, output = cli("doctor", "trainer.device=cuda")
    assert status == 1
    assert "Or use trainer.device=cpu" in output and "For a bug report" in output
    assert "Did you mean cuda?" in cli("doctor", "trainer.device=cudaa")[1]


def test_a_library_that_does_not_load_ends_the_checks(cli, monkeypatch):
    Path("broken.py").write_text("raise RuntimeError('operator torchvision::nms does not exist')")
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(libraries, "_COMPILED_MODULES", ["broken"])
    status, output = cli("doctor")
    assert status == 1
    assert "nms does not exist" in output and "new environment" in output and "Host" not in output


def test_libraries_of_the_wrong_version(monkeypatch):
    for name, version in (("tqdm", "1.0"), ("timm", "0.1")):
        Path(f"old/{name}-{version}.dist-info").mkdir(parents=True)
        Path(f"old/{name}-{version}.dist-info/METADATA").write_text(f"Version: {version}\n")
    monkeypatch.syspath_prepend("old")
    _, required, extras = libraries.check_libraries()
    assert (required.status, extras.status) == ("failed", "warning")
    assert required.summary.startswith("tqdm is 1.0, but must be >=")
    assert extras.remedy.startswith('pip install "timm>=')


def test_a_cache_that_cannot_be_written_and_a_small_shared_memory(monkeypatch):
    Path("cache").write_text("a file")
    monkeypatch.setattr(machine, "SHARED_MEMORY", Path())
    monkeypatch.setattr(hardware, "_LEAST_SHARED_MEMORY", 2**62)
    _, shared, cache = hardware.check_host(has_several_gpus=True)
    assert "--shm-size" in shared.remedy and "FEEDLINE_CACHE" in cache.remedy
    _, shared, _ = hardware.check_host(has_several_gpus=False)
    assert shared.status == "ok"


@needs_posix
@pytest.mark.parametrize(
    ("script", "kind", "status", "expected"),
    [
        ("echo '580.1, NVIDIA H100'", "cuda", "ok", "580.1, with a torch"),
        ("echo '470.1, Tesla K80'", "mps", "failed", "Tesla K80, which torch does not use"),
        ("echo 'Driver/library version mismatch'; exit 18", "cuda", "failed", "version mismatch"),
    ],
)
def test_the_driver(script, kind, status, expected, monkeypatch):
    Path("nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()))
    with pretending(kind):
        (finding,) = hardware.check_driver()
    assert finding.status == status and expected in finding.summary
    assert (finding.remedy is None) == (status == "ok")


def test_several_processes_are_tried(cli, no_models, monkeypatch):
    monkeypatch.setattr(ranks, "_SECONDS_TO_START", 240)
    status, output = cli("doctor", "trainer.device=cpu", "trainer.devices=2")
    assert status == 0 and "2 processes on cpu train together" in output


def test_processes_that_fail_or_hang(monkeypatch):
    failure = ranks.check_ranks(torch.device("meta"), 2)
    assert failure.status == "failed" and failure.remedy.startswith("trainer.device=meta is not")
    before = set(psutil.Process().children(recursive=True))
    monkeypatch.setattr(ranks, "_SECONDS_TO_START", 0.1)
    monkeypatch.setattr(ranks, "_SECONDS_FOR_EACH_RANK", 0)
    assert "NCCL_P2P_DISABLE" in ranks.check_ranks(torch.device("cpu"), 2).remedy
    assert set(psutil.Process().children(recursive=True)) <= before
