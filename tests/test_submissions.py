"""The columns that `predict` writes: kept ones, labels, the likeliest classes, and a sample's."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import labelled_images, refusal, rows_of
from PIL import Image

import feedline
from feedline.config.overrides import as_overrides, quote_overrides, value_of

TEST = "x,Id,note\n-2.5,007,a\n2.5,-b,=1+1\n0.1,10,\n"
_X = np.linspace(-3, 3, 90)
TARGETS = {
    "two": {"Churn": np.where(_X > 1, "Yes", "No")},
    "flags": {"Survived": (_X > 1).astype(int)},
    "three": {"kind": np.where(_X > 1, "high", np.where(_X < -1, "low", "mid"))},
    "numbers": {"price": 10 * _X, "size": 0.5 - _X},
    "tags": {"tags": np.where(_X > 1, "big,round", np.where(_X < -1, "flat", "round"))},
}


def train(folder, settings, dataset=None):
    quick = {"loader": {"cache": "off", "num_workers": 0}, "hydra.run.dir": folder}
    return feedline.train(as_overrides(quick | settings), dataset=dataset).folder


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Gives the run for one of the targets, which is trained when it is first needed."""
    home = tmp_path_factory.mktemp("submissions")

    def run(name):
        if not (home / name).exists():
            settings = {
                "dataset.target": list(TARGETS[name]),
                "dataset.task": "multilabel" if name == "tags" else "auto",
                "model": "mlp",
                "optimizer.lr": 0.02,
                "trainer.max_steps": 15,
            }
            train(home / name, settings, pd.DataFrame({"x": _X, **TARGETS[name]}))
        return home / name

    return run


@pytest.fixture
def submit(cli, runs):
    """Gives the submission's text, or None, and what was printed."""

    def run(name, sample, *arguments, given=TEST):
        Path("test.csv").write_text(given)
        Path("sample.csv").write_text(sample)
        Path("submission.csv").unlink(missing_ok=True)
        status, output = cli(
            "predict", f"run={runs(name)}", "input=test.csv", "like=sample.csv", *arguments
        )
        assert Path("submission.csv").exists() == (status == 0)
        return None if status else Path("submission.csv").read_text(), output

    return run


def sample_of(header, cells):
    return f"{header}\n" + "".join(f"{name},{cells}\n" for name in ("10", "007", "-b"))


@pytest.mark.parametrize(
    ("name", "header", "cells", "expected"),
    [
        ("two", "Id,Churn", "No", ["No", "No", "Yes"]),
        ("two", "id,Churn", "0", ["0", "0", "1"]),
        ("two", "Key,Churn", "False", ["False", "False", "True"]),
        ("flags", "Id,Survived", "TRUE", ["FALSE", "FALSE", "TRUE"]),
        ("three", "Id,Category", "low", ["mid", "low", "high"]),
        ("tags", "Id,tags", "flat big", ["round", "flat", "big round"]),
    ],
)
def test_classes_are_spelled_as_in_the_sample(submit, name, header, cells, expected):
    text, _ = submit(name, sample_of(header, cells))
    rows = map(",".join, zip(["10", "007", "-b"], expected, strict=True))
    assert text.splitlines() == [header, *rows]


@pytest.mark.parametrize(
    ("name", "header", "cells", "arguments", "columns"),
    [
        ("two", "Id,Churn", "0.5", [], ["probability_Yes"]),
        ("two", "Id,Churn", '"0,5"', [], ["probability_Yes"]),
        ("flags", "Id,Survived", "0.0", [], ["probability_1"]),
        ("flags", "Id,Survived", "0", ["fill=probability"], ["probability_1"]),
        ("flags", "Id,1,0", "0.5,0.5", [], ["probability_1", "probability_0"]),
        ("two", "Id,p", "0", ["fill=probability_No"], ["probability_No"]),
        (
            "three",
            "Id,Status_Mid,Status_High,Status_Low",
            "0,0,0",
            [],
            ["probability_mid", "probability_high", "probability_low"],
        ),
        ("numbers", "Id,size,price", "0,0", [], ["prediction_size", "prediction_price"]),
    ],
)
def test_numbers_go_to_their_own_columns(submit, runs, name, header, cells, arguments, columns):
    submit(name, sample_of(header, cells), *arguments)
    expected = feedline.load_run(runs(name)).predict("test.csv")[columns].iloc[[2, 0, 1]]
    written = pd.read_csv("submission.csv")
    assert list(written) == header.split(",")
    assert written.iloc[:, 1:].to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-6)


def test_a_guess_is_printed_with_the_other_choice(submit):
    assert (
        "a guess. For the probability of 1: fill=probability"
        in submit("flags", sample_of("Id,Survived", "0"))[1]
    )
    assert "guess" not in submit("flags", "Id,Survived\n007,0\n10,1\n-b,0\n")[1]
    text, _ = submit("three", sample_of("Id,low,mid,high", "0,0,0"), "fill=class")
    assert text.splitlines()[1:] == ["10,0,1,0", "007,1,0,0", "-b,0,0,1"]
    text, _ = submit("three", sample_of("Id,guesses", "low mid"))
    assert [line.split(",")[1].split()[0] for line in text.splitlines()[1:]] == [
        "mid",
        "low",
        "high",
    ]
    assert text.count(" ") == 3


@pytest.mark.parametrize(
    ("sample", "given", "expected"),
    [
        ("Churn;Id\nNo;-b\nNo;7\nNo;10\n", TEST, "Churn;Id\nYes;-b\nNo;7\nNo;10\n"),
        ("ImageId,Label\n2,No\n1,No\n", "x\n-2.5\n2.5\n", "ImageId,Label\n2,Yes\n1,No\n"),
        (",Churn\n0,No\n1,No\n", "x\n-2.5\n2.5\n", ",Churn\n0,No\n1,Yes\n"),
        ("Churn\nNo\nNo\n", "x\n-2.5\n2.5\n", "Churn\nNo\nYes\n"),
        # These are no row numbers, since the input has them under another name.
        ("id,Churn\n1,No\n2,No\n", "n,x\n2,-2.5\n1,2.5\n", "id,Churn\n1,Yes\n2,No\n"),
        (
            "a,b,Churn\nu,w,No\nu,v,No\nt,v,No\n",
            "a,b,x\nt,v,-2.5\nu,v,-2.5\nu,w,2.5\n",
            "a,b,Churn\nu,w,Yes\nu,v,No\nt,v,No\n",
        ),
    ],
)
def test_rows_are_paired_by_their_ids(submit, sample, given, expected):
    assert submit("two", sample, given=given)[0] == expected


@pytest.mark.parametrize(
    ("sample", "given", "expected"),
    [
        ("Id,Churn\n007,0\n10,0\n-b,0\n99,0\n", TEST, "1 id of sample.csv: 99"),
        ("Id,Churn\n007,0\n10,0\n", TEST, "that sample.csv lacks: -b"),
        ("Id,Churn\n007,0\n10,0\n10,0\n", TEST, "repeats ids in Id: 10"),
        ("Id,Churn\n007,0\n10,0\n-b,0\n", TEST + "1,10,a\n", "more than once: 10"),
        ("Id,Churn\n892,0\n893,0\n", "x\n1.5\n2.5\n", "such as 892, 893"),
        ("Id,Churn\n1,0\n2,0\n3,0\n", "x\n1.5\n2.5\n", "Unmatched: 3"),
        ("Id,Churn\n1,0\n2,0\n", "Id,x\n1,1.5\n2,heavy\n", "cannot be read: 2"),
        (sample_of("Id,No,Yes,Maybe", "0,0,0"), TEST, "what belongs in Maybe"),
        ("Id,Churn\n", TEST, "no rows"),
    ],
)
def test_a_gap_is_an_error_that_names_it(submit, sample, given, expected):
    text, output = submit("two", sample, "dataset.on_error=skip", given=given)
    assert (text, expected in output) == (None, True), output


def test_only_an_earlier_submission_is_replaced(cli, submit, runs):
    submit("two", sample_of("Id,Churn", "No"))
    Path("train.csv").write_text("Id,Churn\n1,No\n2,Yes\n3,No\n")
    before = {path: path.read_bytes() for path in Path().glob("*.csv")}
    command = ["predict", f"run={runs('two')}", "input=test.csv", "like=sample.csv"]
    for name in ("sample", "test", "train", "submission"):
        assert cli(*command, f"output={name}.csv")[0] == (name != "submission")
    assert {path: path.read_bytes() for path in Path().glob("*.csv")} == before


def test_photos_by_their_names_or_by_a_list(cli):
    for number, (image, label) in enumerate(zip(*labelled_images(), strict=True)):
        Path("images").mkdir(exist_ok=True)
        Image.fromarray(image).save(f"images/{number:02}.png")
        with Path("train.csv").open("a") as file:
            file.write(("" if number else "id,label\n") + f"{number:02},{'abc'[label]}\n")
    settings = {"dataset": "mapfile", "dataset.path": "train.csv", "model": "mlp"}
    run = feedline.load_run(train("run", settings | {"trainer.max_steps": 20}))
    Path("test").mkdir()
    for name, number in (("x1", 25), ("x2", 5), ("x3", 15)):
        shutil.copy(f"images/{number:02}.png", f"test/{name}.png")
    Path("test.csv").write_text("id,site\nx3,007\nx1,8\nx2,9\n")
    for spelling in ("{}", "{}.png", "data/photos/{}.png"):
        names = [spelling.format(name) for name in ("x2", "x3", "x1")]
        pd.DataFrame({"image": names, "label": "a"}).to_csv("sample.csv", index=False)
        for given in ("test", "test.csv", "sample.csv"):
            submission = run.predict(given, like="sample.csv")
            assert submission.to_dict("list") == {"image": names, "label": ["a", "b", "c"]}
    # Ids may start afresh in each folder, and those of a sample are the test images'.
    shutil.copytree("images", "train")
    shutil.copy("images/00.png", "train/x1.png")
    Path("sample_submission.csv").write_text("id,label\nx1,a\n")
    assert run.predict("sample_submission.csv")["prediction"].tolist() == ["c"]
    shutil.rmtree("train")
    Path("numbered.csv").write_text("id,label\n1,a\n2,a\n3,a\n")
    refusal("test", "cannot be taken for row numbers", call=run.predict, like="numbered.csv")

    cli("predict", "run=run", "input=test.csv", "keep=[site,id]")
    row = rows_of("predictions.csv")[0]
    assert list(row.items())[-2:] == [("site", "007"), ("input_id", "x3")]
    assert "target" not in row
    for text in ("test/x1.png c\ntest/x2.png\ntest/x3.png d\n", "f,label\nx1,c\nx2,\nx3,d\n"):
        Path("labelled.txt").write_text(text)
        cli("predict", "run=run", "input=labelled.txt")
        assert [row["target"] for row in rows_of("predictions.csv")] == ["c", "", "d"]
    Path("parts.csv").write_text("id,split,label\nx1,test,c\nx2,train,a\nx3,test,b\n")
    listed = run.predict("parts.csv", keep=["id", "target"])
    assert listed["input_id"].tolist() == [Path(path).stem for path in listed["id"]]
    assert listed["target"].tolist() == listed["prediction"].tolist()


def test_a_forecast_fills_a_long_or_a_wide_sample():
    days = pd.date_range("2024-01-01", periods=62).strftime("%Y-%m-%d")
    frame = pd.DataFrame({"day": days.repeat(2), "shop": ["east", "west"] * 62})
    frame["sales"] = np.where(frame["shop"] == "east", 10, 500) + np.arange(124) % 7 + 0.5
    settings = {"dataset": {"window": 7, "steps": 2, "series": "shop", "target": "sales"}}
    run = feedline.load_run(train("run", settings | {"trainer.max_steps": 2}, frame[:120]))
    east_1, east_2, west_1, west_2 = run.predict(frame[:120])["prediction"]
    by_day = run.predict(frame[:120], like=frame[120:].assign(sales=0))
    assert by_day["sales"].tolist() == [east_1, west_1, east_2, west_2]
    with_future = frame.assign(id=range(1000, 1124), sales=frame["sales"][:120])
    by_id = run.predict(with_future, like=pd.DataFrame({"id": [1123, 1120], "sales": 0}))
    assert by_id.to_dict("list") == {"id": [1123, 1120], "sales": [west_2, east_1]}
    assert run.predict(with_future, keep="id")["id"].tolist() == [1120, 1122, 1121, 1123]
    wide = run.predict(frame[:120], like=pd.DataFrame({"id": ["west", "east"], "F1": 0, "F2": 0}))
    assert wide.to_numpy().tolist() == [["west", west_1, west_2], ["east", east_1, east_2]]


def test_copied_columns_follow_the_released_ones(cli, runs):
    Path("t.csv").write_text("x,Id,kind,note\n-2.5,007,low,=1+1\nbroken\n2.5,8,,\n0,9,odd,1.10\n")
    command = ["predict", f"run={runs('three')}", "input=t.csv", "dataset.on_error=skip"]
    cli(*command, "keep=[Id,note]")
    rows = [list(row.values()) for row in rows_of("predictions.csv")]
    assert list(rows_of("predictions.csv")[0])[4:] == ["probability_mid", "target", "Id", "note"]
    expected = [["low", "007", "'=1+1"], ["", "", ""], ["", "8", ""], ["odd", "9", "1.10"]]
    assert [row[5:] for row in rows] == expected
    cli(*command, "top=2")
    row = rows_of("predictions.csv")[0]
    assert list(row)[2:] == ["top1", "top1_probability", "top2", "top2_probability", "target"]
    assert [row["top1"], row["top1_probability"]] == ["low", rows[0][3]]
    assert "Did you mean note?" in cli(*command, "keep=nose")[1]
    assert (
        "no such columns"
        in cli("predict", f"run={runs('numbers')}", "input=t.csv", "top=2", command[-1])[1]
    )


def test_typed_columns_are_kept_exactly(cli, runs):
    frame = pd.DataFrame({"x": [2.5, -2.5], "id": [2**62 + 1, 7], "code": ["007", None]}, [5, 3])
    frame.to_parquet("t.parquet", index=False)
    frame.to_json("t.jsonl", orient="records", lines=True)
    for name in ("t.parquet", "t.jsonl"):
        cli("predict", f"run={runs('two')}", f"input={name}", "keep=[id,code]")
        rows = [(row["input_id"], row["code"]) for row in rows_of("predictions.csv")]
        assert rows == [(str(2**62 + 1), "007"), ("7", "")]
    run = feedline.load_run(runs("two"))
    predicted = run.predict(frame.assign(Churn="No"), {"keep": ["id", "code"]})
    assert list(predicted)[4:] == ["input_id", "code"]
    pd.testing.assert_series_equal(predicted["input_id"], frame["id"], check_names=False)
    submission = run.predict(frame, like=pd.DataFrame({"id": frame["id"][::-1], "Churn": "No"}))
    assert submission["Churn"].to_dict() == {3: "No", 5: "Yes"}


def test_preprocess_gives_what_the_model_takes(runs):
    run, frame = feedline.load_run(runs("three")), pd.DataFrame({"x": _X[::-1]})
    inputs = run.preprocess(frame, {"loader.batch_size": 7})
    with torch.no_grad():
        rows = run.plain_task().predictions(run.model(inputs), None)
    assert [row[1] for row in rows] == pytest.approx(
        run.predict(frame).iloc[:, 2].tolist(), abs=1e-6
    )


@pytest.mark.parametrize(
    "text",
    ["007", "null", "true", "a,b", "[a]", 'it\'s "x", y', "${HOME}", "C:\\d\\", "é =", "", "inf"],
)
def test_text_in_a_dict_of_overrides_stays_as_it_is(text):
    settings = {"dataset": {"path": text, "target": text, "drop": [text, "z"]}, "model.name": text}
    values = [value_of(override) for override in quote_overrides(as_overrides(settings))]
    assert values == [text, text, [text, "z"], text]


def test_other_values_in_a_dict_of_overrides():
    settings = {"a": None, "b": {"c": True, "d": np.float64(1e-3)}, "e": [[0, 1]], "f": Path("x y")}
    assert as_overrides(settings) == ["a=null", "b.c=true", "b.d=0.001", "e=[[0,1]]", "f='x y'"]
    refusal({"trainer.loss": len}, "trainer.loss", "module:callable", call=as_overrides)
