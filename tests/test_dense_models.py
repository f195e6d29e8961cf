"""The detector, backbones for masks and points, and what they train with."""

from pathlib import Path

import numpy as np
import pytest
import torch
from box_file_helpers import write_voc
from box_helpers import Scenes, scene, scenes
from helpers import checkpoint, refused, write_file
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision.ops import batched_nms

import feedline
from feedline.data.fields.image.size import size_for_target
from feedline.data.spec import DataSpec, InputSpec
from feedline.doctor.examples import Example
from feedline.nn.dense import recipe
from feedline.nn.dense.views import Views, is_safe_to_mirror
from feedline.tasks.detection.loss import summed_loss
from feedline.tasks.detection.suppression import suppressed
from feedline.training.optimizers.muon import MuonAdamW

QUICK = ["trainer.max_epochs=1", "model.width=4", "loader.num_workers=0"]


@pytest.fixture
def tiny_dino():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 3, "num_attention_heads": 1, "image_size": 28}
    backbone = transformers.Dinov2Model(transformers.Dinov2Config(**sizes))
    backbone.save_pretrained("tiny")
    own = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.5, 0.5]}
    transformers.BitImageProcessor(crop_size=28, **own).save_pretrained("tiny")
    return backbone


def test_the_detector_learns_without_a_backbone():
    result = feedline.train(
        ["trainer.max_epochs=8", "model=detector", "model.width=8"], dataset=scenes(80)
    )
    assert result.metrics["val_map50"] > 0.8
    config = checkpoint(result.folder)["config"]
    assert (config["model"]["backbone"], config["optimizer"]["with_muon"]) == (None, True)


@pytest.mark.parametrize(
    ("task", "family", "key"),
    [
        ("detection", "detector", "name"),
        ("segmentation", "unet", "name"),
        ("keypoints", "unet", "backbone"),
    ],
)
def test_finetune_puts_a_dense_head_on_a_frozen_backbone(task, family, key, tiny_dino, capsys):
    source = Example(task, "image").source(12)
    overrides = [f"dataset.task={task}", "experiment=finetune", f"model.{key}=tiny"]
    result = feedline.train([*overrides, "trainer.max_epochs=2"], dataset=source)
    assert "its inputs are computed once" in capsys.readouterr().out
    config = checkpoint(result.folder)["config"]
    assert (config["model"]["family"], config["model"]["backbone"]) == (family, "tiny")
    assert config["dataset"]["mean"] == [0.1, 0.2, 0.3]
    trained = result.model.backbone.network.state_dict()
    for name, weights in tiny_dino.state_dict().items():
        assert torch.equal(trained[name], weights), name

    Path("tiny").rename("gone")
    images = list(source.read(np.arange(2))["image"])
    assert len(feedline.load_run(result.folder).embed(images)) == 2


def test_a_backbone_that_is_not_frozen_moves_far_less_than_the_head(tiny_dino):
    result = feedline.train(["model=detector", "model.backbone=tiny", *QUICK], dataset=scenes(10))
    head, backbone = checkpoint(result.folder, "last")["optimizer"]["param_groups"]
    assert backbone["initial_lr"] < head["initial_lr"] / 100
    key = "embeddings.patch_embeddings.projection.weight"
    moved = result.model.backbone.network.state_dict()[key] - tiny_dino.state_dict()[key]
    assert 0 < moved.abs().max() < 1e-3


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "test_convnext"])
def test_timms_backbones_take_a_size_that_their_strides_do_not_divide(name):
    pytest.importorskip("timm")
    overrides = ["model=detector", f"model.backbone={name}", "model.pretrained=false", *QUICK]
    result = feedline.train([*overrides, "dataset.image_size=[50,70]"], dataset=scenes(6))
    outputs = result.model.eval()(torch.zeros(1, 3, 50, 70))
    assert outputs["centres"].amax((0, 1)).tolist() == pytest.approx([70, 50], abs=4)


def test_other_classes_keep_all_but_the_last_layers():
    first = feedline.train(["model=detector", *QUICK], dataset=scenes(10))
    one_class = [
        (image, boxes | {"labels": boxes["labels"] * 0}) for image, boxes in scenes(10).scenes
    ]
    overrides = [f"model.weights={first.folder}", "optimizer.lr=0", "trainer.max_epochs=1"]
    second = feedline.train(overrides, dataset=Scenes(one_class))
    assert torch.equal(*(run.model.head.towers[0][0].weight for run in (first, second)))
    assert second.model.head.classes[0].out_channels == 1


def test_a_backbone_is_not_passed_over_in_silence(folder):
    refused([*folder, "model.backbone=resnet18"], "model.backbone is for boxes, masks and points")
    refused(["dataset=voc", "model=unet"], "model=unet finds masks or keypoints")


def test_freezing_alone_fetches_no_backbone():
    source = Example("segmentation", "image").source(8)
    result = feedline.train(["model.freeze=true", "trainer.max_epochs=1"], dataset=source)
    assert checkpoint(result.folder)["config"]["model"]["backbone"] is None


@pytest.mark.parametrize(
    ("classes", "outputs_per", "is_safe"),
    [
        (("cat", "dog"), "box", True),
        (("0", "255"), "pixel", True),
        (("left lung", "right lung"), "pixel", False),
        (tuple("0123456789"), "box", False),
        ((), "point", False),
    ],
)
def test_what_has_a_side_is_not_mirrored(classes, outputs_per, is_safe):
    spec = DataSpec((), "any", classes, len(classes), 1, outputs_per=outputs_per)
    assert is_safe_to_mirror(spec) == is_safe


def test_features_are_found_again_whatever_the_heads_weights(tiny_dino, capsys):
    overrides = [*write_voc("voc", 6), "experiment=finetune", "trainer.max_epochs=1"]
    first = feedline.train([*overrides, "model.backbone=tiny"])
    assert "Computing features once" in capsys.readouterr().out
    feedline.train([*overrides, f"model.weights={first.folder}"])
    assert "Found the features of 6 samples" in capsys.readouterr().out
    refused(
        [*overrides, f"model.weights={first.folder}", "model.backbone=resnet18"],
        "has the backbone tiny",
    )


def test_boxes_at_the_original_size_are_in_each_images_own_pixels():
    overrides = ["model=detector", "dataset.image_size=original", "loader.batch_size=1", *QUICK]
    run = feedline.load_run(feedline.train(overrides, dataset=scenes(6)).folder)
    image = Image.fromarray(scene(0)[0])
    small, large = (run.predict([image.resize((64 * n, 48 * n), 0)]) for n in (1, 3))
    assert large["x_max"][0] == pytest.approx(3 * small["x_max"][0], rel=0.05)
    mixed = Scenes(scene(seed, (48, 64 + 8 * seed)) for seed in range(6))
    refused(overrides, "needs images of one size", dataset=mixed)


def test_a_users_older_files_keep_their_say(folder):
    write_file("tasks/detection.py", "import feedline, absent\nclass Mine(feedline.Task): ...")
    write_file("conf/optimizer/adamw.yaml", "{name: RAdam, lr: auto, weight_decay: 0}")
    result = feedline.train([*folder, "trainer.max_epochs=1"])
    assert checkpoint(result.folder)["config"]["optimizer"]["name"] == "RAdam"


def test_an_option_of_adamw_keeps_muon_away():
    result = feedline.train(
        ["model=detector", "+optimizer.amsgrad=true", *QUICK], dataset=scenes(6)
    )
    assert checkpoint(result.folder)["optimizer"]["param_groups"][0]["amsgrad"]


def test_a_view_is_undone():
    images = torch.zeros(2, 1, 8, 20)
    images[:, 0, 2, 3] = 1
    views = Views(torch.tensor([True, False]).view(2, 1, 1))
    seen = views.mirrored(images)[:, 0].nonzero()[:, None, [2, 1]] + 0.5
    assert seen[:, 0, 0].tolist() == [16.5, 3.5]
    assert views.mirrored_points(seen, 20).flatten().tolist() == [3.5, 2.5] * 2


@settings(max_examples=20, derandomize=True)
@given(st.integers(0, 2**16), st.integers(1, 80))
def test_suppression_keeps_what_torchvisions_keeps(seed, count):
    random = torch.Generator().manual_seed(seed)
    starts = 20 * torch.rand(count, 2, generator=random)
    boxes = torch.cat([starts, starts + 20 + 10 * torch.rand(count, 2, generator=random)], 1)
    scores, labels = torch.linspace(0.9, 0.1, count), torch.randint(2, (count,), generator=random)
    (kept,) = suppressed(torch.cat([boxes, scores[:, None], labels[:, None]], 1)[None])
    assert torch.equal(kept[kept[:, 4] > 0, 4], scores[batched_nms(boxes, scores, labels, 0.55)])


def grid_outputs(images):
    centres = torch.cartesian_prod(torch.arange(4.0, 64, 8), torch.arange(4.0, 48, 8))
    centres = centres.expand(images, -1, -1)
    boxes = torch.cat([centres - 8, centres + 8], 2)
    logits = torch.zeros(images, centres.shape[1], 2, requires_grad=True)
    return {"boxes": boxes, "logits": logits, "centres": centres}


def as_target(boxes, is_crowd=0):
    target = {name: torch.tensor(values) for name, values in boxes.items()}
    flags = torch.full_like(target["labels"], is_crowd)
    return target | {"boxes": target["boxes"].float(), "iscrowd": flags}


def test_the_loss_does_not_depend_on_the_batch():
    targets = [as_target(scene(seed)[1]) for seed in range(5)]
    assert not len(targets[4]["labels"])
    alone = sum(summed_loss(grid_outputs(1), [target]) for target in targets)
    torch.testing.assert_close(summed_loss(grid_outputs(5), targets), alone)


def test_a_doubled_box_wants_no_score_above_1():
    outputs = grid_outputs(1)
    outputs["logits"].data.fill_(6)
    doubled = as_target({"boxes": [[4, 4, 20, 20]] * 2, "labels": [0, 0]})
    summed_loss(outputs, [doubled]).backward()
    assert outputs["logits"].grad.min() > -1e-6


def test_a_box_without_area_is_never_given():
    (kept,) = suppressed(torch.tensor([[[5.0, 5, 5, 9, 0.9, 0], [1, 1, 4, 4, 0.5, 0]]]))
    assert kept[:, 4].tolist() == [0.5, 0]


def test_a_crowd_teaches_its_class_nothing():
    outputs = grid_outputs(1)
    crowd = as_target({"boxes": [[0, 0, 32, 48]], "labels": [1]}, is_crowd=1)
    summed_loss(outputs, [crowd]).backward()
    is_taught = outputs["logits"].grad[0] != 0
    assert is_taught[:, 0].all()
    assert torch.equal(is_taught[:, 1], outputs["centres"][0, :, 0] > 32)


def test_a_box_between_the_cells_is_still_learnt():
    outputs = grid_outputs(1)
    outputs["boxes"].requires_grad_()
    summed_loss(outputs, [as_target({"boxes": [[7, 7, 9, 9]], "labels": [0]})]).backward()
    assert outputs["boxes"].grad.abs().sum() > 0


@pytest.mark.parametrize(
    ("shapes", "needed", "of_model", "size"),
    [
        ([(480, 640)], 448, {"size_multiple": 32}, (384, 512)),
        ([(768, 1024), (1024, 768)], 448, {"size_multiple": 32}, (448, 448)),
        ([(96, 128)], 448, {"size_multiple": 32}, (96, 128)),
        ([(1000, 1000)], 50, {"least_side": 288}, (288, 288)),
        ([(100, 100)], 448, {"least_side": 288}, (150, 150)),
    ],
)
def test_the_size_follows_the_smallest_targets(shapes, needed, of_model, size):
    assert size_for_target(shapes, needed, of_model) == size


def test_muon_steps_evenly_in_all_directions_and_leaves_the_rest_to_adamw():
    torch.manual_seed(0)
    matrix, bias, twin = torch.zeros(16, 4, 3, 3), torch.zeros(16), torch.zeros(16)
    matrix.grad = torch.randn_like(matrix) * torch.logspace(0, -1, 16).view(16, 1, 1, 1)
    bias.grad = twin.grad = torch.randn(16)
    MuonAdamW([matrix, bias], lr=0.1).step()
    torch.optim.AdamW([twin], lr=0.1).step()
    torch.testing.assert_close(bias, twin)
    strengths = torch.linalg.svdvals(matrix.flatten(1))
    assert strengths.min() > 0.5 * strengths.max()
    assert (matrix * matrix.grad).sum() < 0


def test_validation_without_a_box_keeps_the_last_epoch():
    parts = {"train": scenes(8), "val": Scenes([scene(4), scene(9)])}
    result = feedline.train(["model=detector", *QUICK, "trainer.max_epochs=3"], dataset=parts)
    assert result.best_epoch == 3


def test_an_image_in_memory_is_one_image_in_any_form():
    run = feedline.load_run(feedline.train(["model=detector", *QUICK], dataset=scenes(6)).folder)
    pixels = scene(0)[0]
    tensor = torch.from_numpy(pixels).permute(2, 0, 1)
    expected = run.predict([Image.fromarray(pixels)])
    assert len(expected)
    for form in (pixels, pixels[None], tensor, tensor / 255, tensor[None] / 255, [tensor / 255]):
        assert run.predict(form).equals(expected)


@pytest.mark.parametrize(
    ("outputs_per", "images", "side", "with_backbone", "without"),
    [
        ("box", 50, 512, 32, 53),
        ("box", 500, 288, 10, 17),
        ("box", 500, 512, 6, 11),
        ("box", 50_000, 512, 6, 11),
        ("box", 500, 2048, 4, 4),
        ("pixel", 500, 448, 4, 6),
    ],
)
def test_the_default_length_leaves_time_for_the_backbone(
    outputs_per, images, side, with_backbone, without
):
    image = InputSpec("image", "image", (3, side, side))
    spec = DataSpec((image,), None, ("a",), 1, images, outputs_per=outputs_per)
    assert recipe(spec, backbone="any")["trainer.max_epochs"] == with_backbone
    assert recipe(spec)["trainer.max_epochs"] == without
