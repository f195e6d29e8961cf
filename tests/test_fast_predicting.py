"""Each quick way of predicting gives what the plain way does."""

import io
import json
import pickle
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import checkpoint, rows_of, write_file
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline
from feedline.data.columns import categories
from feedline.data.columns.categories import Vocabulary, spelling_key
from feedline.files.spreadsheets import as_cell, csv_writer
from feedline.inference.predicting.output.csv_file import rounded, write_csv
from feedline.inference.predicting.output.frames import as_frame
from feedline.inference.predicting.output.number_text import number_lines
from feedline.inference.predicting.output.parquet_file import write_parquet
from feedline.inference.predicting.output.table import TablePiece
from feedline.inference.predicting.output.top_classes import likeliest
from feedline.runs.checkpoints import Checkpoints
from feedline.runs.format.checkpoint_file import DamagedCheckpoint, _checksum, load_checkpoint
from feedline.runtime.terminal import collected_warnings
from feedline.tasks.predictions import CellBlock

ROW = {"size": 1.5, "stock": 3, "colour": "red", "code": 7, "sold": True, "day": "2024-03-05"}
#: An override makes any input take the general way.
GENERAL = ["trainer.device=auto"]


def shop(count):
    random = np.random.default_rng(0)
    size = random.normal(size=count).round(2)
    columns = {
        "size": size,
        "stock": random.choice([1, 2, 5, 9, -999], count),
        "colour": random.choice(["red", "green", "café"], count),
        "code": random.choice([7, 8, 12], count),
        "sold": random.random(count) < 0.5,
        "day": (np.datetime64("2024-01-01") + random.integers(0, 90, count)).astype(str),
        "price": (3 * size + random.normal(size=count)).round(2),
        "kind": np.array(["=low", "mid, or so", "top"])[np.digitize(size, [-0.5, 0.5])],
    }
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A folder with two runs on classes, and one on a number."""
    folder = tmp_path_factory.mktemp("runs")
    shop(150).to_csv(folder / "shop.csv", index=False)
    common = ["dataset=csv", f"dataset.path={folder / 'shop.csv'}", "dataset.categorical=[code]"]
    common += ["trainer.max_steps=3", "loader.cache=off"]
    for name, keys in {
        "kind": ["dataset.target=kind", "dataset.drop=[price]"],
        "other": ["dataset.target=kind", "dataset.drop=[price,size]", "model=mlp"],
        "price": ["dataset.target=price", "dataset.drop=[kind]", "dataset.missing=[-999]"],
    }.items():
        feedline.train([*common, *keys, f"hydra.run.dir={folder / name}"])
    return folder


@pytest.fixture(scope="module")
def loaded(runs):
    """Each with the options that it is asked with."""
    return [
        (feedline.load_run(runs / "kind"), {}),
        (feedline.load_run(runs / "price"), {"interval": 0.5}),
        (feedline.load_run([runs / "kind", runs / "other"]), {"top": 2}),
    ]


def outcome(run, inputs, overrides=(), **options):
    with collected_warnings() as warnings:
        try:
            return run.predict(inputs, overrides, **options), warnings
        except feedline.FeedlineError as error:
            return str(error), warnings


def assert_same(actual, expected):
    assert actual[1] == expected[1]
    if isinstance(expected[0], str):
        assert actual[0] == expected[0]
    else:
        pd.testing.assert_frame_equal(actual[0], expected[0], check_exact=True)


GAPS = [None, np.nan, pd.NA, ""]
ODD_CELLS = {
    "size": [-2, 1e30, 1e39, np.inf, "2.5", "1,5", "NA", "big", True, np.float64(3), *GAPS],
    "stock": [-999, -999.0, "-999", 2.5, np.int64(4), 10**30, *GAPS],
    "colour": [" green ", "cafe\u0301", "Red", "red.", "NA", "colour", 3, ["red"], *GAPS],
    "code": ["7", "07", "7.0", 8.0, 7.5, 99, 10**12, True, *GAPS],
    "sold": [False, "TRUE", 1, 0, "yes", *GAPS],
    "day": [
        *("2024-03-05 10:00", "2024-25-03", "25/03/2024", "03/04/2024", "soon", 20240305, pd.NaT),
        *(datetime(2024, 3, 5, 12), pd.Timestamp("2024-03-05", tz=UTC), *GAPS),
    ],
    "note": ["further", 1],
    " size": [9],
}
CHANGES = st.lists(
    st.sampled_from([(name, cell) for name, cells in ODD_CELLS.items() for cell in cells]),
    max_size=2,
)
FORMS = [
    list,
    lambda rows: rows[0],
    lambda rows: pd.Series(rows[0]),
    lambda rows: pd.DataFrame(rows, index=[f"row{number}" for number in range(len(rows))]),
    lambda rows: pd.DataFrame(rows).drop(columns="code"),
]


@settings(max_examples=70)
@given(st.lists(CHANGES, min_size=1, max_size=3), st.sampled_from(FORMS), st.integers(0, 2))
def test_a_few_rows_get_the_answers_warnings_and_errors_of_many(loaded, changes, form, which):
    run, options = loaded[which]
    inputs = form([ROW | dict(of_row) for of_row in changes])
    assert_same(outcome(run, inputs, **options), outcome(run, inputs, GENERAL, **options))


def test_a_plain_row_opens_nothing_and_agrees_with_a_file(loaded):
    row = ROW | {"colour": "reed", "stock": None}
    pd.DataFrame([row]).to_csv("row.csv", index=False)
    for run, options in loaded:
        expected = outcome(run, "row.csv", **options)
        assert "'reed' (the nearest known is 'red')" in expected[1][0]
        with mock.patch("feedline.inference.trained_run.prepare", side_effect=AssertionError):
            for inputs in (row, [row], pd.DataFrame([row])):
                assert_same(outcome(run, inputs, **options), expected)


def test_a_row_follows_changes_to_the_model_and_to_no_earlier_answer(runs):
    run = feedline.load_run(runs / "kind")
    run.predict(runs / "shop.csv")
    assert "few_rows" not in vars(run)
    first = run.predict(ROW)
    first.columns.name = "changed"
    run.model.double()
    assert_same(outcome(run, ROW), outcome(run, ROW, GENERAL))
    assert run.predict(ROW).columns.name is None
    run.model = torch.nn.Linear(run.spec.shape[0], 3)
    assert_same(outcome(pickle.loads(pickle.dumps(run)), ROW), outcome(run, ROW, GENERAL))
    assert_same(outcome(run, ROW), outcome(run, ROW, GENERAL))


@settings(max_examples=12)
@given(st.sampled_from(["kind", "price"]), st.integers(513, 700), st.integers(0, 99))
def test_the_folded_table_model_gives_the_same_outputs(runs, name, count, seed):
    run = feedline.load_run(runs / name)
    torch.manual_seed(seed)
    for weight in run.model.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    rows = 2 * torch.randn(count, run.spec.shape[0]).round(decimals=1)
    rows[:, -3:] = torch.randint(3, (count, 3))
    model, rows = run.model.double(), rows.double()
    expected = model(rows)
    with torch.no_grad(), mock.patch.object(model, "hidden", side_effect=AssertionError):
        torch.testing.assert_close(model(rows), expected, rtol=1e-10, atol=1e-10)


@given(st.lists(st.floats() | st.floats(width=32), max_size=30), st.integers(0, 2**32))
def test_numbers_are_spelled_as_python_spells_them(odd, seed):
    random = np.random.default_rng(seed)
    scales = 10.0 ** random.integers(-12, 12, 300)
    numbers = [
        random.normal(size=300) * scales,
        random.random(300, np.float32),
        random.integers(-999, 999, 300) * scales,
        # These lie halfway between two spellings, or round up to a further digit.
        (random.integers(10**7, 10**8, 300) + 0.5) * scales,
        (1 - random.random(300) * 1e-8) * scales,
        [*odd, *[-0.0] * (30 - len(odd))],
    ]
    matrix = np.concatenate(numbers).reshape(-1, 3)
    expected = [",".join(f"{number:.8g}" for number in row) for row in matrix.tolist()]
    assert number_lines(matrix, 8) == expected


TEXTS = st.text(' =-+@,"\r\n1a\udc80é', max_size=4)
CELLS = st.sampled_from([TEXTS, st.integers(), TEXTS | st.none() | st.floats() | st.booleans()])


@given(st.data(), st.integers(1, 5), st.sampled_from([8, 17]))
def test_columns_are_written_as_rows_would_be(data, count, digits):
    def block(cells):
        return CellBlock.of_rows([[data.draw(cells)] for _ in range(count)])

    keys, labels, copied = (block(data.draw(CELLS)) for _ in range(3))
    cells = CellBlock(*labels.matrices, np.linspace(-1, 1, 2 * count).reshape(-1, 2) / 3)
    header, actual, expected = data.draw(st.lists(TEXTS, min_size=5)), io.BytesIO(), io.BytesIO()
    assert write_csv(actual, header, [TablePiece(keys, cells, copied)], digits) == count
    with csv_writer(expected) as writer:
        writer.writerow(map(as_cell, header))
        for key, row, copy in zip(keys, cells, copied, strict=True):
            predicted = (rounded(as_cell(cell), digits) for cell in row)
            writer.writerow([*map(as_cell, key), *predicted, *map(as_cell, copy)])
    assert actual.getvalue() == expected.getvalue()


@given(st.integers(1, 90), st.integers(1, 90), st.integers(0, 99))
def test_of_equally_likely_classes_the_first_comes_first(classes, count, seed):
    probabilities = np.random.default_rng(seed).integers(0, 9, (4, classes)) / 9
    expected = [sorted(range(classes), key=lambda at: -row[at])[:count] for row in probabilities]
    assert likeliest(probabilities, count).tolist() == expected


SPELLINGS = st.text("01.-e٣", max_size=3) | st.sampled_from(
    ["a", "a.", "NA", "#N/A", "<NA>", "True", "FALSE", "2024-03-05", "2024-03-05 00:00:00"]
)


@settings(max_examples=150)
@given(st.lists(SPELLINGS, unique=True, max_size=12), st.lists(SPELLINGS, max_size=6))
def test_a_large_vocabulary_finds_what_comparing_all_keys_would(known, wanted):
    def plainly(text):
        alike = [at for at, other in enumerate(known) if spelling_key(other) == spelling_key(text)]
        return known.index(text) if text in known else alike[0] if len(alike) == 1 else None

    expected = list(map(plainly, wanted))
    assert list(map(Vocabulary(known).find, wanted)) == expected
    with mock.patch.multiple(categories, _MANY_TEXTS=0, _MOST_TEXTS_PER_WANTED=0):
        assert list(map(Vocabulary(known, wanted).find, wanted)) == expected
        places = categories.places_among(known, wanted).tolist()
    assert places == categories.places_among(known, wanted).tolist()
    assert places == [categories.UNKNOWN if place is None else place for place in expected]


@given(st.lists(st.text(), unique=True), st.sampled_from([0, 1000]))
def test_arrow_and_python_sort_categories_alike(texts, many):
    with mock.patch.object(categories, "_MANY_TEXTS", many):
        assert [texts[index] for index in categories.alphabetical_order(texts)] == sorted(texts)


def test_damaged_rows_keep_their_places_across_batches(cli, runs):
    frame = shop(12).astype({"size": object})
    frame.loc[[0, 4, 5, 11], "size"] = "big"
    frame.to_csv("new.csv", index=False)
    keys = ["predict", f"run={runs / 'kind'}", "input=new.csv", "keep=[day]", "top=1"]
    keys += ["dataset.on_error=skip", "dataset.max_skipped=0.5", "loader.batch_size=3"]
    for output in ("p.csv", "p.parquet", "p.parquet"):
        assert cli(*keys, f"output={output}")[0] == 0
    rows, typed = rows_of("p.csv"), pd.read_parquet("p.parquet")
    assert [row["id"] for row in rows if not row["prediction"]] == ["0", "4", "5", "11"]
    assert [row["day"] for row in rows] == list(typed["day"]) == list(frame["day"])
    assert list(typed["target"]) == list(frame["kind"])
    assert (list(typed), list(typed["id"])) == (list(rows[0]), list(range(12)))
    written = pd.read_csv("p.csv")["top1_probability"]
    np.testing.assert_allclose(typed["top1_probability"], written, rtol=1e-7)
    frame[["day"]].to_parquet("mine.parquet")
    assert "holds something other" in cli(*keys, "output=mine.parquet")[1]


def test_parquet_refuses_to_change_a_later_value(monkeypatch):
    monkeypatch.setattr("feedline.inference.predicting.output.parquet_file._ROW_GROUP_ROWS", 1)

    def written(*cells):
        blocks = [CellBlock.of_rows([[cell]]) for cell in cells]
        file = io.BytesIO()
        write_parquet(file, ["id"], [TablePiece(one, CellBlock(), CellBlock()) for one in blocks])
        return list(pd.read_parquet(file)["id"])

    assert written("a", 1, "b\udc80") == ["a", "1", "b\\udc80"]
    for later in (1.5, "007"):
        with pytest.raises(feedline.FeedlineError, match="id begins with values of the type int64"):
            written(1, later)


def test_a_task_that_changes_the_rows_of_a_built_in_one_is_obeyed(runs):
    write_file(
        "tasks/whole.py",
        "from feedline.tasks.regression.task import RegressionTask\n"
        "class Whole(RegressionTask):\n"
        "    def predictions(self, outputs, sizes):\n"
        "        return [[round(value)] for (value,) in super().predictions(outputs, sizes)]\n",
    )
    keys = ["dataset=csv", f"dataset.path={runs / 'shop.csv'}", "dataset.target=price"]
    result = feedline.train(
        [*keys, "dataset.drop=[kind]", "dataset.task=whole", "trainer.max_steps=1"]
    )
    assert result.predict(ROW)["prediction"].dtype == np.int64


def test_long_lists_are_stored_as_one_text(runs, monkeypatch):
    plain = load_checkpoint(runs / "kind/checkpoints/best.pt")
    assert "long_lists" not in checkpoint(runs / "kind", "best")
    monkeypatch.setattr("feedline.runs.format.long_lists._FEWEST_ITEMS", 3)
    Checkpoints(Path()).save(["best"], plain)
    content, file = checkpoint(".", "best"), Path("checkpoints/best.pt")
    assert content["data"]["inputs"][0]["vocabularies"][0] is None
    assert load_checkpoint(file).data == plain.data
    del content["checksum"]
    for text in ("[", "[" * 100_000, json.dumps([[["absent", 0], []]]), '[[["target"], [[]]]]'):
        content["long_lists"] = text
        torch.save(content | {"checksum": _checksum(content)}, file)
        with pytest.raises(DamagedCheckpoint):
            load_checkpoint(file)


def test_folds_share_the_pass_of_a_frozen_encoder(folder):
    keys = [
        *folder,
        "trainer.max_steps=1",
        "augment.flip=true",
        "dataset.mean=0.5",
        "dataset.std=0.5",
    ]
    feedline.train([*keys, "hydra.run.dir=start"])
    keys += ["model.weights=start", "model.freeze=true", "split.folds=2", "split.fold=all"]
    feedline.train([*keys, "hydra.run.dir=folds"])
    folds, passes = feedline.load_run("folds"), []
    for member in folds.members:
        first = next(one for one in member.model.modules() if isinstance(one, torch.nn.Conv2d))
        first.register_forward_hook(lambda layer, inputs, outputs: passes.append(len(outputs)))

    def predicted():
        passes.clear()
        return folds.predict("photos", ["loader.batch_size=8"], tta=True), sum(passes)

    shared, images = predicted()
    with mock.patch("feedline.inference.predicting.pool.share_frozen_encoders", return_value=[]):
        apart, images_apart = predicted()
    pd.testing.assert_frame_equal(shared, apart)
    assert images_apart == 2 * images
    first.weight.data *= 2
    assert predicted()[1] == images_apart


def test_two_columns_that_match_the_same_one_of_the_input_both_get_its_cells():
    frame = shop(60)[["colour", "kind"]].assign(Colour=lambda rows: rows["colour"].to_numpy()[::-1])
    frame.to_csv("twins.csv", index=False)
    keys = ["dataset=csv", "dataset.path=twins.csv", "dataset.target=kind", "trainer.max_steps=1"]
    run = feedline.load_run(feedline.train(keys).folder)
    write_file("both.csv", "colour,Colour\nred,red\ngreen,green\n")
    write_file("one.csv", "note,colour\ngreen,red\nred,green\n")
    assert torch.equal(run.preprocess("one.csv"), run.preprocess("both.csv"))


@torch.no_grad()
def test_a_large_batch_calls_the_users_hooks_and_head(runs):
    run, seen = feedline.load_run(runs / "kind"), []
    rows = torch.zeros(600, run.spec.shape[0])
    with run.model.head.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs)):
        run.model(rows)
    (features,) = seen
    run.model.head = torch.nn.Identity()
    assert run.model(rows).shape == features.shape[1:]


def test_a_large_batch_is_embedded_in_parts(runs):
    run, frame = feedline.load_run(runs / "kind"), shop(600)
    with mock.patch.object(run.model, "hidden", wraps=run.model.hidden) as hidden:
        vectors = run.embed(frame)
    assert max(len(call.args[0]) for call in hidden.call_args_list) == 256
    pd.testing.assert_frame_equal(vectors, run.embed(frame, ["loader.batch_size=50"]), atol=1e-5)


@pytest.mark.filterwarnings("error::pandas.errors.PerformanceWarning")
def test_a_frame_with_many_classes_takes_a_further_column_without_a_warning(loaded):
    names = ["id", *map(str, range(150))]
    block = CellBlock(np.arange(2)[:, None], np.zeros((2, 150), np.float32))
    frame = as_frame([block], names, None, loaded[0][0].config.dataset, 2)
    frame["mine"] = 1
    assert list(frame) == [*names, "mine"]


def test_a_submission_says_that_it_is_no_parquet(cli, runs):
    pd.DataFrame({"id": range(150), "kind": "top"}).to_csv("sample.csv", index=False)
    keys = [f"run={runs / 'kind'}", f"input={runs / 'shop.csv'}", "like=sample.csv"]
    assert "s.parquet gets CSV" in cli("predict", *keys, "output=s.parquet")[1]
