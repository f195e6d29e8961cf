import math
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import checkpoint, refused, text_table, write_folder
from torch import nn

import feedline


def test_windows_train_a_forecast():
    text = "y\n" + "".join(f"{math.sin(at / 3):.3f}\n" for at in range(300))
    result = feedline.train(text_table(text, "dataset.window=6", "trainer.max_epochs=10"))
    assert checkpoint(result.folder)["config"]["model"]["family"] == "forecaster"
    assert result.metrics["val_r2"] > 0.95


def test_an_unchanged_module_loss_and_optimiser_by_name(table):
    Path("net.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Sequential):\n"
        "    def __init__(self, num_classes, width):\n"
        "        super().__init__(nn.Linear(3, width), nn.Tanh(), nn.Linear(width, num_classes))\n"
    )
    overrides = [
        "model=python",
        "model.factory=net:Net(width=9)",
        "optimizer.name=rmsprop",
        "optimizer.lr=0.03",
    ]
    loss = "trainer.loss=torch.nn:CrossEntropyLoss(weight=[1, 2], label_smoothing=0.1)"
    result = feedline.train(
        [*table, *overrides, loss, "trainer.metrics=[sklearn.metrics:log_loss]"]
    )
    assert result.metrics["val_accuracy"] > 0.8
    assert "square_avg" in checkpoint(result.folder)["optimizer"]["state"][0]


def test_objects_from_python(table):
    model = nn.Linear(3, 1)
    # L-BFGS needs all samples in each step. On smaller batches it now and then diverges.
    result = feedline.train(
        [*table, "trainer.max_epochs=2", "loader.batch_size=84"],
        model=model,
        loss=nn.BCEWithLogitsLoss(),
        optimizer=torch.optim.LBFGS(model.parameters(), 0.1),
    )
    assert result.model is model
    assert result.metrics["val_auc"] > 0.9


def test_a_trial_batch_finds_the_wrong_model(table, capsys):
    refused(table, "shape [21, 1000]", "2 classes", model=nn.Linear(3, 1000))
    refused(table, "cannot take a batch of shape [21, 3]", model=nn.Linear(5, 2))
    refused([*table, "model=cnn"], "takes one image")
    assert not list(Path("outputs").iterdir())
    feedline.train(
        [*table, "trainer.max_steps=1"], model=nn.Sequential(nn.Linear(3, 2), nn.Softmax(1))
    )
    assert "end in a softmax" in capsys.readouterr().err


def test_a_torchvision_model_is_sized_from_the_data(folder):
    result = feedline.train(
        [*folder, "model=torchvision", "model.name=mnasnet0_5", "trainer.max_steps=1"]
    )
    assert result.model.classifier[1].out_features == 3
    refused([*folder, "model=torchvision", "model.name=resnet19"], "Did you mean resnet18?")


def test_pretrained_weights_are_loaded_with_their_normalisation(folder, monkeypatch):
    from torchvision import models

    donor = models.shufflenet_v2_x0_5().state_dict()
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: donor)
    overrides = [
        "model=torchvision",
        "model.name=shufflenet_v2_x0_5",
        "model.pretrained=true",
        "dataset.image_size=16",
    ]
    saved = checkpoint(
        feedline.train([*folder, *overrides, "optimizer.lr=0", "trainer.max_steps=1"]).folder
    )
    assert torch.equal(saved["model"]["conv1.0.weight"], donor["conv1.0.weight"])
    assert saved["config"]["dataset"]["mean"] == [0.485, 0.456, 0.406]
    # Its last stage strides over a map of one pixel.
    assert saved["config"]["trainer"]["precision"] == "fp32" or torch.cuda.is_available()


def test_old_weights_with_a_new_head(folder):
    old = feedline.train([*folder, "trainer.max_steps=2"]).folder
    start = [f"model.weights={old}/checkpoints/best.pt", "optimizer.lr=0", "trainer.max_steps=1"]
    weights = checkpoint(old, "best")["model"]
    for overrides, keeps_head in ((folder, True), (write_folder(Path("other"), "xyz"), False)):
        new = checkpoint(feedline.train([*overrides, *start]).folder)["model"]
        assert torch.equal(new["layers.0.weight"], weights["layers.0.weight"])
        assert torch.equal(new["head.weight"], weights["head.weight"]) == keeps_head
    refused([*folder, *start, "model=mlp"], "of another model")


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision(table, precision):
    result = feedline.train([*table, f"trainer.precision={precision}", "trainer.max_epochs=8"])
    assert result.metrics["val_accuracy"] > 0.8
    assert bool(checkpoint(result.folder)["scaler"]) == (precision == "fp16")


@pytest.mark.parametrize(
    ("shape", "precision"),
    [
        ({"kernel_size": 3, "stride": 2, "padding": 1}, "bf16"),
        ({"kernel_size": 2, "stride": 5}, "bf16"),
        ({"kernel_size": 16, "stride": 16}, "fp32"),
        ({"kernel_size": 7, "stride": 7, "padding": 3}, "fp32"),
        ({"kernel_size": 3, "dilation": 2}, "fp32"),
    ],
)
def test_bf16_is_left_where_the_cpu_gets_it_wrong(folder, capsys, shape, precision):
    model = nn.Sequential(nn.Conv2d(3, 3, **shape), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    images = ["dataset.image_size=16", "dataset.channels=3"]
    settings = ["trainer.precision=bf16", "trainer.device=cpu", *images]
    result = feedline.train([*folder, *settings, "trainer.max_steps=1"], model=model)
    assert checkpoint(result.folder)["config"]["trainer"]["precision"] == precision
    assert ("Training in fp32" in capsys.readouterr().err) == (precision == "fp32")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_cuda_that_is_absent(table, monkeypatch, capsys):
    refused([*table, "trainer.device=cuda"], "trainer.device=cpu")
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr("shutil.which", lambda name: name == "nvidia-smi")
    feedline.train([*table, "trainer.max_steps=1"])
    assert "built without CUDA" in capsys.readouterr().err


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_is_chosen_and_can_be_deterministic(folder):
    overrides = [
        *folder,
        "model=mlp",
        "model.dropout=0.2",
        "augment=strong",
        "trainer.deterministic=true",
    ]
    first, second = (checkpoint(feedline.train(overrides).folder) for _ in range(2))
    assert (first["config"]["trainer"]["device"], first["config"]["loader"]["pin_memory"]) == (
        "cuda:0",
        True,
    )
    torch.testing.assert_close(first["model"], second["model"], rtol=0, atol=0)


def test_float_images_and_several_targets_find_their_model():
    values = np.random.default_rng(0).normal(size=(60, 8, 8, 3)).astype(np.float32)
    result = feedline.train(["trainer.max_steps=2"], dataset=(values, values.mean(axis=(1, 2))))
    assert (result.task, type(result.model).__name__, result.model.head.out_features) == (
        "regression",
        "CNN",
        3,
    )
