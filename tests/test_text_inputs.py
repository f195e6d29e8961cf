"""A run on texts takes new data in any container."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import refusal, rows_of, write_file, write_folder
from text_helpers import reviews, write_documents, write_lines, write_records

import feedline
from feedline.commands import predict

ROWS = reviews()
NEW = ['a "lovely, superb film', "so boring and awful", "charming, I say"]
ANSWERS = ["good", "bad", "good"]
QUICK = ["loader.num_workers=0", "trainer.max_epochs=2"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text_runs")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("FEEDLINE_CACHE", str(folder / "cache"))
        pd.DataFrame(ROWS, columns=["verdict", "Review"]).to_csv("table.csv")
        table = ["dataset=csv", "dataset.path=table.csv", "dataset.target=verdict"]
        settings = {
            "lines": [*write_lines("a.txt", [("label", "text"), *ROWS]), "dataset.header=true"],
            "folders": write_documents("folders", 40),
            "table": [*table, "dataset.text=Review"],
            "pairs": write_lines(
                "b.txt", [(a, f"what of film {at}", b) for at, (a, b) in enumerate(ROWS)]
            ),
        }
        for name, overrides in settings.items():
            feedline.train([*overrides, *QUICK, f"hydra.run.dir={name}_run"])
        feedline.train([*QUICK, "hydra.run.dir=objects_run"], dataset=[row[::-1] for row in ROWS])
    return {name: feedline.load_run(folder / f"{name}_run") for name in [*settings, "objects"]}


@pytest.mark.parametrize("name", ["lines", "folders", "table", "objects"])
def test_every_container_gives_the_same_answers(runs, name):
    run = runs[name]
    frame = pd.DataFrame({"id": [4, 5, 6], "Review": NEW})
    frame.to_csv("new.csv", index=False)
    write_records("new.jsonl", frame.to_dict("records"))
    write_lines("new.txt", [[text] for text in NEW])
    for at, text in enumerate(NEW):
        write_file(f"new/{at}.txt", text)
    expected = run.predict(NEW)
    assert list(expected["prediction"]) == ANSWERS
    for inputs in ("new.csv", "new.jsonl", "new.txt", "new", frame, np.array(NEW)):
        found = run.predict(inputs)["probability_good"]
        np.testing.assert_allclose(found, expected["probability_good"], rtol=1e-5)

    write_lines("labelled.txt", zip(NEW, ["good", "bad", "bad"], strict=True))
    for inputs in ("labelled.txt", (NEW, ["good", "bad", "bad"])):
        assert run.evaluate(inputs)["accuracy"] == pytest.approx(2 / 3)


def test_blank_lines_keep_the_rows_beside_their_lines(runs):
    write_file("new.txt", f"{NEW[0]}\n\n{NEW[1]}\u2028more\n")
    found = runs["lines"].predict("new.txt", keep="text", top=1)
    assert list(found["text"]) == [NEW[0], "", f"{NEW[1]}\u2028more"]
    assert list(found["top1"][::2]) == ["good", "bad"]


def test_a_series_keeps_its_index_and_a_frame_its_names(runs):
    run = runs["lines"]
    found = run.predict(pd.Series([NEW[1], None], index=["b", "a"]))
    assert (list(found.index), found["prediction"]["b"]) == (["b", "a"], "bad")
    frame = pd.DataFrame({"mood": ANSWERS, "body": NEW})
    assert list(run.predict(frame, keep="body")["body"]) == NEW
    assert run.evaluate(frame)["accuracy"] == 1
    refusal(pd.DataFrame({"a": NEW, "b": NEW}), "not evident", call=run.predict)
    refusal(pd.DataFrame({"Title": NEW}), "no column Review", call=runs["table"].predict)
    refusal("a lovely film", "into a list", call=run.predict)


def test_files_name_the_predictions_and_fill_a_sample_submission(runs):
    write_documents("new", 2)
    arguments = [f"run={runs['lines'].folder}", "input=new"]
    predict.run(arguments)
    found = [(Path(row["id"]).name, row["target"]) for row in rows_of("predictions.csv")]
    assert found == [("01.txt", "bad"), ("00.txt", "good")]
    write_file("sample.csv", "id,label\n00,bad\n01,bad\n")
    predict.run([*arguments, "like=sample.csv"])
    assert [row["label"] for row in rows_of("submission.csv")] == ["good", "bad"]
    assert runs["table"].evaluate("new")["accuracy"] == 1


def test_pairs(runs):
    pairs = [("what of this film", text) for text in NEW]
    write_lines("new.txt", pairs)
    for inputs in (pairs, "new.txt"):
        assert list(runs["pairs"].predict(inputs)["prediction"]) == ANSWERS
    write_lines("labelled.txt", ROWS)
    refusal("labelled.txt", "not evident", call=runs["pairs"].predict)
    refusal(NEW, "a list of pairs", call=runs["pairs"].predict)


def test_a_run_on_images_takes_a_frame_with_a_column_of_them():
    feedline.train(
        [*write_folder(Path("photos")), *QUICK[:1], "trainer.max_epochs=1", "hydra.run.dir=run"]
    )
    run, paths = feedline.load_run("run"), ["photos/c/029.png", "photos/a/000.png"]
    frame = pd.DataFrame({"name": ["x", "y"], "file": paths, "label": ["c", "a"]}, index=[8, 3])
    found = run.predict(frame, keep="name")
    assert (list(found.index), list(found["name"])) == ([8, 3], ["x", "y"])
    np.testing.assert_allclose(found["probability_a"], run.predict(paths)["probability_a"])
    assert run.evaluate(frame)["samples"] == 2
