"""`optimizer.lr=find`."""

import math
import signal
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import checkpoint, refused, result_of, rows_of, train_until
from PIL import Image
from torch import nn

import feedline
from feedline.training.setup.rate_choice import RATES, choose_rate, has_blown_up

FIND = "optimizer.lr=find"
SHORT = ["trainer.max_epochs=2", "loader.batch_size=16"]


class Stateful(nn.Sequential):
    """It has every kind of state that a step can change."""

    def __init__(self):
        torch.manual_seed(0)
        super().__init__(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.1), nn.Linear(8, 2))
        self.register_buffer("drift", torch.zeros(()), persistent=False)
        self.steps = 0

    def forward(self, rows):
        if self.training:
            self.steps += 1
            self.drift = self.drift + 1e-4
        return super().forward(rows * (1 + self.drift + 1e-4 * self.steps))


def points(count=80):
    inputs = np.random.default_rng(0).normal(size=(count, 4)).astype(np.float32)
    return inputs, (inputs[:, 0] > 0).astype(np.int64)


def rate_of(folder):
    return checkpoint(folder)["config"]["optimizer"]["lr"]


def own_sampler():
    generator = torch.Generator().manual_seed(0)
    return {"sampler": torch.utils.data.RandomSampler(range(80), generator=generator)}


def stream():
    return {"dataset": lambda: iter(zip(*points(), strict=True))}


@pytest.mark.parametrize(
    ("settings", "objects"),
    [
        (["optimizer=sgd", "trainer.accumulate=2", "trainer.average_weights=0.9"], own_sampler),
        (["model.unfreeze_after=1"], lambda: {"optimizer": torch.optim.RMSprop}),
        (["trainer.precision=fp16"], stream),
    ],
)
def test_the_run_equals_one_that_was_given_the_rate(settings, objects):
    def train(rate):
        given = {"dataset": points(), "model": Stateful(), **objects()}
        return feedline.train([*SHORT, *settings, f"optimizer.lr={rate}"], **given).folder

    found = train("find")
    assert rate_of(found) != 3e-3
    saved, expected = checkpoint(found), checkpoint(train(rate_of(found)))
    assert saved["scaler"] == expected["scaler"]
    assert saved["optimizer"]["param_groups"] == expected["optimizer"]["param_groups"]
    torch.testing.assert_close(saved["model"], expected["model"], rtol=0, atol=0)


def test_it_is_plotted_and_printed_and_a_resume_does_not_search_again(table, cli):
    command = ["train", *table, "model=mlp", FIND, "hydra.run.dir=run", "resume=auto"]
    status, output = cli(*command, "trainer.max_epochs=1")
    rate = rate_of("run")
    assert status == 0 and 1e-3 < rate < 0.1
    assert f"chose optimizer.lr={rate:g}" in output and f"AdamW at {rate:g}" in output
    curve = [row for row in rows_of("run/lr_find.csv") if row["smoothed_loss"]]
    lowest = min(curve, key=lambda row: float(row["smoothed_loss"]))
    assert 1.9 < float(lowest["lr"]) / rate < 10.5
    with Image.open("run/lr_find.png") as plot:
        red, _, blue = np.asarray(plot, int).transpose(2, 0, 1)
    plot_area = slice(len(red) // 4, None)  # The legend above it has the same colours.
    marked_at = (red > blue + 100)[plot_area].sum(axis=0).argmax()
    start, *_, end = np.flatnonzero((blue > red + 100)[plot_area].any(axis=0))
    first, last = math.log10(float(curve[0]["lr"])), math.log10(float(curve[-1]["lr"]))
    marked = first + (marked_at - start) / (end - start) * (last - first)
    assert marked == pytest.approx(math.log10(rate), abs=0.3)

    status, output = cli(*command, "trainer.max_epochs=2")
    assert status == 0 and "range test" not in output
    assert (result_of("run")["epochs"], rate_of("run")) == (2, rate)


def test_ranks_find_the_rate_of_one_process(table):
    settings = [*table, "model=mlp", "model.hidden=[8]", FIND, "trainer.max_epochs=1"]
    alone = feedline.train(settings).folder
    together = feedline.train([*settings, "trainer.devices=2", "trainer.device=cpu"]).folder
    assert rate_of(together) == rate_of(alone)
    assert (together / "lr_find.png").exists()


def test_after_ctrl_c_a_resume_searches_anew(table):
    settings = [*table, "model=mlp", "model.hidden=[8]", FIND, "trainer.max_epochs=1"]
    train_until(settings, 5, partial(signal.raise_signal, signal.SIGINT))
    assert result_of("run")["status"] == "interrupted" and not Path("run/lr_find.png").exists()
    assert feedline.train(["resume=run"]).status == "finished"
    assert Path("run/lr_find.png").exists()


def test_a_loss_that_never_falls_or_is_nan_gets_a_warning(capsys):
    def flat(outputs, targets):
        return outputs.sum() * 0 + 1

    result = feedline.train([*SHORT, FIND], dataset=points(10), model=Stateful(), loss=flat)
    assert "did not clearly fall" in capsys.readouterr().err
    assert rate_of(result.folder) == 3e-3

    def nan(outputs, targets):
        return outputs.sum() * math.nan

    refused([*SHORT, FIND], "The loss is nan", dataset=points(), model=Stateful(), loss=nan)
    assert "nan before any step" in capsys.readouterr().err


def test_an_optimiser_with_a_rate_of_its_own_is_refused():
    model = Stateful()
    for optimizer in (torch.optim.SGD(model.parameters(), 0.1), partial(torch.optim.SGD, lr=0.1)):
        refused([FIND], "cannot set the rate", dataset=points(), model=model, optimizer=optimizer)


def until_blown_up(losses):
    return next((losses[:n] for n in range(1, len(losses)) if has_blown_up(losses[:n])), losses)


@pytest.mark.parametrize(
    ("corners", "expected"),
    [
        ({-4: 1, -2: 0.2, -1: 0.6}, 0.003),  # Three quarters of the fall.
        ({-4: -4, -2: -4.8, -1: -4.4}, 0.003),
        ({-4: 9, -3.5: 1, -2: 0.8, -1: 1}, 0.001),  # A tenth of the rate at the lowest loss.
    ],
)
def test_the_rate_that_a_curve_shows(corners, expected):
    losses = np.interp(np.log10(RATES), list(corners), list(corners.values()), right=1e4)
    losses[-10:] = -9  # What comes after the blow-up does not count.
    rate, is_found = choose_rate(until_blown_up(losses.tolist()), 1.0)
    assert is_found and rate == pytest.approx(expected, rel=0.25)


def test_noise_is_seldom_taken_for_a_fall_and_a_rise_lowers_the_usual_rate():
    noise = np.random.default_rng(0).normal(1, 0.1, (100, len(RATES)))
    assert sum(choose_rate(losses.tolist(), 3e-3).is_found for losses in noise) < 25
    rising = [0.1 + 1e3 * max(rate - 1e-4, 0) for rate in RATES]
    rate, is_found = choose_rate(until_blown_up(rising), 3e-3)
    assert not is_found and 1e-6 < rate < 1e-4
