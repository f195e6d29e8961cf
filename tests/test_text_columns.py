"""Columns of free text and of images in a table: which they are, and which become inputs."""

import csv
import io
import json
import random
import uuid
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import write_file
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from layout_helpers import images, sources

import feedline
from feedline import FeedlineError
from feedline.config.compose import _format_of_sweep, compose
from feedline.config.overrides import quote_overrides
from feedline.data.formats.tables.columns.mixed.free_text import holds_text
from feedline.data.formats.tables.columns.profile import Profile
from feedline.errors import DamagedSample

SEEDED = settings(
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
#: Each script's letters, the characters in a word, and what stands between words.
SCRIPTS = {
    "Latin": ("abcdefghilmnoprstuwyé", 5, " "),
    "Cyrillic": ("абвгдежзиклмнопрст", 6, " "),
    "Arabic": ("ابتثجحخدذرزسشص", 4, " "),
    "Devanagari": (["कि", "मा", "रे", "तु", "न", "सो", "हा"], 3, " "),
    "Korean": ("가나다라마바사아자차", 3, " "),
    "Chinese": ("的一是不了人我在有他这中大来上国", 2, ""),
    "Japanese": ("のにはをたがでてとしれカメラ日本語", 2, ""),
    "Thai": ("กขคงจฉชซดตถทนบาเแ", 4, ""),
}
CODES = {
    "UUID": lambda draw: str(uuid.UUID(int=draw.getrandbits(128))),
    "hash": lambda draw: f"{draw.getrandbits(160):040x}",
    "hash in groups": lambda draw: draw.randbytes(12).hex(" "),
    "URL": lambda draw: f"https://example.org/wiki/{sentence(draw, 'Chinese')}?a=1",
    "path": lambda draw: f"/home/ann/My Documents/{sentence(draw)}",
    "Windows path": lambda draw: f"C:\\Program Files\\{sentence(draw)}",
    "file": lambda draw: f"照片/{sentence(draw, 'Chinese')}.jpg",
    "plate": lambda draw: f"AB XY {draw.randrange(10**6)} CD",
    "mail": lambda draw: f"{sentence(draw, words=1)}@example.org",
    "order": lambda draw: f"订单{draw.randrange(10**9)}",
}


def sentence(draw, script="Latin", words=7):
    letters, length, between = SCRIPTS[script]
    return between.join("".join(draw.choices(letters, k=length)) for _ in range(words))


def sentences(count, script="Latin", seed=0):
    draw = random.Random(seed)
    return [sentence(draw, script) for _ in range(count)]


def is_text(cells, name="c"):
    profile = Profile(())
    profile.add(pa.array(cells, pa.string()))
    return holds_text(name, profile)


def write(path="t.csv", rows=60, **columns):
    """A short list is repeated."""
    frame = pd.DataFrame({name: (cells * rows)[:rows] for name, cells in columns.items()})
    Path(path).parent.mkdir(exist_ok=True)
    if path.endswith(".json"):
        frame.to_json(path, orient="records", lines=True)
    elif path.endswith(".parquet"):
        frame.to_parquet(path)
    else:
        frame.to_csv(path, index=False)
    return path


def opened(path, options=None, **keys):
    is_json = path.endswith(".json") or any(Path(path).glob("*.json"))
    return sources("json" if is_json else "csv", path, options, **keys)["train"]


def kinds(source, role="input"):
    return {field.name: field.kind for field in source.fields if field.role == role}


def cells_of(source, name):
    chunks = [chunk for shard in source.shards() for chunk in source.read(shard)]
    assert [str(chunk) for chunk in chunks if isinstance(chunk, DamagedSample)] == []
    return [cell for chunk in chunks for cell in pa.array(chunk[name]).to_pylist()]


def said(source):
    return " ".join(source.notes)


TEXTS, LABELS, SIZES = sentences(60), ["good", "bad", "bad"], [1.5, 2.25, 4.0, 0.5, 7.0]


@SEEDED
@given(
    script=st.sampled_from(list(SCRIPTS)),
    count=st.integers(3, 150),
    words=st.integers(5, 30),
    repeats=st.integers(1, 3),
    empty=st.integers(0, 300),
    seed=st.integers(0, 999),
)
def test_sentences_are_text_in_any_script(script, count, words, repeats, empty, seed):
    draw = random.Random(seed)
    cells = [sentence(draw, script, words) for _ in range(count)]
    assert is_text(cells * (repeats if count >= 8 else 1) + [""] * empty)


@SEEDED
@given(kind=st.sampled_from(list(CODES)), count=st.integers(3, 150), seed=st.integers(0, 999))
def test_codes_are_no_text(kind, count, seed):
    draw = random.Random(seed)
    assert not is_text([CODES[kind](draw) for _ in range(count)])


@SEEDED
@given(script=st.sampled_from(list(SCRIPTS)), phrases=st.integers(1, 40), times=st.integers(5, 30))
def test_phrases_from_a_list_are_no_text(script, phrases, times):
    assert not is_text(sentences(phrases, script) * times)


@pytest.mark.parametrize("script", SCRIPTS)
def test_titles_are_text(script):
    draw = random.Random(0)
    assert is_text([sentence(draw, script, 2) for _ in range(40)])


@pytest.mark.parametrize("path", ["t.csv", "t.json", "t.parquet"])
def test_text_is_an_input_on_request_or_if_nothing_else_is_left(path):
    write(path, id=list(range(60)), title=TEXTS, size=SIZES, label=LABELS)
    assert kinds(opened(path)) == {"size": "numbers"}
    assert "dataset.text=auto" in said(opened(path))
    for setting in ("auto", ["TITLE"]):
        assert kinds(opened(path, text=setting)) == {"title": "text", "size": "numbers"}
    assert kinds(opened(path, drop=["size"])) == {"title": "text"}
    assert kinds(opened(path, text="auto", window=4)) == {"size": "numbers"}
    assert kinds(opened(path, text="auto", reading_version=2)) == {"size": "numbers"}
    for keys in ({"text": []}, {"reading_version": 2}):
        assert kinds(opened(path, drop=["size"], **keys)) == {"id": "numbers"}


def test_a_text_that_was_a_category_stays_one_by_default(caplog):
    pairs = {"first": sentences(20, seed=1), "second": TEXTS, "label": LABELS}
    assert kinds(opened(write(**pairs))) == {"first": "categories"}
    assert "dataset.text=auto learns from the words in first, second" in caplog.text
    both = {"first": "text", "second": "text"}
    assert kinds(opened("t.csv", text="auto")) == kinds(opened(write("t.json", **pairs))) == both
    assert kinds(opened("t.csv", text=["first", "second"], group="first")) == both


def test_by_default_a_column_that_repeats_the_label_stays_unless_it_is_named_so():
    names = ["up", "down", "down"]
    assert kinds(opened(write(text=TEXTS, trend=names, y=LABELS))) == {"trend": "categories"}
    assert kinds(opened(write(text=TEXTS, label_name=names, y=LABELS))) == {"text": "text"}


def test_a_first_row_is_a_sample_if_it_has_a_sentence_above_sentences():
    rows = "".join(f"class_{row},{text}\n" for row, text in enumerate(TEXTS))
    for header, name in (("", "1"), ("intent,what was said\n", "what was said")):
        write_file("t.csv", header + rows)
        assert cells_of(opened("t.csv", text="auto", target="0"), name) == TEXTS


def test_text_and_images_are_both_taken_if_nothing_else_is_left():
    write(photo=images("{}.png", count=60), caption=TEXTS, other_label=["a", "b"], label=LABELS)
    assert kinds(opened("t.csv")) == {"photo": "image", "caption": "text"}
    assert kinds(opened("t.csv", text=[])) == {"photo": "image"}
    assert kinds(opened("t.csv", text=["caption"])) == {"caption": "text"}
    write(photo=images("{}.png", count=60), size=SIZES, label=LABELS)
    assert kinds(opened("t.csv", images="auto")) == {"photo": "image", "size": "numbers"}
    assert kinds(opened("t.csv", images="auto", reading_version=2)) == {"size": "numbers"}


def test_images_that_repeat_are_taken_with_auto():
    write(photo=images("{}.png", count=20), question=TEXTS, label=LABELS)
    assert kinds(opened("t.csv", images="auto")) == {"photo": "image"}
    assert kinds(opened("t.csv")) == {"photo": "categories"}


def test_a_named_column_is_text_whatever_it_holds():
    write(code=["NA", "None", "007", "n/a", ""], label=LABELS)
    source = opened("t.csv", {"missing": ["n/a"]}, text=["code"])
    assert cells_of(source, "code")[:5] == ["NA", "None", "007", None, ""]
    table = pa.table({"words": [["a", "b"], ["c"]], "x": [float("nan"), 7], "label": ["a", "b"]})
    pq.write_table(table, "t.parquet")
    source = opened("t.parquet", text=["words", "x"])
    assert (cells_of(source, "words"), cells_of(source, "x")) == (["a b", "c"], [None, "7"])
    with pytest.raises(FeedlineError, match="label is the target"):
        opened("t.csv", text=["label"], target="label")


@pytest.mark.parametrize(
    ("typed", "setting"),
    [
        ("auto", "auto"),
        ("null", None),
        ("[]", []),
        ("Review Text", ["Review Text"]),
        ("[Title,Review Text]", ["Title", "Review Text"]),
        ("Title,Review Text", ["Title", "Review Text"]),
        ("1", ["1"]),
    ],
)
def test_the_key_is_parsed_as_meant(typed, setting):
    config = compose(quote_overrides(["dataset=csv", f"dataset.text={typed}"])).config
    assert config.dataset.text == setting


def test_where_the_path_decides_they_are_inputs_unless_the_user_has_a_say():
    path = f"dataset.path={write(title=TEXTS, size=SIZES, label=LABELS)}"
    implied = ["dataset=csv", "dataset.text=auto", "dataset.images=auto"]
    assert compose([path]).overrides == [*implied, path]
    assert compose([path, "dataset.text=null"]).config.dataset.text is None
    write_file("conf/experiment/mine.yaml", "# @package _global_\ndataset:\n  text: []\n")
    dataset = compose([path, "experiment=mine"]).config.dataset
    assert (dataset.text, dataset.images) == ([], "auto")
    assert _format_of_sweep([path, "experiment=trial,mine"]) == [implied[0], implied[2]]


def test_whole_numbers_are_classes_only_beside_images_alone_or_with_names(caplog):
    numbers = list(range(30))
    write(photo=images("{}.png", count=60), text=TEXTS, size=SIZES, y=numbers)

    def target(**keys):
        return kinds(opened("t.csv", **keys), "target")["y"]

    assert target(images=["photo"], drop=["size"]) == "categories"
    assert target(images=["photo"], reading_version=2) == "categories"
    assert target(images=["photo"]) == target(text=["text"]) == "numbers"
    assert "dataset.task=classification" in caplog.text
    write(photo=images("{}.png", count=60), y=[1000 * price for price in range(60)])
    assert target() == "numbers"
    write(text=TEXTS, name=[f"intent_{number}" for number in numbers], y=numbers)
    assert target(text="auto") == "categories"


def test_what_repeats_the_label_or_is_not_in_the_test_file_is_no_input():
    labels = ["yes it is", "no it is not", "who knows"] * 20
    columns = {
        "label": labels,
        "code": [7, 8, 9],
        "first": [*labels[:50], *labels[1:11]],
        "sentence": sentences(60, "Chinese"),
        "label4": [None],
        "genre": ["news", "film"],
        "keywords": sentences(60, "Chinese", 1),
    }
    write("d/train.json", **columns)
    write("d/test.json", sentence=TEXTS, genre=["news"])
    write("d/labels.json", 3, label=labels, code=[7, 8, 9])
    for path in ("d", "d/train.json"):
        source = opened(path, text="auto")
        assert kinds(source) == {"sentence": "text", "genre": "categories"}
        assert cells_of(source, "label") == labels
        for reason in (
            "code (repeats label)",
            "first (votes on",
            "keywords (not in test.json)",
            "label4 (another label)",
        ):
            assert reason in said(source)
    named = opened("d", {"categorical": ["code"]}, text=["keywords", "sentence"])
    assert list(kinds(named)) == ["code", "sentence", "genre", "keywords"]
    assert list(kinds(opened("d"))) == ["code", "first", "label4", "genre"]


def test_a_good_input_is_not_taken_for_the_label(monkeypatch):
    labels = [0] * 30 + [1] * 30
    flag = [*labels[:27], 1, 1, 1, *labels[30:]]
    write(text=TEXTS, flag=flag, stars=[1, 2] * 15 + [4, 5] * 15, vote_1=flag, y=labels)
    assert list(kinds(opened("t.csv", text="auto"))) == ["text", "flag", "stars"]
    # The first rows of a sorted file have one class, and show nothing.
    monkeypatch.setattr("feedline.data.formats.tables.text.pieces.PIECE_BYTES", 1500)
    monkeypatch.setattr("feedline.data.formats.tables.columns.mixed.giveaways._ROWS_COMPARED", 9)
    write(text=TEXTS, name=["no"] * 30 + ["yes"] * 30, y=labels)
    assert list(kinds(opened("t.csv", text="auto"))) == ["text"]


def test_ids_and_parse_trees_of_a_pair_and_a_mark_of_one_class_are_no_inputs():
    first = sentences(20, seed=1)
    ids, trees = [f"p{row}" for row in range(20)], [f"(ROOT (S {text}))" for text in first]
    write(
        "t.json",
        captionID=ids,
        mark=["*", None, None],
        gold_label=LABELS,
        a=first,
        b=TEXTS,
        tree=trees,
    )
    assert kinds(opened("t.json")) == {"a": "text", "b": "text"}


def test_texts_are_recognised_even_if_a_piece_holds_few(monkeypatch):
    monkeypatch.setattr("feedline.data.formats.tables.text.pieces.PIECE_BYTES", 2**16)
    texts = [f"{text}, \n" * 300 + "end" for text in TEXTS]
    source = opened(write(text=texts, label=LABELS))
    assert (kinds(source), cells_of(source, "text")) == ({"text": "text"}, texts)


def test_nested_keys_two_spellings_of_a_label_and_a_dash():
    def records(labels):
        pairs = zip(TEXTS, labels * 20, strict=True)
        return [{"gold": {"code": label}, "post": {"body": text}} for text, label in pairs]

    write_file("d/train.json", json.dumps(records([108, 104, "-"])))
    write_file("d/dev.json", "\n".join(map(json.dumps, records(["108", "104", "104"]))))
    keys = ["dataset.text=post.body", "dataset.target=gold.code"]
    data = feedline.load(["dataset=json", "dataset.path=d", *keys])
    assert (data.classes, data.samples["train"], data.samples["val"]) == (["104", "108"], 40, 60)
    for labels, read in (("ab-", ["a", "b", None]), ("+0-", list("+0-")), ("aa-", list("aa-"))):
        assert cells_of(opened(write(text=TEXTS, label=list(labels))), "label")[:3] == read


PIECES = st.sampled_from([2**20, 300])
QUOTED = st.sampled_from(["{}", '"{}', '{}"', '"{}"', '"so" {}', '{} 5" or "6', '""{}', "{}, ok"])


@SEEDED
@given(
    forms=st.lists(QUOTED, min_size=4, max_size=50),
    layout=st.sampled_from(["l,a", "a,l", "l,a,b", "a,b,l"]),
    has_header=st.booleans(),
    line_end=st.sampled_from(["\n", "\r\n"]),
    piece=PIECES,
)
def test_stray_quotes_lose_and_merge_no_row(
    forms, layout, has_header, line_end, piece, monkeypatch
):
    monkeypatch.setattr("feedline.data.formats.tables.text.pieces.PIECE_BYTES", piece)
    texts = [form.format(text) for form, text in zip(forms, TEXTS, strict=False)] + TEXTS[-12:]
    columns = {"l": [f"c{row % 2}" for row in range(len(texts))], "a": texts, "b": texts[::-1]}
    names = layout.split(",")
    rows = [names] * has_header + list(zip(*(columns[name] for name in names), strict=True))
    write_file("t.tsv", "".join("\t".join(row) + line_end for row in rows))
    name_of = {name: name if has_header else str(at) for at, name in enumerate(names)}
    source = opened("t.tsv", text=[name_of[name] for name in names if name != "l"])
    assert cells_of(source, name_of["l"]) == columns["l"]
    unquoted = [
        text[1:-1] if text.count('"') == 2 and text[0] == text[-1] == '"' else text
        for text in texts
    ]
    assert cells_of(source, name_of["a"]) == unquoted


@SEEDED
@given(
    marks=st.lists(st.text('"\n,; x', max_size=6) | st.just("\t"), min_size=20, max_size=40),
    delimiter=st.sampled_from(",\t;"),
    is_text_first=st.booleans(),
    piece=PIECES,
)
def test_quoted_texts_come_back_as_written(marks, delimiter, is_text_first, piece, monkeypatch):
    monkeypatch.setattr("feedline.data.formats.tables.text.pieces.PIECE_BYTES", piece)
    texts = [f"{text}{mark}end" for text, mark in zip(TEXTS, marks, strict=False)]
    texts[7] *= 40
    rows = [("text", "label"), *zip(texts, LABELS * 20, strict=False)]
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows(
        row[:: 1 if is_text_first else -1] for row in rows
    )
    write_file("t.csv", file.getvalue())
    assert cells_of(opened("t.csv"), "text") == texts


def test_a_quote_that_never_closes_does_not_hold_the_rest_of_the_file(monkeypatch):
    monkeypatch.setattr("feedline.data.formats.tables.text.pieces.PIECE_BYTES", 600)
    texts = [f'"{TEXTS[0]}', *sentences(200)]
    write_file("t.tsv", "".join(f"c{row}\t{text}\n" for row, text in enumerate(texts)))
    source = opened("t.tsv", max_record_bytes=2000, text=["1"], target="0")
    assert cells_of(source, "1") == texts


def test_a_column_that_is_empty_at_first_is_text_once_all_rows_are_read(monkeypatch):
    monkeypatch.setattr("feedline.data.formats.tables.text.pieces.PIECE_BYTES", 256)
    write(note=[""] * 55 + TEXTS[:5], size=SIZES, label=LABELS)
    data = feedline.load(["dataset=csv", "dataset.path=t.csv", "dataset.text=auto"])
    assert [spec.kind for spec in data.spec.inputs] == ["text", "table"]


ASKED = ["Hi, it is me, again", 'He said "no"', "One, two", "12"]


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("text\n" + "\n".join(ASKED), ASKED),
        ("\n".join(ASKED), ASKED),
        ("Hi, there\nWell, no\n", ["Hi, there", "Well, no"]),
        (pd.DataFrame({"Text": [*ASKED, "", "a\nb"]}).to_csv(index=False), [*ASKED, "", "a\nb"]),
        ("id,text\n1,\n2,\n", ["", ""]),
        ("id,text\n1,007\n2,12\n", ["007", "12"]),
        ("good,so it is\ngood,no\n", ["so it is", "no"]),
    ],
)
def test_new_files_are_read_with_the_runs_text_column(content, texts):
    inferred = opened(write(label=LABELS, text=TEXTS)).inferred
    write_file("new.csv", content)
    assert cells_of(opened("new.csv", inferred=inferred, target="none"), "text") == texts


def test_a_new_table_without_the_text_column_is_refused():
    inferred = opened(write(label=LABELS, text=TEXTS)).inferred
    with pytest.raises(FeedlineError, match="has no column text"):
        opened(write("new.csv", id=list(range(60)), body=TEXTS), inferred=inferred, target="none")


def test_an_empty_cell_is_a_missing_image_beside_other_inputs():
    paths = images("{}.png", count=60)
    write(front=["", "NA", *paths[2:]], back=paths, size=SIZES, label=LABELS)
    source = opened("t.csv", images="auto")
    assert cells_of(source, "front")[:3] == [None, None, "./2.png"]
    again = opened("t.csv", inferred=source.inferred)
    assert cells_of(again, "front") == cells_of(source, "front")
    alone = {"images": ["front"], "drop": ["back", "size"]}
    for keys in (alone, {"images": ["front"], "reading_version": 2}):
        with pytest.raises(AssertionError, match="line 2, column front: there is no image"):
            cells_of(opened("t.csv", **keys), "front")


def test_not_available_is_a_missing_number():
    write(age=["31", "not available", *map(str, range(40, 98))], label=LABELS)
    assert str(cells_of(opened("t.csv"), "age")[:3]) == "[31.0, nan, 40.0]"


def test_public_files_need_no_keys(public):
    spam = opened(str(public / "sms_spam" / "SMSSpamCollection"))
    assert (kinds(spam), len(cells_of(spam, "0"))) == ({"1": "text"}, 5574)
    news = opened(str(public / "clue_tnews"))
    assert (kinds(news), list(kinds(news, "target"))) == ({"sentence": "text"}, ["label"])
    cases = opened(str(public / "breast_ultrasound" / "cases_with_findings.csv"), text="auto")
    assert set(kinds(cases).values()) == {"numbers", "categories"}
