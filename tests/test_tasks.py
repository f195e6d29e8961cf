"""Each task learns on generated data with a known answer, and works with the other commands."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import checkpoint, epoch, load_plain, refusal, refused, rows_of, text_table
from PIL import Image
from sklearn import metrics as sk
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import feedline
from feedline.config import groups
from feedline.tasks.scoring import metrics

QUICK = ["loader.batch_size=16", "optimizer.lr=0.01"]


def save(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_map(lines, *overrides):
    Path("map.csv").write_text("\n".join(lines) + "\n")
    return ["dataset=mapfile", "dataset.path=map.csv", *overrides]


def write_dots(count, sizes, radius=2, names="left_x,left_y,right_x,right_y"):
    """A red dot in the left half and a green one in the right half of each image."""
    random, lines, points = np.random.default_rng(0), [f"image,{names}"], []
    for index in range(count):
        height, width = sizes[index % len(sizes)]
        x = (random.uniform([0.2, 0.6], [0.4, 0.8]) * width).astype(int)
        y = (random.uniform(0.2, 0.8, 2) * height).astype(int)
        image = np.zeros((height, width, 3), np.uint8)
        for channel, (a, b) in enumerate(zip(x, y, strict=True)):
            image[b - radius : b + radius + 1, a - radius : a + radius + 1, channel] = 255
        save(f"dots/{index:03}.png", image)
        points.append([x[0], y[0], x[1], y[1]])
        lines.append(f"dots/{index:03}.png," + ",".join(map(str, points[-1])))
    return write_map(lines), np.array(points)


def write_boxes(count, sizes, images="seg/images", masks="seg/masks", values=(0, 3, 7)):
    """A red and a green box on black, and a strip along the top that is not scored."""
    random, found = np.random.default_rng(0), []
    for index in range(count):
        height, width = sizes[index % len(sizes)]
        classes = np.zeros((height, width), np.uint8)
        for label in (1, 2):
            top, left = random.integers(0, [height // 2, width // 2])
            classes[top : top + height // 2, left : left + width // 2] = label
        mask = np.array(values, np.uint8)[classes]
        mask[:2] = 255
        colors = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0]], np.uint8)
        save(f"{images}/{index:03}.png", colors[classes])
        save(f"{masks}/{index:03}.png", mask)
        found.append(mask)
    return ["dataset=segmentation", "dataset.path=seg"], found


def write_lamps(count=96):
    """Each of three colours is on or off."""
    flags = np.array([[index >> bit & 1 for bit in range(3)] for index in range(1, 8)])
    flags = flags[np.arange(count) % 7]
    for index, row in enumerate(flags):
        noise = np.random.default_rng(index).integers(0, 50, (8, 8, 3))
        save(f"{index}.png", (noise + 200 * row).astype(np.uint8))
    return flags, [np.array(["c_red", "b_green", "a_blue"])[row > 0].tolist() for row in flags]


def tags(folder):
    return set(EventAccumulator(str(folder)).Reload().Tags()["images"])


def resumes_exactly(overrides):
    settings = [*overrides, "scheduler=constant", "augment=strong"]
    whole = feedline.train([*settings, "trainer.max_epochs=2"])
    part = feedline.train([*settings, "trainer.max_epochs=1"])
    feedline.train([f"resume={part.folder}", "trainer.max_epochs=2"])
    first, second = (checkpoint(one.folder)["model"] for one in (whole, part))
    return all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize(
    ("line", "settings"),
    [
        (lambda at, names: f"{at}.png {','.join(names)}", []),
        (lambda at, names: f"{at}.png\t{', '.join(names)}", []),
        (lambda at, names: f"{at}.png,{','.join(names)}", []),
        (lambda at, names: f'{at}.png,"{",".join(names)}"', []),
        (lambda at, names: f'{at}.png,"{names}"', ["dataset.task=multilabel"]),
        (lambda at, names: f"{at}.png {' '.join(names)}", ["dataset.task=multilabel"]),
        (lambda at, names: f"{at}.png,{'|'.join(names)}", ["dataset.task=multilabel"]),
        (
            lambda at, names: json.dumps(
                {"source": f"{at}.png", "annotation": [{"name": one} for one in names]}
            ),
            [],
        ),
    ],
)
def test_several_labels_on_a_line(line, settings):
    flags, names = write_lamps(14)
    data = load_plain(write_map([line(*pair) for pair in enumerate(names)], *settings))
    assert (data.spec.task, data.classes) == ("multilabel", ["a_blue", "b_green", "c_red"])
    assert epoch(data.train)[2].tolist() == flags[:, ::-1].tolist()


def test_a_comma_that_may_be_a_decimal_mark_or_part_of_a_name():
    write_lamps(3)
    for labels in (["1,5", "2,5", "3"], ["tench, Tinca", "shark, white", "cod"]):
        overrides = write_map([f"{at}.png\t{label}" for at, label in enumerate(labels)])
        refusal(overrides, "line 1", "dataset.task=multilabel")
    assert len(load_plain([*overrides, "dataset.task=classification"]).classes) == 3


def test_multilabel_learns_predicts_and_scores(cli):
    flags, names = write_lamps()
    rows = [f"{at}.png,{','.join(map(str, row))}" for at, row in enumerate(flags)]
    overrides = write_map(["file,c_red,b_green,a_blue", *rows], *QUICK, "model=mlp")
    result = feedline.train([*overrides, "trainer.max_epochs=4", "trainer.balance=weights"])
    assert (result.task, result.metrics["val_f1"]) == ("multilabel", 1)
    assert cli("predict", f"run={result.folder}", "input=map.csv")[0] == 0
    assert [row["prediction"] for row in rows_of("predictions.csv")] == list(map(",".join, names))
    # The same labels as lists, where the classes sort the other way round.
    Path("lists.txt").write_text(
        "".join(f"{at}.png {','.join(one)}\n" for at, one in enumerate(names))
    )
    assert feedline.load_run(result.folder).evaluate("lists.txt")["accuracy"] == 1
    assert resumes_exactly([*overrides, "augment.mixup=0.4", "augment.cutmix=1"])


def test_lone_labels_of_two_words_are_scored_as_they_were_trained():
    write_lamps(6)
    lists = ["dark red,pale blue", "dark red", "pale blue"] * 2
    overrides = write_map([f"{at}.png\t{labels}" for at, labels in enumerate(lists)])
    result = feedline.train([*overrides, "model=mlp", "trainer.max_epochs=1"])
    Path("lone.txt").write_text("0.png\tdark red\n1.png\tpale blue\n")
    assert feedline.load_run(result.folder).evaluate("lone.txt")["samples"] == 2


def test_a_table_with_several_targets():
    random = np.random.default_rng(0)
    lines = ["is_a,x,y,is_b,sum,gap"]
    for x, y in random.normal(size=(300, 2)).round(3):
        lines.append(f"{x > 0},{x},{y},{int(y > 0)},{100 * (x + y):.1f},{x - y:.3f}")
    table = text_table("\n".join(lines), "model=mlp", "trainer.max_epochs=5")
    labels = feedline.train([*table, "dataset.target=is_*"])
    assert (labels.task, labels.classes) == ("multilabel", ["is_a", "is_b"])
    assert labels.metrics["val_auc"] > 0.98
    numbers = feedline.train([*table, "dataset.target=[sum,gap]"])
    assert numbers.metrics["val_r2"] > 0.95
    run = feedline.load_run(numbers.folder)
    said = run.predict({"x": 1.0, "y": 0.5, "is_a": "True", "is_b": 1})
    assert said["prediction_sum"][0] == pytest.approx(150, abs=30)
    assert said["prediction_gap"][0] == pytest.approx(0.5, abs=0.3)
    assert run.evaluate("t.csv")["r2"] > 0.95
    assert "val/predicted_against_true/gap" in tags(numbers.folder)


def test_regression_of_several_numbers_from_images():
    levels = np.random.default_rng(0).integers(0, 255, (80, 2))
    for index, (red, green) in enumerate(levels):
        save(f"{index}.png", np.full((8, 8, 3), (red, green, 0), np.uint8))
    lines = [f"{at}.png {red / 10} {green}" for at, (red, green) in enumerate(levels)]
    overrides = write_map(lines, "dataset.task=regression", "model=mlp", "trainer.max_epochs=8")
    assert feedline.train([*overrides, "loader.batch_size=8"]).metrics["val_r2"] > 0.95


@pytest.mark.parametrize("preset", groups.choices("augment"))
@pytest.mark.parametrize("cache", ["auto", "off"])
def test_points_stay_on_their_dots(preset, cache):
    overrides, _ = write_dots(24, [(150, 210), (200, 120), (96, 80)], radius=4)
    settings = [f"augment={preset}", "dataset.image_size=[80,96]", f"loader.cache={cache}"]
    # Without colour changes and erasing, which move nothing, the dots can be found again.
    settings += ["augment.color=0", "augment.erase=0", "dataset.mean=0", "dataset.std=1"]
    data, checked, swapped = feedline.load([*overrides, *settings]), 0, 0
    for number in range(3):
        _, images, targets = epoch(data.train, number)
        for image, points in zip(images, targets, strict=True):
            for channel, plane in enumerate(image[:2]):
                edges = [plane[0], plane[-1], plane[:, 0], plane[:, -1]]
                if plane.sum() == 0 or any(edge.any() for edge in edges):
                    continue
                axes = plane.sum(0) / plane.sum(), plane.sum(1) / plane.sum()
                centre = torch.stack([one @ torch.arange(len(one)).float() for one in axes])
                nearest = (points - centre).norm(dim=1).min(0)
                assert nearest.values < 0.6
                checked, swapped = checked + 1, swapped + (nearest.indices != channel)
        assert (targets[:, 0, 0] < targets[:, 1, 0]).all()  # The left point stays the left one.
    assert checked > 50
    assert bool(swapped) == data.config.augment.flip


def test_keypoints_learn_and_are_predicted_in_the_original_pixels(cli):
    overrides, points = write_dots(64, [(48, 96), (80, 64)], names="x1,y1,x2,y2")
    overrides += ["dataset.image_size=24", "model=unet", "model.width=8", *QUICK]
    result = feedline.train([*overrides, "trainer.max_epochs=15", "loader.batch_size=8"])
    assert result.task == "keypoints"
    assert result.metrics["val_distance"] < 2.5
    with feedline.load(overrides) as data:
        validated = list(data.val.sampler)
    sizes = np.array([[96, 48] * 2, [64, 80] * 2])[np.arange(64) % 2]
    mean_shape = np.delete((points + 0.5) / sizes, validated, axis=0).mean(0)
    misses = (mean_shape * sizes - 0.5 - points)[validated].reshape(-1, 2)
    expected = np.linalg.norm(misses, axis=1).mean()
    assert result.baseline["val_distance"] == pytest.approx(expected, rel=0.01)
    assert {"train/first_batch", "val/worst_points"} <= tags(result.folder)
    assert cli("predict", f"run={result.folder}", "input=dots")[0] == 0
    said = np.array([list(row.values())[1:] for row in rows_of("predictions.csv")], float)
    distance = np.linalg.norm((said - points).reshape(-1, 2), axis=1).mean()
    scores = feedline.load_run(result.folder).evaluate("map.csv")
    assert scores["distance"] == pytest.approx(distance, abs=1e-3)
    assert resumes_exactly([*overrides, "dataset.flip_pairs=[]"])


def test_mistakes_in_keypoints_are_named(cli):
    overrides, _ = write_dots(6, [(20, 20)], names="x1,y1,x2,y2")
    refusal([*overrides, "dataset.flip_pairs=[[0,2]]"], "dataset.flip_pairs", "0 to 1")
    refusal([*overrides, "dataset.drop=y2"], "3 coordinates")
    refusal([*overrides, "dataset.transform=torchvision.transforms:ToTensor"], "cannot follow")
    refused([*overrides, "augment.cutmix=1"], "does not apply to keypoints")
    assert "swaps none" in cli("check", *overrides, "augment=standard")[1]
    with Path("map.csv").open("a") as file:
        file.write("dots/000.png,1,2,3\n")
    refusal(overrides, "line 8", "4 fields")


@pytest.mark.parametrize("preset", groups.choices("augment"))
@pytest.mark.parametrize("cache", ["auto", "off"])
def test_masks_stay_on_their_boxes(preset, cache):
    overrides, _ = write_boxes(12, [(150, 210), (200, 120), (60, 50)])
    settings = [f"augment={preset}", "dataset.image_size=[80,96]", f"loader.cache={cache}"]
    settings += ["augment.color=0", "augment.erase=0", "dataset.mean=0", "dataset.std=1"]
    data = feedline.load([*overrides, *settings])
    assert data.classes == ["0", "3", "7"]
    _, images, masks = epoch(data.train, 1)
    # A blend of 0 and 7 would be 3, where the image has no red.
    is_pure = ((images == 0) | (images > 0.999)).all(1) & (masks != -100)
    seen = (images[:, 0] + 2 * images[:, 1]).round().long()
    assert is_pure.float().mean() > 0.8
    assert (seen == masks)[is_pure].all()
    assert not (images[:, 0][masks == 1] == 0).any()


def test_segmentation_learns_and_predicts_masks_at_their_size(cli):
    overrides, masks = write_boxes(40, [(32, 48), (40, 24)])
    overrides += ["dataset.image_size=24", "model=unet", "model.width=8", *QUICK]
    own = "trainer.metrics=[sklearn.metrics:accuracy_score]"
    result = feedline.train([*overrides, "trainer.max_epochs=8", "loader.batch_size=4", own])
    assert result.metrics["val_miou"] > 0.9
    # The background's IoU is its share of the pixels, and that of the two boxes is 0.
    assert result.baseline["val_miou"] == pytest.approx(result.baseline["val_accuracy"] / 3)
    assert result.baseline["val_accuracy"] > 0.5
    small = result.evaluate("seg", ["trainer.score_masks_at=model"])
    assert small["accuracy"] == pytest.approx(small["accuracy_score"])
    assert {"train/first_batch", "val/overlays"} <= tags(result.folder)
    assert cli("predict", f"run={result.folder}", "input=seg/images")[0] == 0
    for row, mask in zip(rows_of("predictions.csv"), masks, strict=True):
        assert (np.asarray(Image.open(row["prediction"])) == mask)[mask != 255].mean() > 0.9
    status, output = cli("predict", f"run={result.folder}", "input=seg/images", "output=seg/masks")
    assert status and "holds other files" in output
    assert feedline.load_run(result.folder).evaluate("seg")["miou"] > 0.9
    assert cli("export", f"run={result.folder}", "output=model.pt2")[0] == 0
    assert resumes_exactly(overrides)


def test_the_voc_layout_with_palette_masks():
    root = "seg/VOC2012"
    overrides, masks = write_boxes(6, [(20, 20)], f"{root}/JPEGImages", f"{root}/SegmentationClass")
    for file in Path(root, "SegmentationClass").iterdir():
        mask = Image.open(file)
        mask.putpalette(np.random.default_rng(0).bytes(768))
        mask.save(file)
    Path(root, "SegmentationClass/005.png").unlink()  # VOC has masks for only some images.
    Path(root, "ImageSets/Segmentation").mkdir(parents=True)
    Path(root, "ImageSets/Segmentation/train.txt").write_text("000\r\n001\r\n002\r\n")
    Path(root, "ImageSets/Segmentation/val.txt").write_text("004\n003\n")
    data = feedline.load(overrides)
    assert data.classes == ["background", "bird", "car"]
    expected = [np.select([one == 3, one == 7, one == 255], [1, 2, -100]) for one in masks]
    assert np.array_equal(epoch(data.val)[2], [expected[4], expected[3]])


def test_white_is_the_object_in_a_black_and_white_mask():
    overrides, _ = write_boxes(4, [(20, 20)], values=(0, 255, 255))
    for file in Path("seg/masks").iterdir():
        Image.open(file).convert("RGB").save(file.with_stem(f"{file.stem}_mask"))
        file.unlink()
    assert feedline.load(overrides).classes == ["0", "255"]


@pytest.mark.parametrize("cache", ["auto", "off"])
def test_bad_masks_are_named_before_training(cache):
    overrides, _ = write_boxes(8, [(20, 20)])
    Path("seg/masks/001.png").unlink()
    save("seg/masks/002.png", np.zeros((20, 21), np.uint8))
    Image.fromarray(np.full((20, 20), 0.5, np.float32)).save("seg/masks/003.png", "TIFF")
    overrides.append(f"loader.cache={cache}")
    refusal(overrides, "001.png: there is no mask", "002.png is 20 x 21", "whole numbers")
    data = feedline.load([*overrides, "dataset.on_error=skip", "dataset.max_skipped=0.5"])
    assert sorted(epoch(data.train)[0] + epoch(data.val)[0]) == [0, 4, 5, 6, 7]


def test_the_metrics_of_labels_and_masks_agree_with_scikit_learn():
    random = torch.Generator().manual_seed(0)
    scores = torch.randn(200, 4, generator=random).round(decimals=1)
    flags = (scores + torch.randn(200, 4, generator=random) > 0.5).float()
    said, true = torch.randint(4, (2, 70, 5, 5), generator=random).to(torch.int8)
    true[:, 0] = -100
    scored = true[true >= 0], said[true >= 0]
    pairs = [
        (metrics.f1(scores, flags), sk.f1_score(flags, scores > 0, average="macro")),
        (metrics.accuracy(scores, flags), sk.accuracy_score(flags, scores > 0)),
        (metrics.auc(scores, flags), sk.roc_auc_score(flags, scores)),
        (metrics.miou(said, true), sk.jaccard_score(*scored, average="macro")),
        (metrics.pixel_accuracy(said, true), sk.accuracy_score(*scored)),
    ]
    for ours, theirs in pairs:
        assert float(ours) == pytest.approx(theirs)


def test_two_ranks_score_masks_as_one_does():
    overrides, _ = write_boxes(13, [(16, 16)])
    Path("net.py").write_text("import torch\ndef pixels(): return torch.nn.Conv2d(3, 3, 1)")
    overrides += ["model=python", "model.factory=net:pixels", "trainer.max_epochs=2"]
    overrides += ["loader.batch_size=3", "trainer.average_weights=0.5"]
    one, two = (feedline.train([*overrides, f"trainer.devices={count}"]) for count in (1, 2))
    assert two.metrics == pytest.approx(one.metrics, rel=1e-4)
