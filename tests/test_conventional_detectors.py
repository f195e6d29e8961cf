"""Detectors that follow torchvision's convention, and Python data as those take it."""

import json
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
from box_helpers import CLASSES, Scenes, scene, scenes
from helpers import checkpoint, load_plain, refusal, refused, train_until, write_file
from PIL import Image
from torch import nn
from torch.nn import functional
from torchvision import datasets, models, tv_tensors
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.ops import FrozenBatchNorm2d, MultiScaleRoIAlign, box_convert, nms

import feedline
from benchmarks.resume import outcome
from feedline.data.spec import DataSpec, InputSpec
from feedline.nn.forward import Forward
from feedline.plugins.search import import_plugin

SHORT = ["trainer.max_epochs=1", "augment=none", "loader.num_workers=0"]
SPEC = DataSpec(
    (InputSpec("image", "image", (3, 64, 96)),), "detection", CLASSES, 2, 9, outputs_per="box"
)


def backbone():
    layers = []
    for channels in (3, 16, 16):
        layers += [nn.Conv2d(channels, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU()]
    return nn.Sequential(*layers)


class Cells(nn.Module):
    """The cell at a box's middle learns its class and its corners."""

    def __init__(self, num_classes):
        super().__init__()
        self.backbone, self.seen = backbone(), []
        self.head = nn.Conv2d(16, 4 + num_classes, 5, padding=2)

    def forward(self, images, targets=None):
        maps = self.head(self.backbone(torch.stack(images))).permute(0, 2, 3, 1)
        y, x = torch.meshgrid(*map(torch.arange, maps.shape[1:3]), indexing="ij")
        boxes = 8 * (torch.stack([x, y, x + 1, y + 1], dim=2) + maps[..., :4])
        if not self.training:
            return list(map(self.found, boxes.flatten(1, 2), maps[..., 4:].flatten(1, 2)))
        self.seen += zip(images, targets, strict=True)
        labels, error = torch.zeros(maps.shape[:3], dtype=torch.long), maps.new_zeros(())
        for image, target in enumerate(targets):
            x, y = ((target["boxes"][:, :2] + target["boxes"][:, 2:]) / 16).long().T
            labels[image, y, x] = target["labels"]
            error = error + (boxes[image, y, x] - target["boxes"]).abs().sum()
        logits = maps[..., 4:].movedim(3, 1)
        return {"class": 10 * functional.cross_entropy(logits, labels), "box": error / 200}

    def found(self, boxes, logits):
        scores, labels = logits.softmax(1)[:, 1:].max(1)
        kept = nms(boxes, scores, 0.3)[:5]
        return {"boxes": boxes[kept], "labels": labels[kept] + 1, "scores": scores[kept]}


class Dense(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.layer = nn.Conv2d(3, 4 + num_classes, 8, 8)

    def forward(self, images, unused=None):
        cells = self.layer(images).flatten(2).transpose(1, 2)
        y, x = torch.meshgrid(
            *(torch.arange(4, side, 8) for side in images.shape[2:]), indexing="ij"
        )
        centres = torch.stack([x, y], dim=2).flatten(0, 1).expand(len(images), -1, -1).float()
        reach = 8 * cells[..., :4].exp()
        boxes = torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], dim=2)
        return {"boxes": boxes, "logits": cells[..., 4:], "centres": centres}


def small_rcnn(num_classes):
    features = backbone()
    features.out_channels = 16
    return FasterRCNN(
        features,
        rpn_anchor_generator=AnchorGenerator(((16, 32),), ((1.0,),)),
        rpn_batch_size_per_image=8,
        rpn_post_nms_top_n_train=20,
        rpn_post_nms_top_n_test=5,
        box_roi_pool=MultiScaleRoIAlign(["0"], 2, 1),
        box_head=TwoMLPHead(64, 8),
        box_predictor=FastRCNNPredictor(8, num_classes),
    )


def giving(**found):
    """A `Cells` that finds this in every image."""
    model = Cells(3)
    model.found = lambda *_: {name: torch.tensor(values) for name, values in found.items()}
    return Forward(model.eval(), SPEC, torch.device("cpu"))


def test_a_users_module_learns_and_keeps_its_own_keys():
    overrides = [
        *SHORT,
        "trainer.max_epochs=8",
        "optimizer.lr=0.01",
        "trainer.refresh_batch_norm=0",
    ]
    result = feedline.train(overrides, dataset=scenes(60), model=Cells)
    assert result.metrics["val_map50"] > 0.6
    assert type(result.model) is Cells
    Cells(3).load_state_dict(checkpoint(result.folder, "best")["model"])
    assert result.evaluate(scenes(20))["map50"] > 0.6


def test_it_is_given_plain_pixels_labels_from_one_and_no_crowds():
    image, _ = scene(0, (64, 64))
    boxes = {"boxes": [[1, 1, 9, 9], [20, 20, 40, 40]], "labels": [1, 0], "iscrowd": [0, 1]}
    model = Cells(3)
    feedline.train(SHORT, dataset=Scenes([(image, boxes)] * 8), model=model)
    given, target = model.seen[-1]
    torch.testing.assert_close(given, torch.from_numpy(image).permute(2, 0, 1) / 255)
    assert (target["boxes"].tolist(), target["labels"].tolist()) == ([[1, 1, 9, 9]], [2])
    feedline.train([*SHORT, "dataset.mean=0.5"], dataset=scenes(8), model=model)
    assert model.seen[-1][0].min() == pytest.approx(-0.5, abs=0.02)


def test_labels_that_are_no_class_are_left_out_with_a_warning(caplog):
    boxes = [[0.0, 0, 9, 9]] * 5
    forward = giving(boxes=boxes, labels=[0, 1, 2, 2, 3], scores=[0.875, 0.25, 0.5, 0.75, 1])
    (rows,) = forward(torch.zeros(1, *SPEC.shape))["detections"]
    assert rows[:4, 4:].tolist() == [[0.75, 1], [0.5, 1], [0.25, 0], [0, 0]]
    assert "label 0, which is the background" in caplog.text
    assert "num_classes=3" in caplog.text
    with pytest.raises(feedline.FeedlineError, match="probabilities"):
        giving(boxes=boxes[:1], labels=[1], scores=[-2.0])(torch.zeros(1, *SPEC.shape))


def test_the_validation_loss_repeats_and_leaves_no_trace():
    model = small_rcnn(3).eval()
    forward = Forward(model, SPEC, torch.device("cpu"))
    assert (model.transform.min_size, model.transform.max_size) == ((64,), 96)
    images, before = (
        torch.rand(2, *SPEC.shape),
        {k: v.clone() for k, v in model.state_dict().items()},
    )
    one = torch.ones(1, dtype=torch.long)
    targets = [{"boxes": torch.tensor([[8.0, 8, 30, 30]]), "labels": one, "iscrowd": 0 * one}] * 2
    losses = []
    for seed in (1, 2):
        state = torch.manual_seed(seed).get_state()
        with torch.no_grad():
            losses.append(forward(images, targets)["loss"])
        assert torch.equal(torch.get_rng_state(), state)
    assert losses[0] == losses[1] > 0
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert not any(layer.training for layer in model.modules())


def test_a_file_in_models_resumes_exactly_and_starts_other_classes():
    write_file(
        "models/mine.py",
        "from test_conventional_detectors import small_rcnn\n"
        "def build(spec):\n    return small_rcnn(spec.outputs + 1)\n",
    )
    write_file("conf/model/mine.yaml", "{}")
    overrides = [
        *SHORT,
        *("model=mine", "trainer.max_epochs=2", "trainer.micro_batch_size=2"),
        *("dataset=python", "dataset.factory=box_helpers:scenes(10)"),
    ]
    whole = feedline.train(overrides)
    train_until(overrides, 2)
    feedline.train(["resume=run"])
    assert outcome(Path("run")) == outcome(whole.folder)

    image, _ = scene(0)
    one_class = Scenes([(image, {"boxes": [[1, 1, 30, 30]], "labels": [0]})] * 6)
    frozen = [*SHORT, f"model.weights={whole.folder}", "model.freeze=true"]
    new = feedline.train(frozen, dataset=one_class).model.state_dict()
    old = checkpoint(whole.folder, "best")["model"]
    assert new["roi_heads.box_predictor.cls_score.bias"].shape == (2,)
    assert all(torch.equal(new[key], old[key]) for key in old if key.startswith("backbone."))
    assert not torch.equal(new["rpn.head.cls_logits.bias"], old["rpn.head.cls_logits.bias"])


def test_the_dense_form_and_losses_of_the_users_own():
    dense = feedline.train(SHORT, dataset=scenes(8), model=Dense)
    assert dense.model.layer.out_channels == 4 + len(CLASSES)
    assert dense.metrics["val_loss"] > 0

    def only_classes(outputs, targets):
        return outputs["losses"]["class"]

    model = Cells(3)
    before = model.head.weight.detach().clone()
    no_decay = [*SHORT, "optimizer.weight_decay=0"]
    feedline.train(no_decay, dataset=scenes(8), model=model, loss=only_classes)
    assert torch.equal(model.head.weight[:4], before[:4])
    assert not torch.equal(model.head.weight[4:], before[4:])


@pytest.mark.parametrize(
    ("overrides", "model", "remedy"),
    [
        (["model=cnn"], None, "model=detector"),
        (["model=mlp"], None, "model=detector"),
        (["model=timm", "model.name=resnet18"], None, "model.backbone=resnet18"),
        (["model=torchvision"], None, "fcos_resnet50_fpn"),
        (["model=torchvision", "model.name=maskrcnn_resnet50_fpn"], None, "only boxes"),
        ([], lambda: nn.Conv2d(3, 2, 1), "torchvision's convention"),
        ([], lambda: Cells(2), "num_classes=3"),
        ([], lambda: Dense(3), "without a background"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_with_the_remedy(overrides, model, remedy):
    refused([*SHORT, *overrides], remedy, dataset=scenes(6), model=model)


def test_pretrained_weights_get_new_last_layers_and_a_stored_run_needs_none(monkeypatch):
    name = "fasterrcnn_mobilenet_v3_large_320_fpn"

    def small(name, *, weights_backbone, num_classes):
        assert weights_backbone is None
        return small_rcnn(num_classes)

    monkeypatch.setattr(models, "get_model", small)
    monkeypatch.setenv("TORCH_HOME", "home")
    coco = small_rcnn(91).state_dict()
    # The real files are older than this layer's present name.
    old = OrderedDict((key.replace("conv.0.0.", "conv."), value) for key, value in coco.items())
    Path("home/hub/checkpoints").mkdir(parents=True)
    file = Path("home/hub/checkpoints", Path(models.get_model_weights(name).DEFAULT.url).name)
    torch.save(old, file)
    build = import_plugin("models", "torchvision", "build").build
    model = build(SPEC, name=name, pretrained=True)
    weights = model.state_dict()
    assert isinstance(model.backbone[1], FrozenBatchNorm2d)
    assert torch.equal(weights["rpn.head.conv.0.0.weight"], coco["rpn.head.conv.0.0.weight"])
    assert weights["roi_heads.box_predictor.cls_score.bias"].shape == (3,)
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", None)
    stored = DataSpec(**vars(SPEC) | {"needs_weights": False})
    build(stored, name=name, pretrained=True).load_state_dict(weights)


def test_torchvisions_own_function_downloads_no_backbone(monkeypatch):
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", None)
    build = import_plugin("models", "python", "build").build
    model = build(SPEC, factory="torchvision.models.detection:ssdlite320_mobilenet_v3_large")
    assert model.head.classification_head.num_columns == 3


# Python data.

SIZES = [(48, 64), (64, 48), (40, 40)]
SAMPLES = [scene(seed, SIZES[seed % 3]) for seed in range(10)]


class Tutorial(torch.utils.data.Dataset):
    def __init__(self, classes=("__background__", *CLASSES), first=1, form="XYXY", samples=SAMPLES):
        self.classes, self.first, self.form, self.samples = classes, first, form, samples

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        image, target = self.samples[index]
        boxes = box_convert(torch.tensor(target["boxes"]), "xyxy", self.form.lower())
        return tv_tensors.Image(torch.from_numpy(image).permute(2, 0, 1) / 255), {
            "boxes": tv_tensors.BoundingBoxes(boxes, format=self.form, canvas_size=image.shape[:2]),
            "labels": torch.tensor(target["labels"]) + self.first,
            "masks": tv_tensors.Mask(torch.zeros(len(boxes), *image.shape[:2])),
            "image_id": index // 2,
        }


def contents(dataset, *overrides, part="train"):
    with load_plain(
        ["dataset.image_size=32", "loader.num_workers=0", *overrides], dataset=dataset
    ) as data:
        batches = list(getattr(data, part).batches())
        targets = [target for batch in batches for target in batch.targets]
        names = [[data.classes[label] for label in target["labels"]] for target in targets]
        return names, {"images": [batch.inputs for batch in batches], "targets": targets}


def assert_as_the_scenes(dataset, *overrides, part="train"):
    (names, tensors), (true_names, true) = (
        contents(dataset, *overrides, part=part),
        contents(Scenes(SAMPLES)),
    )
    assert names == true_names
    torch.testing.assert_close(tensors, true)


def as_pillow():
    for image, target in SAMPLES:
        yield Image.fromarray(image), {name: values.tolist() for name, values in target.items()}


@pytest.mark.parametrize(
    "dataset",
    [Tutorial(), Tutorial(CLASSES, 1, "XYWH"), Tutorial(CLASSES, 0, "CXCYWH")],
    ids=["with background", "from 1", "from 0"],
)
def test_the_tutorials_dataset_gives_what_a_source_gives(dataset):
    assert_as_the_scenes(dataset)


def test_lists_and_generators_without_classes_keep_their_numbers():
    as_bytes = [(torch.from_numpy(image).permute(2, 0, 1), target) for image, target in SAMPLES]
    for dataset in (as_bytes, as_pillow):
        names, tensors = contents(dataset)
        assert names == [list(map(str, target["labels"])) for _, target in SAMPLES]
        torch.testing.assert_close(tensors, contents(Scenes(SAMPLES))[1])


def test_another_part_may_number_its_classes_otherwise_and_the_split_may_use_a_key():
    swapped = [(image, target | {"labels": 1 - target["labels"]}) for image, target in SAMPLES]
    parts = {"train": Tutorial(), "test": Tutorial(CLASSES[::-1], 0, samples=swapped)}
    assert_as_the_scenes(parts, part="test")
    with feedline.load(["split.group=image_id", "split.val=0.4"], dataset=Tutorial()) as data:
        groups = data.splits.positions["val"] // 2
    assert set(np.unique(groups, return_counts=True)[1]) == {2}


def test_cocodetection_has_its_names_and_ids():
    ids, images, boxes = (7, 3), [], []
    for number, (image, target) in enumerate(SAMPLES):
        Image.fromarray(image).save(f"{number}.png")
        images.append({"id": number, "file_name": f"{number}.png"})
        for (x, y, right, bottom), label in zip(
            *map(np.ndarray.tolist, target.values()), strict=True
        ):
            box = {"bbox": [x, y, right - x, bottom - y], "category_id": ids[label], "iscrowd": 0}
            boxes.append(box | {"id": len(boxes), "image_id": number})
    categories = [{"id": number, "name": name} for number, name in zip(ids, CLASSES, strict=True)]
    content = {"images": images, "annotations": boxes, "categories": categories}
    Path("boxes.json").write_text(json.dumps(content))
    wrapped = datasets.wrap_dataset_for_transforms_v2(datasets.CocoDetection(".", "boxes.json"))
    assert_as_the_scenes(wrapped)
    assert feedline.load(dataset=wrapped).spec.class_ids == ids
    by_name = ["dataset=torchvision", "dataset.name=CocoDetection", "dataset.path=."]
    assert_as_the_scenes(None, *by_name, "+dataset.annFile=boxes.json")


def test_python_data_that_would_be_misread_is_refused():
    image, target = SAMPLES[1]
    refusal([], "Leave Normalize out", dataset=[(image / 50 - 2, target)] * 9)
    refusal([], "has the label 3", dataset=Tutorial(first=2))
    refusal([], "sample 3 has boxes", dataset=[*SAMPLES[:3], (image, target | {"labels": []})])


def test_a_named_target_is_read_as_before():
    sample = SAMPLES[0][0], {"boxes": np.ones((1, 4)), "labels": 0}
    samples = [sample, (sample[0], sample[1] | {"labels": 1})] * 5
    assert feedline.load(["dataset.target=1.labels"], dataset=samples).spec.task == "classification"
