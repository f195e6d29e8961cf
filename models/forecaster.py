"""A forecaster that starts as a blend of classical forecasts, and learns what they miss.

Each target's window is centred and scaled by itself, and all targets and series share the weights.
So a trend may leave the range of the training data, and series of any size teach each other.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from feedline import Count, DataSpec, Features, FeedlineError, ForecastSpec, InputSpec, Share
import os
O = dict(lr=3e-3, mix=1., gate=.3, lin=12., mlp=.3, direct=8., full=20000, ctx=.3, dp=1., ep=0, ema=0., fc=500_000) | eval(f"dict({os.environ.get('O','')})")

LEARNING_RATE = O["lr"]
#: About this many forecasts of one target pass through the model in training.
_FORECASTS_TO_TRAIN_ON = O["fc"]
_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 30
#: The other columns count in this many of the window's last rows.
_RECENT_ROWS = 24
#: The first so many of the simple forecasts are the blend that training starts from.
_BLENDED = 4
_SMOOTHING = 0.75
_DAYS_IN_A_WEEK = 7
#: An input is cut off this many deviations from its mean, so that an outlier does little harm.
_LARGEST_INPUT = 5.0
_EFFECT_WIDTH = 16


class SimpleForecasts(nn.Module):
    """From ... x rows to ... x forecasts x steps. It has no weights."""

    ahead: Tensor
    phases: Tensor
    weekly_rows: Tensor
    times: Tensor
    recency: Tensor

    def __init__(self, forecast: ForecastSpec) -> None:
        super().__init__()
        self._season = season = forecast.season
        self._whole_rows = forecast.window // season * season
        week = _DAYS_IN_A_WEEK * season
        weekly = replace(forecast, season=week) if week <= forecast.window else forecast
        ahead, times = torch.tensor(forecast.rows_ahead), torch.arange(1.0 - self._whole_rows, 1)
        recency = _SMOOTHING**-times
        constants = {
            "ahead": ahead.float(),
            "phases": (ahead - 1) % season,
            "weekly_rows": torch.tensor(weekly.naive_rows),
            "times": times,
            "recency": recency / recency.sum(),
        }
        for name, values in constants.items():
            self.register_buffer(name, values, persistent=False)
        self.count = self(torch.zeros(forecast.window)).shape[0]

    def forward(self, window: Tensor) -> Tensor:
        season, rows = self._season, window[..., -self._whole_rows :]
        changes = window[..., season:] - window[..., :-season]
        slope = changes.sum(-1, keepdim=True) / max(changes.shape[-1] * season, 1)
        trend = slope * self.ahead
        naive, profile, last, smoothed = self._by_season(rows)
        flat_naive, _, flat_last, flat_smoothed = self._by_season(rows - slope * self.times)
        forecasts = [
            *(naive, flat_naive + trend, last, flat_last + trend),
            *(profile, smoothed, flat_smoothed + trend, window[..., self.weekly_rows]),
            window[..., -1:],
            (rows * self.recency).sum(-1, keepdim=True),
            rows.mean(-1, keepdim=True),
        ]
        return torch.stack([forecast.expand_as(naive) for forecast in forecasts], dim=-2)

    def _by_season(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The last season; the mean season; that at the last level, and at the recent level."""
        seasons = rows.unflatten(-1, (-1, self._season))
        profile = seasons.mean(-2)
        deviations = (seasons - profile[..., None, :]).flatten(-2)
        profile = profile[..., self.phases]
        recent_deviation = (deviations * self.recency).sum(-1, keepdim=True)
        naive = seasons[..., -1, :][..., self.phases]
        return naive, profile, profile + deviations[..., -1:], profile + recent_deviation


class Columns(nn.Module):
    """Some of a table's columns, as `Features`."""

    places: Tensor

    def __init__(self, table: InputSpec, places: Sequence[int]) -> None:
        super().__init__()
        count = len(table.numbers)
        numbers = tuple(table.numbers[at] for at in places if at < count)
        categories = tuple(table.categories[at - count] for at in places if at >= count)
        self.features = Features(replace(table, numbers=numbers, categories=categories))
        self.width = self.features.width
        self.register_buffer("places", torch.tensor(places), persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        return self.features(rows[..., self.places]).clamp(-_LARGEST_INPUT, _LARGEST_INPUT)


class Shift(nn.Module):
    """A linear layer beside a small network. Both give zeros at first."""

    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        self.linear = _silent_layer(inputs, outputs)
        self.network = nn.Sequential(
            nn.Linear(inputs, width), nn.ReLU(), _silent_layer(width, outputs)
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return self.linear(inputs) + self.network(inputs)


class Effects(NamedTuple):
    """What the known columns do to each row. Both are samples x targets x rows."""

    added: Tensor
    log_factor: Tensor


class KnownEffects(nn.Module):
    """A promotion, say, is taken out of the past, and put into the future where it is planned."""

    def __init__(self, table: InputSpec, forecast: ForecastSpec) -> None:
        super().__init__()
        self._window, self._season = forecast.window, forecast.season
        self.columns = Columns(table, forecast.known_columns)
        width, outputs = self.columns.width, 3 * len(forecast.target_columns)
        self.effects = Shift(width, _EFFECT_WIDTH, outputs)

    def forward(self, rows: Tensor, past: Tensor) -> Effects:
        known = self.columns(rows)
        learnt = self.effects(known).transpose(1, 2)
        added, log_factor, signal = learnt.chunk(3, dim=1)
        # Each series answers in its own way, which a regression within its window measures.
        signal = signal + known.mean(-1)[:, None]
        season, window = self._season, self._window
        residual = past - added[..., :window]
        signal_changes = signal[..., season:window] - signal[..., : window - season]
        changes = residual[..., season:] - residual[..., : window - season]
        covariance = (signal_changes * changes).sum(-1, keepdim=True)
        slope = covariance / (signal_changes.square().sum(-1, keepdim=True) + 1)
        return Effects(added + slope * signal, log_factor)


class Forecaster(nn.Module):
    nearness: Tensor
    zeros: Tensor
    naive_errors: Tensor

    def __init__(self, spec: DataSpec, forecast: ForecastSpec, width: int, dropout: float) -> None:
        super().__init__()
        (table,) = spec.inputs
        self._forecast = forecast
        window, steps = forecast.window, len(forecast.rows_ahead)
        targets = len(forecast.target_columns)
        self.simple = SimpleForecasts(forecast)
        self.known = KnownEffects(table, forecast) if forecast.known_columns else None

        unused = {*forecast.target_columns, *forecast.identifying_columns}
        others = [place for place in range(table.shape[-1]) if place not in unused]
        self.others = Columns(table, others) if others else None
        recent_rows = min(_RECENT_ROWS, window)
        context_width = recent_rows * self.others.width if self.others else 0
        self.context = nn.Linear(context_width, width, bias=False) if self.others else None

        season = forecast.season
        self._lags = [lag for lag in sorted({1, season, 7 * season}) if lag < window]
        self.encoder = nn.Linear(window + len(self._lags), width)
        self.activation = nn.Sequential(nn.GELU(), nn.Dropout(dropout))
        self.shares = nn.Parameter(torch.zeros(2, self.simple.count))
        self.gate = _silent_layer(width, 2 * self.simple.count)
        self.linear = _silent_layer(window, steps)
        self.correction = _silent_layer(width, steps)
        self.amounts = None
        if forecast.shares_scale:
            self.amounts = Shift(context_width + 2 * targets, 64, steps * targets)

        self._linear_pace = O["lin"] / window * min(spec.samples * targets / (10 * window), 1)
        self._network_pace = math.sqrt(min(spec.samples * targets / O["full"], 1) / width)
        self._amounts_pace = O["direct"] * min(spec.samples / (100 * steps), 1) / (steps * targets) ** O["dp"]

        near = torch.exp(-torch.arange(steps) / max(steps / 8, 1))
        constants = {
            "nearness": torch.stack([torch.ones(steps), near]),
            "zeros": torch.tensor(forecast.zeros)[:, None],
            "naive_errors": torch.tensor(forecast.naive_errors)[:, None],
        }
        for name, values in constants.items():
            self.register_buffer(name, values, persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        forecast = self._forecast
        window, columns = forecast.window, forecast.target_columns
        values = rows[:, :window, columns[0] : columns[-1] + 1].transpose(1, 2).contiguous()
        level = values.mean(-1, keepdim=True)
        spread = (values - level).abs().mean(-1, keepdim=True) + 1e-5 * level.abs() + 1e-20
        past = (values - level) / spread
        context = self._context_of(rows[:, :window])
        if self.known:
            height = ((level - self.zeros) / spread).clamp(-10, 10)
            added, log_factor = self.known(rows, past)
            past = (past + height) * torch.exp(-log_factor[..., :window]) - height - added[..., :window]
            offset = past.mean(-1, keepdim=True)
            future = self._forecast_of(past - offset, context) + offset
            first = window + forecast.horizon - 1
            future = (future + added[..., first:] + height) * torch.exp(log_factor[..., first:]) - height
        else:
            future = self._forecast_of(past, context)
        future = level + spread * future
        if self.amounts:
            amounts = torch.cat([level[..., 0], values[..., -1]], dim=1).clamp(-_LARGEST_INPUT, _LARGEST_INPUT)
            amounts = amounts if context is None else torch.cat([amounts, context], dim=1)
            shift = self.amounts(amounts).reshape(future.shape)
            future = future + self._amounts_pace * self.naive_errors * shift
        return future.transpose(1, 2).flatten(1)

    def _context_of(self, rows: Tensor) -> Tensor | None:
        if self.others is None:
            return None
        return self.others(rows[:, -_RECENT_ROWS:]).flatten(1)

    def _forecast_of(self, past: Tensor, context: Tensor | None) -> Tensor:
        roughness = [
            ((past[..., lag:] - past[..., :-lag]).abs().mean(-1, keepdim=True) + 0.05).log()
            for lag in self._lags
        ]
        hidden = self.encoder(torch.cat([past.clamp(-_LARGEST_INPUT, _LARGEST_INPUT), *roughness], dim=-1))
        if self.context:
            hidden = hidden + O["ctx"] * self.context(context)[:, None]
        hidden = self._network_pace * self.activation(hidden)

        simple = self.simple(past)
        blend = simple[..., :_BLENDED, :].mean(-2)
        shares = O["mix"] * self.shares + O["gate"] * self.gate(hidden).unflatten(-1, (2, -1))
        mixed = shares @ simple - shares.sum(-1, keepdim=True) * blend[..., None, :]
        mixed = (mixed * self.nearness).sum(-2)
        return blend + mixed + self._linear_pace * self.linear(past) + O["mlp"] * self.correction(hidden)


def _silent_layer(inputs: int, outputs: int) -> nn.Linear:
    """A linear layer that gives zeros until it has learnt something."""
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def model_recipe(spec: DataSpec) -> dict[str, Any]:
    forecasts = spec.samples * len(_forecast_in(spec).target_columns)
    epochs = min(max(round(_FORECASTS_TO_TRAIN_ON / forecasts), _FEWEST_EPOCHS), _MOST_EPOCHS)
    return {"trainer.max_epochs": O["ep"] or epochs, "trainer.average_weights": O["ema"]}


def build(spec: DataSpec, *, width: Count, dropout: Share) -> nn.Module:
    return Forecaster(spec, _forecast_in(spec), width, dropout)


def _forecast_in(spec: DataSpec) -> ForecastSpec:
    if spec.forecast is None:
        raise FeedlineError(
            "model=forecaster is for numbers that are forecast from their own past: it needs "
            "dataset.window, and a dataset.horizon of 1 or more. Try model=auto."
        )
    return spec.forecast
