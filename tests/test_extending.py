"""The manual's format, model, task and kind of input, each in a file of the working directory."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    checkpoint,
    refusal,
    refused,
    result_of,
    rows_of,
    text_table,
    train_until,
    write_examples,
    write_file,
)

import feedline
from benchmarks.resume import outcome
from feedline.cache import stores

LETTERS = ["dataset=jsonl", "dataset.inputs=word", "dataset.kind=letters"]
COUNTS = [
    *(*LETTERS, "dataset.path=words.jsonl", "dataset.task=counts"),
    *("loader.batch_size=16", "optimizer.lr=0.02", "trainer.max_epochs=8"),
]


def write_lines(path, records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))


@pytest.fixture(autouse=True)
def words():
    """Words of 1 to 12 letters, whose label doubles with each z."""
    write_examples("extending.md")
    random = np.random.default_rng(0)
    words = [
        "".join(random.permutation([*random.choice(list("abc"), 1 + at % 9), *"z" * (at % 4)]))
        for at in range(200)
    ]
    write_lines("words.jsonl", [{"word": word, "label": 2 ** word.count("z")} for word in words])
    return words


def test_a_format_and_a_model():
    write_lines("points.jsonl", [{"x": [at % 2, 0.5], "label": "ab"[at % 2]} for at in range(40)])
    overrides = ["dataset=jsonl", "dataset.path=points.jsonl", "model=linear", "optimizer.lr=0.1"]
    result = feedline.train(overrides)
    assert result.metrics["val_accuracy"] == 1
    assert set(result.code) == {"datasets/jsonl.py", "models/linear.py"}
    assert checkpoint(result.folder)["config"]["model"]["family"] == "linear"


@pytest.mark.parametrize("way", ["loader.cache=auto", "loader.cache=off", "loader.num_workers=2"])
def test_each_batch_is_padded_to_its_own_longest(words, way):
    widths, seen = set(), []
    with feedline.load([*COUNTS, "loader.batch_size=3", way]) as data:
        for batch in data.train.batches():
            texts = [words[position] for position in batch.ids]
            assert batch.inputs.shape[1] == max(map(len, texts))
            assert [
                "".join("_?abcz"[at] for at in row).rstrip("_") for row in batch.inputs
            ] == texts
            assert batch.targets.tolist() == [2 ** text.count("z") for text in texts]
            widths.add(batch.inputs.shape[1])
            seen += batch.ids.tolist()
    assert len(widths) > 3
    assert len(seen) == len(set(seen)) == 160
    assert len(stores()) == (0 if way == "loader.cache=off" else 1)


def test_a_new_task_and_kind_train_resume_predict_and_export(cli):
    whole = feedline.train(COUNTS)
    assert (whole.task, whole.monitor, whole.more_is_better) == ("counts", "mean_error", False)
    assert whole.metrics["val_mean_error"] < 0.3
    assert {"tasks/counts.py", "fields/letters.py"} <= set(whole.code)

    train_until(COUNTS, 13)
    assert result_of("run")["status"] == "interrupted"
    feedline.train(["resume=run", "loader.num_workers=2"])
    assert outcome(Path("run")) == outcome(whole.folder)

    new = {"zzabc": 4, "a": 1, "abcabczzz": 8}
    write_lines("new.jsonl", [{"word": word} for word in new])
    assert cli("predict", "run=run", "input=new.jsonl", "output=out.csv")[0] == 0
    predicted = [float(row["prediction"]) for row in rows_of("out.csv")]
    assert predicted == pytest.approx(list(new.values()), rel=0.25)
    write_lines("new.jsonl", [{"word": word, "label": label} for word, label in new.items()])
    scores = feedline.load_run("run").evaluate("new.jsonl")
    errors = np.abs(np.subtract(predicted, list(new.values())))
    assert scores["mean_error"] == pytest.approx(errors.mean(), abs=1e-5)

    assert cli("export", "run=run", "output=model.pt2")[0] == 0
    zzabc = torch.tensor([[5, 5, 2, 3, 4, 0, 0, 0]])
    assert torch.export.load("model.pt2").module()(zzabc).item() == pytest.approx(predicted[0])


def test_a_new_kind_is_fitted_on_training_samples_alone():
    write_lines("val.jsonl", [{"word": "qa", "label": 1}])
    with feedline.load([*COUNTS, "dataset.val_path=val.jsonl"]) as data:
        assert next(iter(data.val))[0].tolist() == [[1, 2]]


def test_a_new_task_and_kind_on_two_ranks():
    overrides = [*COUNTS, "trainer.max_epochs=2", "optimizer=sgd", "optimizer.lr=0.001"]
    alone = feedline.train(overrides).folder
    feedline.train([*overrides, "trainer.devices=2", "trainer.device=cpu", "hydra.run.dir=run"])
    torch.testing.assert_close(checkpoint("run")["model"], checkpoint(alone)["model"])


def test_check_finds_the_damaged_and_the_repeated_samples_of_a_new_kind(cli):
    records = [{"word": word, "label": 1} for word in ["ab", "abc", "ab", None, "b"]]
    write_lines("words.jsonl", records)
    status, output = cli("check", *COUNTS, "output=report")
    assert (status, "None is no text" in output) == (1, True)
    (group,) = json.loads(Path("report/check.json").read_text())["duplicates"]["exact"]["groups"]
    assert [sample["id"] for sample in group["samples"]] == [0, 2]


def test_a_new_task_on_a_table_and_a_new_kind_with_classes():
    rows = "".join(f"{at % 4}.5,{2 ** (at % 4)}\n" for at in range(200))
    table = text_table("size,visits\n" + rows, "dataset.task=counts", "model=linear")
    assert feedline.train([*table, "optimizer.lr=0.2"]).metrics["val_mean_error"] < 0.3
    refused([*table, "trainer.label_smoothing=0.1"], "does not apply to counts")

    write_lines(
        "kinds.jsonl",
        [{"word": "ab"[at % 2] * (1 + at % 5), "label": "xy"[at % 2]} for at in range(60)],
    )
    result = feedline.train([*LETTERS, "dataset.path=kinds.jsonl", "optimizer.lr=0.1"])
    assert (result.task, result.metrics["val_accuracy"]) == ("classification", 1)


def test_an_edit_to_a_codec_rebuilds_the_store():
    feedline.load(COUNTS).close()
    codec = Path("fields/letters.py")
    codec.write_text(codec.read_text().replace("in value]", "in value[:2]]"))
    with feedline.load(COUNTS) as data:
        assert next(iter(data.val))[0].shape[1] == 2


def test_unknown_names_are_refused_and_unrelated_files_are_left_alone(table):
    for folder in ("tasks", "fields"):
        for name in ("classification", "table", "deploy"):
            write_file(f"{folder}/{name}.py", "raise SystemExit")
    assert feedline.train([*table, "trainer.max_steps=1"]).task == "classification"
    refusal([*table, "dataset.task=count"], "Did you mean counts?")
    refusal([*table, "dataset.task=deploy"], "dataset.task", "counts")
    refusal([*COUNTS, "dataset.kind=leters"], "Did you mean letters?")


def test_a_new_kinds_integers_reach_a_model_without_an_embedding():
    write_file(
        "models/bag.py",
        """
from torch import nn

class OneHot(nn.Linear):
    def forward(self, letters):
        return super().forward(nn.functional.one_hot(letters, 6)[..., 1:].sum(1).float())

def build(spec, *, width):
    return OneHot(5, 1)
""",
    )
    assert feedline.train(COUNTS).metrics["val_mean_error"] < 1.5


def test_an_input_of_a_kind_for_targets_is_left_out_with_a_warning(capsys):
    source = Path("datasets/jsonl.py")
    both = '[Field(inputs, kind), Field("tags", "labels")]'
    source.write_text(source.read_text().replace("[Field(inputs, kind)]", both))
    write_lines("words.jsonl", [{"word": "ab", "tags": "x,y", "label": 1}] * 5)
    assert [spec.name for spec in feedline.load(COUNTS).spec.inputs] == ["word"]
    assert capsys.readouterr().err.count("tags (labels)") == 1
