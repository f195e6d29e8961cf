"""Pascal VOC and YOLO files as they come, and what every format with boxes shares."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from box_file_helpers import (
    HEIGHT,
    WIDTH,
    WRITERS,
    boxes_of,
    loaded_boxes,
    voc_object,
    voc_text,
    write_image,
    write_scenes,
    write_voc,
    write_yolo,
    yolo_text,
)
from box_helpers import Scenes, scene, scenes
from helpers import refusal, write_file
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import feedline
from feedline import Field
from feedline.cli import main
from feedline.config.compose import compose
from feedline.data.formats import box_scenes, voc_sources, yolo_sources
from feedline.data.formats.layouts.boxes.voc.xml_file import XmlParser
from feedline.data.formats.layouts.boxes.yolo.description import Classes
from feedline.data.formats.layouts.boxes.yolo.text_file import TextParser
from feedline.data.targets.boxes.annotation import Annotation
from feedline.errors import DamagedSample, FeedlineError
from feedline.plugins.search import import_plugin

PARTS = {"train": [0, 1, 2], "val": [3, 5], "test": [6, 7]}
SOURCES = {"voc": voc_sources, "yolo": yolo_sources}
NAMES = "names: [green, red]\n"


@cache
def default_config():
    return compose(["dataset=voc"]).config.dataset


def opened(name, path, **keys):
    return SOURCES[name](replace(default_config(), path=str(path), **keys))


def named_boxes(source, position):
    boxes, names = source.read(np.array([position]))["boxes"][0], source.fields[1].names
    corners = boxes.corners * ([WIDTH, HEIGHT] * 2 if boxes.in_shares else 1)
    pairs = zip(boxes.labels.tolist(), corners.round(6).tolist(), strict=True)
    return [(names[label] if names else label, *corners) for label, corners in pairs]


def numbers(name, path, **keys):
    """The scenes in each part. Each must have its own boxes."""
    parts = {}
    for part, source in opened(name, path, **keys).items():
        parts[part] = [int(Path(source.locate(at)).stem) for at in range(len(source))]
        for position, number in enumerate(parts[part]):
            assert named_boxes(source, position) == boxes_of(number)
    return parts


def notes(name, path, **keys):
    return "\n".join(opened(name, path, **keys)["train"].notes)


def recognised(path):
    return compose([f"dataset.path={path}"]).config.dataset.format


def write_parts(images, labels, spelled=("train", "valid", "test")):
    for folder, scenes_of_part in zip(spelled, PARTS.values(), strict=True):
        write_scenes(images.replace("PART", folder), labels.replace("PART", folder), scenes_of_part)


def write_lists(path, line, spelled=("train", "val", "test")):
    for name, scenes_of_part in zip(spelled, PARTS.values(), strict=True):
        text = "".join(line.format(number) + "\r\n" for number in reversed(scenes_of_part))
        write_file(path.replace("PART", name), text.replace("PART", name))


def write_voc_kit(root="d/VOCdevkit/VOC2007"):
    write_parts(f"{root}/JPEGImages/{{}}.png", f"{root}/Annotations/{{}}.xml")
    write_lists(f"{root}/ImageSets/Main/PART.txt", "{}")
    for name in ("red", "train"):
        write_lists(f"{root}/ImageSets/Main/{name}_PART.txt", "{} -1")
    write_file(f"{root}/ImageSets/Main/trainval.txt", "0\n1\n2\n3\n5\n")
    return Path(root)


# What all formats share.


def test_the_same_boxes_give_the_same_batches_in_every_format():
    epochs = []
    for name, write in WRITERS.items():
        with feedline.load([*write(name, 20), "loader.batch_size=6"]) as data:
            assert list(data.spec.classes) == ["green", "red"]
            epochs.append([*data.train.batches(epoch=1), *data.val.batches(epoch=0)])
    for other in epochs[1:]:
        for batch, expected in zip(other, epochs[0], strict=True):
            assert torch.equal(batch.ids, expected.ids)
            assert torch.equal(batch.inputs, expected.inputs)
            torch.testing.assert_close(batch.targets, expected.targets)


@pytest.mark.parametrize(("name", "ids"), [("voc", (1, 2)), ("yolo", (2, 0))])
def test_boxes_reach_the_batch_and_classes_keep_their_ids(name, ids):
    overrides = WRITERS[name]("d", 6)
    assert loaded_boxes(overrides)[0] == {"train": list(map(boxes_of, range(6)))}
    with feedline.load(overrides) as data:
        assert tuple(data.spec.class_ids) == ids


@pytest.mark.parametrize("name", SOURCES)
def test_the_built_in_sample_has_the_scenes(name):
    source = opened(name, import_plugin("datasets", name, "sources").write_sample(Path()))["train"]
    annotations = source.read(np.arange(len(source)))["boxes"]
    for annotation, (_, image, boxes) in zip(annotations, box_scenes(), strict=True):
        rows = annotation.stored(image.size[::-1])[0]
        assert [source.fields[1].names[int(label)] for label in rows[:, 4]] == [b[0] for b in boxes]
        assert (rows[:, :4] * (image.size * 2)).round(6).tolist() == [[*b[1:]] for b in boxes]


@pytest.mark.parametrize(("name", "suffix"), [("voc", "xml"), ("yolo", "txt")])
@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("PART", "PART"),
        ("PART/images", "PART/labels"),
        ("images/PART", "labels/PART"),
        ("images/PART", "annotations"),
        ("PART/Images", "PART/annots"),
        ("PART_images", "PART_labels"),
        ("PART", "labels/PART"),
        ("unpacked/images/PART2017", "unpacked/labels/PART2017"),
    ],
)
def test_parts_in_folders(name, suffix, images, labels):
    write_parts(f"d/{images}/{{}}.png", f"d/{labels}/{{}}.{suffix}")
    write_file(f"d/{'unpacked/' * ('unpacked' in images)}classes.txt", "green\nred\n")
    assert numbers(name, "d") == PARTS
    assert import_plugin("datasets", name, "sources").recognises(
        replace(default_config(), path="d")
    )


@pytest.mark.parametrize("name", SOURCES)
def test_a_missing_or_empty_label_file_is_background_but_not_all_may_be_missing(name):
    WRITERS[name]("d", 3)
    first, second, third = sorted(Path("d").glob("*/0?.[xt]*"))
    first.unlink()
    second.write_text("")
    write_file(third.with_stem("stray"), third.read_text())
    source = opened(name, "d")["train"]
    assert [named_boxes(source, at) for at in range(3)] == [[], [], boxes_of(2)]
    assert "1 image without a label file" in notes(name, "d")
    assert f"without an image in these parts: stray{third.suffix}" in notes(name, "d")
    second.unlink()
    third.unlink()
    with pytest.raises(FeedlineError, match="No image of d has a label file"):
        opened(name, "d")


@pytest.mark.parametrize("name", SOURCES)
def test_a_damaged_label_file_is_a_damaged_sample(name):
    overrides = WRITERS[name]("d", 6)
    label = next(Path("d").glob("*/01.[xt]*"))
    label.write_text("\n<annotation>\n<object>")
    refusal(overrides, f"{label.as_posix()}, line ", "dataset.on_error")
    parts, _ = loaded_boxes([*overrides, "dataset.on_error=skip", "dataset.max_skipped=0.5"])
    assert parts == {"train": list(map(boxes_of, (0, 2, 3, 4, 5)))}


def test_an_edited_label_file_or_name_is_read_anew():
    overrides = [*write_yolo("d", 4), "loader.cache=true"]
    loaded_boxes(overrides)
    write_file("d/labels/00.txt", "1 0.5 0.5 1 1")
    assert loaded_boxes(overrides)[0]["train"][0] == [("unused", 0, 0, WIDTH, HEIGHT)]
    write_file("d/data.yaml", "names: [red, blue, green]")
    assert loaded_boxes(overrides)[0]["train"][0] == [("blue", 0, 0, WIDTH, HEIGHT)]


def test_parts_that_are_named_by_keys():
    root = write_voc_kit()
    write_scenes("more/{}.png", "more/{}.xml", [8, 10])
    assert numbers("voc", root, val_path="more") == PARTS | {"val": [10, 8]}
    assert numbers("voc", "more", test_path=str(root)) == {"train": [10, 8], "test": [6, 7]}
    lists = root / "ImageSets/Main"
    keys = {"val_path": str(lists / "val.txt")}
    assert numbers("voc", lists / "trainval.txt", **keys) == {"train": [0, 1, 2], "val": [3, 5]}
    assert "Not trained on: 2 images of the val part" in notes(
        "voc", lists / "trainval.txt", **keys
    )
    write_image("bare/9.png")
    assert "bare has no label files, and is not scored" in notes("voc", root, test_path="bare")
    with pytest.raises(FeedlineError, match=r"dataset\.val_path: bare has no label files"):
        opened("voc", root, val_path="bare")


def test_a_third_folder_does_not_borrow_the_labels_of_images():
    write_parts("d/images/PART/{}.png", "d/labels/PART/{}.xml")
    write_scenes("e/images/{}.png", "e/labels/{}.xml", [0])
    write_image("d/test/9.png", 4)
    write_image("e/test/0.png", 1)
    assert [len(source) for source in opened("voc", "d").values()] == [3, 2, 3]
    assert numbers("voc", "e") == {"train": [0]}


def test_two_images_cannot_share_a_label_file():
    write_voc("d", 2)
    write_image("d/JPEGImages/01.jpg")
    with pytest.raises(FeedlineError, match=r"01\.xml may hold the boxes of .*01\.jpg or"):
        opened("voc", "d")


def test_without_a_target_they_give_their_images():
    root = write_voc_kit()
    write_image(root / "SegmentationClass/0.png")
    write_parts("y/PART/images/{}.png", "y/PART/labels/{}.txt")
    write_file("y/data.yaml", f"train: train/images\nval: valid/images\n{NAMES}")
    counts = {("voc", "d"): 7, ("voc", root / "ImageSets/Main/val.txt"): 2, ("voc", "y/test"): 2}
    counts |= {("yolo", "y"): 7, ("yolo", "y/data.yaml"): 5, ("yolo", "y/test/images/6.png"): 1}
    for (name, path), count in counts.items():
        (source,) = opened(name, path, target="none").values()
        assert (len(source), len(source.fields)) == (count, 1)


# Recognition.


def test_the_path_alone_decides():
    root = write_voc_kit()
    write_image(root / "Visualization/0.png")
    write_yolo("y", 6)
    write_image("y/runs/detect/batch.png")
    write_file("y/train.txt", "images/00.png\nimages/01.png\n")
    for path in (root, root / "ImageSets/Main/train.txt"):
        assert recognised(path) == "voc"
    for path in ("y", "y/data.yaml", "y/train.txt"):
        assert recognised(path) == "yolo"


def test_classes_masks_and_lists_of_labels_come_before_boxes():
    write_scenes("pets/cat/{}.png", "pets/cat/{}.xml", [0, 1])
    write_scenes("pets/dog/{}.png", "pets/dog/{}.txt", [2, 3])
    assert recognised("pets") == "imagefolder"
    write_voc("masked", 3)
    Path("masked/SegmentationClass").mkdir()
    for number in range(3):
        Image.new("L", (WIDTH, HEIGHT), 1).save(f"masked/SegmentationClass/{number:02}.png")
    assert recognised("masked") == "segmentation"
    assert numbers("voc", "masked") == {"train": [0, 1, 2]}
    write_yolo("listed", 3)
    write_file("listed/train.txt", "images/00.png a\nimages/01.png b\nimages/02.png a\n")
    assert recognised("listed") == "mapfile"


# Pascal VOC.


def test_voc_lists():
    lists = write_voc_kit() / "ImageSets/Main"
    assert numbers("voc", "d") == PARTS
    (lists / "val.txt").unlink()
    assert numbers("voc", "d") == PARTS
    (lists / "train.txt").unlink()
    assert numbers("voc", "d") == {"train": [0, 1, 2, 3, 5], "test": [6, 7]}
    for name in ("trainval", "test"):
        (lists / f"{name}.txt").unlink()
    assert numbers("voc", "d") == PARTS
    write_file(lists / "train.txt", "nowhere\n")
    with pytest.raises(FeedlineError, match=r"None of the images that .*train\.txt lists"):
        opened("voc", "d")


def test_cvat_has_folders_among_its_voc_images():
    spelled = ("Train", "Validation", "Test")
    write_parts("d/JPEGImages/a b/{}.png", "d/Annotations/a b/{}.xml")
    write_lists("d/ImageSets/Main/PART.txt", "a b/{}", spelled)
    write_scenes("d/JPEGImages/other/{}.png", "d/Annotations/other/{}.xml", [0])
    assert numbers("voc", "d") == PARTS


def test_a_listed_image_that_is_missing_is_damaged():
    (write_voc_kit() / "JPEGImages/1.png").unlink()
    refusal(["dataset=voc", "dataset.path=d"], "JPEGImages/1.png")


def test_a_kit_with_two_years_asks_for_one():
    write_voc_kit()
    write_voc_kit("d/VOCdevkit/VOC2012")
    refusal(["dataset.path=d/VOCdevkit"], "holds VOC2007, VOC2012. Name one")


def test_the_name_inside_an_xml_file_counts_only_where_its_own_fits_no_image():
    for number in range(3):
        write_image(f"d/{number}.png", number)
    write_file("d/0.xml", voc_text(boxes_of(0), file_name="1.png"))
    write_file("d/renamed.xml", voc_text(boxes_of(1), file_name="C:\\photos\\1.jpg"))
    write_file("d/2.png.xml", voc_text(boxes_of(2)))
    assert numbers("voc", "d") == {"train": [0, 1, 2]}


def parsed_xml(content, names=("a",), **keys):
    Path("a.xml").write_bytes(content if isinstance(content, bytes) else content.encode())
    labels = {name: label for label, name in enumerate(names)}
    return XmlParser(replace(default_config(), **keys), labels)("a.xml")


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["a", "two words", "狗"]),
            st.lists(st.integers(4, 4000).map(lambda value: value / 4), min_size=4, max_size=4),
            st.sampled_from(["", "0", "1", " 1 ", "Unspecified"]),
        ),
        max_size=4,
    ),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32", "gbk", "shift_jis"]),
    st.sampled_from(["", " ", "\r\n\t"]),
)
def test_voc_objects_are_read_as_they_were_written(objects, encoding, blank):
    names = ["a", "two words", "狗"]
    head = voc_object("head", 1, 1, 2, 2).replace("object>", "part>")
    texts = [
        voc_object(f"{blank}{name}{blank}", *corners, f"{head}<difficult>{flag}</difficult>")
        for name, corners, flag in objects
    ]
    text = f'{blank}<?xml version="1.0" encoding="{encoding}"?><annotation>{"".join(texts)}'
    annotation = parsed_xml(f"{text}</annotation>".encode(encoding), names)
    assert annotation.corners.tolist() == [corners for _, corners, _ in objects]
    assert [names[label] for label in annotation.labels] == [name for name, _, _ in objects]
    assert annotation.is_crowd.tolist() == ["1" in flag for _, _, flag in objects]


def test_voc_pixels_of_0_and_a_size_of_0():
    annotation = parsed_xml(voc_text([("a", -1, -0.5, 9.5, 8)], size=(0, 0)))
    assert (annotation.corners.tolist(), annotation.size) == ([[0, 0, 9.5, 8]], None)


def test_an_undeclared_encoding_matters_only_in_a_name():
    assert len(parsed_xml(voc_text([("a", 1, 1, 5, 5)], file_name="狗").encode("gbk")).labels) == 1
    content = voc_text([("狗", 1, 1, 5, 5)]).encode("gbk")
    assert len(parsed_xml(content, ["狗"], encoding="gbk").labels) == 1
    with pytest.raises(DamagedSample, match=r"dataset\.encoding=gbk"):
        parsed_xml(content, ["狗"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<annotation>\n\n<a>&</a></annotation>", "a.xml, line 3: broken XML"),
        ('<!DOCTYPE a [<!ENTITY e "a">]>' + voc_text([("&e;", 1, 1, 5, 5)]), "never expanded"),
        ("<annotations><image/></annotations>", "starts with <annotations>"),
        (voc_text([("a", 1, 1, 5, 5), ("", 1, 1, 5, 5)]), "object 2: it has no <name>"),
        (voc_text([("a", 1, 1, "nan", 5)]), "<xmax> needs a number"),
        (voc_text([("a", -0.9, -0.9, 0.5, 0.5)]), "shares of the image"),
        ("<annotation><object><name>a</name></object></annotation>", "no <bndbox>"),
    ],
)
def test_bad_xml(text, expected, encoding):
    with pytest.raises(DamagedSample, match=expected):
        parsed_xml(text.encode(encoding))


# YOLO.


@pytest.mark.parametrize(
    "text",
    [
        f"train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 2\n{NAMES}",
        "path: ../datasets/d\ntrain: train\nval: valid\ntest: test\nnames:\n  1: red\n  0: green",
        f"train: /content/x/train/images\nval: C:\\x\\valid\\images\ntest: ./test/\n{NAMES}",
        f"path: /home/other/x\ntrain: [a.txt, b.txt]\nval: valid/images\ntest: [test]\n{NAMES}",
        f"\ufeff{NAMES}",
    ],
)
def test_yaml_files(text):
    write_parts("d/PART/images/{}.png", "d/PART/labels/{}.txt")
    write_scenes("train/images/{}.png", "train/labels/{}.txt", [8])  # Another data set's.
    write_file("d/a.txt", "./train/images/0.png\n")
    write_file("d/b.txt", "D:\\x\\train\\images\\1.png\n/other/train/images/2.png\n")
    write_file("d/any name.yml", text)
    write_file("d/hyp.yaml", "lr0: 0.01")
    assert numbers("yolo", "d") == numbers("yolo", "d/any name.yml") == PARTS
    for path in ("d/valid", "d/valid/images"):
        assert numbers("yolo", path) == {"train": PARTS["val"]}


def test_a_yaml_file_that_lies_apart_from_its_data():
    write_parts("data/d/images/PART/{}.png", "data/d/labels/PART/{}.txt")
    parts = "train: images/train\nval: images/valid\ntest: images/test\n"
    for root in ("../data/d", "data/d", Path("data/d").absolute()):
        write_file("cfg/d.yaml", f"path: {root}\n{parts}{NAMES}")
        assert numbers("yolo", "cfg/d.yaml") == PARTS


def test_parts_that_a_yaml_file_repeats_or_that_are_not_there():
    write_scenes("d/images/{}.png", "d/labels/{}.txt", range(3))
    script = "download: !!python/object/apply:os.mkdir [ran]\n"
    write_file("d/data.yaml", f"train: images\nval: images\ntest: ../test/images\n{script}{NAMES}")
    assert numbers("yolo", "d") == {"train": [0, 1, 2]}
    assert "../test/images for test, which is not there" in notes("yolo", "d")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("names: [a\ntrain: images", "data.yaml, line 2: broken YAML"),
        ("names: {a: 0}", "names needs a list"),
        ("names: [[a]]", "names needs a list"),
        ("names: a, b", "which is no file here"),
        (f"train: {{a: b}}\n{NAMES}", "train needs a path"),
        (f"train: train/images\n{NAMES}", "not there. Nothing is downloaded"),
        (f"kpt_shape: 17\n{NAMES}", "kpt_shape needs two"),
    ],
)
def test_bad_yaml(text, expected):
    write_yolo("d", 1)
    write_file("d/data.yaml", text)
    with pytest.raises(FeedlineError, match=expected):
        opened("yolo", "d")


def test_two_yaml_files_that_differ():
    write_yolo("d", 1)
    write_file("d/other.yaml", NAMES)
    with pytest.raises(FeedlineError, match=r"data\.yaml, other\.yaml, which differ"):
        opened("yolo", "d")


def test_names_stay_text_and_may_have_gaps_or_repeats():
    overrides = write_yolo("d", 1)
    write_file("d/data.yaml", "names: {0: no, 5: 007, 9: no}")
    write_file("d/labels/00.txt", "".join(f"{number} .5 .5 1 1\n" for number in (9, 5, 0)))
    with feedline.load([*overrides, "split.val=0"]) as data:
        assert (list(data.spec.classes), tuple(data.spec.class_ids)) == (["007", "no"], (5, 0))


def test_darknet_and_cvat():
    spelled = ("train", "valid", "test")
    write_parts("d/obj_PART_data/{}.png", "d/obj_PART_data/{}.txt")
    write_lists("d/PART.txt", "data/obj_PART_data/{}.png", spelled)
    write_file("d/obj.names", "green\r\nred\r\n\r\n")
    assert numbers("yolo", "d") == PARTS
    keys = "classes = 2\ntrain = data/train.txt\nvalid = data/test.txt\nnames = data/obj.names\n"
    write_file("d/obj.data", keys)
    assert (
        numbers("yolo", "d") == numbers("yolo", "d/obj.data") == {"train": [0, 1, 2], "val": [6, 7]}
    )
    assert numbers("yolo", "d/valid.txt") == {"train": [3, 5]}
    assert recognised("d") == recognised("d/obj.data") == "yolo"


def test_each_folder_of_labelimg_has_its_own_classes():
    for part, names in (("train", ("green", "red")), ("val", ("blue", "red", "green"))):
        write_scenes(f"d/{part}/{{}}.png", f"d/{part}/{{}}.txt", PARTS[part], names)
        write_file(f"d/{part}/classes.txt", "\n".join(names))
    write_file("d/val/5.txt", "0 0.5 0.5 1 1")
    parts, said = loaded_boxes(["dataset.path=d"])
    assert parts["val"] == [boxes_of(3), [("blue", 0, 0, WIDTH, HEIGHT)]]
    assert said == "No training image has a box of blue."


def test_without_names_classes_go_by_their_numbers():
    write_file("data.yaml", "names: [of, other, data]")
    write_scenes("d/{}.png", "d/{}.txt", [0])
    write_file("d/0.txt", "10 0.5 0.5 1 1\n2 0.5 0.5 1 1")
    with feedline.load(["dataset.path=d", "split.val=0"]) as data:
        assert (list(data.spec.classes), tuple(data.spec.class_ids)) == (["2", "10"], (2, 10))


def parsed_lines(content, keypoint_numbers=0):
    Path("a.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    classes = Classes(("a", "b", "c"), (0, 1, 2), Path("data.yaml"))
    return TextParser(default_config(), classes, keypoint_numbers)("a.txt")


@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.lists(st.floats(0, 0.5), min_size=4, max_size=4)),
        max_size=4,
    ),
    st.sampled_from(["box", "confidence", "polygon", "pose", "described pose"]),
    st.sampled_from([" ", "\t", ",", ", "]),
    st.sampled_from(["\n", "\r\n", " \n\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([int, float]),
)
def test_yolo_lines_are_read_as_they_were_written(boxes, form, between, end, encoding, as_class):
    lines, expected = [], []
    for label, (left, top, width, height) in boxes:
        right, bottom = left + width, top + height
        box = [left + width / 2, top + height / 2, width, height]
        values = {
            "box": box,
            "confidence": [*box, 0.9],
            "polygon": [left, box[1], box[0], top, right, bottom],
            "pose": [*box, 0.9, 0.9, 2, 0, 0, 0],
            "described pose": [*box, 0.9, 0.9, 0, 0],
        }[form]
        lines.append(between.join(map(str, [as_class(label), *values])) + end)
        expected.append([left, top, right, bottom])
    annotation = parsed_lines("".join(lines).encode(encoding), 4 * (form == "described pose"))
    assert annotation.labels.tolist() == [label for label, _ in boxes]
    assert np.allclose(annotation.corners, np.reshape(expected, (-1, 4)))


def test_decimal_commas():
    assert parsed_lines("1 0,5 0,5 0,5 1").corners.tolist() == [[0.25, 0, 0.75, 1]]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("0 120 80 40 30", "120 looks like pixels"),
        ("0 1 1 30 1 1 30", "30 looks like pixels"),
        ("3 .5 .5 .1 .1", "class 3 has no name in data.yaml, which has 3 names"),
        ("-1 .5 .5 .1 .1", "it starts with -1"),
        ("0.5 .5 .5 .1 .1", "it starts with 0.5"),
        ("cat .5 .5 .1 .1", "it needs only numbers"),
        ("0 nan .5 .1 .1", "it needs only numbers"),
        ("0 .5 .5 .1", "it has 4 numbers"),
        ("0 .5 .5 .1 .1 .2 .2 .9", "7 numbers after the class are no box and no polygon"),
    ],
)
def test_bad_lines(line, expected):
    with pytest.raises(DamagedSample, match=f"a.txt, line 2: {expected}"):
        parsed_lines(f"0 .5 .5 .1 .1\n{line}")


@given(st.data())
def test_any_damage_gives_boxes_or_a_damaged_sample(data):
    boxes = [("a", 1, 2, 10, 20)] * 2
    xml = '<?xml version="1.0" encoding="latin-1"?>' + voc_text(boxes)
    for parse, text in ((parsed_xml, xml), (parsed_lines, yolo_text(boxes, ["a"]))):
        start = data.draw(st.integers(0, len(text)))
        stop = start + data.draw(st.integers(0, 8))
        content = text[:start].encode() + data.draw(st.binary(max_size=4)) + text[stop:].encode()
        try:
            parse(content).check(["a", "b", "c"])
        except DamagedSample as error:
            assert str(error).startswith(("a.xml", "a.txt"))


# Real files.


def test_real_voc_and_yolo(public):
    root = public / "detection"
    parts = opened("voc", root / "bccd_voc")
    assert [len(parts[part]) for part in PARTS] == [205, 87, 72]
    all_boxes = (source.read(np.arange(len(source)))["boxes"] for source in parts.values())
    assert sum(len(boxes.labels) for of_part in all_boxes for boxes in of_part) == 4888
    fish = opened("yolo", root / "aquarium_yolo/valid")["train"]
    assert fish.fields[1].names[:2] == ("fish", "jellyfish")


# The target.


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_boxes_stay_on_their_objects_in_all_eight_orientations(suffix):
    """A sideways photo is labelled once as it is stored, and once upright."""
    Path("d").mkdir()
    stored = Image.new("L", (WIDTH, HEIGHT))
    stored.paste(255, (4, 2, 16, 8))
    turns = [None, 0, 3, 1, 5, 4, 6, 2]  # Pillow's numbers for them.
    for orientation, turn in enumerate(turns, 1):
        upright, exif = stored if turn is None else stored.transpose(turn), Image.Exif()
        exif[0x0112] = orientation
        for name, labelled in {"upright": upright, "stored": stored}.items():
            if name == "upright" or orientation > 4:
                stored.save(f"d/{orientation}{name}.{suffix}", exif=exif)
                text = voc_text([("a", *labelled.getbbox())], labelled.size[::-1])
                write_file(f"d/{orientation}{name}.xml", text)
    keys = [
        "dataset=voc",
        "dataset.path=d",
        "dataset.image_size=120",
        "augment=none",
        "split.val=0",
    ]
    with feedline.load([*keys, "loader.batch_size=12"]) as data:
        (batch,) = data.train.batches(epoch=0)
    for image, target in zip(batch.inputs, batch.targets, strict=True):
        is_bright = (image[0] > (image.min() + image.max()) / 2).numpy()
        assert np.allclose(Image.fromarray(is_bright).getbbox(), target["boxes"][0], atol=2)


@pytest.mark.parametrize(
    ("size", "box", "expected"),
    [
        ((99, 199), [0, 0, 100, 50], [0, 0, 0.5, 0.5]),
        ((400, 800), [0, 0, 400, 200], [0, 0, 0.5, 0.5]),
        ((200, 100), [0, 0, 150, 50], [0, 0, 0.75, 0.5]),
        ((400, 800), [0, 0, 100, 50], "Either that size is wrong, or the image was changed"),
        ((200, 100), [0, 0, 50, 150], "has lost its EXIF orientation"),
        ((400, 400), [0, 0, 400, 200], "cropped or stretched"),
        ((400, 800), [0, 0, 900, 200], "fit neither"),
    ],
)
def test_a_stated_size_that_is_not_the_images(size, box, expected):
    annotation = Annotation(np.array([box], float), np.array([0]), np.array([False]), size)
    if isinstance(expected, str):
        with pytest.raises(DamagedSample, match=f"200 wide and 100 high.*{expected}"):
            annotation.stored((100, 200))
    else:
        assert annotation.stored((100, 200))[0][0, :4].tolist() == expected


def test_an_ambiguous_size_names_the_image():
    overrides = write_voc("d", 3)
    write_file("d/Annotations/01.xml", voc_text(boxes_of(1), size=(480, 800)))
    refusal(overrides, "JPEGImages/01.png: the image is 40 wide and 24 high")


@pytest.mark.parametrize(
    ("box", "label", "expected"),
    [
        ([0, 0, np.nan, 5], 0, "NaN"),
        ([0, 0, 5, 5], -1, "labels count from 0"),
        ([0, 0, 5, 5], 2, "the names are for 0 to 1"),
        ([0, 0, 5, 5], 0.5, "one label is 0.5"),
    ],
)
def test_bad_boxes_in_a_users_source(box, label, expected):
    source = Scenes([scene(0), (scene(1)[0], {"boxes": [box], "labels": [label]})])
    refusal([], "sample 1", expected, dataset=source)


def test_bad_boxes_are_counted_in_all_parts_and_none_is_no_background():
    image = scene(0, (HEIGHT, WIDTH))[0]
    bad = {"boxes": [[30, 0, 50, 10], [9, 9, 3, 3], [5, 5, 5, 9]], "labels": [0, 0, 0]}
    sources = {part: Scenes([(image, bad), (image, None)]) for part in PARTS}
    parts, said = loaded_boxes([], dataset=sources)
    assert parts == {part: [[("green", 30, 0, WIDTH, 10)]] for part in PARTS}
    assert "3 boxes beyond the image" in said
    assert "6 boxes inverted" in said
    assert "3 samples without a target" in said


def test_parts_with_no_name_in_common_are_refused():
    other = scenes(3)
    other.fields = [other.fields[0], Field("boxes", "boxes", "target", ("0", "1"))]
    refusal([], "the same names", dataset={"train": scenes(3), "val": other})


def test_a_limit_and_folds():
    overrides = write_voc("d", 15)
    parts, _ = loaded_boxes([*overrides, "dataset.limit=5"])
    assert len(parts["train"]) == 5
    assert all(boxes in map(boxes_of, range(15)) for boxes in parts["train"])
    folds = [loaded_boxes([*overrides, "split.folds=3", f"split.fold={fold}"]) for fold in range(3)]
    validated = [boxes for parts, _ in folds for boxes in parts["val"]]
    assert sorted(validated) == sorted(map(boxes_of, range(15)))
    assert [parts["val"].count([]) for parts, _ in folds] == [1, 1, 1]


def test_a_run_is_scored_on_one_part_or_on_the_whole():
    write_parts("d/PART/images/{}.png", "d/PART/labels/{}.txt")
    write_image("d/valid/images/background.png", 4)
    write_file("d/data.yaml", NAMES)
    write_image("plain/a.png")
    run = feedline.train(["dataset.path=d", "trainer.max_epochs=1", "loader.num_workers=0"])
    for path, samples in (("d", 2), ("d/valid", 3), ("d/valid/images", 3)):
        assert run.evaluate(path, ["dataset=yolo"])["samples"] == samples
    with pytest.raises(FeedlineError, match="No image of plain has a label file"):
        run.evaluate("plain", ["dataset=yolo"])


def test_check_takes_boxes_of_one_size_and_notes_more_than_are_scored(capsys):
    write_image("d/a.png")
    boxes = [("red", x, y, x + 3, y + 3) for x in range(0, 36, 3) for y in range(0, 20, 2)]
    write_file("d/a.xml", voc_text(boxes))
    main(["check", "dataset=voc", "dataset.path=d", "split.val=0"])
    assert "1 image with more than 100 boxes of one class" in capsys.readouterr().out
    assert list(Path().rglob("check.json"))
