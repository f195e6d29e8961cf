"""Training a forecast, and using the run."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import checkpoint, result_of, rows_of, train_until

import feedline
from benchmarks.forecasts import SMALL_SERIES
from feedline.cli import main
from feedline.tasks.regression.multi_step import worst_apart

SHOPS = ["dataset.window=14", "dataset.steps=7", "dataset.series=shop", "dataset.target=sales"]
SIZES = {"007": 0.1, "=big": 1e6, "west": 50.0}


def shops(days=120):
    """Three shops of very different size with a trend, a week, and a promotion that adds half."""
    random, day = np.random.default_rng(0), np.arange(days)
    frames = []
    for name, size in SIZES.items():
        promotion = (random.random(days) < 0.2).astype(int)
        usual = 1 + day / 200 + 0.3 * (day % 7 > 4) + random.normal(0, 0.02, days)
        columns = {"shop": name, "day": pd.date_range("2024-01-01", periods=days)}
        columns |= {"promotion": promotion, "sales": size * usual * (1 + promotion / 2)}
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)


def with_blank_end(frame, rows=7):
    is_future = frame.groupby("shop").cumcount(ascending=False) < rows
    return frame.assign(sales=frame["sales"].mask(is_future)), frame[is_future]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """On a file that ends in the rows to forecast."""
    folder = tmp_path_factory.mktemp("shops")
    with_blank_end(shops())[0].to_csv(folder / "shops.csv", index=False)
    overrides = [*SHOPS, "dataset.known=promotion", "trainer.max_epochs=8", "loader.cache=off"]
    feedline.train([*overrides, f"dataset.path={folder}/shops.csv", f"hydra.run.dir={folder}/run"])
    return feedline.load_run(folder / "run")


def test_every_series_is_forecast_well_whatever_its_size(trained):
    past, future = with_blank_end(shops())
    forecasts = trained.predict(past.sample(frac=1, random_state=0))
    assert list(forecasts.columns) == ["series", "step", "time", "prediction"]
    joined = future.merge(forecasts, left_on=["shop", "day"], right_on=["series", "time"])
    assert joined["step"].tolist() == [*range(1, 8)] * 3 and joined["promotion"].any()
    errors = (joined["prediction"] / joined["sales"] - 1).abs().groupby(joined["shop"]).mean()
    assert errors.max() < 0.06
    result = result_of(trained.folder)
    assert (result["task"], trained.config.model.family) == ("regression", "forecaster")


def test_the_command_writes_over_its_own_file_and_keeps_names_as_text(trained):
    arguments = ["predict", f"run={trained.folder}", f"input={trained.config.dataset.path}"]
    assert main(arguments) == 0 and main([*arguments, "interval=0.8"]) == 0
    rows = rows_of("predictions.csv")
    assert list(rows[0]) == ["series", "step", "time", "prediction", "lower", "upper"]
    assert [(row["series"], row["time"]) for row in rows[::7]] == [
        (name, "2024-04-23") for name in ("007", "'=big", "west")
    ]


def test_the_known_future_must_be_there(trained):
    past, _ = with_blank_end(shops())
    with pytest.raises(feedline.FeedlineError, match=r"add 7 rows.*1 series \(west\)"):
        trained.predict(past[:-1])
    past.loc[past.index[-1], "promotion"] = np.nan
    with pytest.raises(feedline.FeedlineError, match=r"future of promotion.*blanks"):
        trained.predict(past)


def test_odd_rows_to_forecast_from(trained, caplog):
    past, _ = with_blank_end(shops())
    west = past[past["shop"] == "west"]
    usual = trained.predict(west)["prediction"]
    assert trained.predict(west[-21:][::-1])["prediction"].equals(usual)
    assert caplog.text == ""
    assert trained.predict(west[-10:])["prediction"].between(30, 200).all()
    assert "Padded" in caplog.text
    assert trained.predict(west.drop(west.index[-10]))["time"].iloc[0] == west["day"].iloc[-7]
    assert "1 gap" in caplog.text
    apart = west.assign(day=pd.date_range("2000-01-01", periods=len(west), freq="30D"))
    with pytest.raises(feedline.FeedlineError, match="1 day apart, but by day these are 30 days"):
        trained.predict(apart)
    with pytest.raises(feedline.FeedlineError, match="no value of the target"):
        trained.predict(west.assign(sales=np.nan))
    with pytest.raises(feedline.FeedlineError, match="Put the 14 rows before"):
        trained.evaluate(west[:7])


def test_days_stay_at_local_midnight_when_summer_time_ends(trained):
    past, _ = with_blank_end(shops(30))
    days = pd.date_range(end="2024-10-30", periods=30, tz="Europe/Berlin")
    assert trained.predict(past[-30:].assign(day=days))["time"].tolist() == list(days[-7:])


def test_the_export_equals_predict(trained):
    assert main(["export", f"run={trained.folder}", "output=model.pt2"]) == 0
    about = json.loads(Path("model.pt2.json").read_bytes())
    (table,) = about["inputs"]
    past, _ = with_blank_end(shops())
    rows = past[past["shop"] == "007"][-21:]
    days = (rows["day"] - pd.Timestamp(0)).dt.days
    columns = {"day (weekday)": rows["day"].dt.day_of_week, "day (days)": days, "shop": 0} | dict(
        rows[["promotion", "sales"]].items()
    )
    values = pd.DataFrame(columns).reindex(columns=[*table["numbers"], *table["categories"]])
    exported = torch.export.load("model.pt2").module()(
        torch.tensor(values.to_numpy())[None].float()
    )
    assert exported[0].tolist() == pytest.approx(trained.predict(rows)["prediction"], rel=1e-4)
    assert "then the next 7, with promotion filled in" in about["about_rows"]


def test_mase_and_the_baseline_are_those_of_the_textbook():
    frame = shops(60).drop(columns="promotion")
    frame["part"] = np.where(frame.groupby("shop").cumcount() < 53, "train", "test")
    result = feedline.train([*SHOPS, "split.val=0", "trainer.max_steps=2"], dataset=frame)
    run, values = feedline.load_run(result.folder), frame["sales"].to_numpy().reshape(3, 60)
    forecasts = run.predict(frame[frame["part"] == "train"])["prediction"].to_numpy().reshape(3, 7)
    scales = np.abs(values[:, 7:53] - values[:, :46]).mean(1, keepdims=True)
    mase = np.mean(np.abs(forecasts - values[:, 53:]) / scales)
    assert result.metrics["test_mase"] == pytest.approx(mase, rel=1e-4)
    assert run.evaluate(frame)["mase"] == pytest.approx(mase, rel=1e-4)

    data = feedline.load([*SHOPS, "split.val=0"], dataset=frame)
    task = run.plain_task()
    baseline = task.baseline(data)
    naive = task.decode(baseline.outputs(next(data.test.batches())))
    assert baseline.name == "seasonal naive"
    assert naive.numpy() == pytest.approx(values[:, 46:53], rel=1e-5)


def test_several_targets_with_blanks_weights_and_a_loss_of_the_users(caplog):
    frame = shops(60).assign(visits=lambda frame: 3 * frame["sales"], weight=np.arange(180) % 2)
    frame.loc[::9, "visits"] = np.nan
    overrides = [*SHOPS, "dataset.target=[sales,visits]", "dataset.weight=weight"]
    overrides += ["trainer.loss=torch.nn:L1Loss", "trainer.metrics=[sklearn.metrics:r2_score]"]
    result = feedline.train([*overrides, "trainer.max_steps=2"], dataset=frame)
    assert np.isfinite(list(result.metrics.values())).all()
    assert result.metrics["val_r2_score"] == pytest.approx(result.metrics["val_r2"], abs=1e-4)
    run = feedline.load_run(result.folder)
    run.predict(frame.assign(visits=frame["visits"].mask(frame.index >= 166)))
    assert "visits, which is blank in the last 14 rows of 1 series (west)" in caplog.text
    forecasts = run.predict(frame, interval=0.5)
    assert list(forecasts.columns[3:]) == [
        *("prediction_sales", "prediction_visits"),
        *("lower_sales", "upper_sales", "lower_visits", "upper_visits"),
    ]
    assert (forecasts["prediction_visits"] / forecasts["prediction_sales"]).between(2, 4.5).all()


def test_a_run_resumes_to_the_same_weights():
    shops(60).to_csv("t.csv", index=False)
    overrides = [*SHOPS, "dataset.path=t.csv", "trainer.max_epochs=2"]
    whole = feedline.train(overrides)
    train_until(overrides, step=4)
    resumed = feedline.train(["resume=run"])
    for name, weights in checkpoint(whole.folder)["model"].items():
        assert weights.equal(checkpoint(resumed.folder)["model"][name]), name


def test_another_model_takes_the_same_windows_and_check_reads_them():
    shops(60).to_csv("t.csv", index=False)
    overrides = [*SHOPS, "dataset.path=t.csv", "dataset.known=promotion"]
    result = feedline.train([*overrides, "model=sequence", "trainer.max_steps=1"])
    assert np.isfinite(result.metrics["val_mase"])
    assert main(["check", *overrides, "output=checked"]) == 0
    assert json.loads(Path("checked/check.json").read_bytes())["warnings"] == []


def test_counts_are_never_forecast_below_zero():
    falling = pd.DataFrame({"sold": np.maximum(np.arange(60.0, -1, -1), 0)})
    overrides = ["dataset.window=6", "dataset.steps=4", "split.val=0"]
    run = feedline.load_run(feedline.train(overrides, dataset=falling).folder)
    assert run.predict(falling)["prediction"].tolist() == [0] * 4
    assert run.predict(falling[:30])["time"].tolist() == [30, 31, 32, 33]


def test_one_row_ahead_beats_the_last_value_on_a_trend(caplog):
    time, noise = np.arange(400), np.random.default_rng(0).normal(0, 5, 400)
    values = 3 * time + 40 * np.sin(time / 2) + noise
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=400), "value": values})
    result = feedline.train(["dataset.window=16", "trainer.max_epochs=8"], dataset=frame)
    assert result.metrics["val_rmse"] < 0.7 * np.sqrt(np.mean(np.diff(values[-65:]) ** 2))
    run = feedline.load_run(result.folder)
    assert run.plain_task().baseline(None).name == "the last value"
    caplog.clear()
    run.predict(frame.assign(day=pd.date_range("1990-01-01", periods=400, freq="30D")))
    assert "30 days apart" in caplog.text
    run.predict(frame.assign(value=frame["value"].mask(time > 395)))
    assert "blank in 4 rows" in caplog.text


def test_tensorboard_shows_forecasts(trained):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    (events,) = {file.parent for file in trained.folder.rglob("*tfevents*")}
    images = EventAccumulator(str(events)).Reload().Tags()["images"]
    assert {"val/forecasts", "val/worst_forecasts"} <= set(images)


def test_the_worst_forecasts_are_of_different_times():
    badness = torch.tensor([[1.0], [8], [9], [7], [2], [3]])
    assert worst_apart(badness, distance=2, most=6)[0].tolist() == [2, 5, 0]


@pytest.mark.skipif(not SMALL_SERIES.is_dir(), reason="the public series are absent")
@pytest.mark.parametrize("name", ["monthly-car-sales", "monthly-robberies"])
def test_a_short_real_series_beats_seasonal_naive(name):
    frame = pd.read_csv(SMALL_SERIES / f"{name}.csv")
    result = feedline.train(["dataset.window=24", "dataset.steps=12"], dataset=frame[:-12])
    forecast = feedline.load_run(result.folder).predict(frame[:-12])["prediction"].to_numpy()
    past, truth = np.split(frame.iloc[:, 1].to_numpy(), [-12])
    assert np.abs(forecast - truth).mean() < np.abs(past[-12:] - truth).mean()
