"""With dataset.steps: which rows each window has, on which side it lies, and how time is read."""

import numpy as np
import pandas as pd
import pytest
from helpers import epoch, refusal, text_table
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline

STEPS = ["dataset.window=4", "dataset.steps=3", "dataset.target=sales", "loader.shuffle=false"]
SHOPS = [*STEPS, "dataset.series=shop"]
MONTHS = pd.date_range("2000-01-01", periods=130, freq="MS")


def sales(*spans, times=None):
    """Shop k sells 1000 k + t at the time t, for each t in its span."""
    times = pd.date_range("2024-01-01", periods=200) if times is None else times
    frames = [
        pd.DataFrame({"shop": f"s{shop}", "day": times[span], "sales": 1000.0 * shop + span})
        for shop, span in enumerate(map(np.array, spans))
    ]
    return pd.concat(frames, ignore_index=True)


def in_units(inputs, data, name):
    state, column = data.inputs[0].state, data.spec.inputs[0].numbers.index(name)
    values = inputs[..., column].double().numpy()
    return values * state["std"][column] + state["mean"][column]


def windows(data, split):
    """Each window's past sales, and its targets."""
    _, inputs, targets = epoch(getattr(data, split))
    return in_units(inputs, data, "sales").round(2), targets.numpy()


def target_range(data, split):
    _, targets = windows(data, split)
    return np.nanmin(targets), np.nanmax(targets)


def test_validation_takes_its_inputs_from_earlier_rows():
    overrides = ["dataset.window=24", "dataset.steps=12", "loader.shuffle=false"]
    data = feedline.load(overrides, dataset=sales(range(130), times=MONTHS))
    past, targets = windows(data, "val")
    assert [past[0].tolist(), targets[0].tolist()] == [[*range(80, 104)], [*range(104, 116)]]
    assert (target_range(data, "train"), target_range(data, "val")) == ((24, 103), (104, 129))
    assert (data.spec.task, data.spec.outputs, data.spec.forecast.season) == ("regression", 12, 12)


@settings(max_examples=25)
@given(
    spans=st.lists(st.tuples(st.integers(0, 30), st.integers(2, 60)), max_size=3),
    horizon=st.integers(1, 3),
    split=st.sampled_from([[], ["split.val=1"], ["split.folds=3", "split.fold=1"]]),
    seed=st.integers(0, 100),
)
def test_no_window_sees_its_targets_and_none_trains_on_held_out_time(spans, horizon, split, seed):
    random = np.random.default_rng(seed)
    frame = sales(range(90), *(range(start, start + length) for start, length in spans))
    frame.loc[random.random(len(frame)) < 0.05, "sales"] = np.nan
    frame = frame.sample(frac=0.95, random_state=seed)
    data = feedline.load([*SHOPS, f"dataset.horizon={horizon}", *split], dataset=frame)
    target_times = {}
    for name in ("train", "val"):
        past, targets = windows(data, name)
        origins = past[:, -1:]
        assert (past <= origins).all() and (past // 1000 == origins // 1000).all()
        expected = origins + horizon + np.arange(3)
        assert (np.isnan(targets) == ~np.isin(expected, frame["sales"])).all()
        assert np.array_equal(np.where(np.isnan(targets), expected, targets), expected)
        target_times[name] = targets % 1000
    assert np.nanmax(target_times["train"]) < np.nanmin(target_times["val"])


def test_folds_are_a_rolling_backtest():
    frame, ranges = sales(range(60)), []
    for fold in range(3):
        data = feedline.load([*STEPS, "split.folds=3", f"split.fold={fold}"], dataset=frame)
        ranges.append((*target_range(data, "train"), *target_range(data, "val")))
    assert ranges == [(4, 29, 30, 39), (4, 39, 40, 49), (4, 49, 50, 59)]
    refusal([*STEPS, "split.folds=30"], "too short for a backtest", dataset=frame)
    one_row = feedline.load(["dataset.window=4", "split.folds=3"], dataset=frame)
    assert epoch(one_row.val)[2].tolist() == [*range(34, 40)]


def test_without_a_time_the_end_of_each_series_validates():
    data = feedline.load(SHOPS, dataset=sales(range(50), range(10)).drop(columns="day"))
    assert windows(data, "val")[1][:, 0].tolist() == [*range(40, 48), 1007]


@pytest.mark.parametrize("overlap", [0, 4])
def test_files_that_go_on_from_the_training_file(overlap):
    for name, span in {"a": range(20), "b": range(20 - overlap, 24), "c": range(24, 27)}.items():
        sales(span, span).to_csv(f"{name}.csv", index=False)
    paths = ["dataset.path=a.csv", "dataset.val_path=b.csv", "dataset.test_path=c.csv"]
    data = feedline.load([*SHOPS, *paths])
    assert windows(data, "val")[1][:, 0].tolist() == [20, 21, 1020, 1021]
    assert windows(data, "test")[0].tolist() == [[*range(20, 24)], [*range(1020, 1024)]]


def test_a_file_with_other_values_at_the_same_times_is_another_series(capsys):
    sales(range(20)).to_csv("a.csv", index=False)
    sales(range(8)).assign(sales=np.arange(500, 508)).to_csv("b.csv", index=False)
    data = feedline.load([*STEPS, "dataset.path=a.csv", "dataset.val_path=b.csv"])
    assert windows(data, "val")[0].tolist() == [[*range(500, 504)], [*range(501, 505)]]
    assert "arning" not in capsys.readouterr().err


@pytest.mark.parametrize("span", [range(10), range(20, 30)])
def test_a_file_that_does_not_follow_the_training_file_is_reported(span, capsys):
    sales(range(10, 30)).to_csv("a.csv", index=False)
    sales(span).to_csv("b.csv", index=False)
    feedline.load([*SHOPS, "dataset.path=a.csv", "dataset.val_path=b.csv"])
    assert "1 series (s0), the validation or test rows repeat or" in capsys.readouterr().err


def test_a_column_of_parts_never_trains_on_the_future(capsys):
    parts = np.repeat(["train", "val", "train", "test"], [20, 5, 10, 5])
    data = feedline.load([*STEPS, "split.column=part"], dataset=sales(range(40)).assign(part=parts))
    ranges = [target_range(data, split) for split in ("train", "val", "test")]
    assert ranges == [(4, 19), (20, 24), (35, 39)]
    assert "follow held-out rows: 10 rows" in capsys.readouterr().err


def test_a_gap_is_reported_and_keeps_its_length(capsys):
    frame = sales(np.delete(np.arange(30), [10, 11]))
    data = feedline.load([*STEPS, "dataset.season=3", "split.val=0"], dataset=frame)
    past, targets = windows(data, "train")
    assert past[past[:, -1] == 12].tolist() == [[9, 7, 8, 12]]
    assert np.array_equal(targets[past[:, -1] == 8], [[9, np.nan, np.nan]], equal_nan=True)
    assert "1 gap: at a spacing of 1 day, it lacks 2 rows" in capsys.readouterr().err


def test_a_damaged_row_is_a_gap():
    lines = sales(range(40)).to_csv(index=False).splitlines()
    lines[11] += ",extra"
    overrides = [*STEPS, "dataset.on_error=skip", "loader.cache=off"]
    past, _ = windows(feedline.load(text_table("\n".join(lines), *overrides)), "train")
    assert past[past[:, -1] == 11].tolist() == [[8, 9, 9, 11]]


def test_a_short_series_is_padded_and_one_that_is_too_short_is_named(capsys):
    frame = sales(range(30), range(6), range(3))
    past, _ = windows(
        feedline.load([*SHOPS, "dataset.season=2", "split.val=0"], dataset=frame), "train"
    )
    assert (past[-2:] - 1000).tolist() == [[0, 1, 0, 1], [1, 0, 1, 2]]
    padded, left_out = sorted(capsys.readouterr().err.splitlines(), reverse=True)
    assert "Padded" in padded and "(s1)" in padded
    assert "Left out" in left_out and "(s2)" in left_out


def test_rows_without_a_series_are_not_named_after_the_target(capsys):
    frame = sales(range(30), range(30))
    feedline.load(SHOPS, dataset=frame.assign(shop=frame["shop"].mask(frame.index == 0)))
    assert "1 series (<blank>)" in capsys.readouterr().err


def test_a_target_that_begins_late_is_padded_and_not_scored_before():
    frame = sales(range(20))
    frame["visits"] = frame["sales"].where(frame["sales"] >= 10) + 500
    overrides = [*STEPS, "dataset.target=[sales,visits]", "dataset.season=2", "split.val=0"]
    data = feedline.load(overrides, dataset=frame)
    _, inputs, targets = epoch(data.train)
    visits = in_units(inputs, data, "visits").round(2) - 500
    # The first window ends at the time 3.
    assert visits[7:10].tolist() == [[10, 10, 10, 10], [10, 11, 10, 11], [11, 10, 11, 12]]
    assert targets[:7, :, 1].isnan().all() and targets[7, :, 1].tolist() == [511, 512, 513]


def test_only_the_known_columns_have_a_future():
    frame = sales(range(30)).assign(price=np.arange(30) + 0.5, rain=np.arange(30) + 0.25)
    data = feedline.load([*STEPS, "dataset.known=[price,day]", "dataset.horizon=2"], dataset=frame)
    _, inputs, targets = epoch(data.train)
    assert in_units(inputs, data, "price")[0] == pytest.approx(np.arange(8) + 0.5, abs=1e-4)
    assert targets[0].tolist() == [5, 6, 7]
    (price,) = data.spec.forecast.known_columns
    assert not np.delete(inputs[:, 4:].numpy(), price, axis=-1).any()


def test_a_small_series_keeps_its_digits_beside_a_huge_one():
    frame = sales(range(30), range(30))
    frame["sales"] = np.append(1e9 * np.arange(1, 31), 0.1 + np.arange(30) / 1000)
    data = feedline.load(SHOPS, dataset=frame)
    last = in_units(epoch(data.val)[1], data, "sales")[-1]
    assert last == pytest.approx([0.123, 0.124, 0.125, 0.126], rel=1e-6)


def forecast_times(frame, *overrides):
    frame.to_csv("t.csv", index=False)
    settings = ["dataset.path=t.csv", "dataset.window=24", "dataset.steps=2", *overrides]
    data = feedline.load([*settings, "dataset.target=sales", "loader.cache=off"])
    keys = data.splits.view.keys(np.array([len(frame) - 1]))
    return data.spec.forecast.season, [str(time) for _, _, time in keys]


def dated(frequency, end, spelling=None):
    times = pd.date_range(end=end, periods=60, freq=frequency)
    return {"when": times.strftime(spelling) if spelling else times}


HOURS = pd.date_range(end="2024-03-31 22:00", periods=60, freq="h")


@pytest.mark.parametrize(
    ("columns", "season", "expected"),
    [
        (dated("MS", "2023-12-01", "%Y-%m"), 12, ["2024-01-01", "2024-02-01"]),
        (dated("ME", "2024-02-29"), 12, ["2024-03-31", "2024-04-30"]),
        (dated("QE", "2024-06-30"), 4, ["2024-09-30", "2024-12-31"]),
        (dated("YS", "2023-01-01"), 1, ["2024-01-01", "2025-01-01"]),
        (dated("W", "2024-02-25"), 1, ["2024-03-03", "2024-03-10"]),
        (dated("30D", "2024-01-01"), 1, ["2024-01-31", "2024-03-01"]),
        (dated("B", "2024-03-07", "%d.%m.%Y"), 5, ["2024-03-08", "2024-03-11"]),
        ({"when": HOURS}, 24, ["2024-03-31 23:00:00", "2024-04-01 00:00:00"]),
        (
            {"when": HOURS.date, "hr": HOURS.hour},
            24,
            ["2024-03-31 23:00:00", "2024-04-01 00:00:00"],
        ),
        ({"year": MONTHS.year[:60], "month": MONTHS.month[:60]}, 12, ["2005-01-01", "2005-02-01"]),
        ({"date": dated("D", "2024-02-28", "%Y%m%d")["when"]}, 7, ["2024-02-29", "2024-03-01"]),
        ({"t": 100 + 5 * np.arange(60)}, 6, ["400", "405"]),
        ({}, 6, ["60", "61"]),
    ],
)
def test_the_calendar_goes_on_and_gives_the_season(columns, season, expected, capsys):
    frame = pd.DataFrame(columns | {"sales": np.arange(60) + 10 * (np.arange(60) % 6)})
    assert forecast_times(frame) == (season, expected)
    assert "arning" not in capsys.readouterr().err


def test_a_random_walk_and_a_line_have_no_season():
    for values in (np.random.default_rng(0).normal(size=300).cumsum(), np.arange(300) * 0.1):
        assert forecast_times(pd.DataFrame({"sales": values}))[0] == 1


def test_a_counter_puts_shuffled_rows_in_order():
    frame = sales(range(30), range(30), times=np.arange(30)).sample(frac=1, random_state=0)
    past, _ = windows(feedline.load(SHOPS, dataset=frame), "train")
    assert (np.diff(past) == 1).all()


@pytest.mark.parametrize("months", [np.arange(30), MONTHS.year * 100 + MONTHS.month])
def test_numbered_months_put_reversed_rows_in_order(months):
    frame = sales(range(30), times=months).rename(columns={"day": "month"})[::-1]
    past, _ = windows(feedline.load(STEPS, dataset=frame.reset_index(drop=True)), "train")
    assert (np.diff(past) == 1).all()


def test_a_blank_row_does_not_displace_the_value_at_its_time():
    frame = sales([0, *range(30)])
    frame.loc[0, "sales"] = np.nan
    past, _ = windows(feedline.load(STEPS, dataset=frame), "train")
    assert past[0].tolist() == [0, 1, 2, 3]


def test_it_is_noted_that_no_time_was_found():
    frame = sales(range(30))
    for columns, is_noted in ((["sales"], True), (["day", "sales"], False)):
        notes = feedline.load(STEPS, dataset=frame[columns]).splits.notes
        assert any("No column is the time" in note for note in notes) == is_noted


def test_irregular_times_are_reported(capsys):
    seconds = np.random.default_rng(0).uniform(1, 1e5, 60).cumsum().round()
    frame = pd.DataFrame({"when": pd.to_datetime(seconds, unit="s"), "sales": np.arange(60)})
    assert forecast_times(frame)[1] == ["60", "61"]
    assert "when is irregular" in capsys.readouterr().err


def test_a_few_whole_numbers_are_forecast_as_numbers():
    frame = sales(range(40)).assign(sales=np.arange(40) % 2, other=np.arange(40) // 2 % 2)
    assert feedline.load(STEPS, dataset=frame).spec.task == "regression"
    data = feedline.load([*STEPS, "dataset.target=[sales,other]"], dataset=frame)
    assert data.spec.task == "regression"
    assert epoch(data.train)[2][0].tolist() == [[0, 0], [1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["dataset.steps=3"], "needs dataset.window"),
        (["dataset.window=4", "dataset.known=day"], "needs dataset.steps"),
        ([*STEPS, "dataset.horizon=0"], "dataset.horizon of 1 or more"),
        ([*STEPS, "dataset.season=7"], "Raise the window"),
        ([*STEPS, "dataset.task=classification"], "forecasts numbers"),
        ([*STEPS, "dataset.target=shop"], "shop holds something else"),
        ([*STEPS, "dataset.known=sales"], "names the target sales"),
        ([*STEPS, "dataset.known=shops"], "Did you mean shop?"),
        ([*STEPS, "dataset.steps=20"], "hold no 20 targets"),
        ([*STEPS, "dataset.steps=50"], "No training row comes before"),
    ],
)
def test_settings_that_cannot_work(overrides, message):
    refusal(overrides, message, dataset=sales(range(30)))
