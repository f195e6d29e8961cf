"""Reads the losses of a range test: when it may stop, and which rate it shows."""

import math
from typing import NamedTuple

import numpy as np

#: Fifteen steps for each factor of ten.
RATES: list[float] = np.geomspace(1e-6, 10, 106).tolist()
# The losses of this many steps are averaged, around each step so that the curve does not lag.
_WINDOW = 9
# The rate is the one at which the loss has made this share of its fall.
_SHARE_OF_FALL = 0.75
# At the lowest loss, training is about to break down, so the rate stays below that one by a
# factor between these. The second matters where most of the fall only mends a poor start.
_LEAST_MARGIN, _MOST_MARGIN = 2, 10
# A change of the loss counts from this many standard errors on, and from this share of it.
_CLEAR_ERRORS, _CLEAR_SHARE = 3, 0.02
# The first steps change next to nothing, so they show the loss at the start, and its noise.
_MOST_FIRST_STEPS = 25
_FEWEST_STEPS, _LAST_STEPS = 40, 5


class Choice(NamedTuple):
    rate: float
    #: False if the loss never clearly fell.
    is_found: bool


def has_blown_up(losses: list[float]) -> bool:
    """Whether higher rates have nothing more to show."""
    if not math.isfinite(losses[-1]):
        return True
    if len(losses) < _FEWEST_STEPS:
        return False
    start, noise = _start_and_noise(losses)
    return bool(np.median(losses[-_LAST_STEPS:]) > start + max(abs(start), 3 * noise))


def smoothed(losses: list[float]) -> list[float]:
    """A value for each finite loss. Only the last can be another."""
    finite, reach = list(filter(math.isfinite, losses)), _WINDOW // 2
    windows = (finite[max(step - reach, 0) : step + reach + 1] for step in range(len(finite)))
    return [sum(window) / len(window) for window in windows]


def choose_rate(losses: list[float], usual: float) -> Choice:
    """Without a clear fall it is the `usual` rate, or a lower one if that made the loss rise."""
    curve = np.array(smoothed(losses))
    if not len(curve):
        return Choice(usual, is_found=False)
    start, noise = _start_and_noise(losses)
    clear_change = max(_CLEAR_ERRORS * noise / math.sqrt(_WINDOW), _CLEAR_SHARE * abs(start))
    lowest = int(curve.argmin())
    if start - curve[lowest] > clear_change:
        level = start - _SHARE_OF_FALL * (start - curve[lowest])
        reached = max(np.flatnonzero(curve[:lowest] > level) + 1, default=0)
        rate = np.clip(RATES[reached], RATES[lowest] / _MOST_MARGIN, RATES[lowest] / _LEAST_MARGIN)
        return Choice(_rounded(rate), is_found=True)
    last_unharmed = max(np.flatnonzero(curve <= start + clear_change), default=0)
    return Choice(min(usual, _rounded(RATES[last_unharmed] / _MOST_MARGIN)), is_found=False)


def _start_and_noise(losses: list[float]) -> tuple[float, float]:
    """The noise is the standard deviation from batch to batch, whatever the trend."""
    first = losses[: min(max(len(losses) // 3, 1), _MOST_FIRST_STEPS)]
    noise = np.diff(first).std() / math.sqrt(2) if len(first) > 2 else 0
    return float(np.mean(first)), float(noise)


def _rounded(rate: float) -> float:
    """So that the number that is printed is the one that is used."""
    return float(f"{rate:.2g}")
