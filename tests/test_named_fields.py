"""Which field is the label and which gives the part, in records, arrays and dicts alike."""

from pathlib import Path

import numpy as np
import pytest
from helpers import epoch, ids, labelled_images, load_plain, refusal

import feedline
from benchmarks.formats import example, framed, png

COUNT = 24
SIZES = np.arange(COUNT) + 0.5
KINDS = np.arange(COUNT) % 2
PARTS = np.array(["train"] * 16 + ["Valid"] * 5 + ["test"] * 3)


def records(rows):
    Path("r.tfrecord").write_bytes(framed(map(example, rows)))
    return ["dataset=tfrecord", "dataset.path=r.tfrecord"]


@pytest.fixture(params=["records", "npz", "dicts", "generator"])
def load(request):
    """Loads the given columns from one kind of container."""

    def loaded(columns, *overrides):
        cells = zip(*(column.tolist() for column in columns.values()), strict=True)
        rows = [dict(zip(columns, row, strict=True)) for row in cells]
        overrides = ["loader.shuffle=false", *overrides]
        if request.param == "npz":
            np.savez("a.npz", **columns)
            return feedline.load(["dataset=tensors", "dataset.path=a.npz", *overrides])
        if request.param == "records":
            features = (
                {
                    name: [cell.encode() if isinstance(cell, str) else cell]
                    for name, cell in row.items()
                }
                for row in rows
            )
            return feedline.load([*records(features), *overrides])
        dataset = rows if request.param == "dicts" else lambda: iter(rows)
        return feedline.load(overrides, dataset=dataset)

    return loaded


def input_names(data):
    return [field.name for field in data.source.layout.source_inputs]


def test_a_field_that_says_train_or_val_gives_the_part(load):
    data = load({"area": SIZES, "kind": KINDS, "split": PARTS})
    assert (data.classes, input_names(data)) == (["0", "1"], ["area"])
    assert (ids(data.val), ids(data.test)) == ([16, 17, 18, 19, 20], [21, 22, 23])


def test_a_stored_run_keeps_such_a_field_as_its_label(load):
    data = load({"area": SIZES, "split": PARTS}, "dataset.reading_version=1")
    assert sorted(data.classes) == ["Valid", "test", "train"]


def test_the_split_s_columns_are_no_inputs(load):
    columns = {"area": SIZES, "kind": KINDS, "site": np.arange(COUNT) // 6}
    data = load(columns, "split.column=site", "split.fold=1")
    assert (ids(data.val), input_names(data)) == ([6, 7, 8, 9, 10, 11], ["area"])
    assert len({at // 6 for at in ids(load(columns, "split.group=Site").val)}) == 1
    latest_first = columns | {"site": -np.arange(COUNT)}
    assert sorted(ids(load(latest_first, "split.time=site", "split.val=4").val)) == [0, 1, 2, 3]


def test_train_may_be_a_class():
    vehicles = ["train"] * 300 + ["bus"] * 20
    rows = [{"area": [float(at)], "vehicle": [name.encode()]} for at, name in enumerate(vehicles)]
    assert feedline.load(records(rows)).classes == ["bus", "train"]
    columns = {"area": np.arange(320.0), "vehicle": np.array(vehicles)}
    assert feedline.load([], dataset=columns).classes == ["bus", "train"]
    assert feedline.load([], dataset=(SIZES, PARTS)).classes == ["Valid", "test", "train"]


@pytest.mark.parametrize(
    ("names", "chosen", "other"),
    [
        (["area", "clean_label", "noisy_label"], "noisy_label", "clean_label"),
        (["area", "category", "size"], "size", "category"),
        (["area", "species", "width"], "width", "species"),
    ],
)
def test_another_field_that_could_be_the_label_is_named_once(load, capsys, names, chosen, other):
    columns = dict(zip(names, (SIZES, KINDS, np.arange(COUNT) % 3), strict=True))
    assert load(columns).target.name == chosen
    assert capsys.readouterr().err.count(f"dataset.target={other}") == 1
    assert load(columns, f"dataset.target={chosen}").target.name == chosen
    assert capsys.readouterr().err == ""


def test_a_label_before_the_features_is_pointed_out(capsys):
    feedline.load([], dataset=[(at % 2, np.full(3, at + 0.5)) for at in range(COUNT)])
    assert "dataset.target=0" in capsys.readouterr().err


def test_a_plain_label_needs_no_warning(load, capsys):
    data = load({"area": SIZES, "label": KINDS, "ticket_class": np.arange(COUNT) % 3})
    assert (data.target.name, capsys.readouterr().err) == ("label", "")


def photos(box_count):
    return records(
        {
            "image/encoded": [png(image)],
            "image/class/label": [1 + at % 2],
            "image/class/text": [b"name"],
            "image/object/bbox/label": [7] * box_count(at),
        }
        for at, image in enumerate(labelled_images(12)[0])
    )


def test_a_photo_is_labelled_by_its_class_and_not_by_its_boxes(capsys):
    data = load_plain(photos(lambda at: at % 3))
    assert (data.classes, epoch(data.train)[2].tolist()) == (["1", "2"], [0, 1] * 6)
    assert capsys.readouterr().err == ""
    one_box_each = photos(lambda at: 1)
    assert load_plain(one_box_each).classes == ["1", "2"]
    assert "dataset.target=image/object/bbox/label" in capsys.readouterr().err
    assert load_plain([*one_box_each, "dataset.reading_version=1"]).classes == ["7"]


def input_fields(overrides):
    return [spec.name for spec in load_plain(overrides).spec.inputs]


def imagenet_record(at, image):
    """As TensorFlow's script writes it. Most photos have no box, and a few have several."""
    label, boxes = 1 + at % 2, [0, 0, 1, 3][at % 4]
    corners = {f"image/object/bbox/{name}": [0.5] * boxes for name in ("xmin", "ymax")}
    return corners | {
        "image/encoded": [png(image)],
        "image/height": [12],
        "image/width": [12],
        "image/channels": [3],
        "image/colorspace": [b"RGB"],
        "image/format": [b"JPEG"],
        "image/filename": [b"%d.JPEG" % at],
        "image/class/label": [label],
        "image/class/synset": [b"n0%d" % label],
        "image/class/text": [[b"tench, Tinca tinca", b"goldfish"][at % 2]],
        "image/object/bbox/label": [label] * boxes,
    }


def imagenet(further=lambda at: {}):
    images = labelled_images(12)[0]
    return records(imagenet_record(at, image) | further(at) for at, image in enumerate(images))


@pytest.mark.parametrize(
    "further",
    [
        lambda at: {},
        lambda at: {"image/filename": [b"caf\xe9%d.JPEG" % at], "caption": [b"two\nlines"]},
        lambda at: {"image/source_id": [at if at % 2 else b"none"]},
        lambda at: {"segmentation_mask": [png(np.full((12, 12), at % 2, np.uint8))]},
        lambda at: {"image/segmentation/class/encoded": [png(np.eye(12, dtype=np.uint8))]},
    ],
)
def test_of_imagenets_features_only_the_photo_is_an_input(further, capsys):
    data = load_plain(imagenet(further))
    assert [spec.name for spec in data.spec.inputs] == ["image/encoded"]
    assert (data.classes, epoch(data.train)[2].tolist()) == (["1", "2"], [0, 1] * 6)
    assert capsys.readouterr().err == ""


def test_a_second_image_is_an_input_unless_it_is_a_mask_beside_a_target():
    depth = imagenet(lambda at: {"depth": [bytes(144)]})
    assert input_fields(depth) == ["depth", "image/encoded"]
    masks = imagenet(lambda at: {"mask": [png(np.eye(12, dtype=np.uint8))]})
    for override in ("dataset.target=none", "dataset.reading_version=1"):
        assert "mask" in input_fields([*masks, override, "dataset.drop=image/object/bbox/label"])


def test_without_a_photo_no_other_spelling_of_the_label_is_an_input():
    names = ["image/class/label", "image/class/synset", "image/class/text"]
    embeddings = records(
        {name: [at % 2 if name == names[0] else b"n%d" % (at % 2)] for name in names}
        | {"image/class/embedding": [0.5, at / 2], "image/object/bbox/label": [at % 2] * 2}
        for at in range(COUNT)
    )
    assert input_fields(embeddings) == ["image/class/embedding"]
    assert input_fields([*embeddings, f"dataset.target={names[2]}"]) == ["image/class/embedding"]
    old = [*embeddings, f"dataset.target={names[0]}", "dataset.reading_version=1"]
    assert len(input_fields(old)) == 3


def test_a_column_of_the_split_has_one_value_for_each_sample():
    columns = {"x": SIZES, "y": KINDS, "site": np.ones((COUNT, 2))}
    refusal(["split.group=site"], "one value", dataset=columns)
    refusal(["split.group=site"], "site has 3", dataset=columns | {"site": np.ones(3)})


def test_integers_in_records_are_kept_apart_or_pointed_out(capsys):
    def rows(start, length):
        return records({"n": [start + at] * length, "y": [at % 2]} for at in range(COUNT))

    assert len(epoch(load_plain(rows(10**15, 1)).train)[1].unique()) == COUNT
    assert capsys.readouterr().err == ""
    for length in (1, 2):
        load_plain(rows(2**62, length))
        assert "n has numbers such as 46116860184273" in capsys.readouterr().err
