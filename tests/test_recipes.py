"""Pretrained models, freezing, mixing and averaging."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import checkpoint, epoch, needs_posix, refusal, refused, write_folder
from PIL import Image
from torch import nn

import feedline
from feedline.config.compose import compose
from feedline.inference.export import Standalone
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


@needs_posix  # It renames a folder whose weights are mapped.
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


def write_colour_photos(side):
    """Four photos in two classes."""
    photos = np.random.default_rng(0).integers(0, 256, (4, side, side, 3), np.uint8)
    for index, photo in enumerate(photos):
        Path(f"colour/{index // 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(photo).save(f"colour/{index // 2}/{index}.png")
    return list(map(Image.fromarray, photos))


COLOUR = ["dataset.path=colour", "dataset.val_path=colour", "augment=none", "trainer.max_steps=1"]
TINY = [*COLOUR, "model=transformers", "model.name=tiny"]
SQUARE = {"height": 16, "width": 16}


def save_tiny_deit(processor, **options):
    """A distilled classifier of two classes, which is cheap behind any processor."""
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": 16, "patch_size": 8}
    config = transformers.DeiTConfig(num_hidden_layers=1, num_attention_heads=1, **sizes)
    model = transformers.DeiTForImageClassificationWithTeacher(config)
    model.save_pretrained("tiny")
    processor = getattr(transformers, processor)(size=SQUARE, crop_size=SQUARE, **options)
    processor.save_pretrained("tiny")
    return model, processor


def backbone_inputs(run, photos):
    given = []
    with run.model.deit.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0])):
        run.predict(photos)
    return given[-1]


UNEVEN = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.4, 0.5, 0.6]}


@pytest.mark.parametrize(
    ("processor", "options"),
    [
        ("EfficientNetImageProcessor", {"rescale_offset": True, "rescale_factor": 0.01, **UNEVEN}),
        ("MobileViTImageProcessor", {}),
    ],
)
def test_the_backbone_gets_what_the_models_processor_gives(processor, options):
    photos = write_colour_photos(16)
    _, processor = save_tiny_deit(processor, **options)
    run = feedline.load_run(feedline.train(TINY).folder)
    expected = processor(photos, return_tensors="pt")["pixel_values"]
    torch.testing.assert_close(backbone_inputs(run, photos), expected, atol=1e-4, rtol=0)

    # An export is given RGB from 0 to 1, whatever the backbone takes.
    plain = torch.tensor(np.array(photos)).permute(0, 3, 1, 2) / 255
    scores = run.model.cls_classifier, run.model.distillation_classifier
    tokens = run.model.deit(expected).last_hidden_state
    probabilities = ((scores[0](tokens[:, 0]) + scores[1](tokens[:, 1])) / 2).softmax(1)
    torch.testing.assert_close(Standalone(run)(plain), probabilities)


def test_a_run_from_before_the_channel_order_was_known_keeps_rgb():
    photos = write_colour_photos(16)
    save_tiny_deit("MobileViTImageProcessor")
    folder = feedline.train([*TINY, "~model.channel_order"]).folder
    feedline.train([f"resume={folder}", "trainer.max_steps=2"])
    assert "channel_order" not in checkpoint(folder)["config"]["model"]
    plain = torch.tensor(np.array(photos)).permute(0, 3, 1, 2) / 255
    torch.testing.assert_close(backbone_inputs(feedline.load_run(folder), photos), plain)


def test_a_distilled_transformers_model_trains_two_new_heads_and_no_hub_kernel(monkeypatch):
    write_colour_photos(16)
    pretrained, _ = save_tiny_deit("DeiTImageProcessor", image_mean=[0.3], image_std=[0.2])
    config = json.loads(Path("tiny/config.json").read_text())
    architecture = json.dumps(config | {"attn_implementation": "flash_attention_2"})
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    settings = [*TINY, f"model.architecture='{architecture}'", "model.freeze=true"]
    model = feedline.train([*settings, "optimizer.lr=0"]).model
    assert (model.use_kernels, model.config._attn_implementation) == (False, "sdpa")
    assert differing_layers(pretrained.state_dict(), model.state_dict()) == {
        "cls_classifier",
        "distillation_classifier",
    }
    Path("tiny/config.json").write_text(json.dumps(config | {"quantization_config": {"bits": 4}}))
    refused(TINY, "quantised")


def differing_layers(first, second):
    return {key.rpartition(".")[0] for key in first if not torch.equal(first[key], second[key])}


@pytest.fixture
def tiny_timm(monkeypatch):
    """Gives the settings for a small form of an architecture, and its weights from the "hub"."""
    timm = pytest.importorskip("timm")
    create = timm.create_model

    def settings_and_weights(name, **sizes):
        weights = create(name, num_classes=3, **sizes).state_dict()

        def create_small(name, *, pretrained, **options):
            model = create(name, **options, **sizes)
            if pretrained:
                model.load_state_dict(weights)
            return model

        monkeypatch.setattr(timm, "create_model", create_small)
        settings = ["model=timm", f"model.name={name}", "dataset.image_size=16", "augment=none"]
        return [*settings, "trainer.max_steps=1", "scheduler=constant"], weights

    return settings_and_weights


@pytest.mark.parametrize(
    ("name", "sizes", "head"),
    [
        (
            "deit_tiny_distilled_patch16_224",
            {"img_size": 16, "embed_dim": 6, "depth": 1},
            {"head", "head_dist"},
        ),
        ("resnetv2_18", {"layers": [1], "channels": [8]}, {"head.fc"}),
    ],
)
def test_timms_head_may_be_two_layers_or_a_convolution(folder, tiny_timm, name, sizes, head):
    settings, pretrained = tiny_timm(name, **sizes)
    settings.append("model.freeze=true")
    fresh = feedline.train([*folder, *settings, "optimizer.lr=0"]).model.state_dict()
    assert differing_layers(pretrained, fresh) == head
    trained = feedline.train([*folder, *settings])
    assert differing_layers(fresh, trained.model.state_dict()) == head
    other = [*write_folder(Path("other"), "wxyz", 12), f"model.weights={trained.folder}"]
    weights = feedline.train([*other, *settings]).model.state_dict()
    assert differing_layers(pretrained, weights) == head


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
