"""`dataset=clue`. The records are made up, in the shapes that the benchmark publishes."""

import json
from pathlib import Path

import pytest
from helpers import refusal, rows_of, split_sizes, write_file
from text_helpers import contents, samples, write_records

import feedline
from feedline.commands import predict
from feedline.config.compose import compose
from feedline.data.formats import clue_sources

FIRST, SECOND = "今天的比赛非常精彩", "股票市场再次上涨"
PAIR = {"sentence1": FIRST, "sentence2": SECOND}
SPANS = {"span1_index": 0, "span1_text": "小猫", "span2_index": 6, "span2_text": "它"}
TASKS = {
    "tnews": ({"label_desc": "x", "sentence": FIRST, "keywords": "比赛"}, ["108", 104], [FIRST]),
    "iflytek": ({"label_des": "打车", "sentence": FIRST}, [0, "7"], [FIRST]),
    "afqmc": (PAIR, ["0", "1"], [FIRST, SECOND]),
    "cmnli": (PAIR, ["neutral", "entailment"], [FIRST, SECOND]),
    "ocnli": (
        {"level": "easy", **PAIR, "label0": "neutral", "label1": None, "prem_id": "lit_1", "id": 0},
        ["neutral", "entailment"],
        [FIRST, SECOND],
    ),
    "csl": (
        {"id": 1, "abst": FIRST, "keyword": ["比赛", "体育"]},
        ["0", "1"],
        [FIRST, "比赛 体育"],
    ),
    "wsc": (
        {"target": SPANS, "idx": 3, "text": "小猫累了所以它睡了"},
        ["true", False],
        ["_小猫_累了所以[它]睡了", "小猫累了所以小猫睡了"],
    ),
}


def news(count):
    return [
        {"label": label, "label_desc": topic, "sentence": f"{text}{at}", "keywords": ""}
        for at in range(count // 2)
        for label, topic, text in (("103", "sports", FIRST), (114, "stock", SECOND))
    ]


@pytest.mark.parametrize("task", TASKS)
def test_each_task_is_known_by_its_keys(task):
    record, labels, texts = TASKS[task]
    write_records("task/train.json", [record | {"label": label} for label in labels])
    assert samples(["dataset.path=task"]) == [(str(label).lower(), *texts) for label in labels]
    notes = clue_sources(compose(["dataset=clue", "dataset.path=task"]).config.dataset)[
        "train"
    ].notes
    assert notes[0] == f"This is CLUE's {task}."


def test_labels_and_keys_that_are_left_out():
    write_records("tnews/train.json", [*news(8), news(2)[0] | {"label": "-"}])
    write_records("tnews/dev.json", [one | {"label": int(one["label"])} for one in news(4)])
    write_records("tnews/test.json", [{"id": 0, "sentence": FIRST}])
    data = feedline.load(["dataset.path=tnews"])
    assert (data.classes, split_sizes(data)) == (["103", "114"], [8, 4, 0])
    notes = " ".join(data.notes)
    for note in ("1 sample without a target", "label_desc (it repeats", "keywords (", "test.json"):
        assert note in notes
    asked = feedline.load(["dataset.path=tnews", "dataset.text=[sentence,keywords]"])
    assert contents(asked)[0] == (f"{FIRST}0", "")
    refusal(["dataset=clue", "dataset.path=tnews/test.json"], "has no labels")


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ({"train.3k": 4, "train.50k": 8, "train.10k": 6, "dev": 2}, [8, 2, 0]),
        (
            {"train_0": 4, "train_few_all": 8, "dev_0": 2, "dev_few_all": 4, "test_public": 6},
            [8, 4, 6],
        ),
        ({"train-1": 4, "train-2": 6, "dev": 2}, [10, 2, 0]),
    ],
)
def test_subsets_beside_a_whole_part_are_not_read_twice(sizes, expected):
    for name, count in sizes.items():
        write_records(f"task/{name}.json", news(count))
    assert split_sizes(feedline.load(["dataset.path=task"])) == expected


def test_a_damaged_record_is_named_with_its_line():
    overrides = write_records("train.json", [*news(4), {"label": "103"}])
    refusal(overrides, "train.json, line 5", "no key 'sentence'")


def test_other_json_with_the_same_keys_is_a_table():
    records = [{"sentence1": "a cat", "sentence2": "a dog", "label": at % 2} for at in range(8)]
    assert feedline.load(write_records("a.json", records)).config.dataset.format == "json"


def test_predict_writes_the_submission():
    write_records("tnews/train.json", news(40))
    write_records("tnews/labels.json", [{"label": "103", "label_desc": "news_sports"}])
    test = [{"id": 7, "sentence": SECOND}, {"id": "2", "sentence": FIRST}, {"sentence": FIRST}]
    write_records("tnews/test.json", test)
    write_records("tnews/test1.0.json", test[:1])
    feedline.train(
        ["dataset.path=tnews", "hydra.run.dir=run", "loader.num_workers=0", "trainer.max_epochs=3"]
    )
    for source in ("tnews/test.json", "tnews"):
        predict.run(["run=run", f"input={source}", "output=out.json"])
        assert list(map(json.loads, Path("out.json").read_text("utf-8").splitlines())) == [
            {"id": 7, "label": "114", "label_desc": "stock"},
            {"id": "2", "label": "103", "label_desc": "news_sports"},
            {"id": 2, "label": "103", "label_desc": "news_sports"},
        ]
    predict.run(["run=run", "input=tnews/test.json", "keep=id"])
    assert [row["input_id"] for row in rows_of("predictions.csv")] == ["7", "2", ""]
    arguments = ["run=run", "input=tnews/test.json"]
    refusal([*arguments, "output=tnews/train.json"], "holds something other", call=predict.run)
    refusal([*arguments, "output=out.json", "top=1"], "keep=, top=", call=predict.run)
    write_file("titles.csv", f"id,title\n1,{SECOND}\n")
    assert list(feedline.load_run("run").predict("titles.csv")["prediction"]) == ["114"]
