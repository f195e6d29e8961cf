"""How well the defaults forecast, and how often intervals hold the truth: `make quality`."""

import os
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.linear_model import Ridge

import feedline
from benchmarks.workbench import PUBLIC, train

SMALL_SERIES = PUBLIC / "small_series"
#: Where the papers' training, validation and test rows of ETTh1 end.
ETT_ENDS = (8640, 11520, 14400)
LEVELS = (0.8, 0.9, 0.95)


class Timed(NamedTuple):
    result: dict[str, Any]
    run: Path
    times: str


def _train(parts: dict[str, pd.DataFrame], overrides: list[str], folder: Path) -> Timed:
    """`parts` has a table for `path` and, if wanted, for `val_path` and `test_path`."""
    folder.mkdir()
    for key, frame in parts.items():
        frame.to_csv(folder / f"{key}.csv", index=False)
    paths = [f"dataset.{key}={folder / key}.csv" for key in parts]
    before = os.times()
    result, seconds = train([*paths, *overrides], folder / "run", folder / "cache")
    after = os.times()
    cpu_seconds = sum(after[2:4]) - sum(before[2:4])
    return Timed(result, folder / "run", f"{seconds:.0f} s, {cpu_seconds:.0f} s of CPU")


def hourly_panel(count: int, hours: int = 1000, seed: int = 0) -> pd.DataFrame:
    """Made-up meters of sizes from 0.1 to a million, which start at different times.

    Each has a day, a week, a trend, a wandering level and noise. Every tenth counts rare events.
    """
    random, frames = np.random.default_rng(seed), []
    times = pd.date_range("2024-01-01", periods=hours, freq="h")
    for number in range(count):
        hour = np.arange(random.integers(hours * 3 // 10), hours)
        day = sum(
            random.uniform(0, 0.4 / wave) * np.sin(2 * np.pi * (wave * hour / 24 + random.random()))
            for wave in (1, 2, 3)
        )
        weekend = random.uniform(-0.3, 0.3) * (times[hour].day_of_week > 4)
        wander = random.normal(0, random.uniform(0, 0.006), len(hour)).cumsum()
        level = 1 + random.normal(0, 0.25) * hour / 1000 + wander
        noise = random.normal(0, random.uniform(0.02, 0.12), len(hour))
        load = np.maximum(level * (1 + day + weekend) + noise, 0)
        if number % 10 == 0:
            load = random.poisson(load)
        columns = {"meter": f"m{number}", "time": times[hour]}
        frames.append(pd.DataFrame(columns | {"load": load * 10 ** random.uniform(-1, 6)}))
    return pd.concat(frames, ignore_index=True)


def forecasts(work: Path) -> None:
    _etth1(work)
    _small_series(work)
    _panel(work)


def _etth1(work: Path) -> None:
    """All seven channels, 336 rows to 96, standardised by the training rows."""
    frame = pd.read_csv(PUBLIC / "etth1/ETTh1.csv")[: ETT_ENDS[-1]]
    channels, (train_end, val_end, _) = list(frame.columns[1:]), ETT_ENDS
    training = frame[channels][:train_end]
    frame[channels] = (frame[channels] - training.mean()) / training.std(ddof=0)
    parts = {"path": frame[:train_end], "val_path": frame[train_end:val_end]}
    overrides = ["dataset.window=336", "dataset.steps=96", f"dataset.target=[{','.join(channels)}]"]
    timed = _train(parts | {"test_path": frame[val_end:]}, overrides, work / "etth1")

    def windows(start: int, stop: int) -> list[np.ndarray]:
        """Each channel's past and future, less the mean of that past."""
        values = frame[channels][start:stop].to_numpy()
        rows = sliding_window_view(values, 336 + 96, axis=0).reshape(-1, 336 + 96)
        return np.split(rows - rows[:, :336].mean(1, keepdims=True), [336], axis=1)

    past, future = windows(val_end - 336, len(frame))
    ridge = Ridge().fit(*windows(0, train_end)).predict(past)
    ours = timed.result["metrics"]["test_rmse"] ** 2
    print(
        f"ETTh1, test MSE: feedline {ours:.4f} ({timed.times}), "
        f"ridge {np.mean((ridge - future) ** 2):.4f}, "
        f"seasonal naive {np.mean((np.tile(past[:, -24:], 4) - future) ** 2):.4f}"
    )


def _small_series(work: Path) -> None:
    """12 months from 24. The last 12 are held out of training and validation."""
    for file in sorted(SMALL_SERIES.glob("*.csv")):
        frame = pd.read_csv(file)
        parts = {"path": frame[:-12], "test_path": frame[-12:]}
        timed = _train(parts, ["dataset.window=24", "dataset.steps=12"], work / file.stem)
        values = frame.iloc[:, 1].to_numpy()
        ours, baseline = timed.result["metrics"], timed.result["baseline"]
        print(
            f"{file.stem}, MAE of the last year: feedline {ours['test_mae']:.1f} ({timed.times}), "
            f"seasonal naive {np.abs(values[-12:] - values[-24:-12]).mean():.1f}; "
            f"of validation: {ours['val_mae']:.1f} and {baseline['val_mae']:.1f}"
        )


def _panel(work: Path) -> None:
    """Two days from a week. The intervals are scored here too, to save a second training."""
    panel = hourly_panel(400)
    is_future = panel.groupby("meter").cumcount(ascending=False) < 48
    overrides = ["dataset.window=168", "dataset.steps=48", "dataset.series=meter"]
    timed = _train({"path": panel[~is_future]}, overrides, work / "panel")
    run, began = feedline.load_run(timed.run), time.perf_counter()
    predicted = run.predict(panel[~is_future])["prediction"].to_numpy().reshape(-1, 48)
    seconds = time.perf_counter() - began
    pasts = [load.to_numpy() for _, load in panel[~is_future].groupby("meter", sort=False)["load"]]
    truth = panel["load"][is_future].to_numpy().reshape(-1, 48)
    scales = np.array([[np.abs(past[24:] - past[:-24]).mean()] for past in pasts])
    contenders = {
        "feedline": predicted,
        "seasonal naive": np.array([np.tile(past[-24:], 2) for past in pasts]),
        "the week before": np.array([past[-168:-120] for past in pasts]),
    }
    scores = [
        f"{name} {np.mean(np.abs(values - truth) / scales):.3f}"
        for name, values in contenders.items()
    ]
    print(
        f"400 made-up hourly series, MASE of the last two days: {', '.join(scores)} "
        f"({timed.times}; {seconds:.1f} s to predict)"
    )
    _print_coverage("400 made-up hourly series", [(timed.run, panel[~is_future], truth)])


def intervals(work: Path) -> None:
    """The share of held-out values within the bounds."""
    wine = pd.read_csv(PUBLIC / "wine_quality/winequality-white.csv", sep=";")
    wine = wine.drop_duplicates().sample(frac=1, random_state=0)
    timed = _train({"path": wine[1000:]}, ["dataset.target=alcohol"], work / "wine")
    _print_coverage("White wine, alcohol", [(timed.run, wine[:1000], wine["alcohol"][:1000])])

    for file in sorted(SMALL_SERIES.glob("*.csv")):
        frame = pd.read_csv(file)
        held_out = max(len(frame) // 120, 1) * 12
        overrides = ["dataset.window=24", "dataset.steps=12"]
        timed = _train({"path": frame[:-held_out]}, overrides, work / f"{file.stem}-intervals")
        years = [
            (timed.run, frame[:start], frame.iloc[start : start + 12, 1])
            for start in range(len(frame) - held_out, len(frame), 12)
        ]
        _print_coverage(file.stem, years)


def _print_coverage(title: str, cases: list[tuple[Path, pd.DataFrame, Any]]) -> None:
    """Each case has a run, its input, and the true values of its predictions."""
    shares = []
    for level in LEVELS:
        is_covered = []
        for run, inputs, truth in cases:
            bounds, values = feedline.load_run(run).predict(inputs, interval=level), np.ravel(truth)
            is_covered += list((bounds["lower"] <= values) & (values <= bounds["upper"]))
        shares.append(f"{np.mean(is_covered):.3f} for {level}")
    print(f"{title}, coverage of {len(is_covered):,} values: {', '.join(shares)}")
