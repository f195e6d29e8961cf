"""`feedline explain` on tables, arrays and series, whose causes are planted."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import write_examples, write_file

import feedline
from feedline.cli import main

QUICK = ("samples=12", "background_rows=4")
SMALL = ("model=table", "model.members=1", "model.hidden=[64,64]", "trainer.max_epochs=25")
#: Markup, and a formula.
TOWN = "=<b>town</b>"


def planted(count):
    random = np.random.default_rng(0)
    days, shares = random.integers(0, 700, count), random.integers(0, 100, count)
    table = pd.DataFrame(random.normal(size=(count, 5)).round(3), columns=[*"ab", "n1", "n2", "n3"])
    table["share"] = [f"{share}%" for share in shares]
    table[TOWN] = random.choice(["<i>north</i>", "south", "west"], count)
    table["colour"] = random.choice(["red", "green"], count)
    table["signed"] = (pd.Timestamp("2021-01-01") + pd.to_timedelta(days, "D")).strftime("%F")
    effects = pd.DataFrame(
        {
            "share": 4 * (shares / 100 - 0.5),
            TOWN: 3 * ((table[TOWN] == "south") - 1 / 3),
            "signed": -4 * (days / 700 - 0.5),
            "a and b": 1.5 * table["a"] * table["b"],
        }
    )
    table["price"] = 1000 + effects.sum(axis=1)
    return table, effects


@pytest.fixture(scope="module")
def prices(tmp_path_factory):
    """A folder with the table, its run, and the explanation of that."""
    home = tmp_path_factory.mktemp("prices")
    planted(1000)[0].to_csv(home / "prices.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEEDLINE_CACHE", str(home / "cache"))
        feedline.train([f"dataset.path={home}/prices.csv", *SMALL, f"hydra.run.dir={home}/run"])
        assert main(["explain", f"run={home}/run", "samples=40", f"output={home}/why"]) == 0
    return home


def read(folder, name="contributions", **options):
    return pd.read_csv(Path(folder, f"{name}.csv"), keep_default_na=False, **options)


def explained(cli, *arguments):
    status, printed = cli("explain", *arguments, "output=why")
    assert status == 0, printed
    return printed


def refused(cli, *arguments):
    status, printed = cli("explain", *arguments, "output=why")
    assert status == 1 and not Path("why").exists(), printed
    return printed


def predictions_in(folder, keys=("id",)):
    """It also checks that the contributions add up."""
    groups = read(folder).groupby([*keys, "answer"])
    predictions = groups["prediction"].first()
    totals = groups["base"].first() + groups["contribution"].sum()
    np.testing.assert_allclose(totals, predictions, atol=1e-7)
    return predictions


def test_the_causes_rank_first_and_a_date_is_one_column(prices):
    ranking = read(prices / "why", "importance")
    assert set(ranking["column"][:5]) == {"share", f"'{TOWN}", "signed", "a", "b"}
    assert len(ranking) == 9 and set(ranking["measure"]) == {"rmse"}
    assert ranking["importance"][4] > 5 * ranking["importance"][5:].abs().max()
    assert (ranking["spread"][:5] > 0).all()


def test_each_row_gets_the_planted_effects_with_their_signs(prices):
    found = read(prices / "why").pivot(index="id", columns="column", values="contribution")
    found[TOWN], found["a and b"] = found[f"'{TOWN}"], found["a"] + found["b"]
    for name, effect in planted(1000)[1].loc[found.index].items():
        is_clear = effect.abs() > 0.7
        assert is_clear.sum() > 10
        assert (np.sign(found[name]) == np.sign(effect))[is_clear].all(), name
        assert (found[name] - effect).abs().mean() < 0.35, name


def test_contributions_add_up_to_what_predict_gives_for_validation_rows(prices):
    predictions = predictions_in(prices / "why").xs("price", level="answer")
    expected = feedline.load_run(prices / "run").predict(prices / "prices.csv")["prediction"]
    np.testing.assert_allclose(predictions, expected[predictions.index], atol=1e-3)
    with feedline.load([f"dataset.path={prices}/prices.csv"]) as data:
        assert set(predictions.index) < set(data.splits.positions["val"].tolist())


def test_values_are_as_written_and_text_stays_text(prices):
    values = read(prices / "why").pivot(index="id", columns="column", values="value")
    table = read(prices, "prices", dtype=str).loc[values.index]
    for name in ("share", "signed", "colour", "n1"):
        assert values[name].tolist() == table[name].tolist()
    page = (prices / "why" / "explain.html").read_text("utf-8")
    assert "&lt;i&gt;north" in page and "<i>" not in page and "<b>" not in page


def test_stored_values_are_shown_where_a_file_has_no_text(cli):
    moments = pd.Timestamp("1999-12-31 23:59:58") + pd.to_timedelta(np.arange(40) * 9876543, "s")
    clocks = [f"{hour % 24:02}:{hour:02}" for hour in range(40)]
    sizes = [round(123456.7 + 0.1 * row**2, 1) for row in range(39)] + [None]
    table = pd.DataFrame({"at": moments, "size": sizes, "clock": clocks, "y": np.arange(40) % 2})
    table.to_parquet("t.parquet")
    feedline.train(["dataset.path=t.parquet", *SMALL, "trainer.max_epochs=1", "hydra.run.dir=run"])
    explained(cli, "run=run", "input=t.parquet", "background_rows=2")
    values = read("why").pivot(index="id", columns="column", values="value")
    assert pd.to_datetime(values["at"], format="ISO8601").tolist() == moments.tolist()
    assert values["size"].tolist() == [f"{size:.15g}" for size in sizes[:-1]] + [""]
    assert values["clock"].tolist() == clocks
    assert set(read("why")["answer"]) == {1}


def test_one_row_without_a_label_is_compared_with_the_training_rows(prices, cli):
    before = read(prices / "why")
    row = before["id"][0]
    planted(1000)[0].drop(columns="price").loc[[row]].to_csv("one.csv", index=False)
    printed = explained(cli, f"run={prices}/run", "input=one.csv")
    assert "not scored" in printed and "mean size" in printed
    assert set(read("why", "importance")["measure"]) == {"mean_contribution"}
    expected = before[before["id"] == row].set_index("column")["contribution"]
    found = read("why").set_index("column")["contribution"]
    np.testing.assert_allclose(found[expected.index], expected, atol=1e-4)


def test_labelled_input_is_scored_and_the_result_repeats(prices, cli):
    planted(60)[0].to_csv("new.csv", index=False)
    arguments = (f"run={prices}/run", "input=new.csv", *QUICK)
    printed = explained(cli, *arguments)
    assert "12 of 60" in printed and "samples=all" in printed and "rmse is on 60" in printed
    first = {file: file.read_bytes() for file in Path("why").iterdir()}
    explained(cli, *arguments)
    assert {file: file.read_bytes() for file in Path("why").iterdir()} == first


def test_data_that_has_moved_or_changed(table, cli):
    feedline.train([*table, *SMALL, "trainer.max_epochs=1", "hydra.run.dir=run"])
    lines = Path("table.csv").rename("moved.csv").read_text().splitlines(keepends=True)
    assert "dataset.path=PATH" in refused(cli, "run=run")
    write_file("one.csv", "".join(lines[:2]))
    assert "background=PATH" in refused(cli, "run=run", "input=one.csv")
    write_file("table.csv", "".join(lines).replace("red", "blue", 1))
    assert "has changed" in refused(cli, "run=run")

    assert "21 validation" in explained(cli, "run=run", "dataset.path=moved.csv", *QUICK)
    assert "with each other" in explained(cli, "run=run", "input=moved.csv", *QUICK)
    explained(cli, "run=run", "input=one.csv", "background=moved.csv")
    assert read("why")["contribution"].any()


def test_a_refit_is_not_judged_on_rows_that_it_has_learnt(table, cli):
    overrides = [*SMALL, "trainer.max_epochs=2", "trainer.refit=true", "hydra.run.dir=run"]
    feedline.train([*table, *overrides])
    for checkpoint, input_key in (("best", []), ("refit", ["input=table.csv"])):
        printed = explained(cli, "run=run", *input_key, *QUICK)
        assert "with each other" not in printed
        found = predictions_in("why").xs("small", level="answer")
        expected = feedline.load_run(f"run/checkpoints/{checkpoint}.pt").predict("table.csv")
        np.testing.assert_allclose(found, expected["probability_small"][found.index], atol=1e-5)


def test_folds_explain_their_own_rows_or_together_an_input(table, cli):
    sweep = ["split.folds=2", "split.fold=0,1", "hydra.sweep.dir=cv"]
    assert cli("train", "-m", *table, *SMALL, "trainer.max_epochs=2", *sweep)[0] == 0
    of_folds = {
        run.parent.name: feedline.load_run(run.parent).predict("table.csv")["probability_small"]
        for run in Path("cv").glob("*/checkpoints")
    }
    explained(cli, "run=cv", "samples=all", "background_rows=2")
    rows = read("why", dtype={"fold": str}).drop_duplicates(["id", "fold"])
    assert sorted(rows["id"]) == list(range(105))
    expected = [of_folds[fold][row] for row, fold in zip(rows["id"], rows["fold"], strict=True)]
    np.testing.assert_allclose(rows["prediction"], expected, atol=1e-5)

    assert "mean of 2 folds" in explained(cli, "run=cv", "input=table.csv", *QUICK)
    found = predictions_in("why").xs("small", level="answer")
    np.testing.assert_allclose(found, (sum(of_folds.values()) / 2)[found.index], atol=1e-5)


KNOWN = """
import numpy as np, torch

class Known(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(1))

    def forward(self, x):
        return 3 * x[:, 7:8] - 2 * x[:, 250:251] + x[:, 20:21] * x[:, 21:22] + 0 * self.unused
"""


def test_a_wide_array_keeps_the_columns_that_matter(cli):
    x = torch.randn(200, 300)
    x[:, 250] = 10 * (torch.arange(200) % 10 == 0)
    write_file("known.py", KNOWN)
    data = (x, 3 * x[:, 7] - 2 * x[:, 250] + x[:, 20] * x[:, 21])
    overrides = ["model=python", "model.factory=known:Known()", "trainer.max_epochs=1"]
    feedline.train([*overrides, "hydra.run.dir=run"], dataset=data)
    assert "an object" in refused(cli, "run=run")

    np.save("new.npy", x[:40].numpy())
    explained(cli, "run=run", "input=new.npy", "dataset=tensors", "columns=4", "background_rows=40")
    ranking = read("why", "importance")
    places = [name.rpartition("[")[2] for name in ranking["column"]]
    assert set(places[:4]) == {"7]", "250]", "20]", "21]"} and len(places) == 301
    assert places[4] == "(296 other columns)" and float(ranking["importance"][4]) == 0
    # For a sum of single columns and pairs, the values are exact.
    found = read("why").pivot(index="id", columns="column", values="contribution")
    (std,), x = feedline.load_run("run").saved.target_scale[1], x[:40].double()
    a, b = x[:, 20], x[:, 21]
    of_a = ((a[:, None] - a) * (b[:, None] + b) / 2).mean(1)
    for place, expected in (("[7]", 3 * (x[:, 7] - x[:, 7].mean())), ("[20]", of_a)):
        np.testing.assert_allclose(found.filter(like=place).squeeze(), std * expected, atol=1e-3)


@pytest.mark.parametrize("steps", [[], ["dataset.steps=2", "dataset.known=[offer]"]])
def test_a_window_is_explained_by_its_columns(steps, cli):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=400).strftime("%F")})
    table["noise"], table["offer"] = random.normal(size=400).round(2), random.integers(0, 2, 400)
    table["sales"] = 50.0 + 10 * table["offer"].shift(0 if steps else 1, fill_value=0)
    table["sales"] += random.normal(size=400).round(2)
    table.to_csv("sales.csv", index=False)
    overrides = ["dataset.window=3", "dataset.horizon=1", "trainer.max_epochs=6", *steps]
    feedline.train(["dataset.path=sales.csv", *overrides, "hydra.run.dir=run"])
    explained(cli, "run=run", *QUICK)
    assert "offer" in read("why", "importance")["column"][: 2 if steps else 1].tolist()
    predictions_in("why", ["time" if steps else "id"])
    rows = read("why").query("column == 'offer'")
    forecast = table.set_index("day").loc[rows["time"]] if steps else table.loc[rows["id"] - 1]
    assert rows["value"].astype(int).tolist() == forecast["offer"].tolist()
    means = rows.groupby("value")["contribution"].mean()
    assert means["0"] < -2 and means["1"] > 2
    if steps:
        table.loc[398:, "sales"] = None
        table.to_csv("new.csv", index=False)
        explained(cli, "run=run", "input=new.csv", "answer=sales, step 2", *QUICK)
        expected = feedline.load_run("run").predict("new.csv")["prediction"][1]
        assert predictions_in("why", ["time"]).to_dict() == {
            ("2021-02-03", "sales, step 2"): pytest.approx(expected, abs=1e-3)
        }


def test_a_kind_without_parts_says_so(cli):
    write_examples("extending.md")
    lines = [
        f'{{"name": "{"ab"[row % 2] * (row + 1)}", "label": {row % 2}}}\n' for row in range(20)
    ]
    write_file("names.jsonl", "".join(lines))
    overrides = "dataset=jsonl dataset.path=names.jsonl dataset.inputs=name dataset.kind=letters"
    feedline.train([*overrides.split(), "trainer.max_epochs=1", "hydra.run.dir=run"])
    assert "of the kind letters" in refused(cli, "run=run")


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("samples=0", "a whole number"),
        ("sample=3", "Did you mean samples?"),
        ("input=", "has no value"),
        ("answer=prize", "Did you mean price?"),
        ("split.seed=3", "cannot be set"),
    ],
)
def test_bad_arguments(prices, cli, argument, message):
    assert message in refused(cli, f"run={prices}/run", argument)


def test_a_users_file_is_not_replaced(prices, cli):
    write_file("why/importance.csv", "mine")
    status, printed = cli("explain", f"run={prices}/run", "output=why")
    assert status == 1 and "not from feedline explain" in printed
    assert [file.read_text() for file in Path("why").iterdir()] == ["mine"]
