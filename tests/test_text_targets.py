"""Which column is the target beside text or images, and what it and other columns mean."""

import pandas as pd
import pytest
from helpers import load_plain, refusal, write_file
from layout_helpers import sources
from PIL import Image
from text_helpers import reviews, samples, write_lines, write_records

import feedline
from feedline.data.formats.tables.text import pieces

TEXTS = [text for _, text in reviews(60)]
OTHERS = [f"{text} again" for text in TEXTS]
SCORES = [at % 21 / 4 for at in range(60)]


def write(path, **columns):
    """A short list is repeated."""
    frame = pd.DataFrame({name: (cells * 60)[:60] for name, cells in columns.items()})
    if path.endswith(".csv"):
        frame.to_csv(path, index=False)
    elif path.endswith(".parquet"):
        frame.to_parquet(path)
    else:
        write_records(path, frame.to_dict("records"))
    return [f"dataset.path={path}"]


def fields(path, options=None, **keys):
    source = sources("csv" if path.endswith(".csv") else "json", path, options, **keys)["train"]
    return {field.name: (field.role, field.kind) for field in source.fields}


def target(path, **keys):
    (name,) = [name for name, (role, _) in fields(path, **keys).items() if role == "target"]
    return name


@pytest.mark.parametrize(("labels", "expected"), [([1, 2], "label"), ([-1], "topic")])
def test_a_label_that_the_test_file_has_wins_over_a_column_that_it_lacks(labels, expected):
    write("d/train.json", title=TEXTS, label=[1, 2], topic=["news", "sport"], kw=OTHERS)
    write("d/test.json", title=OTHERS, label=labels)
    assert target("d") == expected


def test_a_ticket_class_in_the_test_file_is_no_label():
    write("d/train.json", survived=[0, 1], remark=TEXTS, **{"class": ["a", "b", "c"]})
    write("d/test.json", remark=OTHERS, **{"class": ["a", "b", "c"]})
    assert target("d") == "survived"


@pytest.mark.parametrize(
    ("columns", "expected"),
    [({"weight": SCORES, "stars": [1, 2, 5]}, "stars"), ({"year": [1, 2], "sim": SCORES}, "sim")],
)
def test_a_score_is_the_target_before_a_last_text(columns, expected):
    write("t.json", genre=["news", "forum"], **columns, first=TEXTS, second=OTHERS)
    assert target("t.json") == expected


def test_free_text_is_no_default_target():
    path = write("t.csv", genre=["a", "b"], place=["x", "y", "z"], first=TEXTS, second=OTHERS)
    refusal(path, "second, holds free text", "dataset.target=genre")
    assert target("t.csv", reading_version=2) == "second"


@pytest.mark.parametrize(("name", "front"), [("sts.csv", ["news", "2012"]), ("pairs.txt", [])])
def test_further_fields_after_the_last_text_lose_no_row(name, front):
    rows = list(zip(SCORES, TEXTS, OTHERS, strict=True))
    further = [["europe media", "reuters"] * (at % 9 == 5) for at in range(60)]
    lines = [[*front, *row, *more] for row, more in zip(rows, further, strict=True)]
    path = write_lines(name, lines)
    assert samples(path) == rows
    with load_plain(path) as data:
        assert "on line 6. If such a line has a tab inside a text" in " ".join(data.notes)


def test_further_fields_far_down_are_warned_of(monkeypatch, capsys):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 2048)
    monkeypatch.setattr(pieces.TextFile.head, "__defaults__", (2048,))
    rows = list(zip(SCORES, TEXTS, OTHERS, strict=True))
    path = write_lines("t.tsv", [*rows[:-1], (*rows[-1], "more")])
    assert samples([*path, "dataset=csv", "dataset.text=auto"]) == rows
    assert "as on line 60" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "kind"),
    [("label-fine", "categories"), ("intent_id", "categories"), ("label_count", "numbers")],
)
def test_whole_numbers_named_like_classes_are_classes_beside_text(name, kind):
    write("t.csv", text=TEXTS, size=SCORES, **{name: list(range(25))})
    assert fields("t.csv", text="auto", target=name)[name] == ("target", kind)
    assert fields("t.csv", target=name)[name] == ("target", "numbers")


@pytest.mark.parametrize("task", ["auto", "multilabel"])
@pytest.mark.parametrize("path", ["t.json", "t.parquet"])
def test_an_empty_list_has_no_labels_and_null_is_missing(path, task):
    overrides = write(path, text=TEXTS, labels=[["a b", "c"], [], None, ["c"]])
    with load_plain([*overrides, f"dataset.task={task}", "loader.num_workers=0"]) as data:
        assert list(data.classes) == ["a b", "c"]
        rows = [row for batch in data.train.batches() for row in batch.targets.tolist()]
    assert rows == [[1, 1], [0, 0], [0, 1]] * 15


def write_words(path, labels, texts=TEXTS):
    rows = list(zip(labels * 60, texts, strict=False))
    write_file(path, "".join(f"{label} {text}\n" for label, text in rows))
    return rows


@pytest.mark.parametrize("labels", [["DESC:manner", "HUM:ind"], ["0", "1"], ["ART", "SPORT"]])
def test_a_first_word_may_be_the_label(labels):
    rows = write_words("d/train.txt", labels)
    write_words("d/test.txt", labels, OTHERS[:3])
    assert samples(["dataset.path=d"]) == rows
    with load_plain(["dataset.path=d"]) as data:
        assert len(data.splits.positions["test"]) == 3


def test_the_first_word_of_prose_is_no_label_unless_asked():
    rows = write_words("d/train.txt", ["What", "How", "The"])
    refusal(["dataset.path=d"], "has no labels", "dataset.layout=first_word")
    assert samples(["dataset.path=d", "dataset.layout=first_word"]) == rows


def write_photos():
    for at in range(60):
        Image.new("RGB", (4, 4), (at, 0, 0)).save(f"{at}.png")
    return [f"{at}.png" for at in range(60)]


def test_a_guess_at_a_lists_label_is_told_once(capsys):
    lines = [(photo, at % 3, at % 2) for at, photo in enumerate(write_photos())]
    with feedline.load(write_lines("map.txt", lines)) as data:
        assert (
            " ".join([capsys.readouterr().err, *data.notes]).count("The labels are column 2") == 1
        )


def test_a_lost_photo_is_named_with_its_row_and_column():
    photos = write_photos()
    path = write("t.csv", front=photos, back=[*photos[:0:-1], "lost.png"], price=SCORES)
    refusal(path, "line 61, column back", "lost.png", "An empty cell stands for a missing image")
    with load_plain([*path, "dataset.on_error=skip"]) as data:
        assert len(data.splits.positions["train"]) == 59


@pytest.mark.parametrize("name", ["zip", "Postal Code", "buyer_postcode"])
def test_postal_codes_are_categories_beside_text(name):
    write("t.csv", text=TEXTS, **{name: [93510, 94501, 91901]}, price=SCORES)
    assert fields("t.csv", text="auto")[name] == ("input", "categories")
    assert fields("t.csv", {"numeric": [name]}, text="auto")[name] == ("input", "numbers")
    assert fields("t.csv")[name] == ("input", "numbers")
