"""Texts and mixed samples in `check`, the report, TensorBoard, `explain` and `embed`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import rows_of, write_file
from page_helpers import Page
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import feedline
from feedline.data.fields.text.words import WordFinder
from feedline.inference.explain.remembering import Memory

FILLERS = [f"{first}{second}{last}" for first in "bdfgklm" for second in "aeiou" for last in "nrt"]
SIGNS = {"good": "splendid", "bad": "dreadful"}
MARKUP = "<script>x</script> **猫🙂** \x1b[2J\u202e"
ENCODER = """
import tokenizers
from torch import nn

from feedline.nn import Fusion, Pretrained, fusion_recipe

model_recipe = fusion_recipe


def text_defaults(**_):
    def tokenizer(examples):
        words = ["[pad]", "[unk]", *sorted({word for text in examples for word in text.split()})]
        vocabulary = {word: index for index, word in enumerate(words)}
        whole_words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[unk]"))
        whole_words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
        return Pretrained("words", whole_words.to_str(), 0, 12)

    return {"tokenizer": tokenizer, "ngrams": True}


def build(spec, *, pretrained: bool):
    size = next(text.details["size"] for text in spec.inputs if "encoder" in text.details)
    return Fusion(spec, text_encoder=nn.EmbeddingBag(size, 64, padding_idx=0))
"""


def reviews(count=120, length=8):
    """Random words and, at a random place, the one that tells the label."""
    random, labels = np.random.default_rng(0), ["good", "bad"] * (count // 2)
    texts = []
    for label in labels:
        words = random.choice(FILLERS, length).tolist()
        words.insert(random.integers(length), SIGNS[label])
        texts.append(" ".join(words))
    return pd.DataFrame({"body": texts, "size": random.normal(size=count).round(2), "y": labels})


def saved(table, texts="body", *overrides):
    table.to_csv("t.csv", index=False)
    keys = ["dataset=csv", "dataset.path=t.csv", "dataset.target=y", f"dataset.text=[{texts}]"]
    return [*keys, *overrides]


def trained(*overrides, epochs=3):
    return feedline.train([*overrides, f"trainer.max_epochs={epochs}", "hydra.run.dir=run"])


@pytest.fixture
def check(cli, monkeypatch):
    monkeypatch.setattr("feedline.audit.texts._SKETCH_WIDTH", 256)

    def run(*overrides):
        status, output = cli("check", *overrides, "output=checked")
        assert status == 0, output
        return json.loads(Path("checked/check.json").read_bytes()), output

    return run


@pytest.fixture
def explain(cli, monkeypatch):
    monkeypatch.setattr("feedline.inference.explain.words._MOST_SAMPLES", 10)

    def run(*arguments):
        status, output = cli("explain", "run=run", "output=why", "background_rows=4", *arguments)
        assert status == 0, output
        return pd.read_csv("why/words.csv", keep_default_na=False), output

    return run


def strongest(words):
    return words.loc[words["effect"].abs().groupby(words["id"]).idxmax()]


def board_texts(folder):
    events = EventAccumulator(str(folder)).Reload()
    return {
        tag.removesuffix("/text_summary"): events.Tensors(tag)[0]
        .tensor_proto.string_val[0]
        .decode()
        for tag in events.Tags()["tensors"]
        if tag.endswith("/text_summary")
    }, events.Tags()["images"]


def assert_stays_text(page):
    assert "&lt;" in page
    assert "猫" in page
    assert not any(raw in page for raw in ("<script", "\x1b", "\u202e"))


def members(groups):
    return sorted([sample["id"] for sample in group["samples"]] for group in groups["groups"])


def test_check_measures_each_text_and_finds_its_repeats_and_leaks(check):
    table = reviews().assign(title=["Love it", "", "Nice", "Nice"] * 30, side="train")
    table["note"] = [f"ticket {row} was filed as {y}" for row, y in enumerate(table["y"])]
    table["code"] = table["y"].map({"good": "k1", "bad": "k2"})
    table.loc[100:, "side"] = "val"
    table.loc[100, "body"] = table["body"][0].upper().replace(" ", "  ")
    table.loc[2, "body"] += " cafÃ© " + "x" * 200
    table.loc[0, "title"] = MARKUP
    keys = ["split.column=side", "dataset.max_characters=100"]
    report, output = check(*saved(table, "body,title,note,code", *keys))
    body, title = report["texts"]["body"], report["texts"]["title"]
    assert body["lengths"]["words"]["histogram"] == {"8-15": 120}
    assert (body["lengths"]["words"]["median"], body["lengths"]["words"]["most"]) == (9, 11)
    assert (body["cut"], body["garbled"], title["empty"], title["garbled"]) == (1 / 120, 1, 0.25, 0)
    assert (body["in_training"], title["in_training"]) == ({"val": 1}, {"val": 0})
    assert members(report["duplicates"]["text"]) == [[0, 100]]
    assert [name for name, text in report["texts"].items() if text["leak"]] == ["note", "code"]
    assert "note gives the target away: 100% of its texts contain their own label" in output
    assert "cafÃ©" in output
    assert "\\x1b[2J\\u202e" in output
    assert_stays_text(Path("checked/check.html").read_text("utf-8"))


def test_check_finds_conflicting_and_swapped_labels_by_ngrams(check):
    table = reviews(200).drop(columns="size")
    table.loc[[10, 12, 13], "body"] = [table["body"][20].title(), "", " "]
    table.loc[[10, 31], "y"] = ["bad", "good"]
    report, _ = check(*saved(table))
    texts = report["duplicates"]["text"]
    assert (members(texts), texts["labels_differ"]) == ([[10, 20]], 1)
    assert {issue["id"] for issue in report["label_issues"][:2]} == {10, 31}
    assert not report["texts"]["body"]["leak"]
    table["y"] = np.random.default_rng(1).permutation(table["y"])
    assert check(*saved(table))[0]["label_issues"] is None


def test_two_images_a_text_and_a_column_are_checked_shown_and_explained(check, explain):
    table, random = reviews(60), np.random.default_rng(0)
    for column, side in (("front", 16), ("back", 20)):
        table[column] = [f"{column}{row}.png" for row in range(len(table))]
        for file in table[column]:
            Image.fromarray(random.integers(0, 255, (side, side), np.uint8)).save(file)
    table.loc[7, "back"] = "back3.png"
    table["body"] += f" {MARKUP}"
    overrides = saved(table, "body", "dataset.images=[front,back]")
    report, _ = check(*overrides)
    sizes = {name: found["sizes"] for name, found in report["image_columns"].items()}
    assert sizes == {"front": {"16 x 16": 60}, "back": {"20 x 20": 60}}
    near = report["duplicates"]["near"]
    assert (members(near), near["groups"][0]["input"]) == ([[3, 7]], "back")

    result = trained(*overrides, epochs=2)
    page, (texts, images) = Page("run"), board_texts("run")
    assert_stays_text(page.source)
    assert {picture.width for picture in page.pictures} == {16, 20}
    gain = result.score - result.without_input["body"][result.score_name]
    shown = float(page.rows_from("body")[0][0])
    assert shown == pytest.approx(gain if result.more_is_better else -gain, abs=1e-3)
    assert shown > 0
    assert {"train/first_batch", "train/first_batch/back"} <= set(images)
    for tag in ("train/first_batch", next(tag for tag in texts if "wrong" in tag or "clos" in tag)):
        assert "猫🙂" in texts[tag]
        assert "\x1b" not in texts[tag]
        assert all(line.startswith("    ") for line in texts[tag].split("\n"))

    words, output = explain("samples=2")
    assert set(strongest(words)["word"]) <= set(SIGNS.values())
    assert [row["input"] for row in rows_of("why/heatmaps.csv")] == ["front", "back"] * 2
    assert all(f"{name} " in output.partition("Shares")[2] for name in ("front", "back", "body"))
    assert_stays_text(Path("why/explain.html").read_text("utf-8"))


def test_a_text_in_two_forms_is_one_field(check, explain, cli):
    pytest.importorskip("tokenizers")
    write_file("models/words.py", ENCODER)
    table = reviews()
    table["title"] = [" ".join(FILLERS[row % 7 : row % 11]) for row in range(len(table))]
    model = ["++model.family=words", "+model.pretrained=true", "model.freeze=true"]
    overrides = saved(table, "body,title", *model)
    report, output = check(*overrides)
    assert list(report["texts"]) == ["body", "title"]
    assert report["texts"]["body"]["lengths"]["tokens"]["most"] == 9
    assert "The ranking does not see size." in output
    assert report["outliers"]
    assert "visual" not in report["duplicates"]

    trained(*overrides)
    words, _ = explain("samples=6")
    assert set(strongest(words)["word"]) == set(SIGNS.values())
    assert rows_of("why/importance.csv")[0]["column"] == "body"
    rows = pd.read_csv("why/contributions.csv").groupby("id")
    assert set(rows.size()) == {3}
    np.testing.assert_allclose(
        rows["contribution"].sum(), rows["prediction"].first() - rows["base"].first(), atol=1e-6
    )
    assert cli("embed", *model, "dataset.text=[body,title]", "input=t.csv", "output=v.npy")[0] == 0
    np.testing.assert_allclose(np.linalg.norm(np.load("v.npy")[:, :64], axis=1), 1, rtol=1e-5)


def test_folds_of_a_regression_explain_a_long_text_and_embed(explain):
    table = reviews(length=4)
    labels = table["y"].to_numpy()
    table["y"] = np.where(labels == "good", 10, 0) + table["size"] / 10
    trained(*saved(table, "body", "split.folds=2", "split.fold=all", "dataset.max_characters=3000"))
    page = Page("run")
    assert sum(text in page.text for text in table["body"]) == 16
    filler = " ".join(f"w{number}" for number in range(600))
    long = f"{filler[:1200]} splendid {filler[1200:]} Splendid {filler} dreadful"
    pd.DataFrame({"body": [long, ""], "size": 0.5}).to_csv("new.csv", index=False)
    words, _ = explain("input=new.csv")
    (best,) = strongest(words).itertuples()
    assert (best.word, best.start, best.count, best.effect > 0) == ("splendid", 1201, 2, True)
    assert len(words) < 256
    assert "dreadful" not in set(words["word"])
    explain("samples=2")
    top = pd.read_csv("why/top_words.csv").groupby("speaks_for")["word"].first()
    assert top.to_dict() == {"higher y": "splendid", "lower y": "dreadful"}

    vectors = feedline.load_run("run/fold_0").embed("t.csv").drop(columns="id").to_numpy()
    similarities = vectors @ vectors.T - 9 * np.eye(len(vectors))
    assert np.mean(labels[similarities.argmax(axis=1)] == labels) > 0.8


def test_several_labels_in_chinese_are_shown_and_explained(explain):
    random = np.random.default_rng(0)
    has = random.integers(0, 2, (120, 2))
    noise = ["".join(map(chr, random.integers(0x4E00, 0x5E00, 4))) for _ in has]
    texts = [f"{text}{'足球' * a}了{'股票' * b}" for text, (a, b) in zip(noise, has, strict=True)]
    table = pd.DataFrame({"body": texts, "sport": has[:, 0], "money": has[:, 1]})
    trained(*saved(table, "body", "dataset.target=[sport,money]"), epochs=6)
    assert "足球" in board_texts("run")[0]["train/first_batch"]
    words, output = explain("samples=8", "answer=money")
    assert words.loc[words["effect"].idxmax(), "word"] == "股票"
    assert "money: 股票" in output


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("don't, 👨\u200d👩\u200d👧!", ["don't", ",", "👨\u200d👩\u200d👧", "!"]),
        ("看中国足球的人", ["看", "中国", "足球", "的", "人"]),
        ("コーヒーをください", ["コーヒー", "をください"]),
    ],
)
def test_words_are_what_a_reader_tells_apart(text, words):
    spans = WordFinder(["中国足球", "中国人", "中国", "足球队", "足球", "国足"]).spans(text)
    assert [text[start:stop] for start, stop in spans] == words


def test_an_encoder_sees_each_text_once_whatever_its_padding():
    encoder, seen = nn.EmbeddingBag(9, 3, padding_idx=0), []
    encoder.register_forward_hook(lambda module, inputs, outputs: seen.append(len(outputs)))
    memory, later = Memory(encoder, padding=0), torch.tensor([[3, 0, 0], [1, 2, 4], [1, 2, 0]])
    memory(torch.tensor([[1, 2], [3, 0], [1, 2]]))
    remembered = memory(later)
    assert seen == [2, 1]
    torch.testing.assert_close(remembered, encoder(later))
