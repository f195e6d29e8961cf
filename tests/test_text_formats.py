"""`dataset=text`, and texts in Python objects and TFRecords."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from helpers import ids, load_plain, refusal, split_sizes, write_file
from hypothesis import given
from hypothesis import strategies as st
from text_helpers import contents, reviews, samples, write_documents, write_lines

import feedline
from benchmarks.formats import example, framed
from feedline.data.formats.tables.table_file import unparsed_cells
from feedline.data.formats.tables.text import pieces
from feedline.data.formats.tables.text.pieces import TextFile
from feedline.data.formats.texts.lines import FastTextLines, PlainLines, TabbedLines

ROWS = reviews()
TEXTS = [text for _, text in ROWS]
_CHARACTERS = st.sampled_from([*"ab \"',#\\猫ก\t\x0b\x0c\x1c\x85\u2028\u2029"])
ANY_TEXT = st.text(_CHARACTERS, max_size=12).map(str.strip)
ANY_LABEL = st.text('ab",猫', min_size=1, max_size=3)
LAYOUTS = st.tuples(
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.booleans(),
    st.integers(4, 64),
)


def read_back(lines, layout, reader):
    """The rows that the reader finds, in pieces of a few bytes, with their line numbers."""
    line_end, encoding, is_packed, piece_bytes = layout
    content = "".join(line + line_end for line in lines).encode(encoding)
    Path("lines").write_bytes(gzip.compress(content) if is_packed else content)
    table = reader(TextFile(Path("lines"), encoding, 2**20))
    rows = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pieces, "PIECE_BYTES", piece_bytes)
        for cells in unparsed_cells(table, table.names):
            assert not cells.broken
            columns = [column.to_pylist() for column in cells.columns.values()]
            rows += zip(cells.row_numbers, *columns, strict=True)
    return rows


@given(st.lists(ANY_TEXT, max_size=12), LAYOUTS)
def test_each_plain_line_is_one_text(texts, layout):
    rows = read_back(texts, layout, lambda file: PlainLines(file, "text", has_header=False))
    assert rows == list(enumerate(texts, 1))


@given(st.lists(st.none() | st.tuples(ANY_LABEL, ANY_TEXT), max_size=12), LAYOUTS, st.booleans())
def test_tabbed_lines_come_back_as_written(rows, layout, is_label_last):
    step = -1 if is_label_last else 1
    lines = ["\t".join(row[::step]) if row else "" for row in rows]
    names = ["label", "text"][::step]
    found = read_back(lines, layout, lambda file: TabbedLines(file, names, ["text"]))
    assert found == [(number, *row[::step]) for number, row in enumerate(rows, 1) if row]


@given(st.lists(st.tuples(st.lists(ANY_LABEL, min_size=1, unique=True), ANY_TEXT)), LAYOUTS)
def test_fasttext_lines_come_back_as_written(rows, layout):
    lines = ["".join(f"__label__{name} " for name in names) + text for names, text in rows]
    found = read_back(lines, layout, lambda file: FastTextLines(file, "label", "text"))
    assert [(labels.split("\x1e"), text) for _, labels, text in found] == rows


def test_stray_quotes_and_tabs_are_text():
    rows = [("good", '"I said so, and never closed it'), *ROWS, ("bad", 'a 5" tab\tin the text')]
    assert samples(write_lines("SMS", rows)) == rows
    assert samples(write_lines("sms.tsv", rows)) == rows


@pytest.mark.parametrize("header", [[], [("sentence", "verdict")], [("v2", "v1")]])
def test_the_label_may_come_last(header):
    assert samples(write_lines("a.txt", header + [row[::-1] for row in ROWS])) == ROWS


def test_a_spreadsheets_title_and_quotes_are_no_data():
    rows = [*ROWS, ("good", 'a "great" film')]
    quoted = [['"' + cell.replace('"', '""') + '"' for cell in row] for row in rows]
    overrides = write_lines("a.tsv", [("My reviews", ""), ('"label"', '"text"'), *quoted])
    assert samples(["dataset=text", *overrides]) == rows


def test_pairs_with_scores_and_numbered_classes():
    pairs = [(at / 8, text, TEXTS[-at]) for at, text in enumerate(TEXTS)]
    with load_plain(write_lines("pairs.txt", pairs)) as data:
        assert data.spec.task == "regression"
        assert contents(data) == [pair[1:] for pair in pairs]
    numbered = [(at % 30, text) for at, (_, text) in enumerate(reviews(90))]
    assert len(load_plain(write_lines("intents.txt", numbered)).classes) == 30


def test_ids_are_left_out_and_a_doubt_about_the_label_stops():
    overrides = write_lines("a.txt", [(at, *row) for at, row in enumerate(ROWS)])
    assert samples(["dataset=text", *overrides]) == ROWS
    overrides = ["dataset=text", *write_lines("b.txt", [("x", *row) for row in ROWS])]
    refusal(overrides, "dataset.target=0")
    assert samples([*overrides, "dataset.target=1"]) == ROWS


def test_one_line_with_two_fasttext_labels_makes_the_task_multilabel():
    lines = [[f"__label__{label} {text}"] for label, text in ROWS]
    assert samples(write_lines("a.train", lines)) == ROWS
    with load_plain(write_lines("b.train", [*lines, ["so so __label__good __label__bad"]])) as data:
        assert (data.spec.task, data.classes) == ("multilabel", ["bad", "good"])
        assert list(data.train.batches())[-1].targets[-2:].tolist() == [[1, 0], [1, 1]]


def test_plain_lines_load_without_a_target():
    overrides = write_lines("corpus.txt", [[text] for text in TEXTS])
    assert contents(load_plain([*overrides, "dataset.target=none"])) == [(t,) for t in TEXTS]
    refusal(["dataset=text", *overrides], "has no labels", "dataset.target=none")


def test_damage_and_a_wrong_encoding_are_named_with_their_line():
    overrides = write_lines("a.txt", [*ROWS[:7], ["no tab here"], *ROWS[7:]])
    refusal(overrides, "a.txt, line 8")
    assert samples([*overrides, "dataset.on_error=skip", "dataset.max_skipped=0.1"]) == ROWS
    rows = [*ROWS, ("good", "a café of note")]
    Path("a.txt").write_bytes("\n".join(map("\t".join, rows)).encode("cp1252"))
    refusal(overrides, "line 41", "dataset.encoding=cp1252")
    assert samples([*overrides, "dataset.encoding=cp1252"]) == rows


def test_files_give_the_parts_and_an_unlabelled_test_file_is_not_scored():
    write_lines("data/train.txt", ROWS)
    write_lines("data/dev.txt", [("text", "label"), *(row[::-1] for row in ROWS[:6])])
    write_lines("data/test.txt", [[text] for text in TEXTS])
    write_file("data/README", "About this corpus")
    data = feedline.load(["dataset.path=data"])
    assert split_sizes(data) == [40, 6, 0]
    assert contents(data, "val") == [(text,) for text in TEXTS[:6]]


def test_streamed_shards_give_each_line_once(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 512)
    write_lines("shards/a.txt", ROWS)
    Path("shards/b.txt.gz").write_bytes(gzip.compress(Path("shards/a.txt").read_bytes()))
    overrides = ["dataset.path=shards/*", "loader.cache=off", "split.val=0"]
    orders = []
    for workers in (0, 2):
        with feedline.load([*overrides, f"loader.num_workers={workers}"]) as data:
            orders.append(ids(data.train))
    assert orders[0] == orders[1] != sorted(orders[0]) == list(range(80))


def test_class_folders_as_imdb_and_the_newsgroups_have_them():
    for part in ("train", "test"):
        write_documents(f"imdb/{part}")
        write_file(f"imdb/{part}/urls_pos.txt", "tt01\ntt02\n")
    write_file("imdb/train/unsup/0.txt", "nobody has rated this film")
    write_file("imdb/imdb.vocab", "the\nfilm\n")
    data = feedline.load(["dataset.path=imdb", "split.val=0"])
    assert (data.classes, split_sizes(data)) == (["bad", "good"], [12, 0, 12])
    assert any("unsup" in note for note in data.notes)
    overrides = write_documents("news", suffix="")
    assert sorted(samples(overrides)) == sorted(reviews(12))
    Path("news/bad/01").write_bytes(b"caf\xe9 of no note")
    refusal(overrides, "news/bad/01", "dataset.encoding")


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("numbers.txt", "{at}\t{at}.5\t{label}"),
        ("commas.txt", "{at}.5,{text},{label}"),
        ("wide.txt", "{at}.5\t{text}\t{label}"),
        ("folder/a/rows.txt", "{at}.5,a rather long name,{label}"),
    ],
)
def test_tables_stay_tables(name, line):
    text = "\n".join(line.format(at=at, label=a, text=b) for at, (a, b) in enumerate(ROWS))
    write_file(name, text)
    write_file(name.replace("/a/", "/b/"), text)
    assert load_plain([f"dataset.path={name.split('/')[0]}"]).config.dataset.format == "csv"


def test_the_built_in_sample_loads():
    assert len(feedline.load(["dataset=text"]).classes) == 4


LABELS = [label for label, _ in ROWS]


@pytest.mark.parametrize(
    "objects",
    [
        ROWS,
        [{"sentence": text, "label": label} for label, text in ROWS],
        (TEXTS, LABELS),
        (TEXTS, np.array(LABELS)),
        (tuple(TEXTS), tuple(LABELS)),
        {"text": TEXTS, "label": LABELS},
        lambda: ((text, label) for label, text in ROWS),
    ],
)
def test_free_text_in_python_objects(objects):
    assert samples([], dataset=objects) == ROWS


def test_lists_of_labels_beside_texts():
    labels = [["a"], ["b c", "a"], ["d"], ["a"]] * 10
    with load_plain(["loader.num_workers=0"], dataset=(TEXTS, labels)) as data:
        assert (data.spec.task, data.classes) == ("multilabel", ["a", "b c", "d"])
        assert next(data.train.batches()).targets[:2].tolist() == [[1, 0, 0], [1, 1, 0]]


def test_short_strings_and_earlier_runs_keep_their_categories():
    def kinds(overrides, rows):
        return [field.kind for field in load_plain(overrides, dataset=rows).source.facts.fields]

    colours = [(("dark sea green", "red")[at % 2], at % 2) for at in range(20)]
    assert kinds([], colours)[0] == "categories"
    assert kinds(["dataset.text=0"], colours)[0] == "text"
    assert kinds(["dataset.reading_version=2"], (TEXTS, LABELS))[0] == "categories"


def test_a_collate_fn_gets_the_texts_untouched():
    seen = []

    def collate(batch):
        seen.extend(text for text, _ in batch)
        return np.zeros((len(batch), 1), np.float32), np.array([label for _, label in batch])

    data = load_plain(["loader.num_workers=0"], dataset=(TEXTS, LABELS), collate_fn=collate)
    seen.clear()
    list(data.train.batches())
    assert seen == TEXTS


def test_free_text_in_records():
    def write(**further):
        rows = [{"label": [a.encode()], "review": [b.encode()], **further} for a, b in ROWS]
        Path("r.tfrecord").write_bytes(framed(map(example, rows)))
        return ["dataset=tfrecord", "dataset.path=r.tfrecord"]

    assert samples(write()) == ROWS
    beside_a_number = write(stars=[3.0])
    data = load_plain(beside_a_number)
    assert len(data.spec.inputs) == 1
    assert any("dataset.text=auto" in note for note in data.notes)
    assert samples([*beside_a_number, "dataset.text=auto"]) == ROWS
    refusal([*beside_a_number, "dataset.text=stars"], "not one utf-8 string")
