"""Lists of images with further columns, and tables whose images are found as a list's are."""

import json
import pickle
from pathlib import Path

import pandas as pd
import pytest
from helpers import refusal, rows_of, write_file
from layout_helpers import config_for, images, recognised, sources

import feedline
from feedline.config.compose import compose
from feedline.data.formats.layouts.recognition import holds_image_list

COUNT = 24
AUTO = {"images": "auto"}


def pets(**columns):
    """A DataFrame with these columns between the images and the labels. {} takes the row."""
    images("photos/{}.png", count=COUNT)
    patterns = {"photo": "photos/{}.png"} | columns
    cells = {
        name: [cell.format(row) for row in range(COUNT)] if isinstance(cell, str) else cell
        for name, cell in patterns.items()
    }
    ages = [row % 7 + 0.5 for row in range(COUNT)]
    return pd.DataFrame(cells | {"age": ages, "label": ["cat", "dog"] * (COUNT // 2)})


def fields(source):
    return {field.name: field.kind for field in source.fields}


def cells(source, name):
    chunks = (chunk for shard in source.shards() for chunk in source.read(shard))
    values = [value for chunk in chunks for value in chunk[name]]
    return [Path(value).as_posix() if isinstance(value, str) else value for value in values]


def kaggle():
    """The ids start afresh in the test folder."""
    images("k/train_images/a{}.png", "k/test_images/a{}.png", count=COUNT)
    table = pets(photo="a{}").rename(columns={"photo": "id"})
    table.to_csv("k/train.csv", index=False)
    table[:4].drop(columns="label").to_csv("k/test.csv", index=False)
    table[["id", "label"]][3::-1].to_csv("k/sample_submission.csv", index=False)


@pytest.mark.parametrize("name", ["list.csv", "list.tsv", "list.jsonl", "photos/metadata.csv"])
def test_further_columns_are_inputs_when_asked_for(name):
    images("backs/{}.png", "masks/{}.png", count=COUNT)
    start = "../" * name.count("/")
    table = pets(
        photo=start + "photos/{}.png",
        back=start + "backs/{}.png",
        mask=start + "masks/{}.png",
        owner_id=[row // 2 for row in range(COUNT)],
        label_name=["Cat", "Dog"] * (COUNT // 2),
        coat=["long", "long", "short"] * (COUNT // 3),
        split=["train"] * (COUNT - 4) + ["val"] * 4,
    )
    if name.endswith("jsonl"):
        table.to_json(name, orient="records", lines=True)
    else:
        table.to_csv(name, index=False, sep="\t" if name.endswith("tsv") else ",")
    source = sources("mapfile", name, **AUTO)["train"]
    assert fields(source) == {
        "photo": "image",
        "back": "image",
        "coat": "categories",
        "age": "numbers",
        "label": "categories",
    }
    assert source.part_column == "split"
    assert "mask (masks), owner_id (an id), label_name (another label)" in " ".join(source.notes)
    assert cells(source, "back")[3].endswith("backs/3.png")

    for keys in ({}, AUTO | {"reading_version": 2}):
        released = sources("mapfile", name, **keys)["train"]
        assert fields(released) == {"image": "image", "label": "categories"}
    assert "dataset.images=auto" in " ".join(sources("mapfile", name)["train"].notes)


def test_a_named_text_brings_the_columns_and_a_group_is_no_input():
    table = pets(remark="It sleeps, on day {}.", shelter=list("abc") * (COUNT // 3))
    table.to_csv("list.csv", index=False)
    source = sources("mapfile", "list.csv", text=["remark"], group="shelter")["train"]
    assert list(fields(source).items())[:-1] == [
        ("photo", "image"),
        ("remark", "text"),
        ("age", "numbers"),
    ]
    assert next(source.column("shelter")).to_pylist()[:3] == list("abc")


def test_a_list_with_nothing_more_to_learn_from_stays_a_list_of_images():
    pets(number="{}").drop(columns="age").to_csv("list.csv", index=False)
    assert sources("mapfile", "list.csv", **AUTO)["train"].has_file_names


def test_the_labels_are_found_as_in_any_list():
    table = pets()
    table["label"] = ["cat", "old", "cat old"] * (COUNT // 3)
    table[["photo", "label", "age"]].to_csv("list.csv", index=False)
    with feedline.load(["dataset.path=list.csv"]) as data:
        assert (data.spec.task, data.classes) == ("multilabel", ["cat", "old"])
        assert [spec.kind for spec in data.spec.inputs] == ["image", "table"]


def test_a_second_photo_is_no_mask():
    images("backs/{}.png", count=COUNT)
    pets(back="backs/{}.png")[["label", "photo", "back"]].to_csv("list.csv", index=False)
    assert recognised("list.csv") == ["mapfile"]
    assert list(fields(sources("mapfile", "list.csv", **AUTO)["train"])) == [
        "label",
        "photo",
        "back",
    ]


@pytest.mark.parametrize("order", [["photo", "age", "label"], ["label", "age", "photo"]])
def test_a_blank_cell_is_a_missing_image_even_on_the_first_lines(order):
    table = pets().rename(columns={"label": "target"})
    table["target"] = [row + 0.25 for row in range(COUNT)]
    table.loc[[0, 1, 9], "photo"] = ""
    table[[name.replace("label", "target") for name in order]].to_csv("list.csv", index=False)
    photos = cells(sources("mapfile", "list.csv", **AUTO)["train"], "photo")
    assert len(photos) == COUNT
    assert [row for row, photo in enumerate(photos) if photo is None] == [0, 1, 9]


@pytest.mark.parametrize(("separator", "fence"), [("\t", ""), (",", "```\n")])
def test_neither_blank_cells_nor_a_code_fence_change_how_lines_are_cut(separator, fence):
    images("backs/{}.png", count=COUNT)
    table = pets(back="backs/{}.png", coat=["curly, dense", "short", "long"] * (COUNT // 3))
    table.loc[1, "photo"] = ""
    write_file("list.txt", fence + table.to_csv(index=False, sep=separator) + fence)
    source = sources("mapfile", "list.txt", **AUTO)["train"]
    assert cells(source, "back") == [f"backs/{row}.png" for row in range(COUNT)]


def test_a_table_finds_bare_ids_as_a_list_does():
    kaggle()
    for options in ({}, {"root": "k/train_images", "extension": "png"}):
        source = sources("csv", "k/train.csv", options, images=["id"])["train"]
        # Workers that are started afresh get the source like this.
        assert cells(pickle.loads(pickle.dumps(source)), "id")[2] == "k/train_images/a2.png"
        assert "k/train_images/a2.png" in [Path(file).as_posix() for file in source.files]
    released = sources("csv", "k/train.csv")["train"]
    assert list(fields(released)) == ["age", "label"]
    assert "named as in id. dataset.images=auto" in " ".join(released.notes)
    refusal(["dataset=csv", "dataset.path=k/train.csv", "dataset.images=age"], "dataset.root")


def test_ids_that_could_be_of_either_part_are_refused():
    kaggle()
    table = pd.read_csv("k/train.csv").assign(split=["train", "test"] * (COUNT // 2))
    table.to_csv("k/all.csv", index=False)
    for name in ("csv", "mapfile"):
        settings = [f"dataset={name}", "dataset.path=k/all.csv", "dataset.images=id"]
        refusal(settings, "occur in the folders of several")


def test_the_path_decides_for_photos_and_columns_together():
    kaggle()
    for path, name in (("k/train.csv", "csv"), ("k", "mapfile")):
        dataset = compose([f"dataset.path={path}"]).config.dataset
        assert (dataset.format, dataset.images) == (name, "auto")
    assert holds_image_list(config_for("k/train.csv"))


@pytest.mark.parametrize("path", ["k/train.csv", "k"])
def test_a_competition_from_training_to_submission(path):
    kaggle()
    feedline.train([f"dataset.path={path}", "trainer.max_epochs=1", "hydra.run.dir=run"])
    run = feedline.load_run("run")
    assert [spec.name for spec in run.spec.inputs] == ["id", "features"]
    assert len(rows_of("run/val_predictions.csv")) == 5
    submission = run.predict("k/test.csv", like="k/sample_submission.csv")
    assert submission["id"].tolist() == ["a3", "a2", "a1", "a0"]
    assert run.evaluate("k/train.csv")

    write_file("k/blank.jsonl", json.dumps({"id": None, "age": 1}) + "\n" + '{"id": "", "age": 6}')
    assert len(run.predict("k/blank.jsonl")) == 2
    # The training photo of that name must not stand in for it.
    Path("k/test_images/a1.png").unlink()
    refusal("k/test.csv", "a1", call=run.predict)
