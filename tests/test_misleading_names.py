"""Folders, lists and outputs that are something other than what their names suggest."""

import os
from pathlib import Path

import numpy as np
import pytest
from helpers import needs_posix, refusal, write_file
from layout_helpers import PETS, images, listing, read, recognised, samples, write_json
from PIL import Image

from feedline import FeedlineError
from feedline.commands.arguments import output_path


def photographs(*patterns):
    noise = np.random.default_rng(0)
    for path in images(*patterns):
        Image.fromarray(noise.integers(0, 256, (16, 16, 3), np.uint8)).save(path)


@pytest.mark.parametrize(
    "patterns",
    [
        ("d/photos/{}.jpg", "d/labels/{}.jpg"),
        ("d/images/{}.png", "d/masks/{}.png"),
        ("d/bare/{}.png", "d/covered/{}_mask.png"),
    ],
)
def test_photographs_are_a_class_even_if_they_are_named_like_masks(patterns):
    photographs(*patterns)
    assert recognised("d") == ["imagefolder"]


def test_photographs_that_are_given_as_masks_are_refused():
    photographs("d/images/{}.jpg", "d/masks/{}.jpg")
    refusal(["dataset=segmentation", "dataset.path=d"], "photographs", "dataset=imagefolder")


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("d/Street/p{}.png", "d/People/p{}_mask.png"),
        ("d/Skin_Input/s{}.jpg", "d/Skin_GroundTruth/s{}_segmentation.png"),
    ],
)
def test_masks_are_no_class_whatever_their_folder_is_named(image, mask):
    photographs(image)
    images(mask)
    assert recognised("d") == ["segmentation"]
    assert read("segmentation", "d") == {"train": samples(image, mask)}


@pytest.mark.parametrize("folder", ["images_00{}/images", "skin_part_{}"])
def test_the_archives_of_a_download_are_no_classes_if_a_list_has_the_labels(folder):
    paths = [images(f"d/{folder.format(n // 2)}/scan{n}.png", count=1)[0] for n in range(4)]
    assert recognised("d") == ["imagefolder"]
    listing("d/findings.csv", "scan{}.png,{}", "file,label")
    assert recognised("d") == ["mapfile"]
    assert read("mapfile", "d") == {"train": list(zip(paths, PETS, strict=True))}


def test_a_label_before_a_path_that_is_found_by_name():
    images("d/photos/all/{}.png")
    listing("d/map.txt", "{1} all/{0}.png")
    assert read("mapfile", "d/map.txt") == {"train": samples("d/photos/all/{}.png")}


def test_the_numbers_of_the_lines_are_no_labels_but_for_a_stored_run():
    paths = images("d/cat/{}.png", "d/dog/{}.png", count=6)
    write_file("d/all.txt", "".join(f"{n} {path[2:]}\n" for n, path in enumerate(paths, 1)))
    assert read("mapfile", "d/all.txt") == {"train": [(path, path[2:5]) for path in paths]}
    assert read("mapfile", "d/all.txt", reading_version=1)["train"][-1] == (paths[-1], "12")


@needs_posix
def test_an_output_never_takes_the_place_of_a_pipe_or_a_device():
    os.mkfifo("pipe")
    with pytest.raises(FeedlineError, match="device or a pipe"):
        output_path("pipe")
    assert Path("pipe").is_fifo()


def test_counting_labels_stay_labels_where_no_folders_could_be():
    images("d/all/{}.png", count=12)
    listing("d/map.txt", "{1} all/{0}.png", labels=range(12))
    assert read("mapfile", "d/map.txt")["train"][-1] == ("d/all/11.png", "11")


def test_an_image_s_own_name_is_not_its_label():
    images("d/images/{}.png")
    write_json("d/a.json", {"images": [{"id": n, "file_name": f"{n}.png"} for n in range(4)]})
    with pytest.raises(FeedlineError, match="without labels"):
        read("mapfile", "d/a.json")


def test_unlabelled_images_beside_the_test_classes_are_not_scored():
    images("d/train/cat/{}.png", "d/train/dog/{}.png", "d/test/cat/{}.png", "d/test/unknown/{}.png")
    assert read("imagefolder", "d")["test"] == samples("d/test/cat/{}.png", ["cat"] * 4)
