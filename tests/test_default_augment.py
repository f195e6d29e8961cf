"""No default crop or flip destroys the label."""

from pathlib import Path

import numpy as np
import pytest
from helpers import epoch
from image_files import class_folders, save, warnings_in

import feedline
from feedline.data.fields.image.augmentation.defaults import sided_names

BRIGHTER_RIGHT = np.tile(np.linspace(0, 255, 72).astype(np.uint8), (72, 1))


def marked_at_one_end(shapes):
    def draw(index):
        height, width = shapes[index // 2 % len(shapes)]
        image = np.zeros((min(height, width), max(height, width)), np.uint8)
        image[:, : image.shape[1] // 25] = 255 * (index % 2)
        return image if width > height else image.T.copy()

    return class_folders(draw, count=12)


@pytest.mark.parametrize(
    ("shapes", "settings"),
    [
        ([(32, 400), (32, 700), (32, 1160)], []),
        ([(900, 40)], []),
        ([(80, 160), (160, 80)], []),
        ([(32, 400)], ["dataset.image_size=96"]),
    ],
)
def test_the_end_of_a_long_image_is_always_seen(shapes, settings):
    data = feedline.load([*marked_at_one_end(shapes), *settings], uint8=True)
    for loader, number in [(data.val, 0), (data.train, 0), (data.train, 1), (data.train, 2)]:
        _, images, labels = epoch(loader, number)
        assert (images.flatten(1).amax(1) > 100).tolist() == labels.bool().tolist()


def test_a_lone_strip_is_stretched_and_photos_are_cropped():
    overrides = marked_at_one_end([(30, 400), *[(75, 100)] * 5])
    settings = [*overrides, "split.val=0", "loader.shuffle=false", "augment=none"]
    for version, marks in [(2, 1), (1, 0)]:
        data = feedline.load([*settings, f"dataset.reading_version={version}"], uint8=True)
        assert (epoch(data.train)[1].flatten(1).amax(1) > 100).sum() == marks
    assert feedline.load(overrides).config.augment.crop == 0.35


@pytest.mark.parametrize(
    "names",
    [
        "left right",
        "Turn_LEFT straight",
        "goLeft goRight",
        "turnleft turnright",
        "01-east 02-West",
        "northeast northwest",
        "NE NW",
        "a b c d",
        "letter_P letter_Q",
        "clockwise other",
        "cw ccw",
        "hand_L hand_R",
        "向左 向右",
        "< >",
    ],
)
def test_names_that_a_mirror_confuses(names):
    assert sided_names(names.split())


@pytest.mark.parametrize(
    "names",
    ["leftover bright copyright", "right_whale west_highland_terrier", "a b c", "bog dog", "2 5"],
)
def test_names_that_a_mirror_leaves_alone(names):
    assert not sided_names(names.split())


def test_left_and_right_keep_their_sides(capsys):
    sides = BRIGHTER_RIGHT[:, ::-1], BRIGHTER_RIGHT
    overrides = class_folders(lambda index: sides[index % 2], names=["Left", "Right"], count=12)
    data = feedline.load(overrides)
    _, images, labels = epoch(data.train)
    assert (images[:, 0, 0, -1] > images[:, 0, 0, 0]).tolist() == labels.bool().tolist()
    assert "the classes name sides" in dict(data.inputs[0].describe())["Augmented"]
    assert (data.config.augment.flip, bool(warnings_in(capsys))) == (False, False)
    assert feedline.load([*overrides, "dataset.reading_version=1"]).config.augment.flip
    assert feedline.load([*overrides, "augment=standard"]).config.augment.flip
    assert "Set augment.flip=false" in warnings_in(capsys)


@pytest.mark.parametrize(
    ("labels", "flips"),
    [
        (["b,x", "d,x", "x"], False),
        (["0.5", "12.5", "7.25"], False),
        (["sea,sky", "sky", "sea"], True),
    ],
)
def test_other_targets_decide_too(labels, flips):
    for index in range(6):
        save(f"{index}.png", BRIGHTER_RIGHT)
    Path("map.txt").write_text("".join(f"{at}.png\t{labels[at % 3]}\n" for at in range(6)))
    augment = feedline.load(["dataset=mapfile", "dataset.path=map.txt"]).config.augment
    assert (augment.flip, augment.crop < 1) == (flips, flips)


def test_the_classes_of_masks_decide_too():
    for index in range(4):
        save(f"lungs/images/{index}.png", BRIGHTER_RIGHT)
        save(f"lungs/masks/{index}.png", BRIGHTER_RIGHT // 100)
    overrides = ["dataset=segmentation", "dataset.path=lungs"]
    assert feedline.load(overrides).config.augment.flip
    named = [*overrides, "dataset.classes=[air,left_lung,right_lung]"]
    assert not feedline.load(named).config.augment.flip
