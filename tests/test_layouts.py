"""Where the parts and the labels of a folder of images come from."""

import unicodedata
from pathlib import Path

import pytest
from helpers import epoch, refusal, with_slashes, write_file
from layout_helpers import (
    PETS,
    config_for,
    images,
    listing,
    read,
    recognised,
    samples,
    sources,
    write_json,
)

import feedline
from feedline import FeedlineError
from feedline.data.formats import is_map_file

BOTH = pytest.mark.parametrize("name", ["imagefolder", "mapfile"])


def sizes(name, path, **keys):
    return {part: len(source) for part, source in sources(name, path, **keys).items()}


def notes(name, path, **keys):
    return " ".join(sources(name, path, **keys)["train"].notes)


def test_a_list_in_each_part_s_folder_gives_its_images_and_labels():
    for part, count in (("train", 6), ("valid", 2)):
        images(f"d/{part}/{{}}.jpg", count=count)
        flags = ["1, 0", "0, 1"] * (count // 2)
        listing(f"d/{part}/_classes.csv", "{}.jpg, {}", "filename, cat, dog", flags)
    data = feedline.load(["dataset=mapfile", "dataset.path=d"])
    assert (data.classes, data.samples["train"]) == (["cat", "dog"], 6)
    assert epoch(data.val)[2].tolist() == [0, 1]
    assert recognised("d") == ["mapfile"]


@pytest.mark.parametrize(
    "folder", ["test", "test/test", "test/unknown", "test_images", "test1", "unlabeled", "pred/a"]
)
def test_test_images_without_labels_are_not_scored(folder, caplog):
    images("d/train/cat/{}.jpg", "d/train/dog/{}.jpg", f"d/{folder}/{{}}.jpg")
    assert sizes("imagefolder", "d") == {"train": 8}
    assert "is not scored" in notes("imagefolder", "d")
    assert not caplog.text
    assert recognised("d") == ["imagefolder"]


def test_a_part_without_labels_that_was_asked_for_is_not_passed_over_in_silence(caplog):
    images("d/cat/{}.jpg", "d/dog/{}.jpg", "new/{}.jpg")
    assert sizes("imagefolder", "d", test_path="new") == {"train": 8}
    assert "new has no classes" in caplog.text
    with pytest.raises(FeedlineError, match="val_path: new has no classes"):
        sources("imagefolder", "d", val_path="new")


def test_a_list_labels_a_validation_folder_with_the_classes_of_the_training_folders():
    images("d/train/cat/images/c{}.JPEG", "d/train/dog/images/d{}.JPEG")
    images("d/val/images/v{}.JPEG", "d/test/images/t{}.JPEG")
    listing("d/train/cat/cat_boxes.txt", "c{}.JPEG\t0\t0\t9\t9")
    listing("d/val/val_annotations.txt", "v{}.JPEG\t{}\t0\t0\t9\t9")
    write_file("d/wnids.txt", "cat\ndog\n")
    data = feedline.load(["dataset=imagefolder", "dataset.path=d"])
    assert (data.samples["train"], data.samples["test"]) == (8, 0)
    assert [data.classes[index] for index in epoch(data.val)[2]] == PETS


def test_a_table_beside_the_parts_labels_the_test_folder_but_not_for_a_stored_run():
    images("d/Train/0/{}.png", "d/Train/1/{}.png", "d/Test/{}.png")
    listing("d/Test.csv", "1,{1},Test/{0}.png", "Width,ClassId,Path", "0110")
    assert read("imagefolder", "d")["test"] == samples("d/Test/{}.png", list("0110"))
    assert sizes("imagefolder", "d", reading_version=1) == {"train": 8}


def test_parts_that_were_unpacked_into_folders_of_their_own_names():
    for part in ("seg_train", "seg_test"):
        images(f"d/{part}/{part}/cat/{{}}.jpg", f"d/{part}/{part}/dog/{{}}.jpg")
    images("d/seg_pred/seg_pred/{}.jpg")
    assert sizes("imagefolder", "d") == {"train": 8, "test": 8}


@BOTH
@pytest.mark.parametrize("table", ["train.csv", "labels.csv", "trainLabels.csv"])
@pytest.mark.parametrize("folder", ["{}", "{}_images", "{0}/{0}"])
def test_a_competition_s_table_of_bare_ids(name, table, folder, caplog):
    train, test = folder.format("train"), folder.format("test")
    images(f"d/{train}/{{}}.jpg", f"d/{test}/{{}}.jpg")
    listing(f"d/{table}", "{},{}", "id,breed")
    listing("d/test.csv", "{}", "id")
    listing("d/sample_submission.csv", "{},cat", "id,breed")
    expected = {"train": samples(f"d/{train}/{{}}.jpg")}
    assert read(name, "d") == expected
    assert read("mapfile", f"d/{table}") == expected
    assert not caplog.text
    assert recognised("d") == recognised(f"d/{table}") == ["mapfile"]
    assert is_map_file(config_for("d"))
    unlabelled = sources("mapfile", "d/test.csv", target="none")["train"]
    assert with_slashes(unlabelled.locate(0)) == f"d/{test}/0.jpg"


def test_a_test_table_that_lacks_only_the_labels_is_not_scored():
    images("d/train/{}.jpg", "d/test/{}.jpg")
    listing("d/train.csv", "{0},{1},{0}0", "id,label,age")
    listing("d/test.csv", "{0},{0}0", "id,age")
    assert sizes("mapfile", "d") == sizes("mapfile", "d", target="label") == {"train": 4}
    assert recognised("d") == ["mapfile"]
    assert not is_map_file(config_for("d"))


def test_a_missing_image_is_not_replaced_by_its_namesake_in_another_part():
    images("d/train/{}.jpg", "d/test/{}.jpg")
    Path("d/train/3.jpg").unlink()
    listing("d/train.csv", "{},{}", "id,label")
    assert not Path(read("mapfile", "d")["train"][3][0]).exists()


def test_a_name_that_fits_two_images_is_refused():
    images("d/large/{}.jpg", "d/small/{}.jpg")
    listing("d/labels.csv", "{},{}", "id,label")
    with pytest.raises(FeedlineError, match=r"dataset\.root") as caught:
        sources("mapfile", "d")
    assert "d/large/0.jpg or d/small/0.jpg" in with_slashes(str(caught.value))
    assert read("mapfile", "d", {"root": "d/small"})["train"] == samples("d/small/{}.jpg")


@BOTH
@pytest.mark.parametrize("path", ["d", "d/images"])
def test_a_lone_folder_takes_its_labels_from_the_file_beside_it(name, path):
    images("d/images/{}.png")
    listing("d/labels.csv", "{}.png,{}", "file,label")
    assert read(name, path) == {"train": samples("d/images/{}.png")}
    assert recognised(path) == ["mapfile"]


@BOTH
@pytest.mark.parametrize(
    ("file", "line", "header"),
    [
        ("metadata.csv", "{}.png,{}", "file_name,label"),
        ("metadata.jsonl", '{{"file_name": "{}.png", "label": "{}"}}', None),
    ],
)
def test_metadata_in_each_part_or_above_them(name, file, line, header):
    for part in ("train", "validation", "test"):
        images(f"each/{part}/{{}}.png", f"above/{part}/{{}}.png")
        listing(f"each/{part}/{file}", line, header)
    lines = [
        line.format(f"{part}/{index}", label)
        for part in ("train", "validation", "test")
        for index, label in enumerate(PETS)
    ]
    write_file(f"above/{file}", "\n".join([header, *lines] if header else lines))
    for root in ("each", "above"):
        assert read(name, root) == {
            "train": samples(root + "/train/{}.png"),
            "val": samples(root + "/validation/{}.png"),
            "test": samples(root + "/test/{}.png"),
        }


@BOTH
def test_lists_without_labels_give_the_parts_and_folders_the_classes(name):
    images("d/images/pie/p{}.jpg", "d/images/soup/s{}.jpg")
    write_file("d/meta/train.txt", "pie/p0\npie/p1\nsoup/s0\nsoup/s1\n")
    write_file("d/meta/test.txt", "pie/p2\nsoup/s3\n")
    write_file("d/meta/classes.txt", "pie\nsoup\n")
    expected = [("d/images/pie/p2.jpg", "pie"), ("d/images/soup/s3.jpg", "soup")]
    assert read(name, "d")["test"] == expected
    assert read("mapfile", "d/meta/test.txt")["train"] == expected
    write_json("d/meta/train.json", {"pie": ["pie/p0", "pie/p1"], "soup": ["soup/s0"]})
    write_json("d/meta/test.json", {"pie": ["pie/p2"], "soup": ["soup/s3"]})
    assert read(name, "d")["test"] == expected
    assert recognised("d") == ["mapfile"]


def test_one_file_gives_the_labels_and_others_the_parts():
    images("d/images/{}.png", count=5)
    listing("d/labels.csv", "{},{}", "id,label", [*PETS, "cat"])
    write_file("d/splits/train.txt", "0\n1\n")
    write_file("d/splits/val.txt", "2\n3\n")
    everything = samples("d/images/{}.png")
    assert read("mapfile", "d") == {"train": everything[:2], "val": everything[2:]}
    assert "Left out: 1 image" in notes("mapfile", "d")
    for file in Path("d/splits").iterdir():
        file.unlink()
    write_json("d/partition.json", {"train": ["0", "1", "4"], "validation": ["2", "3"]})
    assert read("mapfile", "d")["val"] == everything[2:]


def test_one_folder_serves_for_its_classes_and_for_its_masks():
    images("d/images/pet_{}.jpg", "d/annotations/trimaps/pet_{}.png")
    listing("d/annotations/list.txt", "pet_{} {} 1 1", "#Image CLASS-ID SPECIES BREED ID", "1212")
    write_file("d/annotations/trainval.txt", "pet_0 1 1 1\npet_1 2 2 1\n")
    write_file("d/annotations/test.txt", "pet_2 1 1 1\npet_3 2 2 1\n")
    labelled = samples("d/images/pet_{}.jpg", list("1212"))
    assert read("mapfile", "d") == {"train": labelled[:2], "test": labelled[2:]}
    masked = samples("d/images/pet_{}.jpg", "d/annotations/trimaps/pet_{}.png")
    assert read("segmentation", "d") == {"train": masked[:2], "test": masked[2:]}
    assert recognised("d") == ["mapfile", "segmentation"]


@pytest.mark.parametrize("line", ["new/{}.png", "new/{}.png -1"])
def test_a_test_list_with_its_labels_withheld(line):
    images("d/old/{}.png", "d/new/{}.png")
    listing("d/train.txt", "old/{}.png {}", labels="0110")
    listing("d/test.txt", line)
    data = feedline.load(["dataset=mapfile", "dataset.path=d", "split.val=0"])
    assert (data.classes, data.samples["train"], data.samples["test"]) == (["0", "1"], 4, 0)


def test_a_validation_list_that_leads_nowhere_is_named(caplog):
    images("d/{}.png")
    listing("d/train.txt", "{}.png {}")
    listing("d/val.txt", "gone{}.png {}")
    assert sizes("mapfile", "d") == {"train": 4}
    assert "d/val.txt" in with_slashes(caplog.text)


def test_a_listed_training_part_beside_class_folders_for_validation():
    images("d/train/{}.png", "d/val/cat/v{}.png", "d/val/dog/w{}.png")
    listing("d/train.csv", "{}.png,{}")
    assert sizes("mapfile", "d") == {"train": 4, "val": 8}
    images("new/{}.png")
    keys = {"val_path": "d/val", "test_path": "new"}
    assert sizes("mapfile", "d/train.csv", **keys) == {"train": 4, "val": 8}


def test_lists_divide_class_folders_but_not_for_a_stored_run():
    images("d/cat/{}.png", "d/dog/{}.png", count=3)
    listing("d/train.txt", "{1}/0.png", labels=["cat", "dog"])
    listing("d/val.txt", "{1}/1.png 7", labels=["cat", "dog"])
    assert read("imagefolder", "d")["val"] == [("d/cat/1.png", "cat"), ("d/dog/1.png", "dog")]
    assert "Left out: 2 images" in notes("imagefolder", "d")
    assert sizes("imagefolder", "d", reading_version=1) == {"train": 6}
    assert sizes("imagefolder", "d", split_column="none") == {"train": 6}


@pytest.mark.parametrize(
    "classes",
    [
        ("car", "train"),
        ("test_tube", "train_station"),
        ("mask", "no_mask"),
        ("face", "mask"),
        ("with_mask", "without_mask"),
        ("cups", "labels", "photos", "stamps"),
    ],
)
def test_class_folders_stay_class_folders_whatever_lies_beside_them(classes, caplog):
    paths = images(*(f"d/{name}/{{}}.png" for name in classes))
    listing("d/labels.csv", classes[0] + "/{}.png,{}", "file,label")
    listing("d/test.txt", classes[0] + "/{}.png")
    write_file("d/train.json", "{broken")
    assert read("imagefolder", "d") == {"train": [(path, path.split("/")[1]) for path in paths]}
    assert recognised("d")[0] == "imagefolder"
    assert "dataset=mapfile reads d/labels.csv" in with_slashes(notes("imagefolder", "d"))
    assert not caplog.text


@pytest.mark.parametrize(("on_disk", "listed"), [("NFC", "NFD"), ("NFD", "NFC")])
@pytest.mark.parametrize("line", ["été/café{}.png {}", "café{} {}"])
def test_names_match_in_either_unicode_form(on_disk, listed, line):
    pattern = unicodedata.normalize(on_disk, "données/été/café{}.png")
    images(pattern)
    listing(unicodedata.normalize(on_disk, "données/map.txt"), unicodedata.normalize(listed, line))
    path = unicodedata.normalize(listed, "données/map.txt")
    # macOS opens a file under either form, so there the paths may stay as they were listed.
    pairs = zip(read("mapfile", path)["train"], samples(pattern), strict=True)
    for (image, label), (expected_image, expected_label) in pairs:
        assert Path(image).samefile(expected_image)
        assert label == expected_label


@pytest.mark.parametrize(
    "start", ["/home/ann/set/", "C:\\Users\\Ann Lee\\set\\", "../old/", "https://host/set%201/"]
)
def test_paths_of_another_machine_are_read_as_they_are(start):
    images("d/photos/cat/{}.png", "d/photos/dog/{}.png")
    listing("d/map.csv", start + "{1}/{0}.png,{1}")
    expected = [(f"d/photos/{label}/{index}.png", label) for index, label in enumerate(PETS)]
    assert read("mapfile", "d/map.csv")["train"] == expected
    Path("d/photos/cat/3.png").unlink()
    assert not Path(read("mapfile", "d/map.csv")["train"][3][0]).exists()


def test_what_is_no_list_of_images_is_not_taken_for_one():
    images("d/plots/{}.png", count=3)
    write_file("d/table.csv", "size,kind\n" + "".join(f"{at % 9},{at % 2}\n" for at in range(60)))
    write_file("d/x.npy", "")
    listing("d/arrays.csv", "x.npy,{1}")
    for path in ("d", "d/table.csv", "d/arrays.csv", "d/x.npy", "d/*.csv"):
        assert recognised(path) == []
        assert not is_map_file(config_for(path))


def test_the_keys_that_were_given_tell_the_format():
    images("d/cat/{}.png", "d/dog/{}.png", "elsewhere/m/{}.png")
    listing("lists/own/map.txt", "cat/{}.png {}")
    assert recognised("lists/own/map.txt") == []
    assert recognised("lists/own/map.txt", {"root": "d"}) == ["mapfile"]
    assert recognised("lists/own/map.txt", {"header": "x"}) == []
    refusal(["dataset.path=lists/own/map.txt", "dataset.root=d", "dataset.header=x"], "header")
    assert recognised("d/cat", {"masks": "elsewhere/m"}) == ["segmentation"]
