"""`predict interval=`: bounds that hold the truth as often as they say."""

import math

import numpy as np
import pandas as pd
import pytest
from helpers import parcels, unpack_stored_runs
from hypothesis import given
from hypothesis import strategies as st

import feedline
from benchmarks.forecasts import hourly_panel
from feedline.tasks.regression.intervals import half_widths, summarise_errors

QUICK = ["model=mlp", "model.hidden=[8]", "trainer.max_epochs=1"]


@given(st.integers(20, 100_000), st.floats(0.5, 0.95))
def test_the_bound_is_the_conformal_rank_or_a_little_above(count, level):
    errors = np.random.default_rng(0).permutation(count) + 1.0
    summary = summarise_errors(errors[:, None, None])
    (bound,), rank = half_widths(summary, level), math.ceil(round((count + 1) * level, 9))
    assert rank <= bound <= rank + 0.06 * (count + 1 - rank) + 1
    assert len(summary["errors"]) <= 200


def test_few_forecasts_borrow_from_their_neighbouring_steps():
    errors = np.broadcast_to(np.arange(12.0)[:, None], (50, 12, 1))
    assert half_widths(summarise_errors(errors), 0.9).tolist() == [1, *range(1, 12)]


@pytest.mark.parametrize("level", [0.0, 1e12])
def test_regression_is_covered(level):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(4000, 2))
    targets = level + inputs * [1, 100] + random.standard_t(3, (4000, 2)) * [1, 100]
    result = feedline.train([*QUICK, "split.val=0.5"], dataset=(inputs[:2000], targets[:2000]))
    bounds = feedline.load_run(result.folder).predict(inputs[2000:], ["interval=0.9"])
    assert list(bounds.columns[3:]) == ["lower_0", "upper_0", "lower_1", "upper_1"]
    lower, upper = (bounds.filter(like=name).to_numpy() for name in ("lower", "upper"))
    coverage = ((lower <= targets[2000:]) & (targets[2000:] <= upper)).mean(0)
    assert coverage == pytest.approx(0.9, abs=0.03)


def test_small_and_large_series_are_covered_alike():
    panel = hourly_panel(40, hours=220)
    is_future = panel.groupby("meter").cumcount(ascending=False) < 12
    overrides = ["dataset.window=48", "dataset.steps=12", "dataset.series=meter"]
    result = feedline.train([*overrides, "trainer.max_steps=20"], dataset=panel[~is_future])
    bounds = feedline.load_run(result.folder).predict(panel[~is_future], interval=0.8)
    truth = panel["load"][is_future].to_numpy()
    is_covered = (bounds["lower"] <= truth) & (truth <= bounds["upper"])
    by_size = is_covered.groupby(bounds["upper"] > bounds["upper"].median()).mean()
    assert by_size.tolist() == pytest.approx([0.8, 0.8], abs=0.1)


def refusal_of(run, inputs, interval):
    with pytest.raises(feedline.FeedlineError) as caught:
        feedline.load_run(run).predict(inputs, interval=interval)
    return str(caught.value)


def test_runs_that_cannot_give_one():
    frame = parcels()
    numbers = [*QUICK, "dataset.target=size"]
    assert "of classification" in refusal_of(
        feedline.train(QUICK, dataset=frame).folder, frame, 0.9
    )
    unvalidated = feedline.train([*numbers, "split.val=0"], dataset=frame).folder
    assert "split.val above 0" in refusal_of(unvalidated, frame, 0.9)
    run = feedline.train([*numbers, "split.val=9"], dataset=frame).folder
    assert "needs 19 validation samples, and the run had 9" in refusal_of(run, frame, 0.95)
    assert "between 0 and 1" in refusal_of(run, frame, 90)
    bounds = feedline.load_run(run).predict(frame, interval=0.9)
    assert list(bounds.columns) == ["id", "prediction", "lower", "upper"]


def test_a_run_of_the_first_release_has_kept_no_errors(tmp_path):
    unpack_stored_runs(tmp_path)
    run = next(tmp_path.glob("**/numbers_from_windows*/checkpoints")).parent
    assert "has kept none" in refusal_of(run, pd.DataFrame(), 0.9)
