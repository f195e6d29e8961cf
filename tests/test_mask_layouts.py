"""Where the masks of a folder of images come from."""

import unicodedata
from pathlib import Path

import pytest
from helpers import write_file
from layout_helpers import config_for, images, listing, read, recognised, samples, sources

import feedline
from feedline import FeedlineError
from feedline.data.formats import is_map_file


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}.jpg", "masks/{}.png"),
        ("images/{}.jpg", "masks/{}_tumor.png"),
        ("images/img_{}.jpg", "labels/mask_{}.png"),
        ("images/x{}.jpg", "annotations/trimaps/x{}.png"),
        ("{}.png", "{}_mask.png"),
        ("{}_sat.jpg", "{}_mask.png"),
        ("benign/benign ({}).png", "benign/benign ({})_mask.png"),
        ("covid/images/{}.png", "covid/masks/{}.png"),
        ("case{}/image.png", "case{}/mask.png"),
        ("train/{}.jpg", "train_masks/{}_mask.gif"),
        ("leftImg8bit/ulm/u{}_leftImg8bit.png", "gtFine/ulm/u{}_gtFine_labelIds.png"),
        ("images/\N{LATIN SMALL LETTER E WITH ACUTE}{}.png", "masks/e\u0301{}.png"),
    ],
)
def test_a_mask_is_found_by_its_name(image, mask, caplog):
    images(f"d/{image}", f"d/{mask}")
    assert read("segmentation", "d") == {"train": samples(f"d/{image}", f"d/{mask}")}
    assert recognised("d") == ["segmentation"]
    assert not caplog.text


@pytest.mark.parametrize(
    ("image", "mask"),
    [("{}.jpg", "{}.png"), ("c{}.png", "c{}_tumor.png"), ("scans/a{}.jpg", "truth/a{}_seg.png")],
)
def test_masks_that_only_the_format_s_name_shows_to_be_masks(image, mask):
    images(f"d/{image}", f"d/{mask}")
    assert read("segmentation", "d") == {"train": samples(f"d/{image}", f"d/{mask}")}


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("PART/{}.png", "PARTannot/{}.png"),
        ("PART/{}.png", "PART_labels/{}_L.png"),
        ("PART_images/a/{}.png", "PART_masks/a/{}.png"),
        ("images/PART/{}.png", "masks/PART/{}.png"),
        ("PART/images/{}.png", "PART/masks/{}.png"),
        ("PART/{}.jpg", "PART/{}_mask.png"),
    ],
)
def test_parts_by_folders_where_the_test_images_have_no_masks(image, mask, caplog):
    expected = {}
    for part in ("train", "val"):
        patterns = [f"d/{pattern}".replace("PART", part) for pattern in (image, mask)]
        images(*patterns)
        expected[part] = samples(*patterns)
    images(f"d/{image}".replace("PART", "test"))
    assert read("segmentation", "d") == expected
    assert "is not scored" in " ".join(sources("segmentation", "d")["train"].notes)
    assert recognised("d") == ["segmentation"]
    assert not caplog.text


def test_a_list_of_pairs_with_the_paths_of_another_machine():
    expected = {}
    for part in ("train", "val", "test"):
        images(f"d/{part}/{{}}.png", f"d/{part}annot/{{}}.png")
        listing(f"d/{part}.txt", f"/Net/Set/{part}/{{0}}.png /Net/Set/{part}annot/{{0}}.png")
        expected[part] = samples(f"d/{part}/{{}}.png", f"d/{part}annot/{{}}.png")
    assert read("segmentation", "d") == expected
    assert read("segmentation", "d/train.txt", val_path="d/val.txt")["val"] == expected["val"]
    assert recognised("d") == recognised("d/train.txt") == ["segmentation"]
    assert is_map_file(config_for("d/train.txt"))
    with pytest.raises(FeedlineError, match="dataset=segmentation"):
        sources("mapfile", "d/train.txt")


def test_a_table_of_pairs_with_a_column_of_parts():
    images("d/a/{}.png", "d/b/x{}.png", count=6)
    parts = ["train"] * 3 + ["valid"] * 2
    listing("d/pairs.csv", "b/x{0}.png,{1},a/{0}.png", "mask_path,split,image_path", parts)
    with Path("d/pairs.csv").open("a") as file:
        file.write(",test,a/5.png\n")
    data = feedline.load(["dataset=segmentation", "dataset.path=d/pairs.csv"])
    assert [data.samples[part] for part in ("train", "val", "test")] == [3, 2, 0]
    assert read("segmentation", "d")["train"][0] == ("d/a/0.png", "d/b/x0.png")


@pytest.mark.parametrize("folder", ["d", "d/splits", "d/ImageSets/Segmentation"])
def test_parts_by_lists_of_names(folder):
    images("d/images/{}.jpg", "d/masks/{}.png")
    for part, names in (("train", "1\n0\n"), ("val", "2\n"), ("test", "3\n")):
        write_file(f"{folder}/{part}.txt", names)
    write_file("d/colours.csv", "name,r,g,b\nsea,0,0,0\nland,1,1,1\n")
    pairs = samples("d/images/{}.jpg", "d/masks/{}.png")
    expected = {"train": pairs[1::-1], "val": pairs[2:3]}
    assert read("segmentation", "d") == expected | {"test": pairs[3:]}
    as_released = expected if "ImageSets" in folder else {"train": pairs}
    assert read("segmentation", "d", reading_version=1) == as_released
    assert recognised("d") == ["segmentation"]


def test_a_stored_run_keeps_its_masks_unmatched():
    images("d/images/é{}.png", unicodedata.normalize("NFD", "d/masks/é{}.png"))
    assert {mask for _, mask in read("segmentation", "d", reading_version=1)["train"]} == {None}


def test_further_masks_are_counted():
    images("d/a{}.png", "d/a{}_mask.png", "d/a0_mask_1.png")
    assert read("segmentation", "d")["train"] == samples("d/a{}.png", "d/a{}_mask.png")
    assert "1 mask without an image: a0_mask_1" in sources("segmentation", "d")["train"].notes[0]
    assert len(sources("segmentation", "d", target="none")["train"]) == 4


def test_masks_are_no_samples_of_a_class(caplog):
    images(*(f"d/{name}/{{}}{ending}.png" for name in "ab" for ending in ("", "_mask")))
    expected = samples("d/a/{}.png", ["a"] * 4) + samples("d/b/{}.png", ["b"] * 4)
    assert read("imagefolder", "d")["train"] == expected
    assert len(read("imagefolder", "d", reading_version=1)["train"]) == 16
    images("e/images/{}.png", "e/masks/{}.png")
    assert len(read("imagefolder", "e")["train"]) == 8
    assert "dataset=segmentation" in caplog.text


def test_boxes_are_no_masks():
    images("d/train/images/{}.jpg")
    listing("d/train/labels/0.txt", "0 0.5 0.5 0.1 0.1")
    assert "segmentation" not in recognised("d")
    with pytest.raises(FeedlineError, match="has no masks"):
        sources("segmentation", "d")


def test_real_scans_have_masks_and_a_table_with_further_columns(public):
    folder = public / "breast_ultrasound"
    assert recognised(folder) == ["mapfile", "segmentation"]
    assert len(read("segmentation", folder)["train"]) == 256
    assert not is_map_file(config_for(folder / "cases.csv"))


def test_the_images_of_a_list_of_pairs_may_lie_under_a_root():
    images("far/away/a/{}.png", "far/away/annot/{}.png")
    listing("lists/of/mine/pairs.txt", "/Net/a/{0}.png /Net/annot/{0}.png")
    data = feedline.load(
        ["dataset.path=lists/of/mine/pairs.txt", "dataset.root=far/away", "split.val=0"]
    )
    assert (data.spec.task, data.samples["train"]) == ("segmentation", 4)
