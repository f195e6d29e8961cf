"""Lays a chart out in pixels, for the page's SVG and for TensorBoard's pictures alike."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from feedline.tasks.review import GREY, Chart, Series

#: Readers who cannot tell red from green can still tell the first few of these apart.
COLORS = ("#2b6fd0", "#e8710a", "#12a07c", "#c2479b", "#7d5bd6", "#b39400", "#19a5cc", "#d63c3c")
_GREY = "#8c96a3"
#: A line with at most this many points has a dot on each.
_FEW_POINTS = 15
_MOST_TICKS = 6
#: The share of an axis that stays empty at each end.
_MARGIN = 0.04
#: About how wide a digit is, as a share of the font's size.
_DIGIT_WIDTH = 0.6


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    #: The label at each tick's value.
    ticks: Mapping[float, str]
    is_log: bool = False

    def shares(self, values: np.ndarray | float) -> np.ndarray:
        """From 0 at the low end to 1 at the high end."""
        values = np.asarray(values, np.float64)
        if not self.is_log:
            return (values - self.low) / (self.high - self.low)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(values / self.low) / math.log(self.high / self.low)


_SHARES = Axis(0, 1, {share: f"{share:g}" for share in (0, 0.25, 0.5, 0.75, 1)})


@dataclass(frozen=True)
class PlacedSeries:
    series: Series
    color: str
    #: Each unbroken stretch, as N x 2 pixels.
    lines: list[np.ndarray]
    dots: np.ndarray
    #: The left, top, right and bottom of each.
    bars: list[tuple[float, float, float, float]]
    mark: np.ndarray | None


class Layout:
    """The plot's box and ticks, and where each series lies. Titles go around it."""

    def __init__(self, chart: Chart, width: int, top: int, bottom: int, font_size: int) -> None:
        self.chart, self.top, self.bottom = chart, top, bottom
        self._y = _y_axis(chart)
        digit = _DIGIT_WIDTH * font_size
        self.left = round(digit * (max(map(len, self._y.ticks.values()), default=0) + 1.5))
        self.right = width - font_size
        self._x = self._y if chart.has_diagonal else _x_axis(chart)
        self.y_ticks = [(float(self.y(value)), text) for value, text in self._y.ticks.items()]
        #: Each one's place, its label, and where the middle of that label fits.
        self.x_ticks: list[tuple[float, str, float]] = []
        taken = -math.inf
        for value, text in sorted(self._x.ticks.items()):
            place, half = float(self.x(value)), digit * len(text) / 2
            middle = min(max(place, half), width - half)
            if middle - half > taken + digit:
                self.x_ticks.append((place, text, middle))
                taken = middle + half
        self.series = [self._placed(series, index) for index, series in enumerate(chart.series)]

    def x(self, values: np.ndarray | float) -> np.ndarray:
        return self.left + self._x.shares(values) * (self.right - self.left)

    def y(self, values: np.ndarray | float) -> np.ndarray:
        return self.bottom - self._y.shares(values) * (self.bottom - self.top)

    def _placed(self, series: Series, index: int) -> PlacedSeries:
        index = index if series.color is None else series.color
        color = _GREY if index == GREY else COLORS[index % len(COLORS)]
        points = np.column_stack([self.x(series.x), self.y(series.y)])
        is_known = np.isfinite(points).all(axis=1)
        lines, dots = [], points[:0]
        bars: list[tuple[float, float, float, float]] = []
        if series.style == "bars":
            half = 0.46 * np.diff(points[:, 0]).min(initial=(self.right - self.left) / 2)
            bars = [(x - half, y, x + half, self.bottom) for x, y in points if y < self.bottom]
        elif series.style == "dots":
            dots = points[is_known]
        elif len(points):
            stretches = np.ma.clump_unmasked(np.ma.array(points[:, 0], mask=~is_known))
            lines = [points[stretch] for stretch in stretches]
            has_dots = series.style == "line" and len(points) <= _FEW_POINTS
            dots = np.concatenate([dots, *(line for line in lines if has_dots or len(line) == 1)])
        mark = series.mark and np.array([self.x(series.mark[0]), self.y(series.mark[1])])
        if mark is not None and not np.isfinite(mark).all():
            mark = None
        return PlacedSeries(series, color, lines, dots, bars, mark)


def _x_axis(chart: Chart) -> Axis:
    values = _known([series.x for series in chart.series])
    styles = {series.style for series in chart.series}
    if chart.is_log_x:
        axis = _log_axis(values)
    elif "bars" in styles or (chart.x_labels and "dots" in styles):
        # A bar, or the label under a column of dots, reaches half of the way to its neighbour.
        axis = _linear_axis(values, 0.5 / max(len(np.unique(values)) - 1, 1))
    elif chart.shows_shares and values.min() >= 0 and values.max() <= 1:
        axis = _SHARES
    else:
        axis = _linear_axis(values, _MARGIN)
    return replace(axis, ticks=chart.x_labels or axis.ticks)


def _y_axis(chart: Chart) -> Axis:
    if chart.shows_shares:
        return _SHARES
    columns = [series.y for series in chart.series]
    if chart.has_diagonal:
        columns += [series.x for series in chart.series]
    values = _known(columns)
    if chart.is_log_y:
        return _log_axis(values)
    if any(series.style == "bars" for series in chart.series):
        axis = _linear_axis(np.append(values, 0), _MARGIN)
        return Axis(0, axis.high, axis.ticks)
    return _linear_axis(values, _MARGIN)


def _known(columns: list[np.ndarray]) -> np.ndarray:
    values = np.concatenate([np.zeros(0), *columns])
    values = values[np.isfinite(values)]
    return values if len(values) else np.array([0.0, 1.0])


def _linear_axis(values: np.ndarray, margin: float) -> Axis:
    """Its ticks are 1, 2 or 5 times a power of ten apart, and whole if all the values are."""
    low, high = float(values.min()), float(values.max())
    room = margin * (high - low)
    if room <= 1e-15 * abs(high):
        room = abs(high) / 10 or 1
    low, high = low - room, high + room
    least_step = (high - low) / _MOST_TICKS
    if not (values % 1).any() and values.any():
        least_step = max(least_step, 1)
    power = math.floor(math.log10(least_step))
    step = next(size for times in (1, 2, 5, 10) if (size := times * 10.0**power) >= least_step)
    ticks = [step * count for count in range(math.ceil(low / step), math.floor(high / step) + 1)]
    decimals = max(-math.floor(math.log10(step)), 0)
    form = f"z,.{decimals}f" if 1e-6 < max(abs(low), abs(high)) < 1e15 else "z.3g"
    return Axis(low, high, {tick: format(tick, form) for tick in ticks})


def _log_axis(values: np.ndarray) -> Axis:
    """The values are above zero, and span at least a factor of ten."""
    low, high = math.log10(values.min()), math.log10(values.max())
    room = _MARGIN * (high - low)
    low, high = low - room, high + room
    factors = (1, 3) if high - low < 3 else (1,)
    powers = range(math.floor(low), math.ceil(high), math.ceil((high - low) / _MOST_TICKS))
    ticks = [factor * 10.0**power for power in powers for factor in factors]
    inside = {tick: f"{tick:g}" for tick in ticks if low <= math.log10(tick) <= high}
    return Axis(10**low, 10**high, inside, is_log=True)
