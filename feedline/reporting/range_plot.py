"""lr_find.png and lr_find.csv: the loss at each rate of a range test."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from feedline.files.spreadsheets import write_rows
from feedline.files.writing import replacing

# Pillow does not smooth lines, so the plot is drawn larger and then shrunk.
_ZOOM = 2
_WIDTH, _HEIGHT, _FONT_SIZE, _GAP = (_ZOOM * size for size in (960, 540, 18, 10))
_LEFT, _TOP, _RIGHT, _BOTTOM = (_ZOOM * place for place in (100, 56, 920, 466))
_INK, _GRID, _FAINT, _BLUE, _ORANGE = "#1c2430", "#e3e6ea", "#9dbbdc", "#1f5fa8", "#c2500a"


def write_range_test(
    folder: Path,
    rates: Sequence[float],
    losses: Sequence[float],
    smoothed: Sequence[float],
    chosen: float,
    is_found: bool,
) -> Path:
    """Gives the plot's path. `smoothed` lacks a last loss that is not finite."""
    rows = map(list, zip_longest(rates, losses, smoothed))
    write_rows(folder / "lr_find.csv", [["lr", "loss", "smoothed_loss"], *rows])
    canvas = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
    draw = ImageDraw.Draw(canvas)
    draw.font = ImageFont.load_default(_FONT_SIZE)
    axes = _Axes.around([*rates, chosen], smoothed)
    _draw_axes(draw, axes)
    _draw_curves(canvas, axes, rates, losses[: len(smoothed)], smoothed)
    _draw_choice(draw, axes.x(chosen), f"{'chosen' if is_found else 'used'}: {chosen:g}")
    title = "Range test" if is_found else "Range test: the loss did not clearly fall"
    draw.text((_LEFT, _TOP - 2 * _GAP), title, _INK, anchor="ls")
    path = folder / "lr_find.png"
    with replacing(path) as file:
        canvas.reduce(_ZOOM).save(file, "PNG")
    return path


@dataclass(frozen=True)
class _Axes:
    #: The powers of ten at the left and the right end.
    first_power: int
    last_power: int
    lowest: float
    highest: float

    @classmethod
    def around(cls, rates: Sequence[float], smoothed: Sequence[float]) -> "_Axes":
        """A loss that has blown up leaves the plot at the top, or all else would look flat."""
        start, lowest = (smoothed[0], min(smoothed)) if smoothed else (1.0, 0.0)
        span = max(start - lowest, 0.2 * abs(start)) or 1.0
        first_power = math.floor(math.log10(min(rates)))
        last_power = max(math.ceil(math.log10(max(rates))), first_power + 1)
        bottom = lowest - 0.3 * span
        return cls(first_power, last_power, max(bottom, 0) if lowest >= 0 else bottom, start + span)

    def x(self, rate: float) -> float:
        share = (math.log10(rate) - self.first_power) / (self.last_power - self.first_power)
        return _LEFT + share * (_RIGHT - _LEFT)

    def y(self, loss: float) -> float:
        share = (loss - self.lowest) / (self.highest - self.lowest)
        return _BOTTOM - min(max(share, -10), 10) * (_BOTTOM - _TOP)

    def loss_ticks(self) -> list[float]:
        rough = (self.highest - self.lowest) / 7
        unit = 10 ** math.floor(math.log10(rough))
        gap = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        counts = range(math.ceil(self.lowest / gap), math.floor(self.highest / gap) + 1)
        return [count * gap for count in counts]


def _draw_axes(draw: ImageDraw.ImageDraw, axes: _Axes) -> None:
    for power in range(axes.first_power, axes.last_power + 1):
        x = axes.x(10.0**power)
        draw.line([x, _TOP, x, _BOTTOM], _GRID, _ZOOM)
        label = f"1e{power}" if power < -3 else f"{10.0**power:g}"
        draw.text((x, _BOTTOM + _GAP), label, _INK, anchor="ma")
    for loss in axes.loss_ticks():
        y = axes.y(loss)
        draw.line([_LEFT, y, _RIGHT, y], _GRID, _ZOOM)
        draw.text((_LEFT - _GAP, y), f"{loss:.4g}", _INK, anchor="rm")
    draw.rectangle([_LEFT, _TOP, _RIGHT, _BOTTOM], outline=_INK, width=_ZOOM)
    draw.text(((_LEFT + _RIGHT) / 2, _HEIGHT - _GAP), "learning rate", _INK, anchor="md")
    legend = "training loss: each step (dots) and smoothed (line)"
    draw.text((_RIGHT, _TOP - 2 * _GAP), legend, _BLUE, anchor="rs")


def _draw_curves(
    canvas: Image.Image,
    axes: _Axes,
    rates: Sequence[float],
    losses: Sequence[float],
    smoothed: Sequence[float],
) -> None:
    """They are drawn on a copy, of which only the inside of the frame is kept."""
    layer = canvas.copy()
    draw = ImageDraw.Draw(layer)
    for rate, loss in zip(rates, losses, strict=False):
        draw.circle((axes.x(rate), axes.y(loss)), 3 * _ZOOM, _FAINT)
    points = [(axes.x(rate), axes.y(loss)) for rate, loss in zip(rates, smoothed, strict=False)]
    if len(points) > 1:
        draw.line(points, _BLUE, 3 * _ZOOM, joint="curve")
    inside = (_LEFT + _ZOOM, _TOP + _ZOOM, _RIGHT - _ZOOM, _BOTTOM - _ZOOM)
    canvas.paste(layer.crop(inside), inside)


def _draw_choice(draw: ImageDraw.ImageDraw, x: float, label: str) -> None:
    draw.line([x, _TOP, x, _BOTTOM], _ORANGE, 2 * _ZOOM)
    has_room_on_left = x - _LEFT > draw.textlength(label) + 2 * _GAP
    place = (x - _GAP if has_room_on_left else x + _GAP, _TOP + _GAP)
    anchor = "ra" if has_room_on_left else "la"
    draw.text(place, label, _ORANGE, anchor=anchor, stroke_width=2 * _ZOOM, stroke_fill="white")
