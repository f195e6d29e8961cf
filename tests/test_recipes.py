"""Pretrained models, freezing, mixing and averaging."""

import json
from pathlib import Path

import pytest
import torch
from helpers import checkpoint, epoch, refusal, refused
from torch import nn

import feedline
from feedline.config.compose import compose
from feedline.training.mixing import mix_batch


class Counting(nn.Sequential):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__(nn.Flatten(), nn.Linear(144, 16), nn.BatchNorm1d(16), nn.Linear(16, 3))
        self.seen = 0

    def forward(self, images):
        self.seen += len(images)
        return super().forward(images)


def changed(folder):
    before, after = Counting().state_dict(), checkpoint(folder)["model"]
    return {name[0] for name in before if not torch.equal(before[name], after[name])}


def test_a_frozen_backbone_sees_each_image_once(folder):
    settings = [*folder, "model.freeze=true", "augment=none", "optimizer.lr=0.1"]
    short, long = Counting(), Counting()
    feedline.train([*settings, "trainer.max_epochs=1"], model=short)
    result = feedline.train([*settings, "trainer.max_epochs=12"], model=long)
    assert long.seen <= short.seen
    assert result.metrics["val_accuracy"] == 1
    assert changed(result.folder) == {"3"}
    scores = feedline.load_run(result.folder, model=Counting()).evaluate("photos")
    assert scores["accuracy"] == 1


def test_with_augmentation_it_is_frozen_all_the_same(folder):
    settings = [*folder, "model.freeze=true", "augment=light", "trainer.max_epochs=4"]
    result = feedline.train(settings, model=(model := Counting()))
    assert model.seen > 4 * 30
    assert changed(result.folder) == {"3"}
    refused(settings, "ends in a linear layer", model=nn.Sequential(Counting(), nn.Tanh()))


def test_unfreezing_trains_the_rest_at_a_lower_rate(folder):
    settings = [*folder, "model.unfreeze_after=2", "augment=none", "trainer.max_epochs=3"]
    result = feedline.train([*settings, "optimizer.backbone_factor=0.1"], model=Counting())
    assert changed(result.folder) == {"1", "2", "3"}
    assert not checkpoint(result.folder)["model"]["2.running_mean"].any()
    groups = checkpoint(result.folder)["optimizer"]["param_groups"]
    assert [group["initial_lr"] for group in groups] == pytest.approx([3e-3, 3e-4])


@pytest.mark.parametrize(
    "settings",
    [
        ["model.unfreeze_after=1", "augment=none"],
        ["trainer.balance=sampling", "trainer.average_weights=0.9", "model.freeze=true"],
        [
            *("augment=strong", "augment.mixup=0.2", "augment.cutmix=1"),
            *("trainer.label_smoothing=0.1", "trainer.average_weights=0.9"),
        ],
    ],
)
@pytest.mark.parametrize("stop", [2, 4])
def test_every_recipe_resumes_exactly(folder, settings, stop):
    settings = [*folder, *settings, "scheduler=constant", "loader.batch_size=8"]
    whole = feedline.train([*settings, "trainer.max_steps=9"], model=Counting())
    part = feedline.train([*settings, f"trainer.max_steps={stop}"], model=Counting())
    feedline.train([f"resume={part.folder}", "trainer.max_steps=9"], model=Counting())
    torch.testing.assert_close(
        checkpoint(part.folder)["model"], checkpoint(whole.folder)["model"], rtol=0, atol=0
    )


def test_the_average_is_saved_and_does_not_steer_training(folder):
    settings = [*folder, "model=mlp", "scheduler=constant", "loader.batch_size=8"]
    steps = [
        checkpoint(feedline.train([*settings, f"trainer.max_steps={count}"]).folder)["model"]
        for count in (1, 2)
    ]
    run = feedline.train([*settings, "trainer.max_steps=2", "trainer.average_weights=0.05"])
    saved = checkpoint(run.folder)
    assert torch.equal(saved["before_averaging"][-1], steps[1]["head.bias"])
    expected = 0.05 * steps[0]["head.bias"] + 0.95 * steps[1]["head.bias"]
    torch.testing.assert_close(saved["model"]["head.bias"], expected, rtol=0, atol=1e-7)


@pytest.mark.parametrize("key", ["mixup", "cutmix"])
def test_the_target_is_mixed_as_much_as_the_image(key, folder):
    images = torch.tensor([0.0, 1.0]).view(2, 1, 1, 1).expand(2, 3, 9, 14)
    draws = [mix_batch(images, compose([f"augment.{key}=1"]).config.augment) for _ in range(3)]
    for result, share in draws:
        assert result.mean((1, 2, 3)).tolist() == pytest.approx([share, 1 - share], abs=1e-6)
    refusal([*folder, f"augment.{key}=1"], "only train")


def test_a_transformers_model_brings_its_weights_size_and_normalisation(folder):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 28}
    backbone = transformers.Dinov2Model(transformers.Dinov2Config(**sizes))
    backbone.save_pretrained("tiny")
    own = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.5, 0.5]}
    transformers.BitImageProcessor(crop_size=28, **own).save_pretrained("tiny")
    settings = [*folder, "experiment=finetune", "model.name=tiny", "trainer.max_epochs=1"]
    result = feedline.train(settings)
    torch.testing.assert_close(result.model.dinov2.state_dict(), backbone.state_dict())
    dataset = checkpoint(result.folder)["config"]["dataset"]
    assert (dataset["image_size"], dataset["mean"]) == ([28, 28], own["image_mean"])

    config = json.loads(Path("tiny/config.json").read_text())
    Path("tiny/config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))
    refused(settings, "pretrained weights of tiny lack")
    Path("tiny/theirs.py").write_text("open('ran', 'w')")
    remote = {"model_type": "theirs", "auto_map": {"AutoConfig": "theirs.Config"}}
    Path("tiny/config.json").write_text(json.dumps(config | remote))
    refused(settings, "never run")
    assert not Path("ran").exists()

    Path("tiny").rename("gone")
    assert len(feedline.load_run(result.folder).predict("photos")) == 30
    assert feedline.train([f"resume={result.folder}", "trainer.max_epochs=2"]).epochs == 2


def test_a_timm_model_and_a_failed_download(folder, monkeypatch):
    timm = pytest.importorskip("timm")
    settings = [*folder, "model=timm", "model.name=timm/test_resnet.r160_in1k"]
    assert epoch(feedline.load(settings).val)[1].shape[1:] == (3, 160, 160)
    refused([*folder, "model=timm", "model.name=resnet81"], "Did you mean")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "empty")
    refused(settings, "cannot be fetched")
    result = feedline.train([*settings, "model.pretrained=false", "trainer.max_epochs=1"])
    assert isinstance(result.model, timm.models.ResNet)


def test_a_few_photos_from_scratch_suggest_the_recipe(folder, cli):
    settings = ["train", *folder, "trainer.max_epochs=1"]
    assert "experiment=finetune" in cli(*settings, "dataset.image_size=66")[1]
    assert "experiment=finetune" not in cli(*settings)[1]
