"""What the tasks with classes show: scores by class, confusions, and calibration."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from feedline.tasks.review import GREY, Chart, ClassScores, Confusion, Series, Table

_MOST_CLASSES = 20
_MOST_MIX_UPS = 12
#: With fewer classes, the commonest mix-ups are plain to see in the matrix.
_FEWEST_CLASSES_FOR_A_LIST = 11
_FEWEST_BINS, _MOST_BINS, _SAMPLES_IN_A_BIN = 4, 10, 15
_MOST_PROBABILITIES = 2**21


def by_class(names: Sequence[str], scores: dict[str, Tensor]) -> ClassScores:
    """JSON has no NaN, so an undefined score is None."""
    rows = zip(*(column.tolist() for column in scores.values()), strict=True)
    return {
        name: {
            title: None if math.isnan(value) else value
            for title, value in zip(scores, row, strict=True)
        }
        for name, row in zip(names, rows, strict=True)
    }


def counts_text(counts: Sequence[int], names: Sequence[str]) -> str:
    """Such as "3 cat, 1 dog". The counts are by class, and may end early."""
    return ", ".join(f"{count} {name}" for count, name in zip(counts, names, strict=False) if count)


def percent_text(probability: Tensor) -> str:
    """Near the ends it has a decimal, since 0% and 100% would claim too much."""
    value = float(probability)
    return f"{value:.0%}" if 0.1 <= value <= 0.99 else f"{value:.1%}"


def classes_to_show(scores: Tensor) -> list[int]:
    """All of them or, of many, the weakest. A class without a score counts as the strongest."""
    return sorted(scores.nan_to_num(2).argsort(stable=True)[:_MOST_CLASSES].tolist())


def confusion(
    true: Tensor,
    predicted: Tensor,
    names: Sequence[str],
    shown: list[int],
    unit: str,
    times: Tensor | None = None,
) -> Confusion:
    """The classes that are not `shown` share a row and a column. Targets below 0 are ignored.

    `times` says how often each pair counts.
    """
    titles = [names[label] for label in shown]
    note = f"The number of {unit}, shaded by their share of the row."
    if len(shown) < len(names):
        titles.append("all others")
        note += f" These are the {len(shown)} weakest of {len(names):,} classes."
    place_of = torch.full((len(names),), len(shown))
    place_of[shown] = torch.arange(len(shown))
    is_scored = true >= 0
    rows, columns = (place_of[labels[is_scored].long()] for labels in (true, predicted))
    weights = None if times is None else times[is_scored].double()
    counts = torch.bincount(rows * len(titles) + columns, weights, len(titles) ** 2).long()
    return Confusion(counts.reshape(len(titles), -1).numpy(), titles, note, len(shown) < len(names))


def commonest_mix_ups(true: Tensor, predicted: Tensor, names: Sequence[str]) -> Table | None:
    is_wrong = true != predicted
    if len(names) < _FEWEST_CLASSES_FOR_A_LIST or not is_wrong.any():
        return None
    pairs, counts = (true * len(names) + predicted)[is_wrong].unique(return_counts=True)
    totals, rows = torch.bincount(true).tolist(), []
    for place in counts.argsort(descending=True, stable=True)[:_MOST_MIX_UPS].tolist():
        label, mistaken = divmod(int(pairs[place]), len(names))
        rows.append((names[label], names[mistaken], int(counts[place]), totals[label]))
    return Table("Commonest mix-ups", ["true", "predicted", "samples", "out of"], rows)


def reliability(
    probabilities: Tensor, came_true: Tensor, weights: Tensor | None, x_title: str
) -> Chart:
    """How often each range of probabilities came true. A sample may have a row of them."""
    stride = probabilities.numel() // _MOST_PROBABILITIES + 1
    said, happened = (
        values[::stride].flatten().double().nan_to_num().numpy()
        for values in (probabilities, came_true)
    )
    mass = np.ones(len(probabilities)) if weights is None else weights.double().numpy()
    mass = mass[::stride].repeat(probabilities[0].numel())
    mass = mass / mass.sum()
    bins = min(max(len(said) // _SAMPLES_IN_A_BIN, _FEWEST_BINS), _MOST_BINS)
    places = np.minimum((said * bins).astype(int), bins - 1)
    shares, said, happened = (
        np.bincount(places, mass * values, bins) for values in (1, said, happened)
    )
    is_filled = shares > 0
    x, y = said[is_filled] / shares[is_filled], happened[is_filled] / shares[is_filled]
    series = [
        Series("share of probabilities", (np.arange(bins) + 0.5) / bins, shares, "bars", GREY),
        Series("came true", x, y, color=0),
    ]
    note = (
        "On the diagonal, the probabilities are honest. The mean distance from it (ECE) is "
        f"{np.abs(said - happened).sum():.3f}."
    )
    return Chart("Calibration", series, x_title, note=note, has_diagonal=True, shows_shares=True)
