import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import epoch, load_plain, pixels, refusal, write_folder
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import feedline
from feedline.config.compose import compose
from feedline.data.opening import open_format

NAMES = ["my cat", "b", "c,1", "sub/d 2"]
MAP = ["dataset=mapfile", "dataset.path=data/map.txt"]


@pytest.fixture(autouse=True)
def images():
    Path("data/sub").mkdir(parents=True)
    for index, name in enumerate(NAMES):
        Image.new("L", (4, 4), index).save(f"data/{name}.png")


def lines(form, first=0):
    return "".join(form.format(name, first + index % 2) for index, name in enumerate(NAMES))


def read(text, *overrides):
    Path("data/map.txt").write_bytes(text.encode())
    data = load_plain([*MAP, *overrides])
    return pixels([*MAP, *overrides])[:, 0, 0, 0].tolist(), [
        data.classes[at] for at in epoch(data.train)[2]
    ]


@pytest.mark.parametrize(
    "text",
    [
        lines("{}.png {}\n"),
        lines("{}.png   {}  \r\n\r\n"),
        lines("{}.png\t{}\n"),
        lines('"{}.png" {}\n'),
        lines("{}.png,{}\n"),
        lines("{1} {0}.png\n"),
        lines("{}.png\t{}\n").replace("\t", "\t\t", 1),
        "path,labels,width\n" + lines('"{}.png",{},4\n'),
        lines("{}.png;{};;\n"),
        lines("{}.png {}.0\n"),
        lines(".\\{}.png {}\n").replace("/", "\\"),
        "\ufeffpath label\n" + lines("{}.png {}\n"),
        "# made in 2024\nsep=;\nfile;class\n" + lines("{}.png;{}\n"),
        "label,file,source\n" + lines('{1},"{0}.png",web\n'),
    ],
)
def test_a_map_as_people_save_it(text):
    assert read(text) == ([0, 1, 2, 3], ["0", "1", "0", "1"])


def test_roots_extensions_and_labels_from_one():
    assert read(lines(f"{Path.cwd()}/data/{{}}.png {{}}\n", 1))[1] == ["1", "2", "1", "2"]
    assert read("id,label\n" + lines('"data/{}",{}\n'), "dataset.root=.", "dataset.extension=png")[
        0
    ] == [0, 1, 2, 3]
    Path("data/map.txt").write_text(lines("{}.png {}.5\n"))
    assert epoch(load_plain(MAP).train)[2].tolist() == [0.5, 1.5, 0.5, 1.5]


@pytest.mark.parametrize("prefix", ["...\\", ".../"])
def test_three_dots_stand_for_the_folder_of_the_map(prefix):
    expected = ([0, 1, 2, 3], ["0", "1", "0", "1"])
    Path("elsewhere").mkdir()
    Image.new("L", (4, 4), 99).save("elsewhere/b.png")
    assert read(lines(prefix + "{}.png\t{}\n"), "dataset.root=elsewhere") == expected
    text = f"{prefix}../elsewhere/b.png\t0\nb.png\t1\n"
    assert read(text) == ([99, 1], ["0", "1"])


@given(
    st.lists(
        st.text("ab é,;#", max_size=5).map("x{}y".format), min_size=2, max_size=5, unique=True
    ),
    st.sampled_from(" \t"),
)
def test_any_file_name_survives(names, separator):
    for index, name in enumerate(names):
        Image.new("L", (4, 4), index).save(f"data/{name}.png")
    Path("data/map.txt").write_text(
        "".join(f"{name}.png{separator}k\n" for name in names), encoding="utf-8"
    )
    assert pixels([*MAP, "loader.cache=off", "loader.num_workers=0"])[:, 0, 0, 0].tolist() == list(
        range(len(names))
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gone.png 7\n" + lines("{}.png {}\n"), "gone.png: No such file"),
        (lines("{}.png {}\n") + "b.png 0,1\n", "0,1 may be several labels"),
        (lines("{}.png\n"), "without labels"),
        (lines("{}x {}\n"), "dataset.extension"),
        ("", "is empty"),
    ],
)
def test_a_bad_map_names_its_cause(text, expected):
    Path("data/map.txt").write_text(text)
    refusal(MAP, expected)


def test_a_manifest():
    entries = [
        {"source": f"{name}.png", "usage": usage, "annotation": [{"name": label}]}
        for name, usage, label in zip(
            NAMES, ["TRAIN", " EVAL ", "TRAIN", "inference"], "xyyx", strict=True
        )
    ]
    Path("data/map.txt").write_text("\n".join(map(json.dumps, entries)))
    data = load_plain(MAP)
    assert (data.samples["train"], epoch(data.val)[2].tolist()) == (2, [1])


def write_labels(kind, label_lists):
    entries = [
        {"source": f"{name}.png", "annotation": [{"name": label} for label in labels]}
        if kind == "manifest"
        else {"image": f"{name}.png", "labels": labels}
        for name, labels in zip(NAMES, label_lists, strict=True)
    ]
    Path("data/map.txt").write_text("\n".join(map(json.dumps, entries)))


@pytest.mark.parametrize("kind", ["manifest", "arrays"])
@pytest.mark.parametrize("classes", [["crane", "crane, bird", "tench, Tinca"], ["a", "a b", "b"]])
def test_labels_that_the_file_keeps_apart_are_not_cut(kind, classes):
    write_labels(kind, [[classes[index]] for index in (2, 0, 1, 2)])
    data = load_plain(MAP)
    assert (data.classes, epoch(data.train)[2].tolist()) == (classes, [2, 0, 1, 2])


@pytest.mark.parametrize("kind", ["manifest", "arrays"])
def test_nor_are_they_where_an_image_has_several(kind):
    write_labels(kind, [["a, b"], ["a, b", "c d"], ["c d"], ["c d"]])
    data = load_plain(MAP)
    assert data.classes == ["a, b", "c d"]
    assert epoch(data.train)[2].tolist() == [[1, 0], [1, 1], [0, 1], [0, 1]]
    write_labels(kind, [["c d"], ["e"], ["c d"], ["e"]])
    assert load_plain([*MAP, "dataset.task=multilabel"]).classes == ["c d", "e"]


def test_a_run_of_version_1_still_cuts_a_manifests_names_at_commas():
    write_labels("manifest", [["a, b"], ["c"], ["a, b"], ["c"]])
    assert load_plain([*MAP, "dataset.reading_version=1"]).classes == ["a", "b", "c"]


def test_the_real_manifest_has_a_line_with_two_labels(public):
    path = public / "mindspore_manifest" / "test.manifest"
    config = compose(["dataset=mapfile", f"dataset.path={path}"]).config.dataset
    source = open_format(config, use_cache=False).parts["train"]
    assert source.fields[1].kind == "labels"
    assert "cat\x1eflower\x1e" in source.targets().to_pylist()


@pytest.mark.parametrize("names", [["a", "b"], ["big cat", "dog"]])
def test_a_written_map_reads_like_its_folders(cli, names):
    overrides = write_folder(Path("my photos"), names)
    assert cli("mapfile", "input=my photos", "output=data/map.txt")[0] == 0
    assert feedline.load(MAP).classes == names
    assert np.array_equal(pixels(MAP), pixels(overrides))
    Path("data/map.txt").write_text("precious")
    assert cli("mapfile", "input=my photos", "output=data/map.txt")[0] == 1
    assert Path("data/map.txt").read_text() == "precious"


def test_the_column_named_id_has_the_ids():
    for index in range(4):
        Image.new("L", (4, 4), index).save(f"data/{index}.png")
    text = ",id,kind,size\n0,3,big cat,1\n1,2,dog,1\n2,1,dog,1\n3,0,dog,1\n"
    assert read(text, "dataset.extension=.png", "dataset.drop=size") == (
        [3, 2, 1, 0],
        ["big cat", "dog", "dog", "dog"],
    )
    assert read("3.png big cat\n2.png dog\n") == ([3, 2], ["big cat", "dog"])


def test_a_long_list_keeps_each_path_with_its_label(monkeypatch, folder):
    files = sorted(Path("photos").glob("*/*.png"))
    Path("map.txt").write_text("".join(f"{file} {file.parent.name}\n" for file in files))
    settings = ["dataset=mapfile", "dataset.path=map.txt", "loader.cache=off", "augment=none"]
    whole = list(feedline.load(settings).train)
    monkeypatch.setattr("feedline.data.formats.lists.gathered._LINES_AT_ONCE", 7)
    torch.testing.assert_close(list(feedline.load(settings).train), whole, rtol=0, atol=0)


def test_only_the_training_map_needs_the_column_of_the_split(folder):
    files = sorted(Path("photos").glob("*/*"))
    rows = [f"{file},{file.parent.name}" for file in files]
    grouped = [f"{row},p{at % 6}" for at, row in enumerate(rows[3:])]
    Path("fit.csv").write_text("\n".join(["path,label,patient", *grouped]))
    Path("held.csv").write_text("\n".join(["path,label", *rows[:3]]))
    paths = ["dataset.path=fit.csv", "dataset.test_path=held.csv"]
    data = feedline.load(["dataset=mapfile", *paths, "split.group=patient"])
    assert data.test.samples == 3
    assert data.train.samples + data.val.samples == len(grouped)


def test_columns_that_could_be_inputs_are_named_as_left_out(folder):
    images = sorted(Path("photos").glob("*/*"))
    lines = [f"{path},{20 + number},{path.parent.name}\n" for number, path in enumerate(images)]
    Path("list.csv").write_text("".join(["image,age,label\n", *lines]))
    with feedline.load(["dataset=mapfile", "dataset.path=list.csv"]) as data:
        assert "Only the images are inputs, and not age." in " ".join(data.notes)
