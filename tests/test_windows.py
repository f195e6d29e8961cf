"""Windows follow time, and stay inside one series."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import epoch, ids, load_plain, parcels, refusal, text_table
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline

DAYS = pd.date_range("2024-01-01", periods=30)
WINDOW = ["dataset.window=4", "loader.shuffle=false"]


def sales(shops=("east",), times=DAYS, name="day"):
    """The first shop sells 0.5, 1.5 and so on, the second 100.5, 101.5 and so on."""
    frames = [
        pd.DataFrame({"shop": shop, name: times, "sales": 100 * at + np.arange(len(times)) + 0.5})
        for at, shop in enumerate(shops)
    ]
    return pd.concat(frames, ignore_index=True)


def windows(loader, data):
    """Each window's past sales, and then its target."""
    _, inputs, targets = epoch(loader)
    state, column = data.inputs[0].state, data.spec.inputs[0].numbers.index("sales")
    past = inputs[..., column].numpy() * state["std"][column] + state["mean"][column]
    return sorted(np.column_stack([past, targets]).astype(float).round(1).tolist())


def expected(firsts):
    return [[first + step + 0.5 for step in range(5)] for first in firsts]


@settings(max_examples=10)
@given(st.permutations(range(60)))
def test_the_order_of_the_rows_makes_no_difference(order):
    frame = sales(["east", "west"]).iloc[list(order)]
    data = feedline.load([*WINDOW, "dataset.series=shop"], dataset=frame)
    assert windows(data.train, data) == expected([*range(20), *range(100, 120)])
    assert windows(data.val, data) == expected([24, 25, 124, 125])


@pytest.mark.parametrize("cache", ["auto", "off"])
@pytest.mark.parametrize(
    ("name", "times", "order"),
    [
        ("timestamp", 1_700_000_000 + 3600 * np.arange(30) ** 2, slice(None, None, -1)),
        ("day", DAYS.strftime("%d.%m.%Y"), np.random.default_rng(0).permutation(30)),
        ("day", DAYS, np.r_[15:30, 0:15]),
        ("year", np.arange(1990, 2020), np.random.default_rng(0).permutation(30)),
    ],
)
def test_windows_follow_a_column_of_times(name, times, order, cache, capsys):
    text = sales(times=times, name=name).iloc[order].to_csv(index=False)
    data = feedline.load(text_table(text, *WINDOW, f"loader.cache={cache}"))
    assert (windows(data.train, data), windows(data.val, data)) == (
        expected(range(20)),
        expected([24, 25]),
    )
    is_newest_first = isinstance(order, slice)
    assert ("are sorted by it" in capsys.readouterr().err) != is_newest_first


def test_days_from_new_to_old_with_their_hours_from_early_to_late():
    frame = sales(times=DAYS[:5].repeat(6)).assign(hour=np.arange(30) % 6)
    frame = frame.sort_values(["day", "hour"], ascending=[False, True])
    data = load_plain([*WINDOW, "dataset.target=sales"], dataset=frame)
    assert windows(data.train, data) == expected(range(26))


@pytest.mark.parametrize(
    "columns",
    [
        {"T": 90 - np.arange(30) * 0.7},
        {"remaining_time": np.arange(30)[::-1]},
        {"time": np.arange(30) % 24},
        {"step": np.arange(30), "born": np.random.default_rng(0).permutation(DAYS)},
    ],
)
def test_a_column_that_is_not_the_time_leaves_the_order_alone(columns, capsys):
    data = load_plain(WINDOW, dataset=pd.DataFrame(columns | {"sales": np.arange(30) + 0.5}))
    assert (windows(data.train, data), capsys.readouterr().err) == (expected(range(26)), "")


def test_windows_follow_an_index():
    series = pd.Series(np.arange(30) + 0.5, DAYS, name="sales")[::-1]
    series.to_frame().to_parquet("t.parquet")
    for data in (
        load_plain(WINDOW, dataset=series),
        load_plain(WINDOW, dataset=series.to_period("D")),
        load_plain(WINDOW, dataset=series.set_axis(series.index.astype(str))),
        load_plain(WINDOW, dataset=series.set_axis(series.index - DAYS[0])),
        load_plain(text_table(series.to_csv(), *WINDOW, "dataset.target=sales")),
        load_plain([*WINDOW, "dataset=parquet", "dataset.path=t.parquet"]),
    ):
        assert windows(data.train, data) == expected(range(26))


@pytest.mark.parametrize(
    ("frequency", "spelling"),
    [
        ("Q", None),
        ("Q", "%Y-Q%q"),
        ("Q", "Q%q %Y"),
        ("M", "%YM%m"),
        ("W", None),
        ("W", "%G-W%V"),
    ],
)
def test_quarters_and_weeks_are_dates(frequency, spelling):
    periods = pd.period_range("2020-10-01", periods=30, freq=frequency)
    texts = periods.astype(str)
    if spelling:
        texts = (periods.to_timestamp() if frequency == "W" else periods).strftime(spelling)
    overrides = text_table(sales(times=texts)[::-1].to_csv(index=False))
    data = load_plain([*overrides, *WINDOW])
    assert windows(data.train, data) == expected(range(26))
    typed = load_plain([], dataset=sales(times=periods)[::-1])
    assert epoch(load_plain(overrides).train)[1].equal(epoch(typed.train)[1])


@pytest.mark.parametrize(
    ("codes", "settings"),
    [
        (["2020Q1", "2020Q2"], ["dataset.reading_version=1"]),
        (["2020Q5", "2020Q7"], []),
        (["1042M1", "1077M2"], []),
    ],
)
def test_codes_stay_categories_and_so_do_a_stored_runs_quarters(codes, settings):
    data = load_plain(settings, dataset=parcels(code=codes))
    assert list(dict(data.spec.inputs[0].categories)) == ["code"]


@pytest.mark.parametrize(
    "index",
    [DAYS, pd.date_range("1949", periods=30, freq="YS"), np.arange(1990, 2020)],
    ids=["days", "before 1970", "years"],
)
def test_an_index_without_a_name_is_the_time_in_any_container(index):
    frame = pd.DataFrame({"price": np.arange(30) % 7, "sales": np.arange(30) + 0.5}, index)[::-1]
    frame.to_csv("t.csv")
    frame.to_parquet("t.parquet")
    for orient in ("columns", "index", "split"):
        frame.to_json(f"{orient}.json", orient=orient, date_format="iso")
    milliseconds = frame.index.as_unit("ms").asi8 if frame.index.dtype.kind == "M" else frame.index
    frame.set_axis(milliseconds).to_json("numbers.json")
    loaded = [load_plain([*WINDOW, f"dataset.path={file}"]) for file in Path().glob("*.*")]
    assert len(loaded) == 6
    for data in [*loaded, load_plain(WINDOW, dataset=frame)]:
        assert windows(data.train, data) == expected(range(26))


def test_row_numbers_in_an_index_are_no_time():
    frame = sales()[["shop", "sales"]].set_axis(np.arange(500, 530)[::-1])
    frame.to_json("t.json")
    for data in (load_plain(WINDOW, dataset=frame), load_plain([*WINDOW, "dataset.path=t.json"])):
        assert windows(data.train, data) == expected(range(26))


def test_the_time_can_be_named_or_turned_off(capsys):
    frame = sales(times=np.arange(30) * 5, name="time").sample(frac=1, random_state=0)
    assert ids(load_plain(WINDOW, dataset=frame).train) == list(range(26))
    assert "split.time=time" in capsys.readouterr().err
    data = load_plain([*WINDOW, "split.time=time"], dataset=frame)
    assert windows(data.train, data) == expected(range(26))
    for setting in ("split.time=none", "dataset.reading_version=1"):
        assert ids(load_plain([*WINDOW, setting], dataset=sales()[::-1]).train) == list(range(26))


def test_series_that_are_not_named(capsys):
    frame = sales(["east", "west"])
    data = load_plain(WINDOW, dataset=frame)
    assert windows(data.train, data) == expected([*range(26), *range(100, 126)])
    assert "read as 2 series" in capsys.readouterr().err
    load_plain(WINDOW, dataset=frame.sort_values("day"))
    assert "dataset.series" in capsys.readouterr().err
    shuffled = frame.sample(frac=1, random_state=0)
    load_plain(WINDOW, dataset=shuffled)
    assert "cannot be sorted" in capsys.readouterr().err
    refusal([*WINDOW, "split.time=day"], "dataset.series", dataset=shuffled)


def test_hours_within_a_date_are_one_series(capsys):
    frame = sales(times=DAYS[:5].repeat(6))
    frame.insert(0, "hour", np.arange(30) % 6)
    data = load_plain(WINDOW, dataset=frame)
    assert windows(data.train, data) == expected(range(26))
    (warning,) = capsys.readouterr().err.splitlines()
    assert "day has 4 gaps: at a spacing of 1 hour" in warning


def test_without_a_time_the_end_of_each_series_validates():
    frame = sales(["east", "west"]).sort_values("day")[["sales", "shop"]]
    data = feedline.load([*WINDOW, "dataset.series=shop"], dataset=frame)
    assert windows(data.val, data) == expected([24, 25, 124, 125])


def test_a_damaged_row_parts_only_its_own_series():
    lines = sales(["east", "west"]).to_csv(index=False).splitlines()
    lines[11] += ",extra"
    data = load_plain(
        text_table("\n".join(lines), *WINDOW, "dataset.series=shop", "dataset.on_error=skip")
    )
    assert windows(data.train, data) == expected([*range(6), *range(11, 26), *range(100, 126)])


def test_forecasts_are_named_by_their_rows_in_any_order():
    frame = sales(["east", "west"])
    overrides = [*WINDOW, "dataset.series=shop", "trainer.max_steps=1"]
    run = feedline.load_run(feedline.train(overrides, dataset=frame).folder)
    forecasts, backwards = run.predict(frame), run.predict(frame[::-1].reset_index(drop=True))
    assert forecasts["id"].tolist() == [*range(4, 30), "east+1", *range(34, 60), "west+1"]
    by_id = dict(zip(forecasts["id"], forecasts["prediction"], strict=True))
    for name, value in zip(backwards["id"], backwards["prediction"], strict=True):
        assert value == pytest.approx(by_id[name if isinstance(name, str) else 59 - name], rel=1e-5)


def test_a_series_needs_a_window_and_a_column():
    refusal(["dataset.series=shop"], "needs dataset.window", dataset=sales())
    refusal(
        [*WINDOW, "dataset.series=store"], "dataset.series=store matches no column", dataset=sales()
    )
