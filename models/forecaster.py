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

#: About this many forecasts of one target pass through the model, within the limits on epochs.
_FORECASTS_TO_TRAIN_ON = 250_000
_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 30
#: From so many on, the network learns at its full pace, and there are steps to average over.
_MANY_FORECASTS = 20_000
#: With more forecasts than this in an epoch, the steps limit the training.
_LONG_EPOCH = 700_000
_MOST_STEPS, _STEPS_BETWEEN_VALIDATIONS = 4000, 1000

#: In the recent level, each row counts for this share of the one after it.
_SMOOTHING = 0.75
_DAYS_IN_A_WEEK = 7
#: The other columns count in this many of the window's last rows.
_RECENT_ROWS = 24
#: An input is cut off this many deviations from its mean, so that an outlier does little harm.
_LARGEST_INPUT = 5.0
#: A factor acts on a value's distance from 0, or on this many spreads if that is less.
_LARGEST_HEIGHT = 10.0
_EFFECT_WIDTH, _AMOUNT_WIDTH = 16, 64


class Paces(NamedTuple):
    """Factors on the outputs of parts that start at zero, which set how fast each part learns.

    Adam moves every weight about as far. So a part gets less the more inputs it sums, and the
    fewer windows there are to learn from: a short series then stays close to the blend.
    """

    drift: float
    shares: float
    linear: float
    network: float
    context: float
    amounts: float

    @classmethod
    def of(cls, spec: DataSpec, forecast: ForecastSpec, width: int) -> "Paces":
        forecasts = spec.samples * len(forecast.target_columns)
        return cls(
            drift=3,
            shares=min(forecasts / 500, 1),
            linear=40 / forecast.window * min(forecasts / (30 * forecast.window), 1),
            network=0.3 / math.sqrt(width) * min(forecasts / _MANY_FORECASTS, 1) ** 0.75,
            context=0.3,
            amounts=8 / spec.outputs * min(spec.samples / (50 * len(forecast.rows_ahead)), 1),
        )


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
        changes = _changes(window, season)
        slope = changes.sum(-1, keepdim=True) / max(changes.shape[-1] * season, 1)
        trend = slope * self.ahead
        naive, profile, last, smoothed = self._by_season(rows)
        flat_naive, _, flat_last, flat_smoothed = self._by_season(rows - slope * self.times)
        forecasts = [
            naive,
            last,
            smoothed,
            profile,
            flat_naive + trend,
            flat_last + trend,
            flat_smoothed + trend,
            window[..., self.weekly_rows],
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
        return _limited(self.features(rows[..., self.places]))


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
    """What the known columns do to some rows. Each is samples x targets x rows, or x 1."""

    added: Tensor
    factor: Tensor
    #: How far the window's level lies above zero, from which the factor acts.
    height: Tensor

    def of(self, rows: slice) -> "Effects":
        return Effects(self.added[..., rows], self.factor[..., rows], self.height)

    def taken_from(self, values: Tensor) -> Tensor:
        return (values + self.height) / self.factor - self.height - self.added

    def applied_to(self, values: Tensor) -> Tensor:
        return (values + self.added + self.height) * self.factor - self.height


class KnownEffects(nn.Module):
    """A promotion, say, is taken out of the past, and put into the future where it is planned."""

    def __init__(self, table: InputSpec, forecast: ForecastSpec) -> None:
        super().__init__()
        self._window, self._season = forecast.window, forecast.season
        self.columns = Columns(table, forecast.known_columns)
        self.effects = Shift(self.columns.width, _EFFECT_WIDTH, 3 * len(forecast.target_columns))

    def forward(self, rows: Tensor, past: Tensor, height: Tensor) -> Effects:
        known, window = self.columns(rows), self._window
        added, log_factor, signal = self.effects(known).transpose(1, 2).chunk(3, dim=1)
        shared = Effects(added, log_factor.exp(), height)
        # Each series answers in its own way too, which a regression within its window measures.
        signal = signal + known.mean(-1)[:, None]
        signal_changes = _changes(signal[..., :window], self._season)
        changes = _changes(shared.of(slice(window)).taken_from(past), self._season)
        covariance = (signal_changes * changes).sum(-1, keepdim=True)
        slope = covariance / (signal_changes.square().sum(-1, keepdim=True) + 1)
        return shared._replace(added=added + slope * signal)


class Extrapolator(nn.Module):
    """From ... x rows of a centred and scaled window to ... x steps."""

    nearness: Tensor

    def __init__(
        self, forecast: ForecastSpec, context_width: int, width: int, dropout: float, paces: Paces
    ) -> None:
        super().__init__()
        window, season, steps = forecast.window, forecast.season, len(forecast.rows_ahead)
        self._paces = paces
        self._lags = [lag for lag in sorted({1, season, _DAYS_IN_A_WEEK * season}) if lag < window]
        self.simple = SimpleForecasts(forecast)
        self.encoder = nn.Linear(window + len(self._lags), width)
        self.context = nn.Linear(context_width, width, bias=False) if context_width else None
        self.activation = nn.Sequential(nn.GELU(), nn.Dropout(dropout))
        # Each simple forecast has one share in all steps, and one more in the first few.
        near = torch.exp(-torch.arange(steps) / max(steps / 8, 1))
        self.register_buffer("nearness", torch.stack([torch.ones(steps), near]), persistent=False)
        self.shares = nn.Parameter(torch.zeros(2, self.simple.count))
        self.drift = nn.Parameter(torch.zeros(1))
        self.gate = _silent_layer(width, self.shares.numel())
        self.linear = _silent_layer(window, steps)
        self.correction = _silent_layer(width, steps)

    def forward(self, past: Tensor, context: Tensor | None) -> Tensor:
        # How well a window repeats itself says which of the simple forecasts to trust.
        roughness = [_changes(past, lag).abs().mean(-1, keepdim=True) for lag in self._lags]
        features = [_limited(past), *((value + 0.05).log() for value in roughness)]
        hidden = self.encoder(torch.cat(features, dim=-1))
        if self.context:
            hidden = hidden + self._paces.context * self.context(context)[:, None]
        hidden = self._paces.network * self.activation(hidden)

        simple = self.simple(past)
        # The blend has no trend, since one window's slope is too unsure. Training finds the drift.
        naive, at_last_level, at_recent_level = simple[..., :3, :].unbind(-2)
        blend = naive / 2 + (at_last_level + at_recent_level) / 4
        shares = self._paces.shares * self.shares + self.gate(hidden).unflatten(-1, (2, -1))
        # Whatever share a simple forecast gains, the blend loses.
        mixed = shares @ simple - shares.sum(-1, keepdim=True) * blend[..., None, :]
        corrections = self._paces.linear * self.linear(past) + self.correction(hidden)
        drift = self._paces.drift * self.drift * self.simple.ahead / self.simple.ahead[-1]
        return blend + (mixed * self.nearness).sum(-2) + drift + corrections


class Forecaster(nn.Module):
    zeros: Tensor
    amount_units: Tensor

    def __init__(self, spec: DataSpec, forecast: ForecastSpec, width: int, dropout: float) -> None:
        super().__init__()
        (table,) = spec.inputs
        self._forecast, paces = forecast, Paces.of(spec, forecast, width)
        unused = {*forecast.target_columns, *forecast.identifying_columns}
        others = [place for place in range(table.shape[-1]) if place not in unused]
        self.others = Columns(table, others) if others else None
        context_width = min(_RECENT_ROWS, forecast.window) * self.others.width if self.others else 0
        self.known = KnownEffects(table, forecast) if forecast.known_columns else None
        # Scaling hides how high a window lies. Where that means the same in all series, this part
        # lets a target return to its usual level, or follow another column by a fixed amount.
        self.amounts = None
        if forecast.shares_scale:
            inputs = 2 * len(forecast.target_columns) + context_width
            self.amounts = Shift(inputs, _AMOUNT_WIDTH, spec.outputs)
        self.extrapolator = Extrapolator(forecast, context_width, width, dropout, paces)
        amount_units = paces.amounts * torch.tensor(forecast.naive_errors)
        self.register_buffer("amount_units", amount_units[:, None], persistent=False)
        self.register_buffer("zeros", torch.tensor(forecast.zeros)[:, None], persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        window, columns = self._forecast.window, self._forecast.target_columns
        values = rows[:, :window, columns[0] : columns[-1] + 1].transpose(1, 2).contiguous()
        level = values.mean(-1, keepdim=True)
        # The floor is relative, since a small series is tiny in the units of a large one.
        spread = (values - level).abs().mean(-1, keepdim=True) + 1e-5 * level.abs() + 1e-20
        context = None
        if self.others:
            context = self.others(rows[:, :window][:, -_RECENT_ROWS:]).flatten(1)

        past = (values - level) / spread
        if self.known:
            height = ((level - self.zeros) / spread).clamp(-_LARGEST_HEIGHT, _LARGEST_HEIGHT)
            future = self._with_effects(self.known(rows, past, height), past, context)
        else:
            future = self.extrapolator(past, context)
        future = level + spread * future

        if self.amounts:
            heights = _limited(torch.cat([level[..., 0], values[..., -1]], dim=1))
            amounts = self.amounts(heights if context is None else torch.cat([heights, context], 1))
            future = future + self.amount_units * amounts.reshape(future.shape)
        return future.transpose(1, 2).flatten(1)

    def _with_effects(self, effects: Effects, past: Tensor, context: Tensor | None) -> Tensor:
        forecast = self._forecast
        usual = effects.of(slice(forecast.window)).taken_from(past)
        level = usual.mean(-1, keepdim=True)
        future = level + self.extrapolator(usual - level, context)
        return effects.of(slice(-len(forecast.rows_ahead), None)).applied_to(future)


def _changes(values: Tensor, lag: int) -> Tensor:
    return values[..., lag:] - values[..., :-lag]


def _limited(values: Tensor) -> Tensor:
    return values.clamp(-_LARGEST_INPUT, _LARGEST_INPUT)


def _silent_layer(inputs: int, outputs: int) -> nn.Linear:
    """A linear layer that gives zeros until it has learnt something."""
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def model_recipe(spec: DataSpec) -> dict[str, Any]:
    forecasts = spec.samples * len(_forecast_in(spec).target_columns)
    epochs = min(max(round(_FORECASTS_TO_TRAIN_ON / forecasts), _FEWEST_EPOCHS), _MOST_EPOCHS)
    recipe: dict[str, Any] = {"trainer.max_epochs": epochs}
    if forecasts > _MANY_FORECASTS:
        recipe["trainer.average_weights"] = 0.99
    if forecasts > _LONG_EPOCH:
        recipe["trainer.max_steps"] = _MOST_STEPS
        recipe["trainer.val_every"] = _STEPS_BETWEEN_VALIDATIONS
    return recipe


def build(spec: DataSpec, *, width: Count, dropout: Share) -> nn.Module:
    return Forecaster(spec, _forecast_in(spec), width, dropout)


def _forecast_in(spec: DataSpec) -> ForecastSpec:
    if spec.forecast is None:
        raise FeedlineError(
            "model=forecaster is for numbers that are forecast from their own past: it needs "
            "dataset.window, and a dataset.horizon of 1 or more. Try model=auto."
        )
    return spec.forecast
