"""Which column of a list is the label, and what JSON may look like."""

import json
from pathlib import Path

import pandas as pd
import pytest
from helpers import epoch, ids, load_plain, write_file
from hypothesis import given
from hypothesis import strategies as st
from layout_helpers import (
    PETS,
    config_for,
    images,
    listing,
    read,
    recognised,
    sources,
    write_json,
)

import feedline
from feedline import FeedlineError
from feedline.data.formats import is_map_file

MAP = ["dataset=mapfile", "dataset.path=map.txt"]
NAMED = [(f"{index}.png", label) for index, label in enumerate(PETS)]


@pytest.fixture(autouse=True)
def pictures():
    images("{}.png", count=8)


def labels(**keys):
    return [label for _, label in read("mapfile", "map.txt", **keys)["train"]]


def target(**keys):
    return sources("mapfile", "map.txt", **keys)["train"].fields[1]


def task(name, label):
    """As an annotation program exports it."""
    answer = {"result": [{"type": "choices", "value": {"choices": [label]}}]}
    guess = {"result": [{"type": "choices", "value": {"choices": ["fox"]}}]}
    return {
        "id": 7,
        "predictions": [guess],
        "annotations": [answer, answer],
        "data": {"image": f"/data/upload/1/{name}"},
    }


@pytest.mark.parametrize(
    "content",
    [
        dict(NAMED),
        {name.removesuffix(".png"): label for name, label in NAMED},
        {name: {"width": 8, "label": label} for name, label in NAMED},
        {name: [label] for name, label in NAMED},
        NAMED,
        {"version": 2, "labels": NAMED},
        [{"label": label, "file": name, "source": "web"} for name, label in NAMED],
        [{"image": {"path": name}, "category": {"name": label, "id": 3}} for name, label in NAMED],
        {"info": {"year": 1}, "data": [{"img": name, "pet": label} for name, label in NAMED]},
        {"image": [name for name, _ in NAMED], "label": PETS},
        {"file": dict(enumerate(dict(NAMED))), "label": dict(enumerate(PETS))},
        [task(name, label) for name, label in NAMED],
    ],
)
@pytest.mark.parametrize("indent", [None, 2])
def test_json_in_any_shape_is_a_map_file(content, indent, caplog):
    write_file("map.json", json.dumps(content, indent=indent))
    source = sources("mapfile", "map.json")["train"]
    assert (source.fields[1].kind, source.targets().to_pylist()) == ("categories", PETS)
    assert [Path(path).name for path, _ in read("mapfile", "map.json")["train"]] == [*dict(NAMED)]
    assert not caplog.text
    assert recognised("map.json") == ["mapfile"]
    assert is_map_file(config_for("map.json"))


def test_json_by_class_and_by_part():
    write_json("map.txt", {"train": ["0.png", "1.png"], "car": ["2.png", "3.png"]})
    assert labels() == ["train", "train", "car", "car"]
    write_json("map.txt", {"train": NAMED[:2], "val": NAMED[2:3], "test": [["3.png", None]]})
    data = feedline.load(MAP)
    assert (data.classes, ids(data.val), data.samples["test"]) == (["cat", "dog"], [2], 0)


def test_arrays_in_json_are_several_labels_or_a_row_of_numbers():
    write_json("map.txt", {"0.png": ["sea", "sky"], "1.png": ["sand"]})
    assert load_plain(MAP).classes == ["sand", "sea", "sky"]
    write_json("map.txt", {"0.png": [0, 1, 1], "1.png": [1, 0, 0]})
    assert labels() == [[0, 1, 1], [1, 0, 0]]
    write_json("map.txt", {"0.png": [0.5, 2], "1.png": [1, 3]})
    assert labels() == [[0.5, 2], [1, 3]]


def test_a_lone_record_and_a_second_column_for_the_same_image():
    write_json("map.txt", {"file": "0.png", "label": "cat", "seen": "today"})
    assert labels() == ["cat"]
    listing("map.txt", "/old/{0}.png,/older/{0}.png,{1}", "path,copy,label")
    assert recognised("map.txt") == ["mapfile"]


def test_a_catalogue_of_boxes_has_no_labels():
    files = [{"id": 9, "file_name": name, "width": 8, "height": 8} for name, _ in NAMED]
    write_json("map.txt", {"images": files, "annotations": [{"image_id": 9, "category_id": 2}]})
    with pytest.raises(FeedlineError, match="without labels"):
        labels()


def test_a_list_of_attributes_has_several_labels_or_the_one_that_is_named():
    signs = [" 1 -1 -1", "-1  1  1", " 1  1 -1", "-1 -1  1"]
    listing("map.txt", "{}.png {}", "4\nRound Shiny Striped ", signs)
    data = load_plain(MAP)
    assert (data.spec.task, data.classes) == ("multilabel", ["Round", "Shiny", "Striped"])
    assert epoch(data.train)[2].tolist() == [[1, 0, 0], [0, 1, 1], [1, 1, 0], [0, 0, 1]]
    assert labels(target="Shiny") == ["-1", "1", "1", "-1"]
    assert labels(reading_version=1) == [text.strip() for text in signs]


@pytest.mark.parametrize("mark", " |;")
def test_joined_labels_that_also_occur_alone_are_several(mark):
    listing("map.txt", "{}.png,{}", "image,tags", ["sea", "sky", f"sea{mark}sky", f"sky{mark}sea"])
    assert load_plain(MAP).classes == ["sea", "sky"]
    assert target(reading_version=1).kind == target(label_form="one label").kind == "categories"


def test_names_of_several_words_are_one_label_and_a_doubt_is_said(caplog):
    listing("map.txt", "{}.png,{}", labels=["dog", "hot dog", "red hat", "blue hat", "red cap"])
    assert (target().kind, caplog.text) == ("categories", "")
    listing(
        "map.txt", "{}.png,{}", labels=["fog", "sun wood", "sun sea", "sun sea wood", "sea wood"]
    )
    assert target().kind == "categories"
    assert "dataset.task=multilabel" in caplog.text


def test_an_image_with_a_line_for_each_label_is_one_sample(caplog):
    write_file("map.txt", "0.png sea\n1.png sky\n./0.png sky\n2.png sand\n1.png sand\n")
    assert labels() == ["sea,sky", "sky,sand", "sand"]
    assert (target().kind, caplog.text) == ("labels", "")
    assert len(labels(reading_version=1)) == len(labels(label_form="one label")) == 5
    assert "more than once" in caplog.text


def test_the_advice_on_a_repeated_image_keeps_it_on_one_side(caplog):
    lines = [f"{index % 8}.png {index % 2}" for index in range(24)]
    write_file("map.txt", "\n".join(lines))
    assert len(labels()) == 24
    assert "'split.group=(.+)'" in caplog.text
    data = feedline.load([*MAP, "split.group=(.+)"])
    assert {index % 8 for index in ids(data.val)}.isdisjoint(i % 8 for i in ids(data.train))
    write_file("val.txt", "\n".join(lines[:2]))
    labels(val_path="val.txt")
    assert "for training and for the val part: 2 images" in caplog.text


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("image,label,split", "{}.png,{},{}"),
        ("image,pet,side", "{}.png,{},{}"),
        ("image pet split", "{}.png {} {}"),
        (None, "{}.png {} {}"),
        (None, "{2}\t{0}.png\t{1}"),
    ],
)
def test_a_column_that_says_train_gives_the_part_and_is_not_the_label(header, line, caplog):
    parts = ["train", "Train", "val", "validation"]
    rows = [line.format(index, PETS[index], parts[index]) for index in range(4)]
    write_file("map.txt", "\n".join([header, *rows] if header else rows))
    source = sources("mapfile", "map.txt")["train"]
    assert source.column(source.part_column)[0].to_pylist() == parts
    assert labels() == labels(split_column="none") == PETS
    assert sources("mapfile", "map.txt", reading_version=1)["train"].part_column is None
    caplog.clear()
    assert is_map_file(config_for("map.txt"))
    assert not caplog.text


def test_rows_are_divided_by_their_column_and_test_rows_need_no_label():
    rows = ["test,", "train,cat", "val,dog", "train,dog", "test,"]
    listing("map.txt", "{}.png,{}", "image,split,label", rows)
    data = feedline.load(MAP)
    assert (sorted(ids(data.train)), ids(data.val), data.samples["test"]) == ([1, 3], [2], 0)


def test_train_may_be_a_class_however_far_down_the_cars_come():
    write_file("map.txt", "file,vehicle\n" + "0.png,train\n" * 80 + "1.png,car\n")
    assert labels()[79:] == ["train", "car"]


def test_several_columns_serve_the_split_at_once():
    listing("map.txt", "{0}.png,{1},p{0},{0}", "image,pet,patient,fold")
    source = sources("mapfile", "map.txt", group="patient", split_column="fold")["train"]
    assert source.targets().to_pylist() == PETS
    assert source.column("patient")[0].to_pylist() == ["p0", "p1", "p2", "p3"]
    assert source.column("fold")[0].to_pylist() == list("0123")


@pytest.mark.parametrize(
    ("header", "line", "expected", "warns"),
    [
        ("image,pet,camera", "{0}.png,{1},c{0}", ["c0", "c1", "c2", "c3"], True),
        ("image,class,label", "{0}.png,{1},{0}", list("0123"), True),
        ("image,label,camera", "{0}.png,{1},c{0}", PETS, False),
        ("row_id,image,pet", "r{0},{0}.png,{1}", PETS, False),
        ("image,pet,remark", "{0}.png,{1},", PETS, False),
    ],
)
def test_a_guess_at_the_label_column_is_a_warning(header, line, expected, warns, caplog):
    listing("map.txt", line, header)
    assert labels() == expected
    assert ("dataset.target" in caplog.text) == warns


@pytest.mark.parametrize("header", ["file,label", "\ufefffile,label", "Pets\nfile,label"])
def test_the_headers_of_joined_files_are_no_samples(header):
    listing("map.txt", "{}.png,{}", header)
    write_file("map.txt", Path("map.txt").read_text() * 2)
    assert labels() == PETS * 2


def test_a_column_of_parts_with_a_stray_value_is_no_label_and_is_named(caplog):
    rows = ["cat,train", "dog,val", "dog,spare", "cat,train"]
    listing("map.txt", "{}.png,{}", "image,pet,split", rows)
    source = sources("mapfile", "map.txt")["train"]
    assert (source.targets().to_pylist(), source.part_column) == (PETS, None)
    assert "gives no split, since it holds spare" in caplog.text


def test_numbers_with_thousands_are_numbers_and_a_slip_among_numbers_is_named(caplog):
    listing("map.txt", '{}.png,"{}"', labels=["1,000.5", "1,003.5", "7"])
    assert labels() == [1000.5, 1003.5, 7]
    assert target(reading_version=1).kind == "labels"
    listing("map.txt", "{}.png,{}", labels=["1.5", "2.5", "3.5", "4.5", "5.5", "about 6"])
    assert target().kind == "categories"
    assert "about 6 is not a number" in caplog.text


def test_a_caption_may_have_several_lines_but_an_open_quote_swallows_none():
    listing("map.txt", '{}.png,{},"At home,\nasleep"', "file,label,caption")
    assert labels() == PETS
    write_file("map.txt", 'file,label,caption\n0.png,cat,"5\n1.png,dog,6"\n2.png,dog,7\n')
    with pytest.raises(FeedlineError, match="line 2: a quote runs on"):
        labels()


def test_labels_before_paths_may_be_lined_up_with_tabs():
    write_file("map.txt", "cat\t\t0.png\ndog\t\t1.png\ngiraffe\t2.png\n")
    assert labels() == ["cat", "dog", "giraffe"]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("0.png cat\n", {"header": True}, "no image below its header"),
        ("path,label\n", {}, "has a header, but no line below it"),
        ('{"0.png": "cat"', {}, "not valid JSON"),
        ('// pets\n{"file": "0.png", "label": "cat"}\n' * 2, {}, "not valid JSON"),
        ('{"gone.png": "cat"}', {}, "leads to an image"),
        ('[{"file": "0.png", "label": 1}, {"label": 2}]', {}, "entry 2 has no file"),
    ],
)
def test_a_list_without_samples_names_its_cause(text, options, expected):
    write_file("map.txt", text)
    with pytest.raises(FeedlineError, match=expected):
        sources("mapfile", "map.txt", options)


PIECES = ["0.png", "1.png", "1", "-1", "cat", "train", "label", "#", '"', *" \t,;|\n\n"]
JSON = st.recursive(
    st.sampled_from([*PIECES[:7], "\ud800", None, True, 0, 1.5]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from([*PIECES[:7], "source", "usage"]), inner, max_size=3)
    ),
)


@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join) | JSON.map(json.dumps))
def test_any_list_gives_samples_or_a_message(text):
    write_file("map.txt", text)
    try:
        assert read("mapfile", "map.txt")["train"]
    except FeedlineError as error:
        assert "map.txt" in str(error)


def test_a_list_has_the_same_words_for_parts_as_a_table():
    images("d/{}.png", count=6)
    usage = ["Training"] * 4 + ["PublicTest"] * 2
    lines = [f"{at}.png,{'ab'[at % 2]},{usage[at]}" for at in range(6)]
    Path("d/m.csv").write_text("\n".join(["image,mood,group", *lines]))
    data = feedline.load(["dataset.path=d/m.csv", "split.val=0"])
    assert (data.classes, data.samples["test"]) == (["a", "b"], 2)


@pytest.mark.parametrize(
    "label",
    [PETS, [1, 0, 0, 1], [True, False, False, True], [["cat"], ["cat", "dog"], ["cat"], ["dog"]]],
)
def test_a_list_in_parquet_is_the_same_as_in_json_lines(label):
    frame = pd.DataFrame({"file_name": [f"{index}.png" for index in range(4)], "label": label})
    found = []
    for root, name in (("a", "metadata.jsonl"), ("b", "metadata.parquet")):
        images(f"{root}/train/{{}}.png")
        if root == "a":
            frame.to_json(f"a/train/{name}", orient="records", lines=True)
        else:
            frame.set_axis([7, 3, 9, 1]).to_parquet(f"b/train/{name}")
        for path in (root, f"{root}/train/{name}"):
            data = load_plain([f"dataset.path={path}"])
            found.append((data.classes, epoch(data.train)[2].tolist()))
    assert len(found[0][1]) == 4
    assert found == [found[0]] * 4


def test_parquet_with_the_images_inside_is_no_list():
    names = [f"{index}.png" for index in range(4)]
    cells = [{"bytes": Path(name).read_bytes(), "path": name} for name in names]
    pd.DataFrame({"image": cells, "file_name": names, "label": PETS}).to_parquet("t.parquet")
    assert recognised("t.parquet") == []
