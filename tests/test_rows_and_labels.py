"""Which rows of a table are samples, and which column is the label or gives the parts."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import epoch, ids, input_names, load_plain, parcels, refusal, split_sizes, text_table
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline

RANDOM = np.random.default_rng(0)
VERSION_1 = "dataset.reading_version=1"
WORDS = pd.DataFrame({"colour": ["red", "blue", "green"] * 10, "kind": ["a", "b"] * 15})


def as_csv(frame, *overrides, **options):
    return text_table(frame.to_csv(index=False, **options), *overrides)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(RANDOM.normal(size=(30, 2))),
        pd.DataFrame(RANDOM.normal(size=(30, 4)), columns=[0, 1, 2, 0]),
        WORDS.set_axis([0, 1], axis=1),
        parcels(30).set_axis([0, 1, "kind"], axis=1),
        parcels(30).set_axis([2019, 2020, "kind"], axis=1),
        parcels(30).set_axis(["2024-01-01", "2024-02-01", "kind"], axis=1),
        pd.DataFrame(RANDOM.normal(size=(30, 6)), columns=400.5 + np.arange(6) / 2),
        WORDS,
        parcels(30).set_axis(["a", "a", " b "], axis=1),
    ],
)
def test_a_header_is_no_sample_even_where_files_were_joined(frame, small_shards):
    text = frame.to_csv(index=False)
    assert load_plain(text_table(text)).samples["train"] == 30
    assert load_plain(text_table(f"\ufeff{text}\ufeff{text}{text}")).samples["train"] == 90


def test_a_joined_header_is_no_sample_in_a_dataframe_either():
    text_table(parcels().to_csv(index=False) * 2)
    data = load_plain([], dataset=pd.read_csv("t.csv"))
    assert (data.samples["train"], data.classes, input_names(data)) == (
        120,
        ["big", "small"],
        ["size", "weight"],
    )


def test_counts_under_their_column_numbers_are_in_doubt(capsys):
    overrides = as_csv(pd.DataFrame([[0, 1, 2], [3, 1, 1], [2, 0, 0], [0, 1, 2]] * 5))
    feedline.load(overrides)
    assert "dataset.header=true" in capsys.readouterr().err
    assert load_plain([*overrides, "dataset.header=true"]).samples["train"] == 20


@pytest.mark.parametrize(
    ("frame", "units"),
    [
        (parcels(30).drop(columns="size"), "kg,"),
        (parcels(30), "cm,kg,\nfloat,float,string"),
        (WORDS, "(name),(class)"),
        (WORDS, "string,nominal"),
    ],
)
def test_units_and_types_belong_to_the_header(frame, units):
    text = frame.to_csv(index=False).replace("\n", f"\n{units}\n", 1)
    assert load_plain(text_table(text * 2)).samples == {
        "train": 60,
        "val": 0,
        "test": 0,
        "skipped": 0,
    }


SHOPS = parcels(shop=["east", "west", "north"])[["shop", "size", "weight"]]
SUMS, MEANS = (
    "{:.3f},{:.3f}".format(*SHOPS[["size", "weight"]].agg(how)) for how in ("sum", "mean")
)


@pytest.mark.parametrize(
    ("ending", "kept"),
    [
        (f"Total,{SUMS}", 0),
        (f",{SUMS}", 0),
        (f"Gesamt:,{SUMS}\nAverage,{MEANS}", 0),
        ("TOTAL,,12", 0),
        ("Average,0.5,0.25", 1),
        (f"All shops,{SUMS}", 0),
        (f"Total (60),{SUMS}", 0),
    ],
)
def test_totals_at_the_end_are_left_out(ending, kept, capsys):
    overrides = text_table(SHOPS.to_csv(index=False) + ending)
    assert load_plain(overrides).samples["train"] == 60 + kept
    assert ("left out, as totals" in capsys.readouterr().err) == (not kept)
    assert load_plain([], dataset=pd.read_csv("t.csv")).samples["train"] == 60 + kept


def test_totals_below_many_pieces_and_below_words(small_shards):
    frame = SHOPS.assign(size=SHOPS["size"].abs(), weight=SHOPS["weight"].abs())
    overrides = text_table(
        frame.to_csv(index=False) + ",{:.2f},{:.2f}".format(*frame[["size", "weight"]].sum())
    )
    assert load_plain(overrides).samples["train"] == 60
    assert load_plain([*overrides, VERSION_1]).samples["train"] == 61
    assert load_plain(text_table(WORDS.to_csv(index=False) + "Total,30")).classes == ["a", "b"]


@pytest.mark.parametrize("label", ["Total", "World", ""])
@pytest.mark.parametrize("has_many_pieces", [False, True])
def test_totals_at_the_top_are_left_out(label, has_many_pieces, request, capsys):
    if has_many_pieces:
        request.getfixturevalue("small_shards")
    frame = SHOPS.assign(size=SHOPS["size"].abs(), weight=SHOPS["weight"].abs())
    header, rows = frame.to_csv(index=False).split("\n", 1)
    totals = "{},{:.3f},{:.3f}".format(label, *frame[["size", "weight"]].sum())
    overrides = text_table(f"{header}\n{totals}\n{rows}")
    for data in (load_plain(overrides), load_plain([], dataset=pd.read_csv("t.csv"))):
        assert epoch(data.train)[2].tolist() == pytest.approx(frame["weight"].tolist())
    assert capsys.readouterr().err.count("first row is left out, as totals") == 2
    assert load_plain([*overrides, VERSION_1]).samples["train"] == 61


def test_a_bad_row_below_totals_keeps_its_line():
    header, rows = SHOPS.to_csv(index=False).split("\n", 1)
    refusal(text_table(f"{header}\nTotal,{SUMS}\neast,1,2,3\n{rows}"), "line 3")


def test_subtotals_among_the_rows_get_a_warning(capsys):
    frame = parcels(shop=["east"] * 29 + ["East Total"] + ["west"] * 30)
    assert load_plain(as_csv(frame)).samples["train"] == 60
    assert "Some rows say Total in shop" in capsys.readouterr().err


def test_columns_lined_up_with_blanks_and_a_tab():
    lines = [
        f'{18 + row}.0   {row % 4}   {130 + row * 3}.5\t"car model {row % 2}"' for row in range(30)
    ]
    data = load_plain(text_table("\n".join(lines)))
    assert (input_names(data), data.classes) == (["0", "1", "2"], ["car model 0", "car model 1"])


def test_a_tab_stays_the_delimiter_beside_dates_with_times():
    frame = parcels(at=pd.date_range("2024-01-01", periods=60, freq="h"))
    assert load_plain(as_csv(frame, sep="\t", header=False)).spec.inputs[0].numbers[2] == "2 (days)"


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (lambda path: parcels().to_feather(path), "Feather"),
        (lambda path: parcels().to_pickle(path), "pickle"),
        (lambda path: parcels().to_html(path), "HTML"),
        (lambda path: parcels().to_json(path, orient="records"), "dataset=json"),
        (lambda path: parcels().to_json(path, orient="records", lines=True), "dataset=json"),
        (lambda path: path.write_text("1 1:0.5 3:2\n0 2:1\n" * 9), "LIBSVM"),
        (lambda path: path.write_text("x,y\n1.5,a\n2.5,\0\0\n"), "line 3, has a NUL byte"),
    ],
)
def test_another_format_is_named(write, expected):
    write(Path("t.csv"))
    refusal(["dataset=csv", "dataset.path=t.csv"], expected)


def test_a_database_is_named():
    with closing(sqlite3.connect("t.csv")) as database:
        parcels().to_sql("parcels", database)
    refusal(["dataset=csv", "dataset.path=t.csv"], "SQLite")


def test_class_names_are_kept_as_they_are_written(capsys):
    overrides = as_csv(parcels(kind=["1.1", "1.10", "1.2"]))
    assert feedline.load([*overrides, "dataset.task=classification"]).classes == [
        "1.1",
        "1.10",
        "1.2",
    ]
    assert feedline.load(overrides).spec.task == "regression"
    assert "dataset.task=classification keeps them" in capsys.readouterr().err


def test_a_test_file_may_spell_the_classes_with_a_full_stop():
    rows = parcels(kind=["<=9K", ">9K"]).to_csv(index=False, header=False, lineterminator="\n")
    Path("t.test").write_text("|a remark\n" + rows.replace("\n", ".\n"))
    data = feedline.load(text_table(rows, "dataset.test_path=t.test"))
    assert (data.classes, epoch(data.test)[2].tolist()) == (["<=9K", ">9K"], [0, 1] * 30)


PIXELS = pd.DataFrame(RANDOM.integers(0, 256, (60, 5))).add_prefix("pixel")
DIGITS = pd.Series(np.arange(60) % 3)


@pytest.mark.parametrize(
    ("frame", "header", "expected"),
    [
        (parcels(label=[0, 1]), True, "dataset.target=label"),
        (pd.concat([DIGITS.rename("digit"), PIXELS], axis=1), True, "dataset.target=digit"),
        (pd.concat([DIGITS, PIXELS], axis=1), False, "dataset.target=0"),
        (parcels().assign(kfold=DIGITS), True, "split.column"),
        (parcels().assign(day=pd.date_range("2024-01-01", periods=60)), True, "looks like a date"),
        (parcels(x=[1, 2], y=[3, 4]), True, None),
        (SHOPS, True, None),
        (pd.concat([PIXELS, DIGITS], axis=1), False, None),
    ],
)
def test_a_default_target_that_is_in_doubt_stays_and_gets_a_warning(
    frame, header, expected, capsys
):
    overrides = as_csv(frame, header=header)
    last = frame.columns[-1] if header else str(frame.shape[1] - 1)
    assert feedline.load(overrides).target.name == last
    warnings = capsys.readouterr().err
    assert expected in warnings if expected else not warnings
    feedline.load([*overrides, f"dataset.target={last}"])
    assert "last column" not in capsys.readouterr().err


def test_the_column_that_the_test_file_lacks_is_the_target():
    Path("d").mkdir()
    frame = parcels(survived=[0, 1, 1])
    frame.to_csv("d/train.csv", index=False)
    frame.drop(columns="survived").to_csv("d/test.csv", index=False)
    assert feedline.load(["dataset=csv", "dataset.path=d"]).target.name == "survived"


PARTS = ["train"] * 40 + ["Valid"] * 12 + ["test"] * 8


@pytest.mark.parametrize("cache", ["auto", "off"])
def test_a_column_that_says_train_gives_the_parts(cache, small_shards):
    data = feedline.load(as_csv(parcels().assign(usage=PARTS), f"loader.cache={cache}"))
    assert (input_names(data), data.classes) == (["size", "weight"], ["big", "small"])
    assert sorted(ids(data.train)) + ids(data.val) + ids(data.test) == list(range(60))
    assert split_sizes(data) == [40, 12, 8]


def test_what_the_user_asks_for_comes_before_a_column_of_parts():
    overrides = as_csv(parcels(usage=PARTS))
    assert split_sizes(feedline.load([*overrides, "split.folds=2"])) == [26, 26, 8]
    for setting in ("split.column=none", VERSION_1):
        data = feedline.load([*overrides, setting])
        assert (split_sizes(data), input_names(data)[-1]) == ([48, 12, 0], "usage")


def test_a_class_called_train_gives_no_parts(small_shards):
    assert feedline.load(as_csv(parcels(kind=["train"] * 50 + ["car"] * 10))).classes == [
        "car",
        "train",
    ]


def test_a_run_is_scored_on_the_part_that_its_column_holds_out():
    overrides = as_csv(parcels(usage=PARTS), "trainer.max_steps=1", "model=mlp")
    run = feedline.load_run(feedline.train(overrides).folder)
    assert (run.evaluate("t.csv")["samples"], run.evaluate(parcels())["samples"]) == (8, 60)
    assert len(run.predict("t.csv")) == 60


@settings(max_examples=10)
@given(st.lists(st.integers(1, 3), min_size=20, max_size=20), st.integers(1, 3))
def test_a_column_of_folds_keeps_the_users_numbers(folds, fold):
    folds = [1, 2, 3, *folds]
    frame = parcels(len(folds), kind=[0.5]).assign(fold=folds)
    data = feedline.load(["split.column=fold", f"split.fold={fold}"], dataset=frame)
    assert ids(data.val) == [row for row, number in enumerate(folds) if number == fold]
    assert (sum(split_sizes(data)), input_names(data)) == (len(folds), ["size", "weight"])


@pytest.mark.parametrize(("name", "validates"), [("is_valid", True), ("is_train", False)])
def test_a_column_of_flags_gives_the_parts(name, validates):
    frame = parcels(**{name: [not validates] * 50 + [validates] * 10})
    assert ids(feedline.load([f"split.column={name}"], dataset=frame).val) == list(range(50, 60))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2], "split.fold=0 is no fold of part. Choose among 1, 2"),
        (["train", "spare"], "holds spare beside"),
        (["val", "test"], "No sample is left"),
    ],
)
def test_a_column_that_gives_no_split_is_refused(values, expected):
    refusal(["split.column=part"], expected, dataset=parcels(part=values))


@pytest.mark.parametrize(
    ("labels", "scored"), [([0, 1], 0), ([0.5, 7.25], 0), (["a", "b"], 0), ([-1, 1], 60)]
)
def test_a_test_part_labelled_minus_one_is_not_scored(labels, scored):
    Path("d").mkdir()
    parcels(kind=labels).to_parquet("d/train.parquet")
    parcels(kind=[-1]).to_parquet("d/test.parquet")
    assert feedline.load(["dataset=parquet", "dataset.path=d"]).samples["test"] == scored
    by_column = parcels(usage=["train"] * 50 + ["test"] * 10, kind=labels * 25 + [-1] * 10)
    data = feedline.load([], dataset=by_column)
    assert (data.samples["test"], "-1" in data.classes) == (scored // 6, scored > 0)


def test_a_word_that_recurs_is_no_summary_and_every_row_is_predicted():
    frame = parcels(year=[2019, 2020, 2021], kind=["poor", "good", "average"])
    run = feedline.load_run(
        feedline.train(["trainer.max_steps=1", "model=mlp"], dataset=frame).folder
    )
    assert run.evaluate(frame)["samples"] == 60
    frame.loc[59, ["size", "weight"]] = frame[["size", "weight"]][:59].sum()
    assert len(run.predict(frame[["size", "weight", "year"]].assign(year=0))) == 60


@pytest.mark.parametrize(("first", "is_in_doubt"), [("0,0", True), ("1,5", False)])
def test_a_curve_keeps_its_first_point(first, is_in_doubt, capsys):
    text = first + "".join(f"\n{at}.5,{at * at}.25" for at in range(30))
    assert load_plain(text_table(text)).samples["train"] == 31
    assert ("dataset.header" in capsys.readouterr().err) == is_in_doubt


@pytest.mark.parametrize(
    ("values", "overrides", "sizes"),
    [
        (["Training"] * 4 + ["PublicTest", "PrivateTest"], ["split.val=0"], [40, 0, 20]),
        (["train"] * 4 + ["val", "holdout"], [], [40, 10, 10]),
        (["N"] * 5 + ["Y"], ["split.column=usage"], [50, 10, 0]),
    ],
)
def test_other_words_for_the_parts(values, overrides, sizes):
    data = feedline.load(overrides, dataset=parcels().assign(usage=values * 10))
    assert (split_sizes(data), data.classes) == (sizes, ["big", "small"])


def test_parts_among_other_words_get_a_warning(capsys):
    feedline.load([], dataset=parcels(usage=["train", "val", "extra"]))
    assert "usage names parts such as train" in capsys.readouterr().err
