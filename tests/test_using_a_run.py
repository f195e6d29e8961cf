import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from helpers import labelled_images, pixels, rows_of, text_table, write_folder, write_table
from PIL import Image

import feedline
from benchmarks import formats


@pytest.fixture
def image_run():
    write_folder(Path("d/train"), ["-1", "=1+1", "cat"])
    write_folder(Path("d/test"), ["-1", "=1+1", "cat"], 12)
    return feedline.train(
        ["dataset.path=d", "trainer.max_steps=2", "hydra.run.dir=run", "trainer.precision=fp32"]
    )


@pytest.fixture
def table_run(table):
    write_table(Path("new.csv"), 150)
    return feedline.train(
        [*table, "dataset.test_path=new.csv", "trainer.max_steps=4", "hydra.run.dir=run"]
    )


def test_image_predictions_reproduce_the_test_score(cli, image_run):
    shutil.rmtree("d/train")
    shutil.rmtree("cache")
    assert cli("predict", "run=run", "input=d/test", "output=p.csv")[0] == 0
    rows = rows_of("p.csv")
    assert [row["id"] for row in rows] == sorted(map(str, Path("d/test").glob("*/*")))
    losses = [-np.log(float(row[f"probability_{Path(row['id']).parent.name}"])) for row in rows]
    assert np.mean(losses) == pytest.approx(image_run.metrics["test_loss"], rel=1e-2)
    scores = json.loads(cli("evaluate", "run=run", "input=d/test", "--json")[1])
    assert (scores["samples"], scores["accuracy"]) == (12, image_run.metrics["test_accuracy"])


def test_predicting_takes_no_digest_of_its_input(table_run, monkeypatch):
    monkeypatch.delattr("feedline.data.reading.scanner.content_digest")
    run = feedline.load_run("run")
    assert len(run.predict("new.csv")) == run.evaluate("new.csv")["samples"] == 150


def test_predicting_honours_trainer_threads(table_run):
    run, threads = feedline.load_run("run"), set()
    run.model.register_forward_hook(lambda *_: threads.add(torch.get_num_threads()))
    run.predict("new.csv", ["trainer.threads=3"])
    assert (threads, torch.get_num_threads()) == ({3}, 1)


def test_class_names_stay_text_in_a_spreadsheet(cli):
    feedline.train(text_table("x,y\n" + "0.5,=1+1\n9.5,-1\n" * 20, "hydra.run.dir=run"))
    cli("predict", "run=run", "input=t.csv")
    assert [row["prediction"] for row in rows_of("predictions.csv")[:2]] == ["'=1+1", "-1"]


def test_every_way_to_name_images(cli, image_run):
    run, paths = feedline.load_run("run"), sorted(Path("d/test").glob("*/*"))
    expected = run.predict("d/test").iloc[:, 1:]
    Path("list.txt").write_text("".join(f"{path}\n" for path in paths))
    cli("mapfile", "input=d/test", "output=map.txt")
    for given in (
        paths,
        list(map(Image.open, paths)),
        "list.txt",
        "map.txt",
        labelled_images(12)[0],
    ):
        pd.testing.assert_frame_equal(run.predict(given).iloc[:, 1:], expected)
    assert run.predict(paths[5])["id"].tolist() == [str(paths[5])]
    assert run.evaluate("map.txt")["accuracy"] == image_run.metrics["test_accuracy"]


def test_a_table_s_columns_are_matched_by_name(table_run):
    run, frame = feedline.load_run("run"), pd.read_csv("new.csv")
    expected = run.predict("new.csv")
    assert (expected["prediction"] == frame["kind"]).mean() == pytest.approx(
        table_run.metrics["test_accuracy"]
    )
    assert expected["id"].tolist() == list(range(150))
    shuffled = frame[["colour", "weight", "size"]].assign(extra="x")
    shuffled.to_csv("other.csv", sep=";", decimal=",")
    frame.to_csv("bare.csv", header=False, index=False, columns=["size", "weight", "colour"])
    for given in (shuffled, "other.csv", "bare.csv"):
        pd.testing.assert_frame_equal(run.predict(given), expected)
    assert len(run.predict(shuffled[:1].assign(colour="unseen", size=None))) == 1


def test_regression_and_windows_predict_in_the_user_s_units():
    text = "x,y\n" + "".join(f"{at % 10}.5,{1000 + 100 * (at % 10)}.5\n" for at in range(200))
    predicted = feedline.load_run(feedline.train(text_table(text)).folder).predict("t.csv")
    assert predicted["prediction"][:10].tolist() == pytest.approx(range(1000, 2000, 100), abs=40)
    forecast = feedline.load_run(
        feedline.train(text_table(text, "dataset.window=3", "trainer.max_steps=2")).folder
    )
    assert forecast.predict("t.csv")["id"].tolist() == list(range(3, 201))


@pytest.mark.parametrize("name", [name for name in formats.FORMATS if name not in formats.TABLES])
def test_evaluate_takes_any_format(name):
    images, labels = labelled_images(side=32)
    folder = formats.write("imagefolder", Path("first"), images, labels)
    run = feedline.load_run(feedline.train([*folder, "model=mlp", "trainer.max_steps=1"]).folder)
    count = 4 if name == "torchvision" else 30
    expected = run.evaluate(
        formats.write("imagefolder", Path("second"), images[:count], labels[:count])[1].partition(
            "="
        )[2]
    )
    overrides = [
        one for one in formats.write(name, Path.cwd(), images, labels) if "dataset.path" not in one
    ]
    assert run.evaluate(name, overrides) == pytest.approx(expected)
    assert len(run.predict(name, overrides)) >= 30


def test_a_failed_prediction_leaves_nothing(cli, table_run):
    Path("short.csv").write_text("size,colour\n1.5,red\n")
    Path("bad.csv").write_text("size,weight,colour\n1.5,2,red\n1.5,heavy,red\n0.5,1,red\n")
    before = {path: path.read_bytes() for path in Path().glob("*.csv")}
    for arguments, expected in [
        (["run=run", "input=short.csv"], "has no column weight"),
        (["run=run", "input=bad.csv"], "line 3, column weight"),
        (["run=run", "input=new.csv", "output=./new.csv"], "is the input"),
        (["run=run", "input=new.csv", "output=table.csv"], "other than predictions"),
        (["run=cache", "input=new.csv"], "is not the folder of a run"),
        (["run=run"], "input= is missing"),
    ]:
        status, output = cli("predict", *arguments)
        assert (status, expected in output) == (1, True), output
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before
    cli("predict", "run=run", "input=bad.csv", "dataset.on_error=skip")
    assert [(row["id"], bool(row["prediction"])) for row in rows_of("predictions.csv")] == [
        ("0", True),
        ("1", False),
        ("2", True),
    ]


def test_a_user_s_model_needs_its_file(cli, table):
    Path("net.py").write_text("from torch import nn\ndef net():\n    return nn.Linear(3, 2)\n")
    feedline.train(
        [
            *table,
            "model=python",
            "model.factory=net:net",
            "trainer.max_steps=1",
            "hydra.run.dir=run",
        ]
    )
    Path("net.py").unlink()
    del sys.modules["net"]
    assert "needs net.py" in cli("predict", "run=run", "input=table.csv")[1]


def test_onnx_runtime_gives_the_same_for_images(cli, image_run):
    assert cli("export", "run=run", "output=m.onnx")[0] == 0
    images = pixels(["dataset.path=d/test"]).transpose(0, 3, 1, 2) / np.float32(255)
    (outputs,) = onnxruntime.InferenceSession("m.onnx").run(None, {"input": images})
    expected = feedline.load_run("run").predict("d/test", ["trainer.device=cpu"]).iloc[:, 2:]
    assert outputs == pytest.approx(expected.to_numpy(), abs=1e-5)
    assert json.loads(Path("m.onnx.json").read_text())["classes"] == image_run.classes


@pytest.mark.parametrize("output", ["m.onnx", "m.pt2"])
def test_an_export_gives_the_same_for_tables(cli, table_run, output):
    assert cli("export", "run=run", f"output={output}")[0] == 0
    (about,) = json.loads(Path(f"{output}.json").read_text())["inputs"]
    frame = pd.read_csv("new.csv")
    frame.loc[0, "size"] = None
    colours = [about["vocabularies"][0].index(colour) + 1 for colour in frame["colour"]]
    values = np.column_stack([frame[about["numbers"]], colours]).astype(np.float32)
    if output.endswith("onnx"):
        (outputs,) = onnxruntime.InferenceSession(output).run(None, {"input": values})
    else:
        outputs = torch.export.load(output).module()(torch.from_numpy(values)).detach().numpy()
    expected = feedline.load_run("run").predict(frame, ["trainer.device=cpu"]).iloc[:, 2:]
    assert outputs == pytest.approx(expected.to_numpy(), abs=1e-5)


def test_booleans_from_pandas_are_the_file_s():
    overrides = text_table("flag,y\n" + "TRUE,true\nFALSE,false\n" * 20, "trainer.max_epochs=5")
    run, frame = feedline.load_run(feedline.train(overrides).folder), pd.read_csv("t.csv")
    assert run.evaluate(frame)["accuracy"] == 1
    assert run.predict({"flag": True})["prediction"].tolist() == ["true"]
