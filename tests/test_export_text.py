"""Runs on text, alone or in a mix, deploy too: the script takes raw data, and equals `predict`."""

import ast
import io
import json
import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from export_helpers import QUICK, Script, deployed, train
from helpers import needs_posix, rows_of, write_file
from image_files import save

import feedline
from feedline.data.fields.text import hashing
from feedline.doctor.examples import Example
from feedline.inference.export import Standalone, export
from feedline.inference.export.graph import _share_equal_weights
from feedline.inference.export.script.batches import Encoded
from feedline.inference.export.script.tables import small_parts

pytestmark = pytest.mark.filterwarnings("ignore:.* has values that training did not see")
WORDS = ["red", "green", "small", "house", "tree", "river", "猫", "犬", "🙂", "Köln"]
ODD_TEXTS = [
    "我的猫很小\N{FULLWIDTH COMMA}狗很大",
    "👩\N{ZERO WIDTH JOINER}👧 🙂!",
    "",
    "red tree " * 400 + "river",
    "words that nobody has seen",
    'two\r\nlines, with "quotes"\tand a tab',
    "NA",
    "=1+1",
]
TINY_ENCODERS = '''
import tokenizers
import torch
import transformers
from torch import nn

from feedline.nn import Fusion, Pretrained, TextEncoder

TOKENS = ["[UNK]", "[PAD]", "[CLS]", "red", "green", "small", "house", "tree", "猫", "🙂"]


def text_defaults():
    def tokenizer(examples):
        words = tokenizers.models.WordLevel({word: at for at, word in enumerate(TOKENS)}, "[UNK]")
        made = tokenizers.Tokenizer(words)
        made.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
        return Pretrained("tiny", made.to_str(), 1, 12)

    return {"tokenizer": tokenizer, "ngrams": True}


def build(spec):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    sizes |= {"vocab_size": 2000, "intermediate_size": 8, "max_position_embeddings": 12}
    text = TextEncoder(transformers.BertModel(transformers.BertConfig(**sizes)), 1)
    image = nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 4))
    model = Fusion(spec, text_encoder=text, image_encoder=image)
    if not spec.needs_weights:
        model.register_load_state_dict_post_hook(use_every_term)
    return model


def use_every_term(model, keys):
    """Training keeps only those that help."""
    for term in model.head.terms:
        term.pace.fill_(1)
        term.weight.data.normal_(std=0.2, generator=torch.Generator().manual_seed(0))
    model.head.skip_unused_terms()
'''


def texts(count, seed=0):
    """Each has a word of its own, so that folds differ in their vocabularies."""
    random = np.random.default_rng(seed)
    return [" ".join([*random.choice(WORDS, 4), f"own{seed}x{at}"]) for at in range(count)]


def reviews(count=60):
    frame = pd.DataFrame({"review": texts(count)})
    return frame.assign(kind=np.where(frame["review"].str.contains("red"), "warm", "cold"))


def train_on_reviews(*overrides):
    reviews().to_csv("t.csv", index=False)
    return train("dataset=csv", "dataset.path=t.csv", "dataset.text=review", *overrides)


def write_tiny_encoders():
    pytest.importorskip("transformers")
    write_file("models/tiny.py", TINY_ENCODERS)
    write_file("conf/model/tiny.yaml", "{}\n")


def probabilities(rows):
    return pd.DataFrame(rows).filter(like="probability").to_numpy(float)


@needs_posix
def test_two_texts_and_two_photos_are_predicted_without_torch():
    write_tiny_encoders()
    random = np.random.default_rng(0)
    frame = reviews(40).rename(columns={"review": "input 0"})
    frame.insert(1, "回答", texts(40, 1))
    for side in ("front", "back"):
        frame.insert(0, side, [f"{side}/{at}.png" for at in range(40)])
        for path in frame[side]:
            save(path, random.integers(0, 256, (9, 11, 3), np.uint8))
    frame.to_csv("t.csv", index=False)
    columns = ["dataset.text=['input 0','回答']", "dataset.images=[front,back]"]
    sizes = ["dataset.image_size=8", "dataset.max_characters=300"]
    run = train("dataset=csv", "dataset.path=t.csv", "model=tiny", *columns, *sizes)
    new = frame[:16].drop(columns="kind")
    new["input 0"], new["回答"] = ODD_TEXTS * 2, [*ODD_TEXTS, *texts(8)]
    new.to_csv("new.csv", index=False)

    packages, text = deployed("model", "new.csv")
    assert packages == ["onnxruntime", "numpy", "pillow", "opencv-python-headless", "tokenizers"]
    assert len({row["probability_warm"] for row in rows_of("env/out.csv")}) == 16
    source = Path(hashing.__file__).read_text("utf-8")
    for function in ast.parse(source).body:
        if isinstance(function, ast.FunctionDef) and function.name != "word_spans":
            assert ast.get_source_segment(source, function) in text
    about = json.loads(Path("server/model.onnx.json").read_bytes())
    assert set(about["files"]) == {".ngrams.npy", ".tokenizer.json"}
    nodes = onnxruntime.InferenceSession("server/model.onnx").get_inputs()
    assert [node.name for node in nodes] == [f"input{at}" for at in range(6)]

    predict = runpy.run_path("server/model_predict.py")["predict"]
    rows = new.to_dict("records")
    for at in (2, 3):
        expected = probabilities(rows_of("env/out.csv"))[at]
        assert probabilities(predict(rows[at]))[0] == pytest.approx(expected, abs=1e-5)
    inputs = list(run.preprocess("new.csv"))
    inputs[[spec.name for spec in run.spec.inputs].index("back")].zero_()
    expected = run.plain_task().exported(run.model(*inputs)).detach().numpy()
    without_back = probabilities(predict([row | {"back": None} for row in rows]))
    assert without_back == pytest.approx(expected, abs=1e-4)
    assert without_back != pytest.approx(probabilities(predict(rows)), abs=1e-3)


def test_one_text_comes_from_any_kind_of_file(monkeypatch):
    run, script = train_on_reviews(), Script(monkeypatch)
    new = [*ODD_TEXTS, *texts(3)]
    frame = pd.DataFrame({"number": range(len(new)), "day": 1, "review": new})
    frame.to_csv("new.tsv", sep="\t", index=False)
    frame.to_json("new.jsonl", orient="records", lines=True)
    script.assert_equals_predict("new.tsv")
    script.assert_equals_predict("new.jsonl")
    expected = probabilities(run.predict("new.tsv"))
    assert probabilities(script.predict(new)) == pytest.approx(expected, abs=1e-5)
    assert script.predict([None]) == script.predict([""])
    assert script.predict(["half \ud83d"]) == script.predict(["half ?"])

    for at, text in enumerate(new):
        Path("mails/inbox").mkdir(parents=True, exist_ok=True)
        Path(f"mails/inbox/{at:02}.txt").write_bytes(text.encode())
    of_files = script.predict("mails")
    assert of_files[1]["id"] == str(Path("mails/inbox/01.txt"))
    assert probabilities(of_files) == pytest.approx(expected, abs=1e-5)
    lines = ['"red, tree', "", '猫; 犬"']
    write_file("lines.txt", "\n".join(lines))
    assert script.predict("lines.txt") == script.predict(lines)
    for name, content in {
        "labelled.txt": "".join(f"warm\t{line}\n" for line in lines),
        "fasttext.txt": "".join(f"__label__warm {line}\n" for line in lines),
        "stray.tsv": "kind\treview\n" + "".join(f"warm\t{line}\n" for line in lines),
        "one_column.csv": 'review\n"""red, tree"\n""\n猫; 犬"\n',
    }.items():
        write_file(name, content)
        assert script.predict(name) == script.predict(lines), name

    write_file("bad.jsonl", '{"review": "red"}\n[1]\n')
    assert "bad.jsonl, line 2 is no JSON object" in script("bad.jsonl", "bad.csv")
    write_file("bad.jsonl", '{"body": "red"}\n')
    assert "has no column review. It has body." in script("bad.jsonl", "bad.csv")
    assert "Give texts themselves in a list" in script("red tree " * 99, "bad.csv")
    assert not Path("bad.csv").exists()


@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_a_pair_that_no_table_has_listed(monkeypatch, task):
    example = Example(task, "text")
    source = example.source(48)
    feedline.train([*example.overrides, *QUICK, "hydra.run.dir=run"], dataset=source)
    columns = source.read(np.arange(48))
    pd.DataFrame({name: columns[name] for name in ("answer", "question")}).to_csv("new.csv")
    predicted = pd.DataFrame(Script(monkeypatch).predict("new.csv"))
    expected = feedline.load_run("run").predict(source)[predicted.columns]
    pd.testing.assert_frame_equal(predicted, expected, check_dtype=False, atol=1e-5)


def test_a_program_takes_any_number_of_texts_of_any_length():
    run = train_on_reviews()
    content, _ = export(run, as_onnx=False)
    program, module = torch.export.load(io.BytesIO(content)).module(), Standalone(run)
    for shape in [(1, 1), (1, 9), (3, 1), (4, 700)]:
        indices = torch.arange(shape[0] * shape[1]).reshape(shape)
        torch.testing.assert_close(program(indices), module(indices))


def test_nested_keys_in_json_lines(monkeypatch):
    records = [
        {"post": {"body": text, "at": [at % 5, 0.5 * at]}, "paid": at % 3 == 0, "label": at % 2}
        for at, text in enumerate(texts(40))
    ]
    del records[7]["post"]
    write_file("t.jsonl", "\n".join(map(json.dumps, records)))
    train("dataset=json", "dataset.path=t.jsonl", "dataset.text=post.body", "dataset.target=label")
    Script(monkeypatch).assert_equals_predict("t.jsonl")


def test_folds_share_a_vocabulary_and_a_frozen_encoder(monkeypatch):
    write_tiny_encoders()
    reviews().to_csv("t.csv", index=False)
    data = ["dataset=csv", "dataset.path=t.csv", "dataset.text=review"]
    folds = ["split.folds=2", "split.fold=all", "hydra.run.dir=cv"]
    feedline.train([*data, "model=tiny", "model.freeze=true", *QUICK, *folds])
    ensemble = feedline.load_run("cv")
    assert len({run.saved.input_states[0]["hashes"] for run in ensemble.members}) == 2

    module = Standalone(*ensemble.members)
    _share_equal_weights(module.members)
    assert [weight.shape for weight in module.parameters()].count((2000, 8)) == 1

    new = pd.DataFrame({"number": range(68), "review": [*ODD_TEXTS, *texts(60)]})
    predicted = Script(monkeypatch, "cv").predict(new.to_dict("records"))
    assert probabilities(predicted) == pytest.approx(probabilities(ensemble.predict(new)), abs=1e-5)


def test_the_vocabulary_is_the_model_s_own_and_replaces_nothing_else(cli, monkeypatch):
    train_on_reviews()
    script, vocabulary = Script(monkeypatch), Path("model.onnx.ngrams.npy")
    np.save(vocabulary, np.load(vocabulary)[1:])
    edited = vocabulary.read_bytes()
    assert "is not the one that was exported" in script("t.csv")
    status, output = cli("export", "run=run")
    assert status and "model.onnx.ngrams.npy exists, and is not as export wrote it" in output
    assert vocabulary.read_bytes() == edited
    vocabulary.unlink()
    assert "copy it too" in script("t.csv")

    status, output = cli("export", "run=run")
    assert not status and "a text on each line" in output and "pip install onnxruntime" in output
    reviews().assign(review=range(60)).to_csv("numbers.csv", index=False)
    train("dataset.path=numbers.csv", "dataset.numeric=review", "model=mlp", folder="other")
    Path("model.onnx.json").rename("earlier.json")
    Path("model.onnx.json").mkdir()
    write_file("model.onnx", "earlier")
    assert cli("export", "run=other")[0] and Path("model.onnx").read_bytes() == b"earlier"
    Path("model.onnx.json").rmdir()
    Path("earlier.json").rename("model.onnx.json")
    assert not cli("export", "run=other")[0] and not vocabulary.exists()


def test_long_texts_make_small_batches():
    lengths = [[1, 2, 3, 50, 500, 4, 4, 4], [1, 1, 1, 1, 1, 1, 30, 1]]
    encoded = [Encoded([np.zeros(length) for length in of_input]) for of_input in lengths]
    parts = small_parts([*encoded, Encoded(np.zeros((8, 900)))], [100, 60, None])
    assert [(part.start, part.stop) for part in parts] == [(0, 3), (3, 4), (4, 5), (5, 7), (7, 8)]
