"""What a run brings to new data, and to a new run that starts from its weights."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import checkpoint, rows_of, write_file, write_folder

import feedline
from feedline.cache import stores

QUICK = ["trainer.max_steps=1", "loader.num_workers=0"]


def trained(*overrides, **objects):
    return feedline.load_run(feedline.train([*QUICK, *overrides], **objects).folder)


@pytest.fixture
def frame(table):
    return pd.read_csv("table.csv")


def test_predictions_have_the_frames_index(frame):
    run = trained("model=mlp", dataset=frame)
    expected = run.predict(frame[:3])
    for index in (
        pd.Index([50, 2, 7]),
        pd.Index(["a", "a", "b"], name="key"),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
        pd.date_range("2024-01-01", periods=3),
    ):
        pd.testing.assert_frame_equal(
            run.predict(frame[:3].set_axis(index)), expected.set_axis(index)
        )
    assert expected["id"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("container", ["frame", "pair", "factory", "parquet", "json"])
def test_a_run_on_any_table_takes_a_table_in_any_container(frame, container):
    frame = frame[["size", "kind", "weight", "colour"]]
    frame.to_parquet("t.parquet")
    frame.to_json("t.json", orient="records")
    write_file("mine.py", "import pandas\ndef rows():\n    return pandas.read_parquet('t.parquet')")
    keys = ["model=mlp", "dataset.target=kind"]
    if container == "frame":
        run = trained(*keys, dataset=frame)
    elif container == "pair":
        run = trained("model=mlp", dataset=(frame.drop(columns="kind"), frame["kind"]))
    elif container == "factory":
        run = trained(*keys, "dataset=python", "dataset.factory=mine:rows")
    else:
        run = trained(*keys, f"dataset={container}", f"dataset.path=t.{container}")
    new = frame[:20]
    Path("new").mkdir()
    new.to_parquet("new/part.parquet")
    new.to_json("new.jsonl", orient="records", lines=True)
    new.to_csv("new.txt", sep="|", index=False)
    write_file("records/part.jsonl", Path("new.jsonl").read_text())
    write_file("records/notes.txt", "No table")
    expected = run.predict(new)
    for path, overrides in (
        ("records", []),
        ("new", []),
        ("new.jsonl", []),
        ("new.txt", ["dataset.delimiter=|"]),
    ):
        pd.testing.assert_frame_equal(run.predict(path, overrides), expected)
    scores = run.evaluate("new.jsonl", ["dataset.target=kind"] if container == "pair" else [])
    assert scores["accuracy"] == pytest.approx((expected["prediction"] == new["kind"]).mean())


def test_a_run_on_a_column_of_images_takes_image_files_too(folder):
    files = sorted(Path("photos").glob("*/*"))
    images = [{"bytes": file.read_bytes(), "path": file.name} for file in files]
    labels = [file.parent.name for file in files]
    pd.DataFrame({"image": images, "label": labels}).to_parquet("t.parquet")
    run = trained("dataset=parquet", "dataset.path=t.parquet", "model=mlp")
    expected = run.predict("t.parquet").iloc[:, 1:]
    pd.testing.assert_frame_equal(run.predict("photos").iloc[:, 1:], expected)
    assert run.predict(files[0])["id"].tolist() == [str(files[0])]
    assert run.evaluate("photos") == pytest.approx(run.evaluate("t.parquet"))


def test_a_factory_that_takes_a_path_still_reads_the_input(frame):
    write_file("mine.py", "import pandas\ndef rows(path):\n    return pandas.read_csv(path)[:50]")
    run = trained(
        "model=mlp", "dataset=python", "dataset.factory=mine:rows", "dataset.path=table.csv"
    )
    assert len(run.predict("table.csv")) == 50


def test_the_root_of_a_map_file_is_remembered_and_can_be_overridden():
    write_folder(Path("images"), count=12)
    lines = [
        f"{path.parent.name}/{path.stem} {path.parent.name}\n"
        for path in sorted(Path("images").glob("*/*"))
    ]
    write_file("lists/own.txt", "".join(lines))
    write_file("lists/other.txt", "".join(lines[::2]))
    keys = ["dataset.path=lists/own.txt", "dataset.root=images", "dataset.extension=png"]
    run = trained("dataset=mapfile", *keys, "model=mlp")
    assert run.evaluate("lists/own.txt")["samples"] == 12
    assert len(run.predict("lists/other.txt")) == 6
    shutil.copytree("images", "copy")
    write_file("copy/beside.txt", "".join(lines))
    for path, overrides in (("lists/own.txt", ["dataset.root=copy"]), ("copy/beside.txt", [])):
        assert Path(run.predict(path, overrides)["id"][0]).parent.parent.name == "copy"


def test_a_run_brings_its_model_and_image_size_to_a_new_one(folder):
    keys = ["model=mlp", "model.hidden=[7]", "dataset.image_size=8", "dataset.channels=3"]
    old = feedline.train([*folder, *QUICK, *keys]).folder
    other = write_folder(Path("other"), "wxyz")
    new = feedline.train([*other, *QUICK, f"model.weights={old}", "optimizer.lr=0"]).folder
    before, after = checkpoint(old, "best"), checkpoint(new)
    first_layer = next(name for name, value in after["model"].items() if value.shape == (7, 192))
    assert after["model"][first_layer].equal(before["model"][first_layer])
    assert feedline.train([f"resume={new}", "trainer.max_steps=2"]).steps == 2
    assert feedline.load([*other, f"model.weights={old}"]).spec.shape == (3, 8, 8)


def test_check_and_train_share_a_store(cli, table):
    cli("check", *table)
    cli("train", *table, *QUICK, "model=mlp")
    assert len(stores()) == 1


@pytest.mark.parametrize(("start", "is_exact"), [(1e12, True), (1.7e9, True), (250, False)])
def test_only_a_target_far_from_zero_is_written_with_more_digits(cli, start, is_exact):
    frame = pd.DataFrame({"x": np.arange(40) / 7, "y": start + 1000.5 * np.arange(40)})
    frame.to_csv("t.csv", index=False)
    run = trained("dataset=csv", "dataset.path=t.csv", "model=mlp")
    cli("predict", f"run={run.folder}", "input=t.csv")
    written = [float(row["prediction"]) for row in rows_of("predictions.csv")]
    predicted = run.predict("t.csv")["prediction"].tolist()
    assert written == (predicted if is_exact else [float(f"{value:.8g}") for value in predicted])


def test_a_run_on_a_list_is_scored_on_its_own_folder_by_its_own_column():
    write_folder(Path("set/images"), count=12)
    files = sorted(Path("set").rglob("*.png"))
    lines = [
        f"{file.relative_to('set').as_posix()},{'xy'[at % 2]},k" for at, file in enumerate(files)
    ]
    write_file("set/labels.csv", "\n".join(["image,side,source", *lines]))
    run = trained("dataset=mapfile", "dataset.path=set", "dataset.target=side", "model=mlp")
    assert run.evaluate("set") == run.evaluate("set/labels.csv")


def test_a_run_on_class_folders_takes_images_in_parquet(folder):
    files = sorted(Path("photos").rglob("*.png"))
    rows = [{"image": file.read_bytes(), "label": file.parent.name} for file in files]
    pd.DataFrame(rows).to_parquet("photos.parquet")
    run = trained(*folder, "model=mlp")
    assert run.evaluate("photos.parquet") == run.evaluate("photos")
    assert run.predict("photos.parquet").iloc[:, 1:].equals(run.predict("photos").iloc[:, 1:])
